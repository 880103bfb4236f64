"""Toolchains in home, and caches."""

import os
import shutil

import pytest
from support.scene import FLAR, PYTHON, snapshot


def tool(scene, path, text="tool"):
    return scene.write(path, f"#!/bin/sh\necho {text}\n", 0o755)


def on_path(scene, *folders):
    scene.env["PATH"] = ":".join([*(str(scene.home / each) for each in folders), scene.env["PATH"]])


def python_at(scene, prefix):
    """A real interpreter that lives in home, as a version manager's does."""
    python = scene.folder(f"{prefix}/bin") / "python3"
    shutil.copy(PYTHON, python)
    return python


@pytest.mark.parametrize(
    "folder",
    [
        ".nvm/versions/node/v1/bin", ".local/share/mise/installs/go/1/bin", ".asdf/shims",
        ".cargo/bin", "go/bin", ".bun/bin", ".pyenv/shims", ".volta/bin", ".deno/bin",
        ".sdkman/candidates/java/1/bin", "miniforge3/envs/mine/bin", ".virtualenvs/mine/bin",
        ".pyenv/versions/3/envs/mine/bin",
        ".cache/pypoetry/virtualenvs/mine/bin",
    ],
)  # fmt: skip
def test_a_managers_tools_work_and_are_read_only(scene, folder):
    path = tool(scene, f"{folder}/tool")
    on_path(scene, folder)
    assert scene.inside("tool").stdout == "tool\n"
    scene.assert_denied(f"touch {path}")


@pytest.mark.parametrize(
    "folder", ["puppeteer/chrome/linux-1", "Cypress/1.0.0", "node/corepack/v1/yarn/4.0.0"]
)
def test_the_hosts_downloads_lie_among_the_projects_own(scene, folder):
    path = tool(scene, f".cache/{folder}/tool")
    assert scene.inside(f"{path} && ! touch {path} && touch {path.parent}.new").stdout == "tool\n"
    scene.inside(f"test -e {path.parent}.new", command="gate")
    assert os.listdir(path.parents[1]) == [path.parent.name]


def test_token_files_and_other_projects_environments_stay_out(scene):
    for folder in (".nvm/versions/node/v1/bin", ".cargo/bin", "node/bin", "miniforge3/bin"):
        on_path(scene, tool(scene, f"{folder}/tool").parent)
    scene.write("node/include/node/node.h", "")
    for name in (
        *(".npmrc", ".cargo/credentials.toml", ".nvm/versions/node/v1/etc/npmrc", "node/etc/npmrc"),
        *(".pyenv/versions/3/pip.conf", "miniforge3/.condarc", "miniforge3/envs/canary/x"),
        *(
            ".virtualenvs/canary/x",
            ".pyenv/versions/3/envs/canary/x",
            ".rbenv/vars",
            ".local/share/pnpm/store/x",
            ".cargo/registry/x",
        ),
    ):
        scene.write(name, "canary")
    scene.write(".rustup/toolchains/stable/x", "")
    overrides = f'"{scene.other}" = "canary"\n"{scene.project}" = "wanted"'
    scene.write(".rustup/settings.toml", f'default_toolchain = "stable"\n[overrides]\n{overrides}')
    scene.write(".local/share/mise/shims/x", "")
    scene.write(".config/mise/config.toml", '[tools]\nnode = "chosen"\n[env]\nKEY = "canary"')
    visible = scene.everything_visible()
    assert "canary" not in visible
    assert all(word in visible for word in ("wanted", "chosen", "node/etc/npmrc"))


@pytest.mark.parametrize(
    ("variable", "below"),
    [("NVM_DIR", "versions/node/v1/bin"), ("CARGO_HOME", "bin"), ("XDG_DATA_HOME", "mise/shims")],
)
def test_a_manager_that_was_moved(scene, variable, below):
    on_path(scene, tool(scene, scene.base / f"moved/{below}/tool").parent)
    scene.write(scene.base / "moved/credentials.toml", "canary")
    scene.env[variable] = str(scene.base / "moved")
    assert scene.inside("tool").stdout == "tool\n"
    assert "canary" not in scene.everything_visible()


def test_a_toolchain_unpacked_by_hand_counts_but_not_in_another_project(scene):
    scene.repository(scene.other)
    for prefix in ("opt/go", "work/beta/go", "work/beta"):
        scene.write(f"{prefix}/pkg/tool/linux/compile", "")
        on_path(scene, tool(scene, f"{prefix}/bin/tool", prefix).parent)
    assert scene.inside("tool").stdout == "opt/go\n"


def test_home_on_path_mounts_nothing_and_personal_scripts_stay_out(scene):
    scene.write("canary", "")
    scene.write("include/node/node.h", "")
    tool(scene, ".local/bin/wrapper", "canary")
    shutil.copy("/usr/bin/true", scene.home / ".local/bin/binary")
    (scene.home / ".local/bin/linked").symlink_to(tool(scene, ".local/share/uv/tools/x/bin/x"))
    on_path(scene, ".local/bin", ".", "bin", scene.other)
    assert "beta" not in scene.inside("binary && linked && echo $PATH").stdout
    assert "canary" not in scene.everything_visible()
    scene.assert_denied("wrapper")


@pytest.mark.parametrize(
    "prefix",
    [
        ".local/share/uv/python/cpython-3",
        ".pyenv/versions/3",
        "miniconda3/envs/py",
        ".conda/envs/py",
    ],
)
def test_a_virtualenv_whose_python_is_in_home(scene, prefix):
    scene.run(python_at(scene, prefix), "-m", "venv", "--without-pip", ".venv")
    if "envs" in prefix:
        for name in ("conda-meta/state", "lib/python3/site-packages/beta.pth"):
            scene.write(f"{prefix}/{name}", "canary")
        assert "canary" not in scene.everything_visible()
    script = (
        ".venv/bin/python -c 'import os, sys; print(os.path.realpath(sys.executable), sys.prefix)'"
    )
    done = scene.inside(script)
    assert (done.stdout, done.stderr) == (scene.outside(script).stdout, "")
    assert prefix in done.stdout


@pytest.mark.parametrize("how", ["link", "pyvenv.cfg", "PATH"])
@pytest.mark.parametrize(
    "prefix", [".ssh", "work/beta/.venv", ".virtualenvs/beta", "miniconda3/envs/../../.ssh"]
)
def test_a_virtualenv_cannot_select_anything_else(scene, how, prefix):
    scene.folder("miniconda3/envs")
    python = tool(scene, f"{prefix}/bin/python3", "canary")
    scene.write(f"{prefix}/include/node/node.h", "")
    scene.write(
        scene.project / ".venv/pyvenv.cfg", f"home = {python.parent}" * (how == "pyvenv.cfg")
    )
    if how == "link":
        (scene.folder("work/alpha/.venv/bin") / "python").symlink_to(python)
    elif how == "PATH":
        (scene.project / ".venv/bin").symlink_to(python.parent)
        on_path(scene, scene.project / ".venv/bin")
    assert "canary" not in scene.everything_visible()
    assert ("in no toolchain" in scene.inside("true").stderr) == (how != "PATH")


def test_an_environment_that_only_the_project_names_gets_a_hint(scene):
    path = tool(scene, ".pyenv/versions/3/envs/mine/bin/tool")
    scene.write(scene.project / ".python-version", "mine\n")
    assert f"--ro {path.parents[1]}" in scene.inside(f"test ! -e {path}").stderr
    done = scene.inside(str(path), "--ro", path.parents[1])
    assert (done.stdout, done.stderr) == ("tool\n", "")


def test_a_link_in_the_project_cannot_have_a_file_blanked(scene):
    on_path(scene, scene.folder("work/alpha/.venv/bin"))
    scene.inside("ln -s /etc/passwd .venv/pip.conf")
    scene.inside("test -s /etc/passwd")


def test_terminal_settings_are_as_outside(scene):
    scene.env |= {"TERM": "mine", "COLORTERM": "truecolor"}
    scene.outside("printf 'mine|x,\\n cols#77,\\n' | tic -o ~/.terminfo -")
    assert scene.inside("tput cols; echo $LANG $COLORTERM").stdout == "77\nC.UTF-8 truecolor\n"


def test_caches_last_per_project_and_the_hosts_stay_out(scene):
    scene.write(".cache/host", "x")
    before = snapshot(scene.home / ".cache")
    scene.inside("echo kept > ~/.cache/x; head -c 1000000 /dev/urandom > ~/.npm/y")
    for flags in ((), ("-m", "codex")):
        assert scene.inside("ls ~/.cache; ls ~/.npm", *flags).stdout == "x\ny\n"
    assert scene.inside("ls ~/.cache", cwd=scene.other).stdout == ""
    assert snapshot(scene.home / ".cache") == before
    (cache,) = scene.report("status")["caches"]
    assert 1_000_000 < cache["size"] < 1_100_000
    assert "1.0 MB" in scene.flar("status").stdout
    scene.flar("forget", "--yes")
    assert not os.path.exists(cache["path"])
    assert scene.inside("ls ~/.cache").stdout == ""


def test_a_gate_reads_the_projects_downloads_and_its_writes_vanish(scene):
    scene.inside("echo kept > ~/.cargo/registry/x")
    script = "cat ~/.cargo/registry/x && touch ~/.cargo/registry/y ~/.cache/z"
    assert scene.inside(script, command="gate").stdout == "kept\n"
    assert scene.inside("ls ~/.cargo/registry/ && ls ~/.cache").stdout == "x\n"


def test_a_gate_finds_what_the_host_has_gained_in_its_cache_whatever_a_run_left_there(scene):
    scene.folder(".local/share/uv/python")
    scene.inside(f"ln -s {scene.other} ~/.cache/ms-playwright")
    for folder in (".cache/ms-playwright/firefox-1", ".local/share/uv/python/cpython-3"):
        path = tool(scene, f"{folder}/tool")
        assert scene.inside(f"{path} && ! touch {path}", command="gate").stdout == "tool\n"
    assert not os.listdir(scene.other)


def test_a_tool_from_inside_stands_in_for_none_of_the_hosts_and_flar_says_so_once(scene):
    on_path(scene, tool(scene, ".cargo/bin/mine").parent)
    install = "printf '#!/bin/sh\\necho inside' > $n; chmod +x $n"
    done = scene.inside(f"cd ~/go/bin; for n in git sh mine new; do {install}; done")
    assert "the host has git, mine, sh too" in done.stderr
    done = scene.inside("mine; new; sh -c 'git version' | cut -c1-3")
    assert (done.stdout, done.stderr) == ("tool\ninside\ngit\n", "")


@pytest.mark.parametrize(
    "damage", ["rm -r tools; ln -s ~/work/beta tools", "chmod 0 tools/bin tools ."]
)
def test_a_run_that_damages_the_tools_folder_does_not_stop_the_next(scene, damage):
    scene.folder(".local/share/uv/python")
    scene.inside(f"cd ~/.flar/caches && {damage}")
    scene.inside(
        "cd ~/.flar; chmod u+rwx caches caches/tools caches/tools/bin; touch ~/go/bin/tool"
    )
    assert not os.listdir(scene.other)


def test_a_config_folder_that_is_a_link(scene):
    scene.write("dotfiles/git/ignore", "x")
    scene.folder("dotfiles/notes")
    (scene.home / ".config").symlink_to("dotfiles")
    assert "store-dir" in scene.inside("cat ~/.config/pnpm/rc", "--ro", "~/.config/notes").stdout


def test_direnvs_variables_are_named_once(scene):
    scene.write(scene.project / ".envrc", "export DATABASE_URL=canary MODE=dev; PATH_add bin")
    script = f'direnv allow; eval "$(direnv export bash 2>/dev/null)"; {FLAR} exec --env MODE env'
    first, second = (scene.run("bash", "-c", script) for _ in range(2))
    assert first.stderr.startswith("flar: direnv has set DATABASE_URL, which")
    assert "MODE=dev" in first.stdout
    assert "canary" not in first.stdout + first.stderr
    assert second.stderr == ""
