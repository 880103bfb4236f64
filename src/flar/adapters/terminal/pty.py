"""The sandbox's own pseudo-terminal, made in its own devpts."""

import fcntl
import os
import struct
import termios
from contextlib import suppress

from flar.adapters.linux.polling import readable
from flar.adapters.linux.safefs import Tree, by_descriptor
from flar.adapters.terminal.device import LFLAG, Modes

TIOCSPTLCK, TIOCGPTPEER, TIOCSIG = 0x40045431, 0x5441, 0x40045436
EXTPROC = 0o200000
_FLAGS = os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK | os.O_CLOEXEC
BATCH = 8000
"""A terminal holds little more. With larger batches the command, flar and the user's terminal
would wait for one another in turn."""


class PseudoTerminal:
    def __init__(self, sandbox_root: Tree) -> None:
        handle = sandbox_root.handle("dev/pts/ptmx")
        self.master = os.open(by_descriptor(handle), _FLAGS)
        os.close(handle)
        fcntl.ioctl(self.master, TIOCSPTLCK, struct.pack("i", 0))
        # Held open, so that the master sees no hang-up while the sandbox has none open.
        self.slave = fcntl.ioctl(self.master, TIOCGPTPEER, _FLAGS)
        self._has_packets = False

    def modes(self) -> Modes:
        return termios.tcgetattr(self.master)

    def set_modes(self, modes: Modes) -> None:
        termios.tcsetattr(self.master, termios.TCSANOW, modes)

    def resize(self, size: bytes) -> None:
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, size)

    def signal_foreground(self, number: int) -> None:
        fcntl.ioctl(self.master, TIOCSIG, number)

    def edit_lines_outside(self, outside: bool) -> None:
        """While lines are edited outside, this terminal neither echoes nor edits them again, and
        a change of its modes makes the master readable.
        """
        if outside and not self._has_packets:
            fcntl.ioctl(self.master, termios.TIOCPKT, struct.pack("i", 1))
            self._has_packets = True
        modes = self.modes()
        if self._has_packets and bool(modes[LFLAG] & EXTPROC) != outside:
            modes[LFLAG] ^= EXTPROC
            self.set_modes(modes)

    def has_blocked_reader(self) -> bool:
        """The kernel lets one read in at a time, and tells a second that would have to wait."""
        try:
            os.read(self.slave, 0)
        except BlockingIOError:
            return True
        return False

    def has_unread_input(self) -> bool:
        return bool(readable([self.slave], 0))

    def read(self) -> bytes:
        """The output that is ready, until a batch is full."""
        chunks, size = [], 0
        with suppress(BlockingIOError):
            while size < BATCH and (chunk := os.read(self.master, BATCH)):
                # A packet starts with a status byte. Only one of status 0 has data.
                chunks.append(chunk[1:] if self._has_packets else chunk)
                size += len(chunk)
        return b"".join(chunks)

    def write(self, data: bytes) -> int:
        try:
            return os.write(self.master, data)
        except BlockingIOError:
            return 0
