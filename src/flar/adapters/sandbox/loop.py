"""The trio loop on which all of a run's services are served."""

import logging
import os
import resource
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import Never

import trio
from trio.socket import SocketType

from flar.adapters.network.relay import Relay
from flar.domain.connections import ConnectionLog
from flar.domain.ports import Service

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 2048
# What the agent sent just before it ended still gets this long to arrive.
_DRAIN_SECONDS = 0.25

Handler = Callable[[SocketType], Awaitable[None]]


class Loop:
    def __init__(self, tasks: trio.Nursery, connections: ConnectionLog) -> None:
        self.tasks, self.relay, self._connections = tasks, Relay(), connections
        self.pending: set[object] = set()
        """One token for each network connection that is accepted and not yet with the relay."""

    def listen(self, listener: socket.socket, accept: Callable[[int], None]) -> None:
        """For network connections, which share one limit. `accept` takes over each descriptor."""

        def within_limit(fd: int) -> None:
            if len(self.relay) + len(self.pending) < MAX_CONNECTIONS:
                accept(fd)
            else:
                self._connections.note("localhost", 0, "failed", "too many connections at once")
                os.close(fd)

        self.relay.listen(listener, within_limit)

    def handle(self, handler: Handler, active: set[object], fd: int) -> None:
        """Serves a connection in a task of its own, which has a token in `active` meanwhile."""

        async def task() -> None:
            try:
                with trio.socket.from_stdlib_socket(socket.socket(fileno=fd)) as connection:
                    await handler(connection)
            except Exception as error:
                # What one connection provokes must not end the run. Its text may quote a secret.
                log.info("a connection failed: %s", type(error).__name__)
            finally:
                active.remove(token)

        active.add(token := object())
        self.tasks.start_soon(task, name="connection")


def serve(services: Sequence[Service[Never, Loop]], until: int, connections: ConnectionLog) -> None:
    # The agent has started, so it keeps the limit that the user gave it.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        trio.run(_serve, services, until, connections)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def _serve(
    services: Sequence[Service[Never, Loop]], until: int, connections: ConnectionLog
) -> None:
    async with trio.open_nursery() as tasks:
        loop = Loop(tasks, connections)
        for service in services:
            tasks.start_soon(service.serve, loop)
        tasks.start_soon(loop.relay.run)
        await trio.lowlevel.wait_readable(until)
        # Each service has taken its first step, and so listens, before the relay's last turn.
        await trio.lowlevel.checkpoint()
        loop.relay.turn()
        with trio.move_on_after(_DRAIN_SECONDS):
            while loop.pending or loop.relay.has_bytes_to_deliver:
                await trio.sleep(0.001)
        loop.relay.count()
        tasks.cancel_scope.cancel()
