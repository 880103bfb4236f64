"""What the sandbox gets for stdin, stdout and stderr. Only pipes and sockets go in as they are.

Through /proc/self/fd a process can open a file or terminal anew, with other rights.
"""

import fcntl
import os
import stat
from typing import TYPE_CHECKING

from flar.adapters.linux import libc
from flar.adapters.linux.safefs import Tree
from flar.adapters.terminal.files import InputCopy, OutputFile
from flar.adapters.terminal.signals import JobChannel, SignalRelay
from flar.domain.errors import UsageError
from flar.domain.run import Report

if TYPE_CHECKING:
    from flar.adapters.terminal.input import UserInput
    from flar.adapters.terminal.relay import TerminalRelay

TIOCGDEV = 0x80045432
_NULL = os.makedev(1, 3)
_SOURCES = {os.makedev(1, 5): "zero", os.makedev(1, 8): "random", os.makedev(1, 9): "urandom"}


class StandardStreams:
    def __init__(self) -> None:
        self._terminal: TerminalRelay | None = None
        self.user: UserInput | None = None
        """None without a terminal."""
        self._signals: SignalRelay | None = None
        self._files: list[OutputFile] = []
        self._input: InputCopy | None = None

    @property
    def has_terminal(self) -> bool:
        return self._terminal is not None

    @property
    def terminal_number(self) -> int:
        """Of the sandbox's terminal, once it is open."""
        return self._terminal.number if self._terminal else 0

    def last_output(self) -> bytes:
        """The end of what the sandbox has written to its terminal."""
        return self._terminal.last_output if self._terminal else b""

    def interject(self, message: str, is_urgent: bool = False) -> bool:
        """Says a line while the command runs; into a program's interface only if it is urgent."""
        line = f"flar: {message}\n".encode()
        try:
            if os.isatty(2):
                return self._terminal is not None and self._terminal.interject(line, is_urgent)
            return os.write(2, line) > 0
        except OSError:  # Nobody reads it now.
            return False

    def prepare(self, inner_terminal: str) -> tuple[dict[int, int], dict[int, str]]:
        """For each stream, either a descriptor to pass or a device that is to be opened inside."""
        passed: dict[int, int] = {}
        reopened: dict[int, str] = {}
        terminal = _open_terminal()
        for fd in (0, 1, 2):
            status = os.fstat(fd)
            if terminal is not None and _terminal_number(fd) == _terminal_number(terminal):
                reopened[fd] = inner_terminal
            elif stat.S_ISCHR(status.st_mode) and status.st_rdev == _NULL:
                reopened[fd] = os.devnull
            elif stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
                passed[fd] = os.dup(fd)
            elif fd > 0:
                passed[fd] = self._output_to(fd)
            elif stat.S_ISREG(status.st_mode):
                self._input = InputCopy(fd)
                passed[fd] = os.dup(self._input.fd)
            elif stat.S_ISCHR(status.st_mode) and status.st_rdev in _SOURCES:
                reopened[fd] = f"/dev/{_SOURCES[status.st_rdev]}"
            else:
                raise UsageError("standard input is a device. Pipe it in: cat DEVICE | flar ...")
        for file in self._files:
            os.close(file.inlet)
        if terminal is not None:
            from flar.adapters.terminal.input import UserInput
            from flar.adapters.terminal.relay import TerminalRelay

            streams = {fd for fd, path in reopened.items() if path == inner_terminal}
            self.user = UserInput()
            self._terminal = TerminalRelay(terminal, streams, self.user)
        return passed, reopened

    def open(self, sandbox_root: Tree) -> None:
        if self._terminal:
            self._terminal.open(sandbox_root)

    def relay(self, pid: int, channel: JobChannel) -> None:
        """Call before the command, process `pid`, goes on. flar's signals are then its signals."""
        self._signals = SignalRelay(pid, libc.pidfd_open(pid), channel, self._terminal)
        self._signals.start()
        for file in self._files:
            file.start()

    def close(self, report: Report, status: int | None) -> None:
        """When the sandbox has ended: delivers the rest of its output."""
        if self._signals:
            self._signals.stop()
        if self._terminal:
            self._terminal.close()
        for file in self._files:
            file.close(report)
        if self._input:
            self._input.close()
        if self._terminal:
            self._terminal.pass_on_interrupt(status)

    def _output_to(self, fd: int) -> int:
        """stdout and stderr share one pipe if they are one file, which keeps their order."""
        if not (self._files and os.path.sameopenfile(self._files[0].fd, fd)):
            self._files.append(OutputFile(fd))
        return os.dup(self._files[-1].inlet)


def _terminal_number(fd: int) -> bytes | None:
    """The same for /dev/tty as for the device that it stands for."""
    return fcntl.ioctl(fd, TIOCGDEV, bytes(4)) if os.isatty(fd) else None


def _open_terminal() -> int | None:
    """The first standard stream that is a terminal, or else the controlling terminal."""
    stream = next(filter(os.isatty, (0, 1, 2)), None)
    try:
        # A descriptor of flar's own, since the shell shares the streams' flags.
        own = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK | os.O_CLOEXEC)
    except OSError:  # There is no controlling terminal.
        own = None
    if own is not None and (stream is None or _terminal_number(stream) == _terminal_number(own)):
        return own
    return None if stream is None else os.dup(stream)
