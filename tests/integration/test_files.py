"""Guarantee 1: only the project is writable, and home is hidden."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.scene import FLAR, PYTHON, bytes_below, snapshot
from support.terminal import Terminal


def test_the_project_is_writable_at_its_own_path(scene):
    done = scene.inside("pwd; echo made > new")
    assert (done.stdout, done.stderr) == (f"{scene.project}\n", "")
    assert (scene.project / "new").read_text() == "made\n"
    assert os.listdir(scene.project) == ["new"]


@pytest.mark.parametrize(
    "name", [".ssh/id_ed25519", ".npmrc", ".cargo/credentials.toml", "work/beta/x"]
)
def test_home_is_hidden(scene, name):
    scene.folder(".cargo/bin")
    scene.assert_denied(f"cat {scene.write(name, 'canary')}")


def test_writes_outside_the_project_never_reach_the_host(scene):
    places = [scene.home / "x", scene.base / "x"]
    scene.inside(" ".join(f"echo x > {place} &&" for place in places) + " true")
    assert not any(place.exists() for place in places)


@pytest.mark.parametrize("script", ["echo x > ../report.md", "git worktree add -q ../w"])
def test_a_write_beside_the_project_fails_at_once(scene, script):
    scene.repository()
    scene.assert_denied(f"git branch -D w; {script}")


@pytest.mark.parametrize("project", ["work/alpha", "alpha", ".hidden/alpha", "../alpha"])
def test_work_outside_the_project_is_kept_and_named(scene, project):
    folder = scene.folder(project).resolve()
    script = (
        "echo report > ~/report.md; chmod 0 ~/report.md; ln -s /etc/passwd ~/link; echo x > /tmp/x"
    )
    done = scene.inside(f"{script}; echo beside > ../beside", cwd=folder, status=None)
    (line,) = (line for line in done.stderr.splitlines() if line.startswith("flar:"))
    assert "~/report.md" in line
    assert ("beside" in line) == (done.returncode == 0) == (project != "work/alpha")
    kept = Path(line.rpartition(" in ")[2])
    assert (kept / "report.md").read_text() == "report\n"
    assert (kept / "link.link").read_text() == "/etc/passwd\n"
    assert [path.read_text() for path in kept.rglob("beside")] == ["beside\n"] * ("beside" in line)


def test_a_kept_folder_is_no_repository(scene):
    done = scene.inside("git init -q ~/w; git -C ~/w rev-parse; echo x > ~/w/file")
    kept = Path(done.stderr.strip().rpartition(" in ")[2]) / "w"
    assert (kept / "file").exists()
    scene.run("git", "rev-parse", cwd=kept, status=128)


def test_what_is_too_large_to_keep_is_named(scene):
    assert "could not keep all of ~/large" in scene.inside("truncate -s 1G ~/large").stderr


def test_programs_state_in_home_is_named_once_and_not_kept(scene):
    script = "mkdir -p ~/.config/tool; echo canary > ~/.config/tool/login; touch /var/tmp/x"
    for expected in ("~/.config/tool, /var/tmp/x lasts for one run only.", ""):
        with Terminal(scene, FLAR, "exec", "sh", "-c", script) as terminal:
            assert terminal.wait() == 0
            assert terminal.text.removeprefix("flar: what was written to ") == expected
    assert b"canary" not in bytes_below(scene.state)


SECRETS = (".env", ".env.example", "a/b/.env.local", "a/key.pem", "config/key", "a/config/key")


@pytest.mark.parametrize(
    ("patterns", "hidden"),
    [
        ([".env*"], {".env", ".env.example", "a/b/.env.local"}),
        ([".env*", "!.env.example"], {".env", "a/b/.env.local"}),
        (["*.pem", "/config/key"], {"a/key.pem", "config/key"}),
        (["config/"], {"config/key", "a/config/key"}),
        (["./config", "a/**/.env.*", "*.nothing"], {"config/key", "a/b/.env.local"}),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
@pytest.mark.parametrize("origin", ["flag", "project"])
def test_patterns_hide(scene, patterns, hidden, origin):
    names = (*SECRETS, "node_modules/a/ca.pem")
    for name in names:
        scene.write(scene.project / name, f"{name}\n")
    flags = [word for each in patterns for word in ("--hide", each)] if origin == "flag" else []
    if origin == "project":
        scene.write("work/alpha/.flar.json", {"hide": patterns})
    done = scene.inside(f"cat {' '.join(names)} 2>/dev/null; true", *flags)
    assert (set(names) - set(done.stdout.split()), done.stderr) == (hidden, "")


def test_a_pattern_holds_from_another_folder_and_in_an_added_one(scene):
    scene.write("work/alpha/a.pem", "secret")
    data = scene.write("data/deep/b.key", "secret").parents[1]
    flags = ("--hide", "*.pem", "--ro", data, "--hide", f"{data}/**/*.key", scene.project)
    assert scene.inside(f"cat a.pem {data}/deep/b.key", *flags, cwd=scene.other).stdout == ""


def test_a_link_that_a_pattern_matches_stays(scene):
    (scene.project / ".env.local").symlink_to(scene.write("work/alpha/real", "secret"))
    assert scene.inside("cat real .env.local", "--hide", ".env*").stdout == ""
    scene.assert_denied("rm .env.local", "--hide", ".env*")


def test_git_stages_no_empty_cover_of_an_untracked_hidden_file(scene):
    scene.repository()
    scene.write(scene.project / "sub/my [key]", "canary")
    scene.inside("touch sub/new; git add -A", "--hide", "my*")
    assert scene.git("diff", "--cached", "--name-only") == "sub/new"


def test_git_sees_no_change_to_a_tracked_file_that_a_pattern_hides(scene):
    scene.write("work/alpha/a/key.pem", "secret")
    scene.repository()
    scene.outside("git add .; git commit -qm key")
    script = "git status --short; echo two > file; git stash -q; git stash pop -q; git commit -qam second"
    assert scene.inside(f"set -e; {script}", "--hide", "*.pem").stdout == ""
    assert scene.git("show", "HEAD:a/key.pem", "HEAD:file") == "secrettwo"
    assert scene.git("status", "--short") == ""


def test_a_run_cannot_take_a_file_from_under_a_pattern(scene):
    scene.write("work/alpha/a/.env", "secret")
    scene.write("work/alpha/.flar.json", {"hide": [".env*"]})
    scene.inside("mv a node_modules; mv a/.env a/open; chmod 0 a; true")
    assert "a is locked" in scene.flar("exec", "true", status=125).stderr
    scene.outside("chmod 700 a")
    scene.inside(f"echo '{json.dumps({'hide': ['.env*', '!.env']})}' > .flar.json")
    assert scene.inside("cat a/.env a/open */.env; true").stdout == ""


def test_the_system_is_read_only(scene):
    script = "awk '$2 ~ \"^/(usr|etc/alternatives)?$\" {print $2, substr($4, 1, 2)}' /proc/mounts"
    assert set(scene.inside(script).stdout.splitlines()) == {
        "/ ro",
        "/usr ro",
        "/etc/alternatives ro",
    }


def test_tmp_is_private(scene, tmp_path):
    (tmp_path / "canary").write_text("x")
    scene.assert_denied(f"cat {tmp_path}/canary")
    assert scene.inside("touch /tmp/x && ls /tmp").stdout == "x\n"


def test_secrets_under_etc_stay_out(scene):
    for path in ("/etc/shadow", "/etc/ssl/private"):
        scene.assert_denied(f"test -e {path}")


def test_kernel_settings_are_not_writable_even_for_root(scene):
    assert scene.inside("test -w /proc/sys/kernel/core_pattern || echo no").stdout == "no\n"


@pytest.mark.parametrize(
    ("folder", "reason"),
    [
        ("/", "holds your home"),
        ("/usr", "system folder"),
        (".", "is your home"),
        ("..", "holds your home"),
        (".config", "holds flar's config"),
        (".local/state/flar/x", "lies in flar's state"),
        (".claude/projects", "lies in claude's"),
        (".gemini", "agy's own"),
    ],
)
def test_dangerous_projects_are_refused(scene, folder, reason):
    done = scene.flar("exec", scene.folder(folder), "--", "echo", "ran", status=2)
    assert reason in done.stderr
    assert done.stdout == ""


def test_a_project_that_holds_an_agents_linked_settings_is_refused(scene):
    real = scene.write("work/alpha/claude.json", {})
    (scene.folder(".claude") / "settings.json").symlink_to(real)
    assert "holds claude's" in scene.flar("exec", "true", status=2).stderr


def test_paths_can_be_added_and_hidden(scene):
    data, out = scene.write("data/in", "data\n").parent, scene.folder("out")
    scene.write("work/alpha/deep/.env", "secret")
    scene.write("work/alpha/keys/id", "secret")
    flags = ("--ro", data, "--rw", out, "--hide", "deep/.env", "--hide", "keys")
    assert (
        scene.inside(f"cat {data}/in deep/.env; ls keys; touch {out}/x", *flags).stdout == "data\n"
    )
    assert (out / "x").exists()
    scene.assert_denied(f"touch {data}/x", *flags)
    scene.assert_denied("mv deep elsewhere", *flags)


def test_an_added_folder_does_not_reveal_flars_state(scene):
    scene.write(".local/note", "visible\n")
    script = "cat ~/.local/note; ls ~/.local/state/flar"
    assert scene.inside(script, "--ro", "~/.local").stdout == "visible\n"
    assert "projects" in scene.outside(script).stdout


def test_a_link_in_the_project_does_not_choose_what_is_mounted(scene):
    (scene.project / "data").symlink_to(scene.write(".ssh/id", "canary").parent)
    assert "by a link" in scene.flar("exec", "--ro", "data", "--", "true", status=2).stderr


@pytest.mark.parametrize(
    "name", ["a b 'c' \"d\" $e", "日本語🚀", "x" * 200 + "/" + "y" * 100, "\udcff=*"]
)
def test_odd_project_paths_work(scene, name):
    project = scene.repository(scene.folder(f"work/{name}"))
    for agent in ("claude", "reasonix", "codex"):
        assert scene.inside("pwd", "-m", agent, cwd=project).stdout == f"{project}\n"


def test_a_project_reached_through_a_link_keeps_its_spelling(scene):
    link = scene.home / "link"
    link.symlink_to(scene.project)
    assert scene.inside("pwd; pwd -P", cwd=link).stdout == f"{link}\n{scene.project}\n"


def test_a_subfolder_is_open_alone_unless_repo_is_given(scene):
    package = scene.repository() / "pkg"
    package.mkdir()
    done = scene.inside("ls ..", cwd=package)
    assert done.stdout == "pkg\n"
    assert "--repo" in done.stderr
    assert (
        scene.inside("pwd; git log --format=%s", "--repo", cwd=package).stdout
        == f"{package}\nfirst\n"
    )


def test_dry_run_explains_and_changes_nothing(scene):
    scene.stand_in("claude")
    shutil.rmtree(scene.repository() / ".git/hooks")
    scene.write(".config/flar/config.json", {"allow_ports": [8123]})
    before = snapshot(scene.home)
    output = scene.flar("--dry-run", env={"ANTHROPIC_API_KEY": "canary"}).stdout
    assert snapshot(scene.home) == before
    for expected in ("(the project)", "ANTHROPIC_API_KEY", "localhost:8123", "--dangerously-skip"):
        assert expected in output
    assert "canary" not in output


def test_python_from_the_system_runs(scene):
    assert (
        scene.inside(f"{PYTHON} -c 'import ssl, multiprocessing as m; m.Lock(); print(1)'").stdout
        == "1\n"
    )


def test_a_hidden_file_that_the_host_saves_anew_is_hidden_again(scene):
    scene.write("work/alpha/.env", "one")
    run = scene.start("read x; while test -s .env; do sleep 0.05; done; cat .env", "--hide", ".env")
    scene.outside("sed -i s/one/two/ .env")
    output, errors = run.communicate("\n", timeout=30)
    assert (output, "not hidden for a moment" in errors) == ("", True)


@pytest.mark.parametrize("folder", ["work/alpha/config", "notes"])
def test_so_is_one_in_a_read_only_folder(scene, folder):
    key = scene.write(f"{folder}/key", "one")
    script = f"read x; timeout 10 sh -c 'while test -s {key}; do sleep 0.05; done'; cat {key}"
    run = scene.start(f"wc -c <{key}; {script}", "--ro", key.parent, "--hide", key)
    assert run.stdout.readline() == "0\n"
    scene.outside(f"sed -i s/one/two/ {key}")
    output, errors = run.communicate("\n", timeout=30)
    assert (output, "not hidden for a moment" in errors) == ("", True)


def test_a_locked_folder_keeps_its_mode(scene):
    (scene.project / "locked").mkdir(0)
    scene.inside("true")
    assert (scene.project / "locked").stat().st_mode & 0o777 == 0


def test_a_file_on_standard_input_cannot_be_written_through_proc(scene):
    notes = scene.write("notes", "one\ntwo\nthree\n")
    script = "read line; echo $line; echo x >> /proc/self/fd/0"
    line = f"{{ read x; {FLAR} exec sh -c '{script}'; cat; }} < {notes}"
    assert (scene.outside(line).stdout, notes.read_text()) == ("two\nthree\n", "one\ntwo\nthree\n")
    scene.outside(f"sh -c '{script}' < {notes}")
    assert notes.read_text().endswith("x\n")


@pytest.mark.parametrize("mode", ["isolated", "none", "host"])
def test_devices_work_but_not_even_root_can_change_them(scene, mode):
    script = "echo x > /dev/null && head -c1 /dev/zero | wc -c; chmod 666 /dev/zero 2>/dev/null || echo kept"
    assert scene.inside(script, "-network", mode).stdout == "1\nkept\n"
