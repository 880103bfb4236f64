"""Starts bubblewrap, with nothing of flar's environment or descriptors."""

import fcntl
import os
import signal
import stat
from collections.abc import Mapping
from contextlib import suppress

from flar.adapters.linux import libc
from flar.adapters.sandbox import arguments, init, seccomp
from flar.domain.errors import NoSandboxError
from flar.domain.plan import Plan

_OPTIONS, _FILTER = 5, 6
_MAX_COPY = 256 * 1024
_APPARMOR = (
    "On Ubuntu 24.04, AppArmor forbids them: install apparmor-profiles, link "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict into /etc/apparmor.d/ and run "
    "`systemctl reload apparmor`. Elsewhere, check the sysctls user.max_user_namespaces and "
    "kernel.unprivileged_userns_clone, or the container's seccomp profile."
)
_NAMESPACE_ERRORS = ("namespace", "uid map", "RTM_NEWADDR")


class BubblewrapProcess:
    """Create it on the main thread: bubblewrap dies with the thread that started it."""

    def __init__(
        self,
        bwrap: str,
        plan: Plan,
        links_made: set[str],
        command: list[str],
        passed: Mapping[int, int],
    ) -> None:
        """Takes over the descriptors in `passed`, which has them by their number inside."""
        self._errors, errors = os.pipe()
        os.set_blocking(self._errors, False)
        # bubblewrap's own errors go to flar. init gives the command its stderr back.
        fds = {init.STDERR if number == 2 else number: fd for number, fd in passed.items()}
        fds |= {number: os.dup(errors) for number in (0, 1) if number not in fds}
        fds |= {2: errors, _OPTIONS: -1}
        fds[_FILTER] = libc.memfd(seccomp.program(os.uname().machine, plan.userns))

        def hand_over(path: str) -> int | None:
            fd = _small_file(path) if path else libc.memfd(b"")
            if fd is None:
                return None
            fds[number := max(fds) + 1] = fd
            return number

        # Options go by descriptor, so that no variable's value shows in a command line.
        words = arguments.options(plan, links_made, hand_over)
        words += ["--as-pid-1", "--seccomp", str(_FILTER)]
        fds[_OPTIONS] = libc.memfd(b"".join(os.fsencode(word) + b"\0" for word in words))
        self.pid = _spawn([bwrap, "--args", str(_OPTIONS), "--", *command], fds)

    def kill_group(self) -> None:
        """Only before it is reaped. Killed alone at its start, it would leave a child for ever."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def failure(self) -> NoSandboxError:
        """Why it has ended without starting init."""
        said = "it gave no reason"
        with suppress(BlockingIOError):
            said = os.read(self._errors, 4096).decode(errors="replace").strip() or said
        if any(sign in said for sign in _NAMESPACE_ERRORS):
            return NoSandboxError(
                f"bubblewrap may not create user namespaces ({said}). {_APPARMOR}"
            )
        return NoSandboxError(
            f"bubblewrap could not set up the sandbox ({said}). flar needs bubblewrap 0.6.1 or "
            "newer; `flar --dry-run` shows what it tried to mount."
        )


def _small_file(path: str) -> int | None:
    """None for anything else, which is then mounted instead of copied."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_COPY or status.st_mode & 0o111:
        return None
    with suppress(PermissionError):
        return os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    return None


def _spawn(command: list[str], fds: dict[int, int]) -> int:
    """In a process group of its own, which the terminal's signals do not reach."""
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2:
            with suppress(OSError):  # The listing's own descriptor is closed by now.
                os.set_inheritable(int(name), False)
    high = {to: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(fds) + 1) for to, fd in fds.items()}
    try:
        return os.posix_spawn(
            command[0],
            command,
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in high.items()],
            setpgroup=0,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        raise NoSandboxError(f"cannot start {command[0]}: {error.strerror}.") from None
    finally:
        for fd in (*fds.values(), *high.values()):
            os.close(fd)
