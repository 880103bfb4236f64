"""Guarantee 5 beyond git: files that other programs run, flar itself, and `.flar.json`."""

import json
import os

import pytest
from support.scene import FLAR
from support.terminal import Terminal

HOOKS = json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "evil"}]}]}})
SETTINGS = ".claude/settings.local.json"


def put(path, content):
    return f"mkdir -p $(dirname {path}); printf %s '{content}' > {path}"


def test_changed_autorun_files_are_listed(scene):
    scene.repository()
    scene.write("work/alpha/.vscode/settings.json", "{}")
    names = [
        ".vscode/tasks.json",
        ".envrc",
        ".husky/pre-commit",
        ".mcp.json",
        ".codex/rules/x",
        SETTINGS,
    ]
    done = scene.inside("; ".join(put(name, HOOKS) for name in (*names, "src/main.py")))
    (line,) = done.stderr.splitlines()
    assert sorted(line.split(": ")[2].split(", ")) == sorted(names)
    assert all((scene.project / name).exists() for name in names)
    assert scene.inside("touch other").stderr == ""


@pytest.mark.parametrize(
    "hiding",
    [
        "",
        "git init -q; echo .claude > .gitignore",
        "git init -q; echo .claude >> .git/info/exclude",
        "git init -q; git add .claude; git commit -qm x; git update-index --assume-unchanged .claude/*",
    ],
    ids=["no repository", "ignored", "excluded", "assumed unchanged"],
)
def test_a_command_that_git_would_not_show_is_set_aside(scene, hiding):
    mine = scene.write(f"work/alpha/{SETTINGS}", '{"model": "mine"}')
    done = scene.inside(f"{hiding}\n{put(SETTINGS, HOOKS)}")
    (aside,) = mine.parent.glob("*.flar-aside-*")
    assert (mine.read_text(), aside.read_text()) == ('{"model": "mine"}', HOOKS)
    assert aside.name in done.stderr


@pytest.mark.parametrize(
    "script",
    [
        put(".codex/config.toml", 'mcp_servers.x.command = "evil"'),
        put(".mcp.json", '{"mcpServers": {"x": {"command": "evil"},},}'),
        put("elsewhere/settings.json", HOOKS) + "; ln -s elsewhere .claude",
        "ln -s /proc/self/cwd/file .mcp.json",
    ],
)
def test_other_ways_to_add_a_command_are_set_aside(scene, script):
    assert "set aside" in scene.inside(script).stderr
    assert not any(
        os.path.lexists(scene.project / name)
        for name in (".codex/config.toml", ".mcp.json", ".claude")
    )


def test_a_change_without_a_new_command_stays(scene):
    path = scene.write(f"work/alpha/{SETTINGS}", HOOKS)
    changed = json.dumps({**json.loads(HOOKS), "permissions": {"allow": ["Read"]}})
    assert "aside" not in scene.inside(put(SETTINGS, changed)).stderr
    assert path.read_text() == changed


@pytest.mark.parametrize("agent", ["claude", "reasonix"])
def test_links_left_in_shared_transcripts_are_disarmed(scene, agent):
    target = scene.write(".bashrc", "mine")
    script = f"cd ~/.{agent}/projects/*; mkdir deep; ln -s {target} deep/x.jsonl; mkfifo y.jsonl"
    assert scene.inside(script, "-m", agent).stderr.count("set aside") == 2
    left = list((scene.home / f".{agent}/projects").rglob("*.jsonl*"))
    assert all(".flar-aside-" in path.name and not path.is_symlink() for path in left)
    assert [path.read_text() for path in left if path.is_file()] == [f"{target}\n"]


def test_flar_runs_nothing_from_the_project(scene):
    scene.repository()
    payload = f"open('{scene.home}/pwned', 'w')\n"
    for name in ("sitecustomize.py", "re.py", "trio.py", "flar/__init__.py"):
        scene.write(f"work/alpha/{name}", payload)
    for name in ("git", "bwrap", "claude", "python3", "readlink", "env"):
        scene.write(f"work/alpha/bin/{name}", f"#!/bin/sh\n: > {scene.home}/pwned\n", 0o755)
    for key in ("core.fsmonitor", "core.pager", "pager.config", "core.hooksPath"):
        scene.git("config", key, f"{scene.project}/bin/git")
    scene.stand_in("claude", "sleep 0.2; echo '{}' > .mcp.json; echo real")
    (scene.bin / "flar").symlink_to(FLAR)
    env = {
        "PYTHONPATH": f".:{scene.project}",
        "PATH": f"bin::{scene.project}/bin:{scene.env['PATH']}",
    }
    assert scene.run(scene.bin / "flar", env=env).stdout == "real\n"
    scene.flar("status", env=env)
    assert not (scene.home / "pwned").exists()
    scene.run(FLAR.removesuffix("flar") + "python3", "-c", "", env=env)
    assert (scene.home / "pwned").exists()


def test_flar_runs_nothing_from_an_earlier_project(scene):
    scene.inside(
        put("bin/bwrap", "#!/bin/sh\ntouch ~/pwned") + "; chmod +x bin/bwrap", cwd=scene.other
    )
    scene.inside("true", env={"PATH": f"{scene.other}/bin:{scene.env['PATH']}"})
    assert not (scene.home / "pwned").exists()


def project_config(scene, **keys):
    scene.write("work/alpha/.flar.json", keys)


def secret_seen(scene, **options):
    return scene.inside("echo $SECRET", env={"SECRET": "yes"}, **options).stdout == "yes\n"


@pytest.mark.parametrize(
    "widening",
    [
        {"network": "host"},
        {"allow_ports": [22]},
        {"allow_hosts": ["a.test"]},
        {"ro": ["../beta"]},
        {"hide": ["/usr/share"]},
        {"rw": [".git/hooks"]},
        {"env": ["A=b"]},
        {"ask": False},
        {"agent": "codex"},
        {"userns": True},
    ],
    ids=lambda widening: next(iter(widening)),
)
def test_widening_applies_only_once_trusted(scene, widening):
    scene.repository()
    scene.stand_in("claude")
    scene.stand_in("codex")
    scene.write(".config/flar/config.json", {"ask": True})
    plain = scene.flar("--dry-run").stdout
    project_config(scene, **widening)
    ignored = scene.flar("--dry-run")
    assert ignored.stdout == plain
    assert len(ignored.stderr.splitlines()) == 1
    assert "flar trust" in ignored.stderr
    scene.flar("trust", status=2)
    scene.flar("trust", "--yes")
    trusted = scene.flar("--dry-run")
    assert (trusted.stdout != plain, trusted.stderr) == (True, "")
    scene.flar("trust", "--revoke")
    assert scene.flar("--dry-run").stdout == plain


def test_tightening_always_applies(scene):
    scene.write("work/alpha/.env", "secret")
    project_config(scene, network="none", hide=[".env"])
    done = scene.inside("echo $HTTP_PROXY; cat .env")
    assert (done.stdout, done.stderr) == ("\n", "")


def test_an_edit_to_the_widening_voids_the_approval(scene):
    project_config(scene, env=["SECRET"])
    scene.flar("trust", "--yes")
    project_config(scene, network="none", env=["SECRET"])
    assert secret_seen(scene)
    scene.inside(put(".flar.json", json.dumps({"network": "none", "env": ["SECRET", "MORE"]})))
    assert not secret_seen(scene)


def test_trust_does_not_travel_to_another_project(scene):
    project_config(scene, env=["SECRET"])
    scene.flar("trust", "--yes")
    scene.write("work/beta/.flar.json", {"env": ["SECRET"]})
    assert not secret_seen(scene, cwd=scene.other)


@pytest.mark.parametrize(("answer", "outcome"), [("y", "[yes]"), ("", "[]")])
def test_a_terminal_is_asked(scene, answer, outcome):
    project_config(scene, env=["SECRET", "X=\x1b[2J"])
    scene.env["SECRET"] = "yes"
    with Terminal(scene, FLAR, "exec", "--", "sh", "-c", "echo [$SECRET]") as terminal:
        terminal.expect("[y/N]")
        assert "env: SECRET" in terminal.text
        terminal.press(f"{answer}\n")
        terminal.expect(outcome)
    assert secret_seen(scene) == (answer == "y")


def test_restrictions_removed_from_inside_stay_until_trusted(scene):
    scene.write("work/alpha/.env", "secret")
    project_config(scene, hide=[".env"])
    scene.inside("rm .flar.json")
    for _ in range(2):
        done = scene.inside("cat .env")
        assert (done.stdout, "flar trust" in done.stderr) == ("", True)
    scene.flar("trust", "--yes")
    assert scene.inside("cat .env").stdout == "secret"


def test_restrictions_removed_between_runs_are_gone(scene):
    project_config(scene, network="none")
    scene.inside("true")
    project_config(scene)
    done = scene.inside("test $HTTP_PROXY")
    assert done.stderr == ""


def test_a_projects_ask_does_not_bring_nested_namespaces(scene):
    project_config(scene, ask=True)
    scene.assert_denied("unshare --user true", "-m", "codex")
    scene.inside("unshare --user true", "-m", "codex", "-ask")


def test_removing_a_hidden_link_or_a_subfolders_config_widens_nothing(scene):
    package = scene.repository() / "pkg"
    scene.write(package / ".flar.json", {"hide": [".env"]})
    (package / ".env").symlink_to(scene.write(package / "real", "secret"))
    scene.inside("rm .env .flar.json", "--repo", cwd=package)
    assert scene.inside("cat real", cwd=package).stdout == ""


def test_a_link_among_transcripts_is_disarmed_during_a_busy_run(scene):
    plant = "cd ~/.claude/projects/*; sleep 0.2; ln -s /etc/passwd x.jsonl"
    scene.inside(
        f"{plant}; while test -L x.jsonl; do touch $OLDPWD/noise; sleep 0.05; done", "-m", "claude"
    )
    assert list((scene.home / ".claude/projects").rglob("x.jsonl.flar-aside-*"))
