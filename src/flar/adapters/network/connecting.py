"""Connects to addresses that have been checked."""

import errno
import os
import socket
import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import trio
from trio.socket import SocketType

from flar.adapters.network import netlink
from flar.adapters.network.tuning import tune
from flar.domain.egress import Address

CONNECT_SECONDS = 30
_HEAD_START_SECONDS = 0.25
_STREAM = int(socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
RTM_NEWROUTE, RTM_GETROUTE, RTA_DST, RTN_UNICAST = 24, 26, 1, 1
# There is none, it is `unreachable`, `prohibit` or `blackhole`, or the kernel has no IPv6.
_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EACCES, errno.EINVAL, errno.EOPNOTSUPP)


class Endpoint(NamedTuple):
    family: int
    address: tuple[str, int]
    is_local: bool

    @classmethod
    def of(cls, address: Address, port: int) -> "Endpoint":
        return cls(_family(address), (str(address), port), is_own(address))


class Attempt(NamedTuple):
    socket: socket.SocketType
    status: int
    """0 once it is connected, EALREADY while it is under way, and otherwise the error."""


def begin(endpoint: Endpoint) -> Attempt:
    """Does not wait. Within one machine the handshake is nearly always over by the second call."""
    made = socket.SocketType(endpoint.family, _STREAM)
    tune(made, endpoint.is_local)
    status = made.connect_ex(endpoint.address)
    return Attempt(
        made, made.connect_ex(endpoint.address) if status == errno.EINPROGRESS else status
    )


async def connect(endpoints: Sequence[Endpoint], begun: Attempt | None = None) -> SocketType:
    """The first to answer. Each gets a short head start on the next.

    `begun` is an attempt at the first one, which this takes over.
    """
    winner: SocketType | None = None
    failure = OSError(errno.ETIMEDOUT, "Connection timed out")

    async def attempt(endpoint: Endpoint, begun: Attempt | None, failed: trio.Event) -> None:
        nonlocal winner, failure
        made = None
        try:
            made, status = begun or begin(endpoint)
            if status == errno.EALREADY:
                await trio.lowlevel.wait_writable(made)
                status = made.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if status:
                raise OSError(status, os.strerror(status))
            if winner is None:
                winner = trio.socket.from_stdlib_socket(socket.socket(fileno=made.detach()))
                race.cancel()
        except OSError as error:
            failure = error
            failed.set()
        finally:
            if made:
                made.close()

    with trio.move_on_after(CONNECT_SECONDS) as race:
        if len(endpoints) == 1:
            await attempt(endpoints[0], begun, trio.Event())
        else:
            async with trio.open_nursery() as nursery:
                for endpoint in endpoints:
                    nursery.start_soon(attempt, endpoint, begun, failed := trio.Event())
                    begun = None
                    with trio.move_on_after(_HEAD_START_SECONDS):
                        await failed.wait()
    if winner is None:
        raise failure
    return winner


@cache
def _routing() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.ROUTE)


def is_own(address: Address) -> bool:
    """Whether the kernel would deliver to this machine. Asked each time, as addresses change."""
    route = struct.pack("=BB10x", _family(address), address.max_prefixlen)
    _routing().send(
        netlink.message(RTM_GETROUTE, 0, route + netlink.attribute(RTA_DST, address.packed))
    )
    kind, error, route_type = struct.unpack_from("=4xH10xi3xB", _routing().recv(4096))
    if kind == RTM_NEWROUTE:
        return bool(route_type != RTN_UNICAST)
    if -error in _NO_ROUTE:
        return False
    raise OSError(-error, os.strerror(-error))


def _family(address: Address) -> int:
    return int(socket.AF_INET if address.version == 4 else socket.AF_INET6)
