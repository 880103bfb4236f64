"""Listening sockets on loopback: the host's, or the sandbox's."""

import errno
import socket
from collections.abc import Callable
from contextlib import suppress

from flar.adapters.network.tuning import tune

IP_FREEBIND = 15
BACKLOG = 4096
_TRIES = 10

New = Callable[[int], socket.socket]


def on_loopback(port: int, new: New = socket.socket) -> list[socket.socket]:
    """Listeners on both loopback addresses. In a new namespace these may not be up yet."""
    listeners = [listen(new(socket.AF_INET), "127.0.0.1", port)]
    try:
        listeners.append(listen(new(socket.AF_INET6), "::1", listeners[0].getsockname()[1]))
    except OSError as error:
        if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):  # IPv6 is switched off.
            listeners[0].close()
            raise
    return listeners


def on_any_free_port() -> list[socket.socket]:
    for _ in range(_TRIES):
        with suppress(OSError):  # The port that the kernel chose for IPv4 is taken for IPv6.
            return on_loopback(0)
    return on_loopback(0)


def listen(made: socket.socket, address: str, port: int) -> socket.socket:
    """Closes the socket if it fails."""
    try:
        made.setsockopt(socket.SOL_IP, IP_FREEBIND, 1)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        tune(made, is_local=True)
        made.bind((address, port))
        made.listen(BACKLOG)
    except OSError:
        made.close()
        raise
    return made


def is_free(port: int) -> bool:
    """Whether flar could listen there on the host."""
    try:
        for listener in on_loopback(port):
            listener.close()
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise
        return False
    return True
