"""Carries DNS queries, by UDP and by TCP, to the nameserver. It is loaded at the first of them."""

import logging
import socket
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import trio
from trio.socket import SocketType

from flar.adapters.network.sockets import send_all
from flar.adapters.network.tunnels import Tunnels
from flar.domain.connections import ConnectionLog

if TYPE_CHECKING:
    from flar.adapters.network.nameserver import Nameserver

log = logging.getLogger(__name__)
MAX_QUERY = 1232
_IDLE_SECONDS = 30


class Queries:
    def __init__(self, tunnels: Tunnels, connections: ConnectionLog) -> None:
        self._tunnels, self._connections = tunnels, connections

    async def serve_datagrams(self, bound: socket.socket, tasks: trio.Nursery) -> None:
        """One for each turn of the loop. What the kernel's buffer cannot hold is lost."""
        while True:
            await trio.lowlevel.wait_readable(bound)
            with suppress(BlockingIOError):
                tasks.start_soon(self._answer_datagram, bound, *bound.recvfrom(MAX_QUERY))

    async def serve_stream(self, client: SocketType) -> None:
        while True:
            with trio.fail_after(_IDLE_SECONDS):
                size = int.from_bytes(await _read(client, 2))
                query = await _read(client, size) if size <= MAX_QUERY else b""
                if not (answer := await self._nameserver.answer(query, is_datagram=False)):
                    return
                await send_all(client, len(answer).to_bytes(2) + answer)

    async def _answer_datagram(
        self, bound: socket.socket, query: bytes, client: tuple[str, int]
    ) -> None:
        try:
            if answer := await self._nameserver.answer(query, is_datagram=True):
                bound.sendto(answer, client)
        except Exception as error:
            # What one query provokes must not end the run.
            log.info("a lookup failed: %s", type(error).__name__)

    @cached_property
    def _nameserver(self) -> "Nameserver":
        from flar.adapters.network.nameserver import Nameserver, host_records

        tunnels = self._tunnels
        return Nameserver(tunnels.dialler, tunnels.book, self._connections, host_records)


async def _read(client: SocketType, size: int) -> bytes:
    """Empty if the client closes first."""
    data = b""
    while len(data) < size:
        if not (more := await client.recv(size - len(data))):
            return b""
        data += more
    return data
