"""The user's real terminal: its modes, and flar's job on it."""

import errno
import fcntl
import marshal
import mmap
import os
import select
import signal
import termios
import threading
from contextlib import suppress
from typing import Any

Modes = list[Any]
IFLAG, OFLAG, CFLAG, LFLAG, CC = 0, 1, 2, 3, 6
IUTF8 = 0o40000
_SHARED_SIZE = 4096


class RealTerminal:
    """Every method does nothing once the terminal has been closed."""

    def __init__(self, fd: int) -> None:
        self.fd, self.is_closed = fd, False
        self._changed: tuple[Modes, Modes] | None = None
        """The user's modes and flar's, while flar's are in force."""
        # What would restore the terminal, in memory that the recovery process shares.
        self._restoration = mmap.mmap(-1, _SHARED_SIZE)
        self._reset = b""
        self._publish()

    @property
    def is_raw(self) -> bool:
        return self._changed is not None

    def modes(self) -> Modes | None:
        with suppress(termios.error):  # It has been closed.
            return termios.tcgetattr(self.fd)
        return None

    def size(self) -> bytes:
        with suppress(OSError):  # It has been closed.
            return fcntl.ioctl(self.fd, termios.TIOCGWINSZ, bytes(8))
        return bytes(8)

    def is_in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self.fd) in (os.getpgrp(), 0)
        except OSError:
            return True  # It is not flar's controlling terminal, so it has no job control.

    def make_raw(self, keeps_output_processing: bool) -> None:
        if self._changed or not (modes := self.modes()):
            return
        raw: Modes = [*modes[:CC], list(modes[CC])]
        raw[IFLAG] &= termios.IMAXBEL | IUTF8
        raw[OFLAG] &= ~0 if keeps_output_processing else ~termios.OPOST
        raw[LFLAG] &= ~(termios.ECHO | termios.ECHONL | termios.ICANON | termios.ISIG)
        raw[LFLAG] &= ~termios.IEXTEN
        raw[CC][termios.VMIN], raw[CC][termios.VTIME] = 1, 0
        self._changed = (modes, raw)
        self._publish()
        self._set(raw)

    def remember(self, reset: bytes) -> None:
        """`reset` undoes the escape sequences that have been written so far."""
        if reset != self._reset:
            self._reset = reset
            self._publish()

    def restore_modes(self) -> None:
        if self._changed:
            self._set(self._changed[0])
            self._changed = None
            self._publish()

    def forget_modes(self) -> None:
        """For when another program has set the modes while flar was stopped."""
        if self._changed and self.modes() != self._changed[1]:
            self._changed = None
            self._publish()

    def restore(self) -> None:
        """At the end, also in the recovery process, where the shell may have been quicker."""
        changed, reset = marshal.loads(self._restoration)
        if changed and (self._changed or self.modes() == changed[1]):
            self._set(changed[0])
        self.write(reset)
        self._changed, self._reset = None, b""
        self._publish()

    def read(self) -> bytes | None:
        """None if there is nothing now; empty for Ctrl-D in line mode."""
        try:
            data = os.read(self.fd, 1 << 16)
        except BlockingIOError:
            return None
        except OSError as error:
            self._note_failure(error)
            return None
        self.is_closed = not data and self.modes() is None
        return None if self.is_closed else data

    def write(self, data: bytes) -> None:
        while data and not self.is_closed:
            try:
                data = data[os.write(self.fd, data) :]
            except BlockingIOError:
                poll = select.poll()
                poll.register(self.fd, select.POLLOUT)
                poll.poll()
            except OSError as error:
                self._note_failure(error)

    def _note_failure(self, error: OSError) -> None:
        if error.errno != errno.EIO:
            raise error
        self.is_closed = True

    def _set(self, modes: Modes) -> None:
        # The shell may have taken the terminal back already, after a SIGSTOP.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with suppress(termios.error):  # It has been closed.
            termios.tcsetattr(self.fd, termios.TCSANOW, modes)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _publish(self) -> None:
        state = marshal.dumps((self._changed, self._reset))
        self._restoration[: len(state)] = state


def stop_flar(number: signal.Signals, whole_job: bool) -> None:
    """Stops as the terminal would stop it, and returns on `fg` or `bg`."""
    if whole_job:
        os.killpg(0, number)
    else:
        signal.pthread_kill(threading.get_ident(), number)
    # Only this thread takes the signal, so it has stopped by the time that the call returns.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, [number]))
