"""Resolves a name on the host, checks every address, and dials only what was checked."""

import errno
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from ssl import SSLContext
from typing import NamedTuple

import h11
import trio
from trio.socket import SocketType

from flar.adapters.network import tls
from flar.adapters.network.connecting import CONNECT_SECONDS, Attempt, Endpoint, connect, is_own
from flar.adapters.network.http_headers import Headers, authority
from flar.adapters.network.peer import Peer
from flar.adapters.network.resolving import HostResolver
from flar.domain.connections import ConnectionLog, Entry
from flar.domain.egress import Address, Refusal, literal
from flar.domain.plan import Routes
from flar.domain.upstream import Gateway

# Behind a company's proxy, a lookup of an outside name may never be answered.
_LOOKUP_SECONDS, _REPEAT_SECONDS = 3, 0.3
_MAX_SILENT_NAMES = 1000


class RefusedError(Exception):
    """The policy forbids the connection."""


class Outbound(NamedTuple):
    socket: SocketType
    entry: Entry
    gateway: Gateway | None = None
    """Set if the other end is the host's own proxy, which takes whole URLs."""
    early: bytes = b""
    """What the server sent before it was asked."""


class Route(NamedTuple):
    """A direct connection that has passed the policy."""

    name: str
    port: int
    endpoints: Sequence[Endpoint]
    reason: str


class Dialler:
    """In each method, `asked` is the address that a program inside took for the name."""

    def __init__(
        self, routes: Callable[[], Routes], connections: ConnectionLog, tasks: trio.Nursery
    ) -> None:
        """`routes` is called at each use, since a live run can be widened."""
        self.routes, self._connections, self._tasks = routes, connections, tasks
        self.resolver = HostResolver(tasks)
        self._silent: set[str] = set()

    async def dial(self, name: str, port: int, is_tunnel: bool, asked: str = "") -> Outbound:
        """Raises RefusedError, or OSError if the host cannot be reached."""
        egress, gateway = self.routes().egress, self._gateway(name, port, is_tunnel)
        self._check(name, port, egress.name_refusal(name, port))
        try:
            if gateway:
                connection, early = await self._chain(gateway, name, port, is_tunnel)
                reason = f"{egress.permission(name, port)}, by your proxy"
                entry = self._connections.note(name, port, "allowed", reason)
                return Outbound(connection, entry, None if is_tunnel else gateway, early)
            route = self._route(name, port, await self.resolver.addresses(name), asked)
        except OSError as error:
            self._connections.note(name, port, "failed", str(error.strerror))
            raise
        if isinstance(route, Refusal):
            raise self._refused(name, port, route)
        return await self.follow(route)

    def route_at_hand(self, name: str, port: int, is_tunnel: bool, asked: str = "") -> Route | None:
        """Without waiting, and without a line in the log. None if it is a case for `dial`."""
        if self._gateway(name, port, is_tunnel) or self.routes().egress.name_refusal(name, port):
            return None
        addresses = self.resolver.at_hand(name)
        route = self._route(name, port, addresses, asked) if addresses else None
        return route if isinstance(route, Route) else None

    async def follow(self, route: Route, begun: Attempt | None = None) -> Outbound:
        try:
            return Outbound(await connect(route.endpoints, begun), self.note(route))
        except OSError as error:
            self._connections.note(route.name, route.port, "failed", str(error.strerror))
            raise

    def note(self, route: Route) -> Entry:
        return self._connections.note(route.name, route.port, "allowed", route.reason)

    async def secured(self, connection: SocketType, name: str) -> SocketType:
        return await tls.unwrapped(connection, self._trust, name, self._tasks)

    async def addresses_if_known(self, name: str) -> Sequence[Address]:
        """Empty for a name that is left to the host's own proxy."""
        with trio.move_on_after(_REPEAT_SECONDS if name in self._silent else _LOOKUP_SECONDS):
            try:
                return await self.resolver.addresses(name)
            except socket.gaierror:
                return ()
        if len(self._silent) < _MAX_SILENT_NAMES:
            self._silent.add(name)
        return ()

    @cached_property
    def _trust(self) -> SSLContext:
        return tls.verifying(self.routes().authorities)

    def _gateway(self, name: str, port: int, is_tunnel: bool) -> Gateway | None:
        return self.routes().upstream.gateway(name, port, is_tunnel)

    def _check(self, name: str, port: int, refusal: Refusal | None) -> None:
        if refusal:
            raise self._refused(name, port, refusal)

    def _refused(self, name: str, port: int, refusal: Refusal) -> RefusedError:
        self._connections.note(name, port, "blocked", refusal.reason, refusal.flag)
        return RefusedError(f"flar refused {name}:{port}: {refusal}")

    def _route(
        self, name: str, port: int, answers: Sequence[Address], asked: str
    ) -> Route | Refusal:
        egress = self.routes().egress
        allowed = egress.dialable(name, port, answers, literal(asked), is_own)
        if isinstance(allowed, Refusal):
            return allowed
        endpoints = [Endpoint.of(address, port) for address in allowed]
        return Route(name, port, endpoints, egress.permission(name, port))

    async def _chain(
        self, gateway: Gateway, name: str, port: int, is_tunnel: bool
    ) -> tuple[SocketType, bytes]:
        """That proxy chooses among a name's addresses, so all that are known here must pass."""
        egress, addresses = self.routes().egress, await self.addresses_if_known(name)
        if not addresses:
            self._check(name, port, egress.unresolved_refusal(name, port))
        for address in addresses:
            self._check(name, port, egress.address_refusal(name, address, port, is_own(address)))
        try:
            addresses = await self.resolver.addresses(gateway.host)
            connection = await connect([Endpoint.of(each, gateway.port) for each in addresses])
            connection = await self.secured(connection, gateway.host) if gateway.tls else connection
            return connection, await _ask(connection, gateway, name, port) if is_tunnel else b""
        except OSError as error:
            raise OSError(error.errno, f"your proxy: {error.strerror}") from None


def credentials(gateway: Gateway) -> Headers:
    return [(b"Proxy-Authorization", gateway.authorization.encode())] * bool(gateway.authorization)


async def _ask(connection: SocketType, gateway: Gateway, name: str, port: int) -> bytes:
    """Has the host's proxy open a tunnel. Only its status is passed on: it may quote a password."""
    proxy, target = Peer(connection, h11.CLIENT), authority(name, port).encode()
    problem = "no valid answer"
    try:
        with trio.move_on_after(CONNECT_SECONDS), suppress(h11.ProtocolError, OSError):
            headers = [(b"Host", target), *credentials(gateway)]
            request = h11.Request(method="CONNECT", target=target, headers=headers)
            await proxy.send(request, h11.EndOfMessage())
            status = (await proxy.final_answer()).status_code
            if status < 300:
                return proxy.http.trailing_data[0]
            problem = "it wants another password" if status == 407 else f"status {status}"
        raise ConnectionError(errno.ECONNREFUSED, problem)
    except BaseException:
        connection.close()
        raise
