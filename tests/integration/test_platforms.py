"""Other shells, other core utilities, and other builds of Python."""

import shutil
import sys

import pytest
from support.scene import FLAR
from support.terminal import Terminal


def with_program(path, replacement):
    """The start of a command line on which `path` is another program."""
    program = shutil.which(replacement)
    assert program, f"{replacement} is not installed; run scripts/test"
    return [
        "unshare",
        "-Urm",
        "/bin/bash",
        "-c",
        f'mount --bind {program} {path} && exec "$@"',
        "-",
    ]


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
def test_each_common_sh_starts_the_command_and_controls_its_job(scene, shell):
    line = with_program("/bin/sh", shell)
    done = scene.run(*line, FLAR, "exec", "--", "/bin/bash", "-c", "echo ran; kill $$", status=143)
    assert (done.stdout, done.stderr) == ("ran\n", "")
    with Terminal(scene, shutil.which(line[0]), *line[1:], "/bin/bash", "--norc") as terminal:
        terminal.press(
            f"{FLAR} exec -- bash -c 'echo $((6*7)); read x; echo got $x; exec sleep 60'\n"
        )
        terminal.expect("\n42")
        terminal.press("\x1a")
        terminal.expect("Stopped")
        terminal.press("clear; fg; echo status $?\n")
        terminal.expect("sleep 60")
        terminal.settle(0.3)
        terminal.press("this\n")
        terminal.expect("got this")
        terminal.press("\x03")
        terminal.expect("status 130")
        assert terminal.text.split("\n")[1:4] == ["this", "got this", "^Cstatus 130"]


def test_an_env_that_is_not_gnus(scene):
    line = with_program("/usr/bin/env", "busybox")
    scene.run(*line, "env", "--default-signal", "true", status=1)
    assert scene.run(*line, FLAR, "exec", "echo", "ran").stdout == "ran\n"


def test_a_python_whose_only_sha_2_is_openssls(scene):
    code = "import sys; sys.modules.update(_sha256=None, _sha512=None, _sha2=None); from flar.app.main import main; main()"
    done = scene.run(sys.executable, "-c", code, "exec", "-m", "codex", "echo", "ran")
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_no_helper_imports_anything_once_it_is_inside(scene):
    """There it no longer sees Python's own files, unless they are in /usr."""
    code = """if True:
        import os, sys
        def check(event, arguments):
            if event == "import" and not os.path.exists(sys.prefix + "/pyvenv.cfg"):
                os._exit(99)
        sys.addaudithook(check)
        from flar.app.main import main; main()"""
    scene.inside("true")
    scene.folder("work/alpha/node_modules")
    for line in (["exec", "-allow-port", "1"], ["gate"]):
        assert scene.run(sys.executable, "-c", code, *line, "echo", "ran").stdout == "ran\n"
