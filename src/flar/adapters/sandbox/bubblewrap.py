"""Runs a plan: sets the sandbox up, lets the agent go, serves it, and takes it down."""

import logging
import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from flar.adapters import libc
from flar.adapters.host.programs import for_the_host
from flar.adapters.safefs import Tree, by_descriptor
from flar.adapters.sandbox.mountpoints import MountPoints
from flar.adapters.sandbox.namespaces import Namespace, listen_inside, lock_inside, reap_helpers
from flar.adapters.sandbox.procfs import state_and_parent
from flar.adapters.sandbox.sentry import Sentry, end_sandbox, readable
from flar.adapters.sandbox.signals import SignalRelay
from flar.adapters.sandbox.spawning import Spawned
from flar.domain.errors import AgentMissingError, NoSandboxError
from flar.domain.mounts import Layout
from flar.domain.plan import Plan, bus_path, private_folder
from flar.domain.ports import Loan, Watch
from flar.domain.workspace import Host, Workspace

log = logging.getLogger(__name__)
# trio loads when this has passed or the first connection waits, whichever comes first.
_TRIO_DELAY_SECONDS = 0.03


class Services(NamedTuple):
    """What the host process serves until `ended` becomes readable."""

    plan: Plan
    listeners: list[socket.socket]
    bus: socket.socket | None
    ended: int
    each_second: Callable[[], None] | None


class Bubblewrap:
    def __init__(self, host: Host, serve: Callable[[Services], None]) -> None:
        self._host, self._serve = host, serve

    def check(self, workspace: Workspace) -> str:
        if bwrap := for_the_host("bwrap", self._host, workspace):
            return bwrap
        raise NoSandboxError(
            "bwrap is not on PATH. Install bubblewrap, for example with `apt install bubblewrap`."
        )

    def run(self, plan: Plan, workspace: Workspace, watch: Watch, loan: Loan | None) -> int:
        bwrap = self.check(workspace)
        mount_points = MountPoints(plan)
        relay = SignalRelay()
        # Without a terminal nothing is lost by a new session, and `kill 0` stays inside.
        spawned = Spawned(
            bwrap, plan, mount_points.links_made, relay.relayed, not relay.has_terminal
        )
        agent = spawned.await_agent()
        log.info("sandbox stands; the agent is process %d", agent)
        with ExitStack() as stack:
            try:
                init = libc.pidfd_open(state_and_parent(agent)[1])
                stack.callback(end_sandbox, init)
                root = Tree.at(f"/proc/{agent}/root")
                mount_points.verify(root)
                services = _furnish(plan, agent, root, libc.pidfd_open(spawned.monitor), loan)
                relock = partial(lock_inside, Namespace(agent, "mnt"), root)
                agent_pidfd = libc.pidfd_open(agent)
            except OSError as error:
                raise NoSandboxError(
                    f"cannot reach into the sandbox ({error.strerror}). flar needs Linux 5.3 or "
                    "newer, and a bubblewrap that is not setuid."
                ) from None
            settle = loan.settle if loan else lambda: None
            sockets = [each.fileno() for each in (*services.listeners, services.bus) if each]
            sentry = Sentry(init, watch, relock, settle, [spawned.door.fileno(), *sockets])
            stack.callback(relay.take_terminal_back)
            stack.callback(sentry.wait)
            stack.callback(settle)
            stack.callback(sentry.dismiss)
            stack.callback(end_sandbox, init)
            relay.start(agent, agent_pidfd)
            spawned.let_go()
            reap_helpers()
            if readable([services.ended, *sockets], _TRIO_DELAY_SECONDS) != [services.ended]:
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


def _furnish(plan: Plan, agent: int, root: Tree, ended: int, loan: Loan | None) -> Services:
    """Puts the private files and sockets into the sandbox's own memory, where they end with it."""
    home = root.sub(plan.home)
    root.make_folder(private_folder(plan.home))
    layout = Layout(plan.mounts)
    for file in plan.files:
        # With --ro or --rw the place may be the host's own; then the host's file stands.
        if (holder := layout.holding(file.path)) and holder.kind == "tmpfs":
            root.write(file.path, file.content)
    if loan:
        loan.attach(home.fd)
    bus = None
    if plan.secrets:
        folder, name = os.path.split(bus_path(plan.home))
        with root.sub(folder) as private:
            bus = socket.socket(socket.AF_UNIX)
            bus.bind(f"{by_descriptor(private.fd)}/{name}")
            bus.listen()
    ports = [*plan.egress.ports, *([plan.proxy_port] if plan.proxy_port else [])]
    return Services(plan, listen_inside(agent, ports), bus, ended, loan.sync if loan else None)
