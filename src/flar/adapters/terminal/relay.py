"""Relays between the user's terminal and the sandbox's own. See docs/adr/0014-own-terminal.md.

The real terminal is raw while flar has it, and the sandbox's terminal does the line editing. In a
pipeline other programs need the real terminal too, so it stays in line mode until the sandbox
changes the modes of its own.
"""

import os
import select
import signal
import termios
import time
from contextlib import suppress

from flar.adapters.linux.polling import readable
from flar.adapters.linux.safefs import Tree
from flar.adapters.terminal.device import CC, IFLAG, LFLAG, OFLAG, Modes, RealTerminal, stop_flar
from flar.adapters.terminal.input import UserInput
from flar.adapters.terminal.pty import BATCH, EXTPROC, PseudoTerminal
from flar.domain.clipboard import ClipboardFilter
from flar.domain.keys import PAUSE_SECONDS
from flar.domain.terminal_modes import ModeTracker, has_suspend_key

# No event tells of `fg` for a job that is running, or of a reader that starts to wait.
_POLL_SECONDS = 0.05
_HUNG_UP_SECONDS = 1
_KEY_SECONDS = 2
_LAST_OUTPUT = 8192
# Between two looks at the keys and signals, and before flar stops or ends.
_TURN_SECONDS, _LAST_BATCHES = 0.005, 128
# Some terminals answer it with plain text.
_ENQUIRY = b"\x05"
_LINE_MODE = termios.ICANON | termios.ECHO
_NEWLINES = termios.OPOST | termios.ONLCR


class TerminalRelay:
    def __init__(self, fd: int, streams: set[int], user: UserInput) -> None:
        """`streams` are the standard streams that are this terminal."""
        self._real, self._streams, self._user = RealTerminal(fd), streams, user
        self._pty: PseudoTerminal | None = None
        self._clipboard, self._tracker = ClipboardFilter(), ModeTracker()
        self._takes_keys = {0, 1} <= streams
        self._is_in_foreground = self._is_input_waiting = self._is_end_due = False
        self._has_hung_up = False
        self._input = b""
        self._suspend_key_at = self._interrupt_key_at = float("-inf")
        self._busy_at = 0.0
        """When input last came, went in or was asked for."""
        self._job = self.number = 0
        self.last_output = b""

    def open(self, sandbox_root: Tree) -> None:
        self._pty = pty = PseudoTerminal(sandbox_root)
        # In the background, the modes of the real terminal are those of the shell's line editor.
        if self._real.is_in_foreground() and (modes := self._real.modes()):
            if self._takes_keys or modes[LFLAG] & _LINE_MODE == _LINE_MODE:
                pty.set_modes(modes)
        self._first_modes, self.number = pty.modes(), os.minor(os.fstat(pty.slave).st_rdev)
        pty.edit_lines_outside(not self._takes_keys)
        pty.resize(self._real.size())

    def start(self, job: int) -> None:
        self._job = job
        self._follow_job()

    def interest(self) -> tuple[dict[int, int], float | None]:
        """The events to wait for, and for how long."""
        if not self._pty:
            return {}, None
        if self._has_hung_up:
            return {self._pty.master: select.POLLIN}, _HUNG_UP_SECONDS
        polls = self._is_input_waiting or self._is_end_due or not self._is_in_foreground
        wanted = {
            self._pty.master: select.POLLIN | (select.POLLOUT if self._input else 0),
            self._real.fd: 0 if polls or self._input else select.POLLIN,
        }
        if polls:
            return wanted, _POLL_SECONDS
        return wanted, PAUSE_SECONDS if self._user.keys.needs_pause and not self._input else None

    def transfer(self, ready: dict[int, int]) -> None:
        if not (pty := self._pty):
            return
        self._is_input_waiting = False
        output = pty.read() if ready.get(pty.master, 0) & select.POLLIN else b""
        if self._has_hung_up:
            # Whoever still reads finds the end of the input.
            if not (output or pty.has_unread_input()):
                pty.write(self._first_modes[CC][termios.VEOF])
            return
        if not (self._real.is_raw and {0, 1} <= self._streams):
            self._follow_job()
        self._show(output)
        if len(output) >= BATCH and self._real.is_raw and {0, 1} <= self._streams:
            self._drain(until=time.monotonic() + _TURN_SECONDS)
        if not (self._is_in_foreground or output) and pty.has_blocked_reader():
            self._drain()
            stop_flar(signal.SIGTTIN, whole_job=False)
        if ready.get(self._real.fd, 0) & (select.POLLHUP | select.POLLERR):
            self._real.is_closed = True
        elif self._real.fd in ready:
            self._take_input(pty)
        elif self._user.keys.needs_pause:
            self._notice_pause()
        if self._is_end_due and not (self._input or pty.has_unread_input()):
            # In line mode the kernel takes this key for the end only if it stands alone.
            self._input, self._is_end_due = self._first_modes[CC][termios.VEOF], False
        if self._input:
            self._input, self._busy_at = self._input[pty.write(self._input) :], time.monotonic()
            if self._input:
                # By not reading, a sandbox could keep a key waiting until a moment that suits it.
                self._user.keys.distrust()
        if self._real.is_closed:
            self._hang_up()

    def take_signal(self, number: int, is_from_terminal: bool) -> bool:
        """False for a signal that is to go to the command itself."""
        if not self._pty:
            return False
        if number == signal.SIGHUP and self._real.modes() is None:
            self._hang_up()
        elif number == signal.SIGWINCH:
            self._pty.resize(self._real.size())
        elif number == signal.SIGCONT:
            # After a SIGSTOP the shell has set its own modes.
            self._real.forget_modes()
            self._follow_job()
        elif number == signal.SIGTSTP or (is_from_terminal and number != signal.SIGHUP):
            self._pty.signal_foreground(number)
        else:
            return False
        return True

    def interject(self, line: bytes, is_urgent: bool) -> bool:
        """As output of the sandbox's, so that it falls within no escape sequence."""
        if not self._pty:
            return False
        if self._pty.modes()[LFLAG] & _LINE_MODE != _LINE_MODE:
            if not is_urgent:
                return False
            line = b"\r\n%s\r" % line
        return os.write(self._pty.slave, line) > 0

    def suspend(self) -> None:
        """The command has stopped, so flar does. Only the user's own key stops flar's whole job."""
        self._drain()
        self._real.restore_modes()
        stop_flar(signal.SIGTSTP, time.monotonic() - self._suspend_key_at < _KEY_SECONDS)
        self._suspend_key_at = float("-inf")
        self._follow_job()

    def close(self) -> None:
        self._drain()
        self._real.restore()

    def pass_on_interrupt(self, status: int | None) -> None:
        """A Ctrl-C that has ended the command also reaches the script that called flar."""
        if status == 128 + signal.SIGINT and self._interrupt_key_at > float("-inf"):
            os.killpg(0, signal.SIGINT)

    def _follow_job(self) -> None:
        """Takes the real terminal if flar is in the foreground. Else stops if keys are needed."""
        if not (pty := self._pty):
            return
        modes = pty.modes()
        self._takes_keys |= _input_modes(modes) != _input_modes(self._first_modes)
        pty.edit_lines_outside(not self._takes_keys)
        if not (modes[LFLAG] & termios.ICANON or self._real.is_in_foreground()):
            stop_flar(signal.SIGTTOU, whole_job=False)
        was_in_foreground = self._is_in_foreground
        self._is_in_foreground = self._real.is_in_foreground()
        if self._is_in_foreground and self._takes_keys and not self._real.is_raw:
            self._real.make_raw(keeps_output_processing=len(self._streams) < 3)
            was_in_foreground = False
        if self._is_in_foreground and not was_in_foreground:
            pty.resize(self._real.size())

    def _take_input(self, pty: PseudoTerminal) -> None:
        if not self._real.is_raw:
            # A pager or a password prompt in the pipeline has changed the modes. It gets the keys.
            modes = self._real.modes()
            is_free = modes is None or modes[LFLAG] & _LINE_MODE == _LINE_MODE
            if not (is_free and (0 in self._streams or pty.has_blocked_reader())):
                self._is_input_waiting = True
                self._user.keys.distrust()
                return
        if (data := self._real.read()) is None:
            return
        now, keys = time.monotonic(), self._first_modes[CC]
        if has_suspend_key(data, keys[termios.VSUSP]):
            self._suspend_key_at = now
        if keys[termios.VINTR] in data and pty.modes()[LFLAG] & termios.ISIG:
            self._interrupt_key_at = now
        self._busy_at, self._is_end_due = now, not data
        data = self._clipboard.filter_input(data)
        self._input = self._user.take(data, self._tracker.brackets_pastes)

    def _notice_pause(self) -> None:
        is_silent = not (self._input or readable([self._real.fd], 0))
        if is_silent and time.monotonic() - self._busy_at >= PAUSE_SECONDS:
            self._clipboard.pause()
            self._input = self._user.keys.pause()

    def _show(self, output: bytes) -> None:
        if not output:
            return
        output = self._clipboard.filter_output(output, self._user.has_just_pressed_key())
        self._tracker.feed(output)
        self._real.remember(self._tracker.reset)
        self.last_output = (self.last_output + output[-_LAST_OUTPUT:])[-_LAST_OUTPUT:]
        if not (self._real.is_raw and len(self._streams) == 3):
            # The real terminal turns each newline into two bytes once more.
            if (modes := self._real.modes()) and modes[OFLAG] & _NEWLINES == _NEWLINES:
                output = output.replace(b"\r\n", b"\n")
        self._real.write(output)
        if _ENQUIRY in output:
            self._user.keys.distrust()
            self._busy_at = time.monotonic()

    def _drain(self, until: float = float("inf")) -> None:
        """A process that writes without end cannot keep flar here."""
        for _ in range(_LAST_BATCHES):
            if not (self._pty and time.monotonic() < until and (output := self._pty.read())):
                return
            self._show(output)

    def _hang_up(self) -> None:
        """Closing the sandbox's terminal would make its shell fail, and lose the exit status."""
        self._real.is_closed = True
        if not self._has_hung_up:
            self._has_hung_up = True
            with suppress(ProcessLookupError):
                os.killpg(self._job, signal.SIGHUP)


def _input_modes(modes: Modes) -> tuple[int, int]:
    return modes[IFLAG], modes[LFLAG] & ~EXTPROC
