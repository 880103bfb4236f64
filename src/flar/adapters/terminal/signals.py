"""Makes flar and the sandbox's command look like one process to the shell and to `kill`.

One thread passes signals on, follows the command when it stops, and relays the terminal.
"""

import os
import select
import signal
import socket
import struct
import threading
from typing import TYPE_CHECKING, Protocol

from flar.adapters.linux import libc

if TYPE_CHECKING:
    from flar.adapters.terminal.relay import TerminalRelay

SI_KERNEL = 0x80
_RELAYED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
)
_SIGNAL_INFO = struct.Struct("IiiI112x")


class JobChannel(Protocol):
    """Is readable when the command has stopped. An answer lets it go on."""

    socket: socket.socket

    def receive(self) -> int | None: ...
    def answer(self) -> None: ...


class SignalRelay:
    """From here on the relayed signals no longer act on flar, so it always finishes the run."""

    def __init__(
        self, pid: int, pidfd: int, channel: JobChannel, terminal: "TerminalRelay | None"
    ) -> None:
        self._pid, self._pidfd, self._channel, self._terminal = pid, pidfd, channel, terminal
        # What was ignored already, as under nohup, is ignored by the command too.
        relayed = [each for each in _RELAYED if signal.getsignal(each) != signal.SIG_IGN]
        waited = (*relayed, signal.SIGWINCH, signal.SIGCONT)
        signal.pthread_sigmask(signal.SIG_BLOCK, waited)
        self._signals = libc.signalfd(waited)
        self._stop = os.eventfd(0, os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._error: Exception | None = None

    def start(self) -> None:
        if self._terminal:
            self._terminal.start(self._pid)
        self._thread.start()

    def stop(self) -> None:
        os.eventfd_write(self._stop, 1)
        self._thread.join()
        if self._error:
            if self._terminal:
                self._terminal.close()
            raise self._error

    def _run(self) -> None:
        try:
            self._loop()
        except Exception as error:
            # Without this thread the user could neither see nor interrupt the command.
            self._error = error
            libc.send_signal(self._pidfd, signal.SIGKILL)

    def _loop(self) -> None:
        terminal, channel = self._terminal, self._channel.socket.fileno()
        own = dict.fromkeys((self._stop, self._signals, channel), select.POLLIN)
        while True:
            wanted, seconds = terminal.interest() if terminal else ({}, None)
            poll = select.poll()
            for fd, mask in (own | wanted).items():
                poll.register(fd, mask)
            ready = dict(poll.poll(None if seconds is None else seconds * 1000))
            if self._stop in ready:
                return
            if self._signals in ready:
                number, _, code, _ = _SIGNAL_INFO.unpack(os.read(self._signals, _SIGNAL_INFO.size))
                self._pass_on(number, is_from_terminal=code == SI_KERNEL)
            elif channel in ready:
                if self._channel.receive() is None:
                    del own[channel]
                    continue
                if terminal:
                    terminal.suspend()
                self._channel.answer()
            elif terminal:
                terminal.transfer(ready)

    def _pass_on(self, number: int, is_from_terminal: bool) -> None:
        if not (self._terminal and self._terminal.take_signal(number, is_from_terminal)):
            libc.send_signal(self._pidfd, number)
