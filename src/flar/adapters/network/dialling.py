"""Resolves a name on the host, checks every address, and dials only what was checked."""

import errno
import math
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from ipaddress import ip_address
from ssl import SSLContext
from typing import NamedTuple

import h11
import trio
from trio.socket import SocketType

from flar.adapters.network import tls
from flar.adapters.network.http_headers import Headers, authority
from flar.adapters.network.peer import Peer
from flar.adapters.network.tuning import tune
from flar.domain.connections import ConnectionLog, Entry
from flar.domain.egress import Address, Refusal, is_localhost, literal
from flar.domain.plan import Routes
from flar.domain.upstream import Gateway

LOOPBACK = (ip_address("127.0.0.1"), ip_address("::1"))
_CONNECT_SECONDS = 30
_HEAD_START_SECONDS = 0.25
# Behind a company's proxy, a lookup of an outside name may never be answered.
_LOOKUP_SECONDS, _REPEAT_SECONDS = 3, 0.3
MAX_LOOKUPS = 512
_LOOKUPS = trio.CapacityLimiter(math.inf)
_MAX_SILENT_NAMES = 1000
RTM_NEWROUTE, RTM_GETROUTE, NLM_F_REQUEST, RTA_DST, RTN_UNICAST = 24, 26, 1, 1, 1


class RefusedError(Exception):
    """The policy forbids the connection."""


class Outbound(NamedTuple):
    socket: SocketType
    entry: Entry
    gateway: Gateway | None = None
    """Set if the other end is the host's own proxy, which takes whole URLs."""
    early: bytes = b""
    """What the server sent before it was asked."""


class Dialler:
    def __init__(self, routes: Routes, connections: ConnectionLog, tasks: trio.Nursery) -> None:
        self._routes, self._egress, self._connections, self._tasks = (
            routes,
            routes.egress,
            connections,
            tasks,
        )
        self._silent: set[str] = set()

    async def dial(self, name: str, port: int, is_tunnel: bool) -> Outbound:
        """Raises RefusedError, or OSError if the host cannot be reached."""
        gateway = self._routes.upstream.gateway(name, port, is_tunnel)
        self._check(name, port, self._egress.name_refusal(name, port))
        try:
            if gateway:
                connection, early = await self._chain(gateway, name, port, is_tunnel)
            else:
                connection, early = await self._direct(name, port), b""
        except OSError as error:
            self._connections.note(name, port, "failed", str(error.strerror))
            raise
        reason = self._egress.permission(name, port) + (", by your proxy" if gateway else "")
        entry = self._connections.note(name, port, "allowed", reason)
        return Outbound(connection, entry, None if is_tunnel else gateway, early)

    async def secured(self, connection: SocketType, name: str) -> SocketType:
        return await tls.unwrapped(connection, self._trust, name, self._tasks)

    @cached_property
    def _trust(self) -> SSLContext:
        return tls.verifying(self._routes.authorities)

    def _check(self, name: str, port: int, refusal: Refusal | None) -> None:
        if refusal:
            self._connections.note(name, port, "blocked", refusal.reason, refusal.flag)
            raise RefusedError(f"flar refused {name}:{port}: {refusal}")

    async def _verdicts(self, name: str, port: int) -> dict[Address, Refusal | None]:
        return {
            address: self._egress.address_refusal(name, address, port, is_own(address))
            for address in await _resolve(name)
        }

    async def _direct(self, name: str, port: int) -> SocketType:
        verdicts = await self._verdicts(name, port)
        allowed = [address for address, refusal in verdicts.items() if not refusal]
        self._check(name, port, None if allowed else next(iter(verdicts.values())))
        return await _connect(allowed, port)

    async def _chain(
        self, gateway: Gateway, name: str, port: int, is_tunnel: bool
    ) -> tuple[SocketType, bytes]:
        """That proxy chooses among a name's addresses, so all that are known here must pass."""
        refusals = [self._egress.unresolved_refusal(name, port)]
        patience = _REPEAT_SECONDS if name in self._silent else _LOOKUP_SECONDS
        with trio.move_on_after(patience) as lookup, suppress(socket.gaierror):
            refusals = list((await self._verdicts(name, port)).values())
        if lookup.cancelled_caught and len(self._silent) < _MAX_SILENT_NAMES:
            self._silent.add(name)
        self._check(name, port, next(filter(None, refusals), None))
        try:
            connection = await _connect(await _resolve(gateway.host), gateway.port)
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
        with trio.move_on_after(_CONNECT_SECONDS), suppress(h11.ProtocolError, OSError):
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


async def _connect(addresses: Sequence[Address], port: int) -> SocketType:
    """The first address to answer. Each gets a short head start on the next."""
    winner: SocketType | None = None
    failure = OSError(errno.ETIMEDOUT, "Connection timed out")

    async def attempt(address: Address, failed: trio.Event) -> None:
        nonlocal winner, failure
        candidate = None
        try:
            candidate = trio.socket.socket(_family(address))
            tune(candidate, address.is_loopback)
            await candidate.connect((str(address), port))
            if winner is None:
                winner, candidate = candidate, None
                race.cancel()
        except OSError as error:
            failure = error
            failed.set()
        finally:
            if candidate:
                candidate.close()

    with trio.move_on_after(_CONNECT_SECONDS) as race:
        if len(addresses) == 1:
            await attempt(addresses[0], trio.Event())
        else:
            async with trio.open_nursery() as nursery:
                for address in addresses:
                    nursery.start_soon(attempt, address, failed := trio.Event())
                    with trio.move_on_after(_HEAD_START_SECONDS):
                        await failed.wait()
    if winner is None:
        raise failure
    return winner


@cache
def _routing() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)


def is_own(address: Address) -> bool:
    """Whether the kernel would deliver to this machine. Asked each time, as addresses change."""
    route = struct.pack("=BB10x", _family(address), address.max_prefixlen)
    route += struct.pack("=HH", 4 + len(address.packed), RTA_DST) + address.packed
    _routing().send(struct.pack("=IHH8x", 16 + len(route), RTM_GETROUTE, NLM_F_REQUEST) + route)
    reply = _routing().recv(4096)
    kind, route_type = struct.unpack_from("=4xH17xB", reply)
    return bool(kind == RTM_NEWROUTE and route_type != RTN_UNICAST)


async def _resolve(name: str) -> Sequence[Address]:
    if address := literal(name):
        return [address]
    if is_localhost(name):
        return LOOPBACK
    # Waiting for a thread must not count as a lookup that got no answer.
    if _LOOKUPS.borrowed_tokens >= MAX_LOOKUPS:
        raise OSError(errno.EAGAIN, "too many lookups at once")
    lookup = partial(socket.getaddrinfo, name.encode(), None, type=socket.SOCK_STREAM)
    found = await trio.to_thread.run_sync(lookup, abandon_on_cancel=True, limiter=_LOOKUPS)
    addresses = dict.fromkeys(literal(str(info[4][0])) for info in found)
    if usable := [address for address in addresses if address]:
        return usable
    raise socket.gaierror(socket.EAI_NODATA, "No usable address")


def _family(address: Address) -> int:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6
