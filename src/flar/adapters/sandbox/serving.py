"""Everything that flar serves during a run, on one trio loop."""

import logging
import os
import resource
import socket
from collections.abc import Awaitable, Callable
from functools import cached_property, partial

import trio
from trio.socket import SocketType

from flar.adapters.network.dialling import Dialler
from flar.adapters.network.forwarding import Forward, host_socket
from flar.adapters.network.proxy import Interceptor, Proxy
from flar.adapters.network.relay import Relay
from flar.adapters.sandbox.services import Services
from flar.domain.ports import Loan
from flar.domain.upstream import basic

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 2048
MAX_BUS_CONNECTIONS = 32
# What the agent sent just before it ended still gets this long to arrive.
_DRAIN_SECONDS = 0.25
_SAVE_SECONDS = 1
_SYNC_SECONDS = 0.05


def serve(services: Services) -> None:
    # The agent has started, so it keeps the limit that the user gave it.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    trio.run(_serve, services)


async def _serve(services: Services) -> None:
    async with trio.open_nursery() as tasks:
        await _Server(services, tasks).run()
        tasks.cancel_scope.cancel()


class _Server:
    def __init__(self, services: Services, tasks: trio.Nursery) -> None:
        self._services, self._plan, self._tasks = services, services.plan, tasks
        self._relay = Relay()
        self._dialler = Dialler(self._plan.routes, services.connections, tasks)
        self._talking = {"proxy": 0, "bus": 0}
        self._waiting: set[int] = set()
        self._has_news = trio.Event()

    async def run(self) -> None:
        services, relay = self._services, self._relay
        self._open_doors()
        services.connections.on_note = self._note
        self._tasks.start_soon(relay.run)
        self._tasks.start_soon(self._keep_saving)
        if services.loan:
            self._tasks.start_soon(_keep_in_step, services.loan)
        await trio.lowlevel.wait_readable(services.ended)
        relay.turn()
        with trio.move_on_after(_DRAIN_SECONDS):
            while self._talking["proxy"] or self._waiting or relay.has_bytes_to_deliver:
                await trio.sleep(0.001)
        relay.count()

    def _open_doors(self) -> None:
        services, relay = self._services, self._relay
        for listener in (*services.listeners, *services.published):
            port, is_published = listener.getsockname()[1], listener in services.published
            admit: Callable[[int], None] = partial(self._talk, "proxy", self._proxy)
            if is_published or port != self._plan.proxy_port:
                new = services.inner.new_socket if services.inner and is_published else host_socket
                admit = Forward(
                    port,
                    is_published,
                    new,
                    relay,
                    services.connections,
                    self._tasks,
                    self._waiting,
                ).admit
            relay.listen(listener, partial(self._within_limit, admit))
        if services.bus:
            from flar.adapters.credentials.keyring.bus import Bus

            relay.listen(services.bus, partial(self._admit_bus, Bus(self._plan.secrets).serve))

    def _within_limit(self, admit: Callable[[int], None], fd: int) -> None:
        if len(self._relay) + self._talking["proxy"] + len(self._waiting) < MAX_CONNECTIONS:
            admit(fd)
        else:
            self._services.connections.note(
                "localhost", 0, "failed", "too many connections at once"
            )
            os.close(fd)

    def _admit_bus(self, handler: Callable[[SocketType], Awaitable[None]], fd: int) -> None:
        if self._talking["bus"] < MAX_BUS_CONNECTIONS:
            self._talk("bus", handler, fd)
        else:
            os.close(fd)

    def _talk(self, door: str, handler: Callable[[SocketType], Awaitable[None]], fd: int) -> None:
        async def handle() -> None:
            try:
                with trio.socket.from_stdlib_socket(socket.socket(fileno=fd)) as connection:
                    await handler(connection)
            except Exception as error:
                # What one connection provokes must not end the run. Its text may quote a secret.
                log.info("a connection failed: %s", type(error).__name__)
            finally:
                self._talking[door] -= 1

        self._talking[door] += 1
        self._tasks.start_soon(handle, name=door)

    async def _proxy(self, client: SocketType) -> None:
        user = self._plan.proxy_user
        authorization = basic(user.encode()).encode() if user else b""
        await Proxy(client, self._dialler, self._relay, authorization, self._broker).run()

    @cached_property
    def _broker(self) -> Interceptor | None:
        services, plan = self._services, self._plan
        if not (plan.renewal and (loan := services.loan)):
            return None
        from flar.adapters.credentials.interceptor import RefreshInterceptor

        parts = (self._dialler, self._relay, self._tasks)
        return RefreshInterceptor(services.host, plan.routes, plan.renewal, *parts, loan.refreshed)

    def _note(self, host: str, port: int, verdict: str, reason: str) -> None:
        log.info("%s %s:%d: %s", verdict, host, port, reason)
        self._has_news.set()

    async def _keep_saving(self) -> None:
        """So that `flar log` can follow a live run, and finds one that was killed."""
        while True:
            await self._has_news.wait()
            await trio.sleep(_SAVE_SECONDS)
            self._has_news = trio.Event()
            self._relay.count()
            self._services.connections.save()


async def _keep_in_step(loan: Loan) -> None:
    while True:
        changes, is_sure = loan.follow()
        with trio.move_on_after(float("inf") if is_sure else 1):
            await trio.lowlevel.wait_readable(changes)
        await trio.sleep(_SYNC_SECONDS)
