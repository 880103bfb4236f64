"""Netlink messages. The libraries for them take longer to load than flar takes to launch."""

import os
import socket
import struct
from collections.abc import Iterator

ROUTE, SOCK_DIAG, NETFILTER = 0, 4, 12
REQUEST, DUMP, CREATE, APPEND = 1, 0x300, 0x400, 0x800
_ERROR, _DONE = 2, 3
_NESTED = 0x8000
_HEADER, _ATTRIBUTE = struct.Struct("=IHH8x"), struct.Struct("=HH")
BUFFER_SIZE = 1 << 16


def message(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, REQUEST | flags) + body


def attribute(kind: int, value: bytes | str | int) -> bytes:
    """A number is written as nftables reads it: in 32 bits, big-endian."""
    if isinstance(value, int):
        value = value.to_bytes(4)
    elif isinstance(value, str):
        value = value.encode() + b"\0"
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(attributes))


def values(data: bytes, *path: int) -> Iterator[bytes]:
    """The values of the attributes that are nested by these kinds."""
    at = 0
    while at < len(data):
        size, kind = _ATTRIBUTE.unpack_from(data, at)
        if kind & ~_NESTED == path[0]:
            value = data[at + _ATTRIBUTE.size : at + size]
            yield from values(value, *path[1:]) if path[1:] else (value,)
        at += size + -size % 4


def messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The kind and the body of each."""
    at = 0
    while at < len(data):
        size, kind, _ = _HEADER.unpack_from(data, at)
        yield kind, data[at + _HEADER.size : at + size]
        at += size + -size % 4


def ask(channel: socket.socket, request: bytes) -> list[bytes]:
    """The bodies of the answers. Raises OSError for the first error among them.

    The kernel answers within the calls that send and receive, so nothing is waited for.
    """
    channel.send(request)
    answers: list[tuple[int, bytes]] = []
    while True:
        try:
            answers += messages(channel.recv(BUFFER_SIZE, socket.MSG_DONTWAIT))
        except BlockingIOError:
            break
    for kind, body in answers:
        if kind in (_ERROR, _DONE) and (number := -struct.unpack_from("=i", body)[0]):
            raise OSError(number, os.strerror(number))
    return [body for kind, body in answers if kind not in (_ERROR, _DONE)]
