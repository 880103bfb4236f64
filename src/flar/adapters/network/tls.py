"""TLS as a layer under an ordinary socket, so that the proxy's HTTP code serves both."""

import os
import ssl
from collections.abc import Iterable
from contextlib import suppress

import trio
from trio.abc import Stream
from trio.socket import SocketType

from flar.adapters import libc
from flar.adapters.safefs import by_descriptor

_HANDSHAKE_SECONDS = 30


def verifying(extra_authorities: Iterable[str]) -> ssl.SSLContext:
    """Trusts what the host's agent does: the system or `SSL_CERT_FILE`, and its own files."""
    context = ssl.create_default_context()
    # Python 3.13 is stricter than the agents, and would reject many a company's authority.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for path in extra_authorities:
        with suppress(OSError):
            context.load_verify_locations(path)
    return context


def answering(key_and_chain: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    fd = libc.memfd(key_and_chain)
    try:
        context.load_cert_chain(by_descriptor(fd))
    finally:
        os.close(fd)
    return context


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
