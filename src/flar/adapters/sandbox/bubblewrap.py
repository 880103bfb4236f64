"""Finds bubblewrap, and starts a plan's sandbox with it."""

import os
import signal
from collections.abc import Callable, Sequence

from flar.adapters.host.programs import for_the_host
from flar.adapters.sandbox.running import RunningSandbox, RunWork
from flar.adapters.terminal.streams import StandardStreams
from flar.domain.errors import AgentMissingError, NoSandboxError
from flar.domain.plan import Plan
from flar.domain.ports import Record
from flar.domain.workspace import Host, Workspace


class Bubblewrap:
    def __init__(self, host: Host, work: Callable[[], RunWork], streams: StandardStreams) -> None:
        """`work` is called only once bubblewrap has started, since it takes a while to load."""
        self._host, self._work, self._streams = host, work, streams

    def check(self, workspace: Workspace) -> str:
        if bwrap := for_the_host("bwrap", self._host, workspace):
            return bwrap
        raise NoSandboxError(
            "bwrap is not on PATH, outside the folders that a sandbox could ever write. "
            "Install bubblewrap, for example with `apt install bubblewrap`."
        )

    def start(self, plan: Plan, record: Record) -> RunningSandbox:
        bwrap = self.check(record.run.workspace)
        return RunningSandbox(self._host, bwrap, plan, record, self._work, self._streams)


def run_unsandboxed(host: Host, command: Sequence[str], workspace: Workspace) -> int:
    """Replaces this process with `command`."""
    os.chdir(workspace.start)
    for each in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(each, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), host.environ)
    except OSError as error:
        raise AgentMissingError(f"cannot run {command[0]}: {error.strerror}.") from None
