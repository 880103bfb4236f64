"""Runs a plan."""

import os
import signal
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from flar.adapters.host.programs import for_the_host
from flar.adapters.sandbox import stdin
from flar.adapters.sandbox.listeners import listen_on_host, on_loopback
from flar.adapters.sandbox.mountpoints import MountPoints
from flar.adapters.sandbox.signals import SignalRelay
from flar.adapters.sandbox.spawning import Spawned
from flar.domain.connections import ConnectionLog
from flar.domain.errors import AgentMissingError, NoSandboxError
from flar.domain.plan import Plan
from flar.domain.ports import Guarded, Loan
from flar.domain.workspace import Host, Workspace

if TYPE_CHECKING:
    from flar.adapters.sandbox.services import Services


class Bubblewrap:
    def __init__(self, host: Host, serve: Callable[["Services"], None]) -> None:
        self._host, self._serve = host, serve

    def check(self, workspace: Workspace) -> str:
        if bwrap := for_the_host("bwrap", self._host, workspace):
            return bwrap
        raise NoSandboxError(
            "bwrap is not on PATH. Install bubblewrap, for example with `apt install bubblewrap`."
        )

    def run(
        self,
        plan: Plan,
        workspace: Workspace,
        guarded: Guarded,
        loan: Loan | None,
        connections: ConnectionLog,
    ) -> int:
        with stdin.detached():
            return self._run(self.check(workspace), plan, guarded, loan, connections)

    def _run(
        self,
        bwrap: str,
        plan: Plan,
        guarded: Guarded,
        loan: Loan | None,
        connections: ConnectionLog,
    ) -> int:
        plan, on_host = listen_on_host(plan)
        mount_points = MountPoints(plan)
        relay = SignalRelay()
        # Without a terminal nothing is lost by a new session, and `kill 0` stays inside.
        spawned = Spawned(
            bwrap, plan, mount_points.links_made, relay.relayed, not relay.has_terminal
        )
        # From here on bubblewrap is at work on another core, so what is loaded now costs no time.
        from flar.adapters.sandbox.attending import Started, attend

        started = Started(plan, on_host, mount_points, relay, spawned)
        with guarded.watching() as watch:
            return attend(self._host, started, watch, loan, connections, self._serve)

    def can_publish(self, port: int) -> bool:
        try:
            for listener in on_loopback(port):
                listener.close()
        except OSError:
            return False
        return True

    def run_bare(self, command: Sequence[str], workspace: Workspace) -> int:
        """Become `command`, with no sandbox at all."""
        os.chdir(workspace.start)
        for each in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(each, signal.SIG_DFL)
        try:
            os.execvpe(command[0], list(command), self._host.environ)
        except OSError as error:
            raise AgentMissingError(f"cannot run {command[0]}: {error.strerror}.") from None
