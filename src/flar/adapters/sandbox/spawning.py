"""Starts bubblewrap, and holds the agent at the door until flar has finished setting up."""

import fcntl
import os
import signal
import socket
import stat
import struct
from collections.abc import Sequence
from contextlib import suppress

from flar.adapters.linux import libc
from flar.adapters.sandbox import arguments, seccomp
from flar.domain.errors import NoSandboxError
from flar.domain.plan import Plan

_DOOR, _STDERR, _OPTIONS, _FILTER = 3, 4, 5, 6
_MAX_COPY = 256 * 1024
# Reports that the sandbox stands, and waits. If flar dies instead of answering, nothing starts.
_WAIT_AT_DOOR = (
    'exec 2>&4 4>&-; echo >&3 && read -r flar_door <&3 || exit 125; exec 3>&-; exec "$@"'
)
_APPARMOR = (
    "On Ubuntu 24.04, AppArmor forbids them: install apparmor-profiles, link "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict into /etc/apparmor.d/ and run "
    "`systemctl reload apparmor`. Elsewhere, check the sysctls user.max_user_namespaces and "
    "kernel.unprivileged_userns_clone, or the container's seccomp profile."
)
_NAMESPACE_TROUBLE = ("namespace", "uid map", "RTM_NEWADDR")


class Spawned:
    """A sandbox whose agent has not started yet. Create it on the main thread: bubblewrap dies
    with the thread that started it.
    """

    def __init__(
        self,
        bwrap: str,
        plan: Plan,
        links_made: set[str],
        ignored: Sequence[signal.Signals],
        new_session: bool,
    ) -> None:
        self.door, inner_door = socket.socketpair()
        self.door.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._complaints, complaints = os.pipe()
        handed = {2: complaints, _DOOR: inner_door.detach(), _STDERR: os.dup(2)}
        handed[_FILTER] = libc.memfd(seccomp.program(os.uname().machine, plan.userns))
        handed[_OPTIONS] = -1

        def hand_over(path: str) -> int | None:
            fd = _small_file(path) if path else libc.memfd(b"")
            if fd is None:
                return None
            handed[number := max(handed) + 1] = fd
            return number

        # Options go by descriptor, so that no variable's value shows in a command line.
        words = [
            *arguments.options(plan, links_made, new_session, hand_over),
            "--seccomp",
            str(_FILTER),
        ]
        handed[_OPTIONS] = libc.memfd(b"".join(os.fsencode(word) + b"\0" for word in words))
        restore = [f"--default-signal={','.join(str(each.value) for each in ignored)}"]
        command = ["/usr/bin/env", *restore, "/bin/sh", "-c", _WAIT_AT_DOOR, "flar", *plan.command]
        self.monitor = _spawn([bwrap, "--args", str(_OPTIONS), "--", *command], handed)

    def await_agent(self) -> int:
        """The agent's process id as the host sees it."""
        with suppress(ConnectionError):
            message, ancillary, _, _ = self.door.recvmsg(1, socket.CMSG_SPACE(12))
            if message:
                pid: int = struct.unpack("iII", ancillary[0][2])[0]
                return pid
        os.waitpid(self.monitor, 0)
        said = os.read(self._complaints, 4096).decode(errors="replace").strip()
        if any(sign in said for sign in _NAMESPACE_TROUBLE):
            raise NoSandboxError(f"bubblewrap may not create user namespaces ({said}). {_APPARMOR}")
        raise NoSandboxError(
            f"bubblewrap could not set up the sandbox ({said}). flar needs bubblewrap 0.6.1 and "
            "coreutils 8.31, or newer; `flar --dry-run` shows what it tried to mount."
        )

    def let_go(self) -> None:
        with self.door, suppress(ConnectionError):
            self.door.send(b"\n")


def _small_file(path: str) -> int | None:
    with suppress(OSError):
        status = os.stat(path)
        if (
            stat.S_ISREG(status.st_mode)
            and status.st_size <= _MAX_COPY
            and not status.st_mode & 0o111
        ):
            return os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    return None


def _spawn(command: list[str], handed: dict[int, int]) -> int:
    """With an empty environment, and no descriptors but the standard ones and those handed over."""
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2:
            with suppress(OSError):
                os.set_inheritable(int(name), False)
    high = {
        to: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(handed) + 1) for to, fd in handed.items()
    }
    try:
        return os.posix_spawn(
            command[0],
            command,
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in high.items()],
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        raise NoSandboxError(f"cannot start {command[0]}: {error.strerror}.") from None
    finally:
        for fd in (*handed.values(), *high.values()):
            os.close(fd)
