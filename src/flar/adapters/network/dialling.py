"""Resolves a name on the host, checks every address, and dials only what was checked."""

import errno
import logging
import socket
import struct
from collections.abc import Sequence
from ipaddress import ip_address

import trio
from trio.socket import SocketType

from flar.domain.egress import Address, Egress, is_localhost, literal

log = logging.getLogger(__name__)

LOOPBACK = (ip_address("127.0.0.1"), ip_address("::1"))
_CONNECT_SECONDS = 30
_HEAD_START_SECONDS = 0.25
RTM_NEWROUTE, RTM_GETROUTE, NLM_F_REQUEST, RTA_DST, RTN_UNICAST = 24, 26, 1, 1, 1


class RefusedError(Exception):
    """The policy forbids the connection."""


async def dial(egress: Egress, name: str, port: int) -> SocketType:
    """Raises RefusedError, or OSError if the host cannot be reached."""
    refusal = egress.name_refusal(name, port)
    allowed = []
    if refusal is None:
        for address in await _resolve(name):
            verdict = egress.address_refusal(name, address, port, is_own(address))
            allowed += [] if verdict else [address]
            refusal = refusal or verdict
    if not allowed:
        log.info("refused %s:%d: %s", name, port, refusal)
        raise RefusedError(f"flar refused {name}:{port}: {refusal}")
    log.info("connecting to %s:%d", name, port)
    return await connect(allowed, port)


async def connect(addresses: Sequence[Address], port: int) -> SocketType:
    """The first address to answer. Each gets a short head start on the next."""
    winner: SocketType | None = None
    failure = OSError(errno.ETIMEDOUT, "Connection timed out")

    async def attempt(address: Address, failed: trio.Event) -> None:
        nonlocal winner, failure
        candidate = None
        try:
            candidate = trio.socket.socket(_family(address))
            await candidate.connect((str(address), port))
            if winner is None:
                winner, candidate = candidate, None
                nursery.cancel_scope.cancel()
        except OSError as error:
            failure = error
            failed.set()
        finally:
            if candidate:
                candidate.close()

    async with trio.open_nursery() as nursery:
        nursery.cancel_scope.deadline = trio.current_time() + _CONNECT_SECONDS
        for address in addresses:
            nursery.start_soon(attempt, address, failed := trio.Event())
            with trio.move_on_after(_HEAD_START_SECONDS):
                await failed.wait()
    if winner is None:
        raise failure
    tune(winner)
    return winner


def tune(connection: SocketType) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def is_own(address: Address) -> bool:
    """Whether the kernel would deliver to this machine. Asked each time, as addresses change."""
    route = struct.pack("=BB10x", _family(address), address.max_prefixlen)
    route += struct.pack("=HH", 4 + len(address.packed), RTA_DST) + address.packed
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as netlink:
        netlink.send(struct.pack("=IHH8x", 16 + len(route), RTM_GETROUTE, NLM_F_REQUEST) + route)
        reply = netlink.recv(4096)
    kind, route_type = struct.unpack_from("=4xH17xB", reply)
    return bool(kind == RTM_NEWROUTE and route_type != RTN_UNICAST)


async def _resolve(name: str) -> Sequence[Address]:
    if address := literal(name):
        return [address]
    if is_localhost(name):
        return LOOPBACK
    found = await trio.socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    addresses = dict.fromkeys(literal(str(info[4][0])) for info in found)
    return [address for address in addresses if address]


def _family(address: Address) -> int:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6
