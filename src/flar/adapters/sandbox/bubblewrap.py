"""Runs a plan: sets the sandbox up, lets the agent go, serves it, and takes it down."""

import logging
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from flar.adapters import libc
from flar.adapters.host.programs import for_the_host
from flar.adapters.safefs import Tree
from flar.adapters.sandbox.mountpoints import MountPoints
from flar.adapters.sandbox.namespaces import Namespace, lock_inside
from flar.adapters.sandbox.procfs import state_and_parent
from flar.adapters.sandbox.sentry import Sentry, end_sandbox
from flar.adapters.sandbox.services import Services, furnish, inner_sockets, listen_on_host
from flar.adapters.sandbox.signals import SignalRelay
from flar.adapters.sandbox.spawning import Spawned
from flar.domain.connections import Ledger
from flar.domain.errors import AgentMissingError, NoSandboxError
from flar.domain.plan import Plan
from flar.domain.ports import Loan, Watch
from flar.domain.workspace import Host, Workspace

log = logging.getLogger(__name__)
# trio loads when this has passed or the first connection waits, whichever comes first.
_TRIO_DELAY_SECONDS = 0.03


class Bubblewrap:
    def __init__(self, host: Host, serve: Callable[[Services], None]) -> None:
        self._host, self._serve = host, serve

    def check(self, workspace: Workspace) -> str:
        if bwrap := for_the_host("bwrap", self._host, workspace):
            return bwrap
        raise NoSandboxError(
            "bwrap is not on PATH. Install bubblewrap, for example with `apt install bubblewrap`."
        )

    def run(
        self, plan: Plan, workspace: Workspace, watch: Watch, loan: Loan | None, ledger: Ledger
    ) -> int:
        bwrap = self.check(workspace)
        plan, on_host = listen_on_host(plan)
        mount_points = MountPoints(plan)
        relay = SignalRelay()
        # Without a terminal nothing is lost by a new session, and `kill 0` stays inside.
        spawned = Spawned(
            bwrap, plan, mount_points.links_made, relay.relayed, not relay.has_terminal
        )
        inner = inner_sockets(plan)
        agent = spawned.await_agent()
        log.info("sandbox stands; the agent is process %d", agent)
        with ExitStack() as stack:
            try:
                init = libc.pidfd_open(state_and_parent(agent)[1])
                stack.callback(end_sandbox, init)
                if inner:
                    inner.join(agent)
                root = Tree.at(f"/proc/{agent}/root")
                mount_points.verify(root)
                ended = libc.pidfd_open(spawned.monitor)
                services = furnish(self._host, plan, on_host, inner, root, ended, loan, ledger)
                relock = partial(lock_inside, Namespace(agent, "mnt"), root)
                agent_pidfd = libc.pidfd_open(agent)
            except OSError as error:
                raise NoSandboxError(
                    f"cannot reach into the sandbox ({error.strerror}). flar needs Linux 5.3 or "
                    "newer, and a bubblewrap that is not setuid."
                ) from None
            settle = loan.settle if loan else lambda: None
            unwanted = [spawned.door.fileno(), *services.doors]
            unwanted += [inner.channel.fileno()] if inner and plan.published else []
            sentry = Sentry(init, watch, relock, settle, unwanted)
            stack.callback(relay.take_terminal_back)
            stack.callback(sentry.wait)
            stack.callback(settle)
            stack.callback(sentry.dismiss)
            stack.callback(end_sandbox, init)
            relay.start(agent, agent_pidfd)
            spawned.let_go()
            if not services.is_over(_TRIO_DELAY_SECONDS):
                if inner and not plan.published:
                    inner.reap()
                self._serve(services)
            status = os.waitstatus_to_exitcode(os.waitpid(spawned.monitor, 0)[1])
        log.info("the agent ended with status %d", status)
        return status if status >= 0 else 128 - status

    def run_bare(self, command: Sequence[str], workspace: Workspace) -> int:
        """Become `command`, with no sandbox at all."""
        os.chdir(workspace.start)
        for each in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(each, signal.SIG_DFL)
        try:
            os.execvp(command[0], list(command))
        except OSError as error:
            raise AgentMissingError(f"cannot run {command[0]}: {error.strerror}.") from None
