"""Socket options. Connections inherit them from their listener."""

import socket
from contextlib import suppress
from typing import Protocol

# Pacing, as BBR does it, costs a timer per packet and gains nothing on loopback.
UNPACED = b"reno"


class Tunable(Protocol):
    def setsockopt(self, level: int, option: int, value: int | bytes, /) -> None: ...


def tune(connection: Tunable, is_local: bool) -> None:
    """Call before connecting or listening."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not is_local:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return
    with suppress(OSError):  # The administrator may have forbidden it. It is only faster.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, UNPACED)
