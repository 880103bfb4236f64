"""Lets the agent go once the sandbox stands, serves it, and takes the sandbox down."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from flar.adapters.linux import libc
from flar.adapters.linux.procfs import state_and_parent
from flar.adapters.linux.safefs import Tree
from flar.adapters.sandbox.listeners import OnHost
from flar.adapters.sandbox.mountpoints import MountPoints
from flar.adapters.sandbox.namespaces import Namespace, lock_inside
from flar.adapters.sandbox.sentry import Sentry, end_sandbox
from flar.adapters.sandbox.services import Services, furnish, insider_for
from flar.adapters.sandbox.signals import SignalRelay
from flar.adapters.sandbox.spawning import Spawned
from flar.domain.connections import ConnectionLog
from flar.domain.errors import NoSandboxError
from flar.domain.plan import Plan
from flar.domain.ports import Loan, Watch
from flar.domain.workspace import Host

log = logging.getLogger(__name__)
# trio loads when this has passed or the first connection waits, whichever comes first.
_TRIO_DELAY_SECONDS = 0.03


class Started(NamedTuple):
    plan: Plan
    on_host: OnHost
    mount_points: MountPoints
    relay: SignalRelay
    spawned: Spawned


def attend(
    host: Host,
    started: Started,
    watch: Watch,
    loan: Loan | None,
    connections: ConnectionLog,
    serve: Callable[[Services], None],
) -> int:
    plan, on_host, mount_points, relay, spawned = started
    inner = insider_for(plan, host)
    connections.save()
    agent = spawned.await_agent()
    log.info("sandbox stands; the agent is process %d", agent)
    with ExitStack() as stack:
        try:
            init = libc.pidfd_open(state_and_parent(agent)[1])
            stack.callback(end_sandbox, init)
            if inner:
                inner.move_in(agent)
            root = Tree.at(f"/proc/{agent}/root")
            mount_points.verify(root)
            ended = libc.pidfd_open(spawned.monitor)
            services = furnish(host, plan, on_host, inner, root, ended, loan, connections)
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
        reap = inner.reap if inner and not plan.published else lambda: None
        stack.callback(reap)
        stack.callback(relay.take_terminal_back)
        stack.callback(sentry.wait)
        stack.callback(settle)
        stack.callback(sentry.dismiss)
        stack.callback(end_sandbox, init)
        relay.start(agent, agent_pidfd)
        spawned.let_go()
        if not services.is_over(_TRIO_DELAY_SECONDS):
            reap()
            serve(services)
        status = os.waitstatus_to_exitcode(os.waitpid(spawned.monitor, 0)[1])
    log.info("the agent ended with status %d", status)
    return status if status >= 0 else 128 - status
