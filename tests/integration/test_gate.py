"""`flar gate`."""

import subprocess

import pytest
from support.scene import FLAR
from support.servers import Server, mirror


def test_the_worktree_and_temp_are_writable_and_the_status_is_passed_on(scene):
    scene.repository()
    done = scene.inside(
        "touch built /tmp/x && git status --short; exit 3", command="gate", status=3
    )
    assert (done.stdout, done.stderr) == ("?? built\n", "")


@pytest.mark.parametrize(
    "script",
    ["git tag x", "touch node_modules/x", "mv node_modules x", "touch packages/a/node_modules/x"],
)
def test_what_would_survive_a_rollback_is_read_only(scene, script):
    scene.repository()
    scene.folder("work/alpha/node_modules")
    scene.folder("work/alpha/packages/a/node_modules")
    scene.assert_denied(script, command="gate")


def test_nothing_else_lasts(scene):
    scene.inside(
        "mkdir -p ~/.cache node_modules src/node_modules; touch ~/.cache/x node_modules/x",
        command="gate",
    )
    assert not list(scene.project.rglob("node_modules"))
    scene.inside("test ! -e ~/.cache/x", command="gate")


def test_a_linked_worktree_sees_its_repository_read_only(scene):
    scene.repository()
    scene.write("work/alpha/node_modules/package", "installed\n")
    scene.outside("git worktree add -q ../tree; ln -s ../alpha/node_modules ../tree/node_modules")
    options = {"command": "gate", "cwd": scene.home / "work/tree"}
    assert (
        scene.inside("git log --format=%s; cat node_modules/*", **options).stdout
        == "first\ninstalled\n"
    )
    scene.assert_denied("git commit -qm x --allow-empty", **options)
    scene.assert_denied("touch node_modules/x", **options)


def test_no_network_and_no_login_whatever_the_config_says(scene):
    scene.write(".claude/.credentials.json", '{"x": "canary"}')
    scene.env["ANTHROPIC_API_KEY"] = "canary"
    with Server(mirror) as server:
        config = {
            "network": "host",
            "allow_ports": [server.port],
            "agent": "claude",
            "env": ["ANTHROPIC_API_KEY"],
        }
        scene.write(".config/flar/config.json", config)
        scene.assert_denied(f"curl -sf http://127.0.0.1:{server.port}/", command="gate")
    assert "canary" not in scene.everything_visible(command="gate")
    scene.flar("gate", "-network", "host", "--", "true", status=2)


def test_twenty_at_once(scene):
    scene.repository()
    script = "touch at.$0; until [ $(ls at.* | wc -l) = 20 ]; do sleep 0.05; done; exit $0"
    options = {"cwd": scene.project, "env": scene.env, "stderr": subprocess.PIPE}
    runs = [
        subprocess.Popen([FLAR, "gate", "--", "sh", "-c", script, str(n)], **options)
        for n in range(20)
    ]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", n) for n in range(20)]


@pytest.mark.parametrize("bwrap", ["missing", "broken"])
def test_without_a_working_bwrap_it_fails_closed(scene, bwrap):
    scene.env["PATH"] = str(scene.bin)
    if bwrap == "broken":
        scene.stand_in("bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    line = ("--", "/bin/sh", "-c", "echo ran; exit 4")
    done = scene.flar("gate", *line, status=125)
    assert done.stdout == ""
    assert "install a working bubblewrap" in done.stderr
    assert "FLAR_SANDBOX_GATES=0" in done.stderr
    scene.env["FLAR_SANDBOX_GATES"] = "0"
    done = scene.flar("gate", *line, status=4)
    assert (done.stdout, "WITHOUT a sandbox" in done.stderr) == ("ran\n", True)
    assert scene.flar("exec", *line, status=125).stdout == ""
