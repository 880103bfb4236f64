"""Passes a client's HTTP requests on, one by one. Subclasses say where each one goes."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

import h11
import trio
from trio.socket import SocketType

from flar.adapters.network import tls
from flar.adapters.network.dialling import Dialler, Outbound, RefusedError, credentials
from flar.adapters.network.http_headers import Target, authority, forwarded
from flar.adapters.network.interception import AnswerFilter, Interceptor, Onward
from flar.adapters.network.peer import Peer
from flar.adapters.network.relay import Relay
from flar.adapters.network.sockets import reset

_IDLE_SECONDS = 300
_LINGER_SECONDS = 2
_LARGE_BODY = range(1 << 20, 1 << 60)


class AnswerError(Exception):
    """flar answers the request itself, with a status, a sentence and perhaps one more header."""


class HttpForwarder(ABC):
    def __init__(
        self,
        client: SocketType,
        dialler: Dialler,
        relay: Relay,
        interceptor: Interceptor,
        session: tls.Session | None = None,
    ) -> None:
        self._client = Peer(client, h11.SERVER, tls=session)
        self._dialler, self._relay, self._interceptor = dialler, relay, interceptor
        self._open: tuple[Peer, Outbound] | None = None
        self._destination = ("", 0, False)

    async def run(self) -> None:
        client = self._client
        try:
            while True:
                request = None
                with trio.move_on_after(_IDLE_SECONDS):
                    request = await client.next()
                if isinstance(request, h11.Request):
                    await self._serve(request)
                if not client.is_reusable:
                    break
                client.http.start_next_cycle()
            if client.tls:
                await client.tls.close()
        except h11.RemoteProtocolError as error:
            await self._answer(error.error_status_hint, "flar's proxy cannot read this request")
        except AnswerError as error:
            await self._answer(*error.args)
        finally:
            self._drop_server()

    @abstractmethod
    async def _serve(self, request: h11.Request) -> None: ...

    async def _forward(self, request: h11.Request, target: Target) -> None:
        if self._interceptor.serves(target.name, target.port):
            onward = await self._interceptor.onward(request, target, self._client)
        else:
            onward = Onward(target, forwarded(request, drop=b"host"))
        if onward is None:
            return
        (name, port, host, path, _), headers = onward.target, onward.headers
        server, outbound = await self._connect(onward.target)
        if outbound.gateway:
            if request.method.upper() == b"TRACE":
                raise AnswerError(405, "flar sends no TRACE to your proxy")
            # That proxy must read the very host that was checked, however the client spelled it.
            host = authority(name, port).removesuffix(":80").encode()
            path, headers = b"http://" + host + path, headers + credentials(outbound.gateway)
        head = h11.Request(method=request.method, target=path, headers=[(b"Host", host), *headers])
        await self._pass_on(head, onward, server, outbound)

    async def _connect(self, target: Target) -> tuple[Peer, Outbound]:
        """An open connection is reused only for the very destination that it was checked for."""
        name, port, is_tls = destination = target.name, target.port, target.is_tls
        is_same = self._destination == destination
        if self._open and is_same and not self._open[0].socket.is_readable():
            return self._open
        self._drop_server()
        with answering_for(name, port):
            outbound = await self._dialler.dial(name, port, is_tunnel=is_tls)
            server = Peer(outbound.socket, h11.CLIENT, outbound.entry)
            self._open, self._destination = (server, outbound), destination
            if is_tls:
                server.tls = tls.Session(outbound.socket, self._interceptor.trust, name)
                await server.tls.shake_hands()
        return server, outbound

    def _drop_server(self) -> None:
        if self._open:
            self._open[0].socket.close()
            self._open = None

    async def _pass_on(
        self, request: h11.Request, onward: Onward, server: Peer, outbound: Outbound
    ) -> None:
        client = self._client
        rest = await self._exchange(request, onward, server, outbound)
        if rest is not None:
            await self._hand_over(outbound, server.http.trailing_data[0][:rest], rest)
        elif client.http.our_state is h11.SWITCHED_PROTOCOL:
            if self._can_relay(onward):
                await self._hand_over(outbound, server.http.trailing_data[0])
            else:
                await _copy_both_ways(client, server, onward.answer)
        elif client.http.their_state is h11.SEND_BODY:
            await _linger(client.socket)
        if server.is_reusable and not server.http.trailing_data[0]:
            server.http.start_next_cycle()
        else:
            self._drop_server()

    def _can_relay(self, onward: Onward) -> bool:
        return not (onward.answer or onward.target.is_tls or self._client.tls)

    async def _hand_over(
        self, outbound: Outbound, received: bytes, length: int | None = None
    ) -> None:
        """From here on the bytes are only relayed: all, or an answer's body of this length."""
        client = self._client
        await client.send_raw(received)
        if length is None and client.http.trailing_data[0]:
            await Peer(outbound.socket, h11.CLIENT, outbound.entry).send_raw(
                client.http.trailing_data[0]
            )
        only = None if length is None else length - len(received)
        self._relay.join(client.socket.detach(), outbound.socket.detach(), outbound.entry, only)

    async def _exchange(
        self, request: h11.Request, onward: Onward, server: Peer, outbound: Outbound
    ) -> int | None:
        """The body goes up while the answer comes down: servers may answer early, or with 100.

        Returns the length of an answer's body that is left to the relay.
        """
        client, failure, rest = self._client, None, None
        is_upgrade = b"upgrade" in dict(request.headers)

        async def upload() -> None:
            nonlocal failure
            try:
                if onward.body is None:
                    await client.pass_body(server)
                else:
                    await server.send(h11.Data(data=onward.body), h11.EndOfMessage())
                if not is_upgrade and not await client.socket.recv(1, socket.MSG_PEEK):
                    server.socket.shutdown(socket.SHUT_WR)
            except h11.RemoteProtocolError:
                failure = AnswerError(400, "flar's proxy cannot read this request's body")
                nursery.cancel_scope.cancel()
            except OSError:
                # The server stopped reading and its answer is on the way, or the client left.
                with suppress(OSError):  # The server has closed it already.
                    server.socket.shutdown(socket.SHUT_WR)

        async with trio.open_nursery() as nursery:
            try:
                # The head goes first: h11 cannot judge an answer to a request that it has not seen.
                server.queue(request)
                nursery.start_soon(upload)
                rest = await self._download(onward, server, outbound, request.method)
            except AnswerError as error:
                failure = error
            except (h11.ProtocolError, OSError, ValueError):
                failure = AnswerError(502, f"{self._destination[0]} sent no valid answer")
            nursery.cancel_scope.cancel()
        if failure:
            raise failure
        return rest

    async def _download(
        self, onward: Onward, server: Peer, outbound: Outbound, method: bytes
    ) -> int | None:
        client, answer = self._client, onward.answer
        while isinstance(head := await server.next(), h11.InformationalResponse | h11.Response):
            status, reason, headers = head.status_code, head.reason, forwarded(head)
            if outbound.gateway:
                _check_gateways_answer(head, bool(outbound.gateway.authorization))
            if answer:
                reason, headers = await answer.head(status, reason, headers)
            length = 0
            if method == b"GET" and status in (200, 206) and self._can_relay(onward):
                length = next((int(v) for k, v in headers if k.lower() == b"content-length"), 0)
            headers += [(b"Connection", b"close")] if length in _LARGE_BODY else []
            client.queue(type(head)(status_code=status, reason=reason, headers=headers))
            if isinstance(head, h11.Response) and length not in _LARGE_BODY:
                await (_filter_body(server, client, answer) if answer else server.pass_body(client))
                return None
            await client.flush()
            if status == 101 or length:
                return length or None
        raise h11.RemoteProtocolError("no answer")

    async def _answer(self, status: int, text: str, header: str = "") -> None:
        client = self._client
        if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            reset(client.socket)
            return
        body = f"{text}\n".encode()
        # Many clients show only the status line of a failed CONNECT.
        reason = text if text.startswith("flar ") else _phrase(status)
        reason = reason if reason.isascii() and reason.isprintable() else _phrase(status)
        more = header and f"{header}\r\n"
        head = (
            f"HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain\r\n{more}"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        await client.send_raw(head.encode() + body)
        await _linger(client.socket)


async def _filter_body(server: Peer, client: Peer, answer: AnswerFilter) -> None:
    """Trailers are dropped."""
    while isinstance(event := await server.next(client), h11.Data):
        for number, piece in enumerate(filter(None, answer.body(bytes(event.data)))):
            if number:
                await client.flush()
            client.queue(h11.Data(data=piece))
    if rest := answer.end():
        client.queue(h11.Data(data=rest))
    await client.send(h11.EndOfMessage())


async def _copy_both_ways(client: Peer, server: Peer, answer: AnswerFilter | None) -> None:
    """After an upgrade, until either side ends."""

    async def copy(source: Peer, sink: Peer, filtered: AnswerFilter | None) -> None:
        data = source.http.trailing_data[0]
        with suppress(OSError, ValueError):  # A side has left, or sent what cannot be checked.
            while data := data or await source.receive():
                await sink.send_raw(b"".join(filtered.body(data)) if filtered else data)
                data = b""
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(copy, client, server, None)
        nursery.start_soon(copy, server, client, answer)


@contextmanager
def answering_for(name: str, port: int) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise AnswerError(403, str(error)) from None
    except OSError as error:
        raise AnswerError(502, f"flar cannot reach {name}:{port}: {error.strerror}") from None


def _check_gateways_answer(head: h11.Response | h11.InformationalResponse, has_key: bool) -> None:
    """A proxy's error page may quote the request, and with it the password."""
    if head.status_code == 407:
        raise AnswerError(502, "flar cannot get past your proxy: it wants another password")
    is_page = b"html" in dict(head.headers).get(b"content-type", b"").lower()
    if has_key and head.status_code >= 400 and is_page:
        raise AnswerError(head.status_code, "An error page from behind your proxy is withheld")


def _phrase(status: int) -> str:
    return next((known.phrase for known in HTTPStatus if known == status), "Error")


async def _linger(client: SocketType) -> None:
    """Closing with unread bytes sends a reset, which can destroy the answer on its way."""
    with trio.move_on_after(_LINGER_SECONDS), suppress(OSError):  # The client has left.
        client.shutdown(socket.SHUT_WR)
        while await client.recv(1 << 16):
            pass
