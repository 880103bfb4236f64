"""A child of flar that keeps the guard's watch from outside the sandbox's process group.

The sandbox can stop or kill its own process group, and flar is in it. The sentry is not: it
watches on through Ctrl-Z, and if flar dies it ends the sandbox and makes the last check itself.
"""

import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from flar.adapters.linux import libc
from flar.adapters.linux.polling import readable
from flar.domain.ports import Relock, Watch

# A command that ends at once is not worth a watch: closing inotify costs some milliseconds.
_GRACE_SECONDS = 0.02
_PERIOD_SECONDS = 1.0
_PAUSE_SECONDS = 0.005


class Sentry:
    def __init__(
        self,
        init_pidfd: int,
        watch: Watch,
        relock: Relock,
        if_orphaned: Callable[[], None],
        unwanted: list[int],
    ) -> None:
        lifeline, self._lifeline = os.pipe()
        self._pid = os.fork()
        if self._pid:
            os.setpgid(self._pid, self._pid)
            os.close(lifeline)
            return
        try:
            for fd in (self._lifeline, 0, 1, *unwanted):
                os.close(fd)
            for _ in range(2):
                os.open(os.devnull, os.O_RDWR)
            _keep(lifeline, init_pidfd, watch, relock, if_orphaned)
        except OSError:
            pass  # The journal is left unfinished, so flar repeats the check and names the error.
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def dismiss(self) -> None:
        """Starts the last check."""
        with suppress(BrokenPipeError):
            os.write(self._lifeline, b".")
        os.close(self._lifeline)

    def wait(self) -> None:
        os.waitpid(self._pid, 0)


def end_sandbox(init_pidfd: int) -> None:
    """When the first process of a PID namespace is gone, so are all the others."""
    libc.send_signal(init_pidfd, signal.SIGKILL)
    readable([init_pidfd], None)


def _keep(
    lifeline: int,
    init_pidfd: int,
    watch: Watch,
    relock: Relock,
    if_orphaned: Callable[[], None],
) -> None:
    try:
        if not readable([lifeline], _GRACE_SECONDS):
            events = watch.begin(relock)
            due: float | None = time.monotonic() + _PERIOD_SECONDS
            while lifeline not in readable(
                [lifeline, events], due and max(due - time.monotonic(), 0)
            ):
                # By the clock, so that a stream of idle events cannot put the full check off.
                is_due = due is not None and time.monotonic() >= due
                watch.check(woken=not is_due)
                if is_due and watch.may_sleep():
                    due = None
                elif is_due or due is None:
                    due = time.monotonic() + _PERIOD_SECONDS
                readable([lifeline], _PAUSE_SECONDS)
    finally:
        # Also when the watch itself failed: a sandbox does not run unguarded.
        end_sandbox(init_pidfd)
    watch.finish()
    if not os.read(lifeline, 1):
        if_orphaned()
