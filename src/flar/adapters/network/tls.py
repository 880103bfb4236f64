"""TLS as a layer under an ordinary socket, so that the proxy's HTTP code serves both."""

import os
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

import trio
from trio.abc import Stream
from trio.socket import SocketType

from flar.adapters.host.certificates import SYSTEM_BUNDLES
from flar.adapters.linux import libc
from flar.adapters.linux.safefs import by_descriptor

_HANDSHAKE_SECONDS = 30


def verifying(authorities: Iterable[bytes]) -> ssl.SSLContext:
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
