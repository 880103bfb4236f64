"""Makes flar and the agent look like one process to the terminal and to `kill`.

They share a process group, so what the terminal sends reaches the agent directly. What is sent to
flar alone is passed on, and when the agent stops, flar stops, so that the shell sees it.
"""

import fcntl
import os
import signal
import threading
from contextlib import suppress

from flar.adapters.linux import libc
from flar.adapters.linux.procfs import state_and_parent

SI_KERNEL = 0x80
# An agent stops itself in answer to a key, so it is looked at only for a while after one.
_LOOK_SECONDS = (0.002, 0.005, 0.02, 0.05, 0.1, 0.2, 0.2, 0.4, 1, 2)
_RELAYED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
)
# Harmless to bubblewrap, so these are passed on without being ignored.
_BLOCKED_ONLY = (signal.SIGWINCH, signal.SIGCONT)


class SignalRelay:
    """From here on the relayed signals are ignored by flar and by the bubblewrap it starts."""

    def __init__(self) -> None:
        # What was ignored already, as under nohup, stays ignored for the agent.
        self.relayed = [each for each in _RELAYED if signal.getsignal(each) != signal.SIG_IGN]
        self._waited = (*self.relayed, *_BLOCKED_ONLY)
        signal.pthread_sigmask(signal.SIG_BLOCK, (*self._waited, signal.SIGIO))
        for each in self.relayed:
            signal.signal(each, signal.SIG_IGN)
        try:
            self._terminal: int | None = os.open("/dev/tty", os.O_RDWR | os.O_CLOEXEC)
        except OSError:
            self._terminal = None
        self._was_in_front = self._foreground() == os.getpgrp()

    @property
    def has_terminal(self) -> bool:
        return self._terminal is not None

    def start(self, pid: int, pidfd: int) -> None:
        """Call before the agent is let go: what arrived during the set-up is delivered first."""
        while early := signal.sigtimedwait(self.relayed, 0):
            libc.send_signal(pidfd, early.si_signo)
        witness = _Witness(self._waited) if self.has_terminal else None
        if self._terminal is not None:
            # SIGIO then comes with each key, whoever reads it.
            fcntl.fcntl(self._terminal, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(self._terminal, fcntl.F_SETFL, os.O_ASYNC)
        threading.Thread(target=self._relay, args=(pid, pidfd, witness), daemon=True).start()

    def take_terminal_back(self) -> None:
        """A shell inside cannot name our process group, so it cannot hand the terminal back."""
        front = self._foreground()
        if self._terminal is None or not self._was_in_front or front in (None, os.getpgrp()):
            return
        try:
            os.killpg(front or 0, 0)
        except ProcessLookupError:
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            with suppress(OSError):
                os.tcsetpgrp(self._terminal, os.getpgrp())
        except PermissionError:
            pass

    def _foreground(self) -> int | None:
        with suppress(OSError):
            return None if self._terminal is None else os.tcgetpgrp(self._terminal)
        return None

    def _relay(self, pid: int, pidfd: int, witness: "_Witness | None") -> None:
        waited, looks = (*self._waited, signal.SIGIO), iter(_LOOK_SECONDS)
        while True:
            wait = next(looks, None) if self.has_terminal else None
            info = signal.sigwaitinfo(waited) if wait is None else signal.sigtimedwait(waited, wait)
            if info:
                # Ctrl-Z in raw mode is only a key, and few keys are that.
                looks = iter(_LOOK_SECONDS[3 if info.si_signo == signal.SIGIO else 0 :])
            if info and info.si_signo in self._waited:
                # On a hang-up the kernel signals only the session's leader, which may be flar.
                by_terminal = info.si_code == SI_KERNEL and info.si_signo != signal.SIGHUP
                to_group = witness and witness.has_got(info.si_signo) and _shares_our_group(pid)
                if not (by_terminal or to_group):
                    libc.send_signal(pidfd, info.si_signo)
            elif self.has_terminal and _is_stopped(pid):
                _suspend()
                libc.send_signal(pidfd, signal.SIGCONT)


class _Witness:
    """A process in our group that blocks the signals. One that it got too was sent to the group."""

    def __init__(self, signals: tuple[signal.Signals, ...]) -> None:
        self._signals = signals
        # It reads this pipe, and so ends with flar.
        self._input, _ = os.pipe()
        self._pid = self._spawn()

    def has_got(self, number: int) -> bool:
        with suppress(OSError), open(f"/proc/{self._pid}/status", "rb") as status:
            pending = int(status.read().partition(b"ShdPnd:")[2].split()[0], 16)
            if pending >> (number - 1) & 1:
                # A pending signal cannot be taken back, so a new witness takes over.
                spent, self._pid = self._pid, self._spawn()
                os.kill(spent, signal.SIGKILL)
                os.waitpid(spent, 0)
                return True
        return False

    def _spawn(self) -> int:
        actions = [(os.POSIX_SPAWN_DUP2, self._input, fd) for fd in (0, 1, 2)]
        command = ["/usr/bin/env", "cat"]
        path = {"PATH": "/usr/bin:/bin:/run/current-system/sw/bin"}
        return os.posix_spawn(
            command[0], command, path, file_actions=actions, setsigmask=self._signals
        )


def _shares_our_group(pid: int) -> bool:
    with suppress(ProcessLookupError):
        return os.getpgid(pid) == os.getpgrp()
    return True


def _is_stopped(pid: int) -> bool:
    with suppress(OSError):
        return state_and_parent(pid)[0] == b"T"
    return False


def _suspend() -> None:
    """Stop as Ctrl-Z would, and return on `fg`. Only the main thread may use `signal.signal`."""
    libc.call("signal", signal.SIGTSTP, None)
    signal.pthread_kill(threading.get_ident(), signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
