"""New connections that are to be relayed as they are: redirected ones, and CONNECT.

Where nothing has to be waited for, no task is started: see docs/adr/0009-one-relay-task.md.
"""

import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial

import h11
from trio.socket import SocketType

from flar.adapters.network import greeting
from flar.adapters.network.connecting import Attempt, begin
from flar.adapters.network.dialling import Dialler, Outbound, RefusedError, Route
from flar.adapters.network.http_headers import authority, target_of
from flar.adapters.network.interception import Interceptor
from flar.adapters.network.proxy import CONNECTED, Proxy
from flar.adapters.network.sockets import reset, send_all
from flar.adapters.sandbox.loop import Handler, Loop
from flar.domain.egress import normal_name
from flar.domain.names import AddressBook, meant

_HTTP_PORT = 80
_MAX_QUICK_HEAD = 1024
_KEEP_SECONDS, _MAX_KEPT = 0.1, 1000

Accept = Callable[[int], None]


class Tunnels:
    """Each `Accept` takes over a descriptor."""

    def __init__(
        self, dialler: Dialler, loop: Loop, interceptor: Callable[[], Interceptor]
    ) -> None:
        self.dialler, self._loop, self._interceptor = dialler, loop, interceptor
        self.book = AddressBook()
        self._routes: dict[tuple[str, int, str], Route] = {}
        self._routes_until = 0.0

    def forwarded(self, port: int, forward: Accept) -> Accept:
        def accept(fd: int) -> None:
            if self._is_intercepted("localhost", port):
                self._in_task(fd, partial(self._intercept, "localhost", port))
            else:
                forward(fd)

        return accept

    def accept_for_proxy(self, authorization: bytes, fd: int) -> None:
        """The listener holds a connection back until its first bytes are there."""
        client, head = _socket(fd), b""
        with suppress(OSError):  # Nothing has come, or the client has left.
            head = client.recv(_MAX_QUICK_HEAD, socket.MSG_PEEK)
        target = tunnel_target(head) if head.startswith(b"CONNECT") and not authorization else None
        if not (begun := target and self._begin(*target, "")):
            self._in_task(client.detach(), partial(self._proxy, authorization))
            return
        route, attempt = begun
        with suppress(OSError):  # The client has left, which the relay finds out too.
            client.recv(len(head))
            if not attempt.status:
                client.send(CONNECTED)
        self._join(client.detach(), route, attempt, self._finish_for_proxy)

    def accept_redirected(self, fd: int) -> None:
        client = _socket(fd)
        address, port = client.getsockname()[:2]
        client.detach()
        host = _normal_address(address)
        names = self.book.names(host)
        if len(names) != 1 or (names[0], port, host) not in self._kept_routes():
            names = tuple(meant(names, host, port, self.dialler.routes().egress))
        if begun := len(names) == 1 and self._begin(names[0], port, host):
            self._join(fd, *begun, self._finish_redirected)
        else:
            self._in_task(fd, partial(self._redirected, names, host, port))

    def _begin(self, name: str, port: int, asked: str) -> tuple[Route, Attempt] | None:
        """None if there is more to do than to connect. Then nothing has been sent, or logged."""
        if self._is_intercepted(name, port):
            return None
        kept, key = self._kept_routes(), (name, port, asked)
        is_tunnel = not asked or port != _HTTP_PORT
        with suppress(OSError):  # The slower way meets it again, and reports it.
            if route := kept.get(key) or self.dialler.route_at_hand(name, port, is_tunnel, asked):
                kept[key] = route
                return route, begin(route.endpoints[0])
        return None

    def _kept_routes(self) -> dict[tuple[str, int, str], Route]:
        """To check a route costs half as much as to connect, so a burst shares one check."""
        if (now := time.monotonic()) > self._routes_until or len(self._routes) > _MAX_KEPT:
            self._routes, self._routes_until = {}, now + _KEEP_SECONDS
        return self._routes

    def _join(
        self,
        fd: int,
        route: Route,
        attempt: Attempt,
        finish: Callable[[Route, Attempt, SocketType], Awaitable[None]],
    ) -> None:
        if attempt.status:
            self._in_task(fd, partial(finish, route, attempt))
        else:
            self._loop.relay.join(fd, attempt.socket.detach(), self.dialler.note(route))

    def _in_task(self, fd: int, handler: Handler) -> None:
        self._loop.handle(handler, self._loop.pending, fd)

    async def _proxy(self, authorization: bytes, client: SocketType) -> None:
        relay = self._loop.relay
        await Proxy(client, self.dialler, relay, authorization, self._interceptor()).run()

    async def _finish_for_proxy(self, route: Route, attempt: Attempt, client: SocketType) -> None:
        try:
            outbound = await self.dialler.follow(route, attempt)
        except OSError as error:
            text = f"flar cannot reach {route.name}:{route.port}: {error.strerror}"
            head = f"HTTP/1.1 502 {text}\r\nContent-Length: {len(text) + 1}\r\nConnection: close"
            await send_all(client, f"{head}\r\n\r\n{text}\n".encode())
        else:
            await self._relay(client, outbound._replace(early=CONNECTED))

    async def _finish_redirected(self, route: Route, attempt: Attempt, client: SocketType) -> None:
        with _reset_on_failure(client):
            await self._relay(client, await self.dialler.follow(route, attempt))

    async def _redirected(
        self, names: tuple[str, ...], host: str, port: int, client: SocketType
    ) -> None:
        dialler, is_tunnel = self.dialler, port != _HTTP_PORT
        with _reset_on_failure(client):
            name = await greeting.chosen_by(client, names, port) if names[1:] else names[0]
            if self._is_intercepted(name, port):
                await self._intercept(name, port, client)
            elif not is_tunnel and dialler.routes().upstream.gateway(name, port, is_tunnel):
                proxy = _ChainedHttp(client, dialler, self._loop.relay, b"", self._interceptor())
                await proxy.run_for(name)
            else:
                await self._relay(client, await dialler.dial(name, port, is_tunnel, host))

    async def _relay(self, client: SocketType, outbound: Outbound) -> None:
        with outbound.socket:
            await send_all(client, outbound.early)
            self._loop.relay.join(client.detach(), outbound.socket.detach(), outbound.entry)

    def _is_intercepted(self, name: str, port: int) -> bool:
        return self._interceptor().serves(name, port)

    async def _intercept(self, name: str, port: int, client: SocketType) -> None:
        await self._interceptor().serve(client, name, port)


class _ChainedHttp(Proxy):
    """Plain HTTP for the host's own proxy, which as a rule allows no tunnel to port 80."""

    async def run_for(self, name: str) -> None:
        self._origin = f"http://{authority(name, _HTTP_PORT)}".encode()
        await self.run()

    async def _serve(self, request: h11.Request) -> None:
        await super()._serve(
            h11.Request(
                method=request.method,
                target=self._origin + request.target,
                headers=request.headers.raw_items(),
                http_version=request.http_version,
            )
        )


def _socket(fd: int) -> socket.SocketType:
    """With the family given, Python does not ask for it. IPv6's has room for both addresses."""
    return socket.SocketType(socket.AF_INET6, socket.SOCK_STREAM, 0, fd)


@contextmanager
def _reset_on_failure(client: SocketType) -> Iterator[None]:
    """The client's `connect` has succeeded long ago, so a reset is all that it can be told."""
    try:
        yield
    except (RefusedError, OSError):
        reset(client)


@lru_cache(256)
def tunnel_target(head: bytes) -> tuple[str, int] | None:
    """None unless it is one whole request with nothing after it."""
    connection = h11.Connection(h11.SERVER)
    connection.receive_data(head)
    with suppress(h11.RemoteProtocolError, ValueError):
        request = connection.next_event()
        if isinstance(request, h11.Request) and request.method == b"CONNECT":
            if connection.next_event() == h11.EndOfMessage() and not connection.trailing_data[0]:
                return target_of(request)[:2]
    return None


@lru_cache(256)
def _normal_address(address: str) -> str:
    return normal_name(address.partition("%")[0])
