"""TLS on a trio socket, for both sides of a connection."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice

import trio
from trio.abc import Stream
from trio.socket import SocketType

from flar.adapters.host.certificates import SYSTEM_BUNDLES
from flar.adapters.linux import libc
from flar.adapters.linux.safefs import by_descriptor
from flar.adapters.network.sockets import send_all

_HANDSHAKE_SECONDS = 30
_READ_SIZE = 256 * 1024
_RECORD_SIZE = 16 * 1024
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@cache
def verifying(authorities: tuple[bytes, ...]) -> ssl.SSLContext:
    """The system's and the given ones. OpenSSL is not left to read what the variables name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for path in islice(filter(os.path.exists, SYSTEM_BUNDLES), 1):
        context.load_verify_locations(path)
    for bundle in authorities:
        with suppress(ssl.SSLError), _as_file(bundle) as path:  # A broken bundle only trusts less.
            context.load_verify_locations(path)
    return context


def answering(key_and_chain: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with _as_file(key_and_chain) as path:
        context.load_cert_chain(path)
    return context


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    with open(libc.memfd(content), "rb") as file:
        yield by_descriptor(file.fileno())


@cache
def _keep_freed_buffers() -> None:
    """glibc would hand each one back to the kernel, and the page faults halve the throughput."""
    with suppress(AttributeError, OSError):  # It is another C library.
        libc.call("mallopt", M_MMAP_THRESHOLD, 4 * _READ_SIZE)
        libc.call("mallopt", M_TRIM_THRESHOLD, 16 * _READ_SIZE)


class HandshakeError(ConnectionError):
    pass


class Session:
    """Decrypts all that one read brings. trio's stream yields per record, at a third the speed."""

    def __init__(
        self, socket: SocketType, context: ssl.SSLContext, server: str | None, early: bytes = b""
    ) -> None:
        """`server` is the name to verify; None if flar is the server."""
        _keep_freed_buffers()
        self._socket, self._in, self._out = socket, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._in, self._out, server is None, server)
        self._in.write(early)
        self._has_ended = False

    async def shake_hands(self) -> None:
        why = "the handshake failed"
        with trio.move_on_after(_HANDSHAKE_SECONDS):
            try:
                while not self._has_shaken_hands():
                    await send_all(self._socket, self._out.read())
                    await self._fill()
                await send_all(self._socket, self._out.read())
                return
            except OSError as error:
                why = getattr(error, "verify_message", why)
        raise HandshakeError(0, f"TLS: {why}")

    def _has_shaken_hands(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True

    async def receive(self) -> bytes:
        """Empty at the end. HTTP has framing of its own, so a missing close_notify is no error."""
        records: list[bytes] = []
        while not (records or self._has_ended):
            if not self._in.pending:
                await self._fill()
            try:
                while record := self._tls.read(_RECORD_SIZE):
                    records.append(record)
                    if not self._in.pending:
                        break
                self._has_ended = not record
            except ssl.SSLWantReadError:
                continue
            except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
                self._has_ended = True
        return b"".join(records)

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await send_all(self._socket, self._out.read())

    async def close(self) -> None:
        """Tells the other side that nothing was cut off."""
        with suppress(ssl.SSLError):  # It would go on to wait for the other side's close_notify.
            self._tls.unwrap()
        await send_all(self._socket, self._out.read())

    async def _fill(self) -> None:
        if data := await self._socket.recv(_READ_SIZE):
            self._in.write(data)
        else:
            self._in.write_eof()


async def unwrapped(
    connection: SocketType, context: ssl.SSLContext, server: str | None, tasks: trio.Nursery
) -> SocketType:
    """Takes `connection` over, and returns a socket that carries its plain text."""
    secure = trio.SSLStream(
        trio.SocketStream(connection),
        context,
        server_hostname=server,
        server_side=server is None,
        https_compatible=True,
    )
    try:
        with trio.fail_after(_HANDSHAKE_SECONDS):
            await secure.do_handshake()
        near, far = trio.socket.socketpair()
    except BaseException as error:
        connection.close()
        if isinstance(error, trio.BrokenResourceError | trio.TooSlowError):
            why = getattr(error.__cause__, "verify_message", "the handshake failed")
            raise ConnectionError(0, f"TLS: {why}") from None
        raise
    tasks.start_soon(_bridge, secure, trio.SocketStream(far))
    return near


async def _bridge(one: Stream, other: Stream) -> None:
    async def copy(source: Stream, sink: Stream) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in source:
                await sink.send_all(data)
        nursery.cancel_scope.cancel()

    async with one, other, trio.open_nursery() as nursery:
        nursery.start_soon(copy, one, other)
        nursery.start_soon(copy, other, one)
