"""Guarantee 2: no variable, descriptor, socket or privilege gets in by the side."""

import os
import socket
from pathlib import Path

import pytest
from support.scene import FLAR, PYTHON, processes_with
from support.terminal import Terminal

SYSCALL = "import ctypes, sys; sys.exit(ctypes.CDLL(None).syscall({}) < 0)"
KEYCTL = {"x86_64": 250, "aarch64": 219}[os.uname().machine]


def test_variables_are_allow_listed(scene):
    env = {"AWS_SECRET_ACCESS_KEY": "canary", "SSH_AUTH_SOCK": "canary", "COLORTERM": "truecolor"}
    visible = scene.everything_visible(env=env)
    assert "canary" not in visible
    assert "COLORTERM=truecolor" in visible


def test_env_passes_a_variable_as_text(scene):
    flags = ("--env", "A", "--env", "B=$(x) y\nz")
    assert scene.inside('printf "%s|%s" "$A" "$B"', *flags, env={"A": "1"}).stdout == "1|$(x) y\nz"


def test_no_secret_is_in_a_command_line_or_the_log(scene):
    scene.env["ANTHROPIC_API_KEY"] = secret = f"canary-{os.getpid()}"
    run = scene.start("echo $ANTHROPIC_API_KEY; read x", "-m", "claude", "--login", "token", "-v")
    assert run.stdout.readline() == f"{secret}\n"
    assert processes_with(secret) == []
    log = run.communicate("\n")[1]
    assert "ANTHROPIC_API_KEY" in log
    assert secret not in log


def test_inherited_descriptors_are_closed(scene):
    with scene.write("secret", "canary").open() as file:
        scene.assert_denied(f"cat /proc/$$/fd/{file.fileno()}", pass_fds=[file.fileno()])
    assert scene.inside("ls /proc/$$/fd; true").stdout.split() == ["0", "1", "2"]


def test_closed_standard_descriptors_are_not_filled_with_flars_own(scene):
    scene.outside(f"{FLAR} exec -- sh -c 'readlink /proc/$$/fd/0 /proc/$$/fd/2 > out' <&- 2>&-")
    assert (scene.project / "out").read_text() == "/dev/null\n/dev/null\n"


@pytest.mark.parametrize("prefix", ["", "\\0"])
def test_host_sockets_are_out_of_reach(scene, prefix):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{prefix and chr(0)}{scene.base}/socket")
        server.listen()
        code = (
            f"import socket; socket.socket(socket.AF_UNIX).connect('{prefix}{scene.base}/socket')"
        )
        scene.assert_denied(f'{PYTHON} -c "{code}" 2>/dev/null')


def test_host_processes_are_invisible(scene):
    scene.assert_denied(f"kill -0 {os.getpid()}")


def test_there_are_no_capabilities(scene):
    status = dict(
        line.split(":\t") for line in scene.inside("cat /proc/self/status").stdout.splitlines()
    )
    assert {int(status[key], 16) for key in ("CapEff", "CapPrm", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_the_kernel_keyring_is_denied(scene):
    scene.assert_denied(f"{PYTHON} -c '{SYSCALL.format(f'{KEYCTL}, 1, 0')}'")


def test_only_ordinary_socket_families_exist(scene):
    code = "import socket\ntry: socket.socket(socket.AF_VSOCK)\nexcept OSError as e: print(e.errno)"
    assert scene.inside(f"{PYTHON} -c '{code}'").stdout == "97\n"


def test_user_namespaces_need_userns(scene):
    scene.assert_denied("unshare --user true")
    scene.inside("unshare --user true", "--userns")


@pytest.mark.parametrize("request_number", [0x5412, 0x5412 | 1 << 32])
def test_the_terminal_cannot_be_typed_into(scene, request_number):
    code = (
        "import ctypes; libc = ctypes.CDLL(None, use_errno=True); "
        f"libc.ioctl(0, ctypes.c_ulong({request_number}), b'x'); print('errno', ctypes.get_errno())"
    )
    # A kernel that has dropped TIOCSTI answers EIO; only the filter answers EPERM.
    is_legacy = Path("/proc/sys/dev/tty/legacy_tiocsti")
    outside = (
        "errno 5"
        if is_legacy.exists() and is_legacy.read_text() == "0\n" and os.getuid()
        else "errno 0"
    )
    with Terminal(scene, PYTHON, "-c", code) as terminal:
        terminal.expect(outside)
    with Terminal(scene, FLAR, "exec", "--", PYTHON, "-c", code) as terminal:
        terminal.expect("errno 1")
