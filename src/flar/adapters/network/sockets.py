"""Small things that every connection needs."""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trio.socket import SocketType

AnySocket = SocketType | socket.SocketType


def reset(connection: AnySocket) -> None:
    """Make the close an error, so that a cut download does not look complete."""
    with suppress(OSError):  # It is closed already.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def abort(fd: int) -> None:
    with socket.socket(fileno=fd) as connection:
        reset(connection)


@contextmanager
def borrowed(fd: int) -> Iterator[socket.socket]:
    connection = socket.socket(fileno=fd)
    try:
        yield connection
    finally:
        connection.detach()


async def send_all(connection: SocketType, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[await connection.send(left) :]
