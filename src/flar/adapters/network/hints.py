"""Names, at exit, a server that the host could not reach and a port that only the host serves.

The kernel takes note of both, so flar does not have to look while the run lasts.
"""

import ctypes
import socket
import struct
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from flar.adapters.network import netlink, nftables, redirect, servers
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.connections import ConnectionLog
from flar.domain.egress import served_on_host
from flar.domain.publishing import FIRST_EPHEMERAL_PORT, unpublished_summary
from flar.domain.run import Finding, Report

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

# A server counts if it ends with the run. Before that, programs listen just to try a port.
_LAST_SECONDS = 3
_TCP_DESTROY_GROUPS = 0b101
SO_ATTACH_FILTER, SOL_NETLINK, NETLINK_NO_ENOBUFS = 26, 270, 5
_LOAD_16_BITS, _JUMP_EQUAL, _JUMP_AT_LEAST, _RETURN = 0x28, 0x15, 0x35, 0x06
# Passes the sockets that had no peer, and a port that a program chose. The offsets are those of
# the two ports in a netlink message with `struct inet_diag_msg`.
_FILTER = (
    (_LOAD_16_BITS, 0, 0, 22),
    (_JUMP_EQUAL, 0, 4, 0),
    (_LOAD_16_BITS, 0, 0, 20),
    (_JUMP_EQUAL, 2, 0, 0),
    (_JUMP_AT_LEAST, 1, 0, FIRST_EPHEMERAL_PORT),
    (_RETURN, 0, 0, 0xFFFF),
    (_RETURN, 0, 0, 0),
)


class HintService:
    """Close it before the connection log is saved."""

    def __init__(self, connections: ConnectionLog) -> None:
        self._connections = connections
        self._netfilter: socket.socket | None = None
        self._closings: socket.socket | None = None
        self._closed_at: dict[int, float] = {}

    def open(self, sandbox: LiveSandbox) -> None:
        self._sandbox, network = sandbox, sandbox.plan.network
        if network == "host" or sandbox.run.kind == "gate":
            return
        with suppress(OSError):  # A kernel without nftables gives no such hint.
            self._netfilter = self._netlink(netlink.NETFILTER)
            if network == "none":
                nftables.load(self._netfilter, listeners=())
        with suppress(OSError):  # Nor does one without socket diagnostics.
            self._closings = _subscribed(self._netlink(netlink.SOCK_DIAG))

    async def serve(self, loop: "Loop") -> None:
        import trio

        while self._closings:
            await trio.lowlevel.wait_readable(self._closings)
            self._read_closings()

    def close(self, report: Report) -> None:
        if self._sandbox.status is None:
            return
        plan = self._sandbox.plan
        opened = {*plan.routes.egress.ports, *(port for each in plan.published for port in each)}
        self._read_closings()
        for port in sorted(self._served_by_host_only() - opened):
            self._connections.note("localhost", port, "blocked", *served_on_host(port))
        since = time.monotonic() - _LAST_SECONDS
        last = {port for port, when in self._closed_at.items() if when > since}
        last -= {*plan.routes.egress.ports, *(each.inner for each in plan.published)}
        # Where the redirect has failed, the kernel may tell only now that flar closed its listener.
        last.discard(redirect.PORT)
        if last and not plan.publishes_all:
            report(Finding(unpublished_summary(last)))

    def _netlink(self, protocol: int) -> socket.socket:
        return self._sandbox.new_socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)

    def _read_closings(self) -> None:
        with suppress(BlockingIOError):
            while self._closings:
                for _, body in netlink.messages(self._closings.recv(4096, socket.MSG_DONTWAIT)):
                    self._closed_at[int.from_bytes(body[4:6])] = time.monotonic()

    def _served_by_host_only(self) -> set[int]:
        closed: set[int] = set()
        with suppress(OSError):  # The rules could not be loaded.
            closed = nftables.closed_ports(self._netfilter) if self._netfilter else closed
        return closed and (closed - self._closed_at.keys()) & servers.listening("self")


def _subscribed(channel: socket.socket) -> socket.socket:
    program = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *i) for i in _FILTER))
    reference = struct.pack("HP", len(_FILTER), ctypes.addressof(program))
    channel.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, reference)
    channel.setsockopt(SOL_NETLINK, NETLINK_NO_ENOBUFS, 1)
    channel.bind((0, _TCP_DESTROY_GROUPS))
    return channel
