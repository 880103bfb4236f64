"""A pair of pipes that carries git's packets (pkt-line) or plain bytes."""

import os

import trio

from flar.domain.connections import Entry
from flar.domain.errors import FlarError

FLUSH, DELIMITER, RESPONSE_END = b"0000", b"0001", b"0002"
MAX_PAYLOAD = 65515
_READ_SIZE = 1 << 18


class ProtocolError(FlarError):
    """The other side does not speak git's protocol."""


def packet(text: str | bytes) -> bytes:
    payload = os.fsencode(text)
    return b"%04x%s" % (len(payload) + 4, payload)


def text_of(raw: bytes) -> str:
    return os.fsdecode(raw[4:]).removesuffix("\n")


class Pipes:
    def __init__(self, source: trio.abc.ReceiveStream, sink: trio.abc.SendStream) -> None:
        self._source, self._sink = source, sink
        self._buffer = bytearray()
        self.entry: Entry | None = None
        """Counts the bytes, as the sandbox's."""

    async def send(self, data: bytes) -> None:
        await self._sink.send_all(data)
        if self.entry:
            self.entry.add(0, len(data))

    async def send_eof(self) -> None:
        await self._sink.aclose()

    async def receive(self) -> bytes:
        """Empty at the end."""
        if not self._buffer:
            return await self._read()
        data, self._buffer = bytes(self._buffer), bytearray()
        return data

    async def read_all(self) -> bytes:
        pieces = []
        while data := await self.receive():
            pieces.append(data)
        return b"".join(pieces)

    async def peek(self, size: int) -> bytes:
        """Shorter only at the end."""
        while len(self._buffer) < size and (data := await self._read()):
            self._buffer += data
        return bytes(self._buffer[:size])

    async def line(self) -> bytes:
        """Without its newline. Raises EOFError."""
        while (end := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > MAX_PAYLOAD:
                raise ProtocolError("a line is too long")
            if not (data := await self._read()):
                raise EOFError
            self._buffer += data
        return (await self._take(end + 1))[:-1]

    async def packet(self) -> bytes:
        """With its length in front. Raises EOFError."""
        if len(head := await self.peek(4)) < 4:
            raise EOFError
        if head.strip(b"0123456789abcdef") or head == b"0003":
            raise ProtocolError("that is not a packet of git's")
        return await self._take(max(int(head, 16), 4))

    async def copy_to(self, other: "Pipes") -> None:
        while data := await self.receive():
            await other.send(data)

    async def _take(self, size: int) -> bytes:
        if len(data := await self.peek(size)) < size:
            raise EOFError
        del self._buffer[:size]
        return data

    async def _read(self) -> bytes:
        data = bytes(await self._source.receive_some(_READ_SIZE))
        if self.entry:
            self.entry.add(len(data), 0)
        return data
