"""The child processes of a run. One rule covers them all: when any of them ends, the run ends."""

import os
import select
import signal
from collections.abc import Callable

from flar.adapters.linux import libc
from flar.domain.errors import describe
from flar.domain.run import Finding, Report

# Status of a helper that has reported its own failure.
_REPORTED = 125
_MEANT_FOR_FLAR = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTOU)


class Children:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._epoll = select.epoll()
        self._children: dict[int, tuple[str, int]] = {}
        """By process id: the name, and a pidfd."""
        self.private: list[int] = []
        """Descriptors that a helper must not keep open."""

    @property
    def any_ended(self) -> int:
        """A descriptor that is readable once a child has ended."""
        return self._epoll.fileno()

    def adopt(self, name: str, pid: int) -> None:
        pidfd = libc.pidfd_open(pid)
        self._children[pid] = (name, pidfd)
        self._epoll.register(pidfd, select.EPOLLIN)

    def fork(self, name: str, work: Callable[[], None]) -> int:
        """A helper, in a process group of its own so that the terminal's signals pass it by."""
        if pid := os.fork():
            self.adopt(name, pid)
            return pid
        status = 1
        try:
            os.setpgid(0, 0)
            signal.pthread_sigmask(signal.SIG_SETMASK, _MEANT_FOR_FLAR)
            libc.set_process_name(f"flar-{name}")
            null = os.open(os.devnull, os.O_RDWR)
            for fd in (0, 1, 2):
                os.dup2(null, fd)
            for fd in self.private:
                os.dup2(null, fd, inheritable=False)
            work()
            status = 0
        except Exception as error:
            self._report(Finding(f"flar's {name} process failed: {describe(error)}"))
            status = _REPORTED
        finally:
            os._exit(status)

    def kill(self, pid: int) -> None:
        if pid in self._children:
            libc.send_signal(self._children[pid][1], signal.SIGKILL)

    def wait(self, pid: int, was_killed: bool = False) -> int:
        """Its exit status, or minus its signal. A death that flar did not cause is reported."""
        name, pidfd = self._children.pop(pid)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._epoll.unregister(pidfd)
        os.close(pidfd)
        if status < 0 and not was_killed:
            self._report(Finding(f"flar's {name} process was killed by signal {-status}."))
        return status

    def ended(self) -> list[int]:
        readable = {fd for fd, _ in self._epoll.poll(0)}
        return [pid for pid, (_, pidfd) in self._children.items() if pidfd in readable]

    def __contains__(self, pid: int) -> bool:
        return pid in self._children
