"""The proxy and the connection log, as services of a run.

What needs trio is imported when the serving starts, after the agent has.
"""

import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from flar.adapters.network.host_proxy import HostProxy
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.connections import ConnectionLog, RunLog
from flar.domain.run import Finding, Report, Run
from flar.domain.upstream import basic

if TYPE_CHECKING:
    from flar.adapters.network.dialling import Dialler
    from flar.adapters.network.interception import Interceptor
    from flar.adapters.network.tunnels import Tunnels
    from flar.adapters.sandbox.loop import Loop

log = logging.getLogger(__name__)
_SAVE_SECONDS = 1

Interception = Callable[[LiveSandbox, "Dialler", "Loop"], "Interceptor"]


class Outlet:
    """The one way out that all services of a run share, with its policy, log and credentials."""

    def __init__(self, connections: ConnectionLog, interception: Interception) -> None:
        self._connections, self._interception = connections, interception
        self._tunnels: Tunnels | None = None

    def of(self, sandbox: LiveSandbox, loop: "Loop") -> "Tunnels":
        if self._tunnels is None:
            from flar.adapters.network.dialling import Dialler
            from flar.adapters.network.tunnels import Tunnels

            dialler = Dialler(lambda: sandbox.plan.routes, self._connections, loop.tasks)
            interceptor = cache(partial(self._interception, sandbox, dialler, loop))
            self._tunnels = Tunnels(dialler, loop, interceptor)
        return self._tunnels


class ProxyService:
    def __init__(self, on_host: HostProxy, outlet: Outlet) -> None:
        self._on_host, self._outlet = on_host, outlet
        self._listeners: list[socket.socket] = []

    def open(self, sandbox: LiveSandbox) -> None:
        self._sandbox = sandbox
        if self._on_host.listener:
            self._listeners = [self._on_host.listener]
            sandbox.listeners += self._listeners
        elif sandbox.plan.proxy_port:
            self._listeners = sandbox.listen(sandbox.plan.proxy_port)

    async def serve(self, loop: "Loop") -> None:
        user = self._sandbox.plan.proxy_user
        authorization = basic(user.encode()).encode() if user else b""
        for listener in self._listeners:
            # Most requests can then be served without a wait, and so without a task.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
            tunnels = self._outlet.of(self._sandbox, loop)
            loop.listen(listener, partial(tunnels.accept_for_proxy, authorization))

    def close(self, report: Report) -> None:
        pass


class ConnectionRecorder:
    """Saves the log as it grows, so that `flar log` follows a live run and finds a killed one."""

    def __init__(self, connections: ConnectionLog, save: Callable[[Run, RunLog], None]) -> None:
        self._connections, self._save = connections, save

    def open(self, sandbox: LiveSandbox) -> None:
        self._sandbox = sandbox

    async def serve(self, loop: "Loop") -> None:
        import trio

        def note(host: str, port: int, verdict: str, reason: str) -> None:
            log.info("%s %s:%d: %s", verdict, host, port, reason)
            has_news.set()

        has_news, self._connections.on_note = trio.Event(), note
        while True:
            await has_news.wait()
            await trio.sleep(_SAVE_SECONDS)
            has_news = trio.Event()
            loop.relay.count()
            with suppress(OSError):  # On a full disk. `close` tries again, and says so.
                self._save(self._sandbox.run, self._connections.snapshot())

    def close(self, report: Report) -> None:
        if self._sandbox.status:
            for port in self._sandbox.plan.closed_ports:
                reason = "a base URL of the agent's is on this machine"
                self._connections.note("localhost", port, "blocked", reason, f"-allow-port {port}")
        # The recovery process has an empty log, and so leaves the last saved one alone.
        if (final := self._connections.snapshot()).hosts:
            if summary := final.blocked_summary(self._sandbox.run.policy):
                report(Finding(summary))
            self._save(self._sandbox.run, final)
