"""The filtering HTTP proxy: CONNECT tunnels and plain requests, each checked on its own."""

import socket
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlsplit

import h11
import trio
from trio.socket import SocketType

from flar.adapters.network.dialling import RefusedError, dial, tune
from flar.adapters.network.peer import Peer
from flar.adapters.network.relay import relay, reset, send_all
from flar.domain.egress import Egress, normal_name

_IDLE_SECONDS = 300
_LINGER_SECONDS = 2
_LARGE_BODY = range(4 << 20, 1 << 60)
_HOP_BY_HOP = (
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
    b"upgrade",
)
_FRAMING = (b"content-length", b"transfer-encoding")

Headers = list[tuple[bytes, bytes]]


class _AnswerError(Exception):
    """flar answers the request itself, with a status and a sentence."""


async def serve_proxy(egress: Egress, client: SocketType) -> None:
    tune(client)
    conversation = _Conversation(egress, Peer(client, h11.SERVER))
    try:
        await conversation.run()
    finally:
        conversation.drop_server()


class _Conversation:
    def __init__(self, egress: Egress, client: Peer) -> None:
        self._egress, self._client = egress, client
        self._server: Peer | None = None
        self._destination = ("", 0)

    async def run(self) -> None:
        try:
            while await self._one_request():
                self._client.http.start_next_cycle()
        except h11.RemoteProtocolError as error:
            await self._answer(error.error_status_hint, "flar's proxy cannot read this request")
        except _AnswerError as error:
            await self._answer(*error.args)

    def drop_server(self) -> None:
        if self._server:
            self._server.socket.close()
            self._server = None

    async def _one_request(self) -> bool:
        """Whether another request may follow."""
        client, request = self._client, None
        with trio.move_on_after(_IDLE_SECONDS):
            request = await client.next()
        if not isinstance(request, h11.Request):
            return False
        name, port, authority, path = _target(request)
        if request.method == b"CONNECT":
            self.drop_server()
            server = await self._connect(name, port)
            await client.send(h11.Response(status_code=200, reason=b"OK", headers=[]))
            await _tunnel(client, server)
            return False
        server = await self._connect(name, port)
        headers = [(b"Host", authority), *_forwarded(request, drop=b"host")]
        await self._exchange(
            h11.Request(method=request.method, target=path, headers=headers), server
        )
        if client.http.our_state is h11.SWITCHED_PROTOCOL:
            await _tunnel(client, server)
        elif client.http.their_state is h11.SEND_BODY:
            await _linger(client.socket)
        if server.is_reusable and not server.http.trailing_data[0]:
            server.http.start_next_cycle()
        else:
            self.drop_server()
        return client.is_reusable

    async def _connect(self, name: str, port: int) -> Peer:
        """An open connection is reused only for the very destination that it was checked for."""
        if (
            self._server
            and self._destination == (name, port)
            and not self._server.socket.is_readable()
        ):
            return self._server
        self.drop_server()
        try:
            self._server = Peer(await dial(self._egress, name, port), h11.CLIENT)
        except RefusedError as error:
            raise _AnswerError(403, str(error)) from None
        except OSError as error:
            raise _AnswerError(502, f"flar cannot reach {name}:{port}: {error.strerror}") from None
        self._destination = (name, port)
        return self._server

    async def _exchange(self, request: h11.Request, server: Peer) -> None:
        """The body goes up while the answer comes down: servers may answer early, or with 100."""
        client, failure = self._client, None
        is_upgrade = b"upgrade" in dict(request.headers)

        async def upload() -> None:
            nonlocal failure
            try:
                await client.pass_body(server)
                if not is_upgrade and not await client.socket.recv(1, socket.MSG_PEEK):
                    server.socket.shutdown(socket.SHUT_WR)
            except h11.RemoteProtocolError:
                failure = _AnswerError(400, "flar's proxy cannot read this request's body")
                nursery.cancel_scope.cancel()
            except OSError:
                # The server stopped reading and its answer is on the way, or the client left.
                with suppress(OSError):
                    server.socket.shutdown(socket.SHUT_WR)

        async with trio.open_nursery() as nursery:
            try:
                # The head goes first: h11 cannot judge an answer to a request that it has not seen.
                await server.send(request)
                nursery.start_soon(upload)
                await self._download(server, request.method)
            except (h11.ProtocolError, OSError):
                failure = _AnswerError(502, f"{self._destination[0]} sent no valid answer")
            nursery.cancel_scope.cancel()
        if failure:
            raise failure

    async def _download(self, server: Peer, method: bytes) -> None:
        while isinstance(head := await server.next(), h11.InformationalResponse | h11.Response):
            headers = _forwarded(head)
            await self._client.send(
                type(head)(status_code=head.status_code, reason=head.reason, headers=headers)
            )
            length = next((int(v) for k, v in headers if k.lower() == b"content-length"), 0)
            if length in _LARGE_BODY and method == b"GET" and head.status_code in (200, 206):
                await server.pass_large_body(self._client, length)
            elif isinstance(head, h11.Response):
                await server.pass_body(self._client)
            if isinstance(head, h11.Response) or head.status_code == 101:
                return
        raise h11.RemoteProtocolError("no answer")

    async def _answer(self, status: int, text: str) -> None:
        client = self._client
        if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            reset(client.socket)
            return
        body = f"{text}\n".encode()
        # Many clients show only the status line of a failed CONNECT.
        reason = text if status == 403 else HTTPStatus(status).phrase
        head = (
            f"HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        await send_all(client.socket, head.encode() + body)
        await _linger(client.socket)


def _target(request: h11.Request) -> tuple[str, int, bytes, bytes]:
    """Host name, port, the authority as written, and the path."""
    is_tunnel = request.method == b"CONNECT"
    try:
        target = request.target.decode("ascii")
        url = urlsplit(f"//{target}" if is_tunnel else target)
        port = url.port if is_tunnel or url.port is not None else 80
        if not port or (url.netloc != target if is_tunnel else url.scheme not in ("http", "ws")):
            raise ValueError
        path = target.partition("//")[2].removeprefix(url.netloc).partition("#")[0]
        path = path if path.startswith("/") else f"/{path}"
        authority = url.netloc.rpartition("@")[2]
        return normal_name(url.hostname or ""), port, authority.encode(), path.encode()
    except ValueError:
        raise _AnswerError(400, "flar's proxy takes CONNECT host:port or an http:// URL") from None


def _forwarded(
    head: h11.Request | h11.Response | h11.InformationalResponse, drop: bytes = b""
) -> Headers:
    """The headers for the next hop."""
    named = {
        token.strip().lower()
        for name, value in head.headers
        if name == b"connection"
        for token in value.split(b",")
    }
    dropped = {*_HOP_BY_HOP, drop, *named.difference(_FRAMING)}
    if any(name == b"transfer-encoding" for name, _ in head.headers):
        dropped.add(b"content-length")
    headers = [item for item in head.headers.raw_items() if item[0].lower() not in dropped]
    upgrade = [(b"Upgrade", value) for name, value in head.headers if name == b"upgrade"]
    if upgrade and not isinstance(head, h11.Response):
        kept = [item for item in head.headers.raw_items() if item[0].lower() == b"http2-settings"]
        headers += [(b"Connection", b"Upgrade, HTTP2-Settings" if kept else b"Upgrade"), *upgrade]
        headers += [item for item in kept if item not in headers]
    return headers


async def _tunnel(client: Peer, server: Peer) -> None:
    await send_all(server.socket, client.http.trailing_data[0])
    await send_all(client.socket, server.http.trailing_data[0])
    await relay(client.socket, server.socket)


async def _linger(client: SocketType) -> None:
    """Closing with unread bytes sends a reset, which can destroy the answer on its way."""
    with trio.move_on_after(_LINGER_SECONDS), suppress(OSError):
        client.shutdown(socket.SHUT_WR)
        while await client.recv(1 << 16):
            pass
