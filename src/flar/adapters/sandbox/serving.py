"""Everything that flar serves during a run, on one trio loop."""

import errno
import logging
import resource
import socket
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from flar.adapters.network.forwarding import forward
from flar.adapters.network.proxy import serve_proxy
from flar.adapters.sandbox.bubblewrap import Services

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 2048
MAX_BUS_CONNECTIONS = 32
# What the agent sent just before it ended still gets this long to arrive.
_DRAIN_SECONDS = 0.25
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)

Handler = Callable[[trio.socket.SocketType], Awaitable[None]]


def serve(services: Services) -> None:
    # The agent has started, so it keeps the limit that the user gave it.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    trio.run(_serve, services)


async def _serve(services: Services) -> None:
    plan = services.plan
    slots = trio.Semaphore(MAX_CONNECTIONS)
    async with trio.open_nursery() as connections:
        doors: list[Door] = []
        for listener in services.listeners:
            port = listener.getsockname()[1]
            is_proxy = port == plan.proxy_port
            handler = partial(serve_proxy, plan.egress) if is_proxy else partial(forward, port)
            doors.append(Door(listener, handler, slots, connections))
        if services.bus:
            from flar.adapters.keyring.bus import Bus

            bus_slots = trio.Semaphore(MAX_BUS_CONNECTIONS)
            doors.append(Door(services.bus, Bus(plan.secrets).serve, bus_slots, connections))
        async with trio.open_nursery() as running:
            for door in doors:
                running.start_soon(door.keep_accepting)
            if services.each_second:
                running.start_soon(_tick, services.each_second)
            await trio.lowlevel.wait_readable(services.ended)
            running.cancel_scope.cancel()
        for door in doors:
            door.accept_waiting()
        connections.cancel_scope.deadline = trio.current_time() + _DRAIN_SECONDS


class Door:
    """Accepts connections. Past the limit they are closed at once."""

    def __init__(
        self, listener: socket.socket, handler: Handler, slots: trio.Semaphore, tasks: trio.Nursery
    ) -> None:
        self._listener, self._handler, self._slots, self._tasks = listener, handler, slots, tasks
        listener.setblocking(False)

    async def keep_accepting(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._listener)
            if not self.accept_waiting():
                await trio.sleep(0.1)

    def accept_waiting(self) -> bool:
        """False if the process is out of descriptors or memory."""
        for _ in range(128):
            try:
                connection, _ = self._listener.accept()
            except OSError as error:
                return error.errno not in _OUT_OF_RESOURCES
            if self._slots.value:
                self._slots.acquire_nowait()
                self._tasks.start_soon(self._handle, trio.socket.from_stdlib_socket(connection))
            else:
                log.info("too many connections; one was refused")
                connection.close()
        return True

    async def _handle(self, connection: trio.socket.SocketType) -> None:
        try:
            with connection:
                await self._handler(connection)
        except Exception as error:
            # Whatever one connection provokes must not end the run. Its text may quote a secret.
            log.info("a connection failed: %s", type(error).__name__)
        finally:
            self._slots.release()


async def _tick(work: Callable[[], None]) -> None:
    while True:
        await trio.sleep(1)
        work()
