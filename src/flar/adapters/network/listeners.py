"""Listening sockets on loopback: the host's, or the sandbox's."""

import errno
import socket
from collections.abc import Callable

from flar.adapters.network.tuning import tune

IP_FREEBIND = 15
_BACKLOG = 4096


def on_loopback(
    port: int, new: Callable[[int], socket.socket] = socket.socket
) -> list[socket.socket]:
    """Listeners on both loopback addresses. In a new namespace these may not be up yet."""
    listeners = []
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            made = new(family)
            made.setsockopt(socket.SOL_IP, IP_FREEBIND, 1)
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            tune(made, is_local=True)
            made.bind((address, port))
            made.listen(_BACKLOG)
            listeners.append(made)
        except OSError as error:
            # IPv6 may be switched off.
            if family == socket.AF_INET or error.errno == errno.EADDRINUSE:
                raise
    return listeners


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
