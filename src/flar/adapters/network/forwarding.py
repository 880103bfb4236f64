"""A port on one side's loopback, at a port on the other: `-allow-port` and `--publish`."""

import errno
import socket
from collections.abc import Callable
from typing import NamedTuple

import trio

from flar.adapters.network.sockets import abort
from flar.adapters.network.tuning import tune
from flar.adapters.sandbox.loop import Loop
from flar.domain.connections import ConnectionLog

_LOOPBACK = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
_STREAM = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
_CONNECT_SECONDS = 30


def host_socket(family: int) -> socket.SocketType:
    return socket.SocketType(family, _STREAM)


class Forward(NamedTuple):
    port: int
    is_published: bool
    new_socket: Callable[[int], socket.SocketType]
    """One that lies in the service's network namespace."""
    loop: Loop
    connections: ConnectionLog

    def accept(self, client: int, tried: int = 0) -> None:
        for number, (family, address) in enumerate(_LOOPBACK[tried:], tried + 1):
            try:
                service = self.new_socket(family)
            except OSError:  # This address family is switched off, or descriptors are out.
                continue
            tune(service, is_local=True)
            # On loopback the handshake is nearly always over by the second call.
            status = service.connect_ex((address, self.port))
            if status == errno.EINPROGRESS:
                status = service.connect_ex((address, self.port))
            if status == errno.EALREADY:
                self.loop.pending.add(client)
                self.loop.tasks.start_soon(self._wait, client, service, number)
                return
            if not status:
                self._join(client, service)
                return
            service.close()
        self.connections.note("localhost", self.port, "failed", "nothing answers on this port")
        abort(client)

    async def _wait(self, client: int, service: socket.SocketType, tried: int) -> None:
        with trio.move_on_after(_CONNECT_SECONDS) as limit:
            await trio.lowlevel.wait_writable(service)
        self.loop.pending.remove(client)
        if limit.cancelled_caught or service.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            service.close()
            self.accept(client, tried)
        else:
            self._join(client, service)

    def _join(self, client: int, service: socket.SocketType) -> None:
        flag = "--publish" if self.is_published else "-allow-port"
        entry, fd = self.connections.note("localhost", self.port, "allowed", flag), service.detach()
        self.loop.relay.join(*((fd, client) if self.is_published else (client, fd)), entry)
