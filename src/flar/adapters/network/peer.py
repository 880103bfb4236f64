"""One side of an HTTP/1.1 conversation: h11 on a socket."""

import h11
from trio.socket import SocketType

from flar.adapters.network.sockets import send_all
from flar.adapters.network.tls import Session
from flar.domain.connections import Entry

MAX_HEAD = 64 * 1024
_BODY_READ = 256 * 1024


class Peer:
    def __init__(
        self,
        socket: SocketType,
        role: type[h11.CLIENT] | type[h11.SERVER],
        entry: Entry | None = None,
        tls: Session | None = None,
    ) -> None:
        """`entry` counts the bytes."""
        self.socket, self._entry, self.tls = socket, entry, tls
        self.http = h11.Connection(role, max_incomplete_event_size=MAX_HEAD - 1)
        self._queued: list[bytes] = []
        self._is_sending = False

    async def next(self, to: "Peer | None" = None) -> h11.Event | type[h11.PAUSED]:
        """Raises h11.RemoteProtocolError, with a status hint, for what is not valid HTTP.

        What is queued for `to` is sent before any wait, so event streams are not held up.
        """
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if to:
                await to.flush()
            # h11 limits only what is incomplete, so a head is never read past the limit.
            in_body = self.http.their_state is h11.SEND_BODY
            size = _BODY_READ if in_body else MAX_HEAD - len(self.http.trailing_data[0])
            self.http.receive_data(await self.receive(size))
        if isinstance(event, h11.Request) and _head_size(event) > MAX_HEAD:
            raise h11.RemoteProtocolError("the head is too large", error_status_hint=431)
        return event  # type: ignore[return-value]

    async def receive(self, size: int = _BODY_READ) -> bytes:
        data = await (self.tls.receive() if self.tls else self.socket.recv(size))
        if self._entry:
            self._entry.add(0, len(data))
        return data

    def queue(self, event: h11.Event) -> None:
        self._queued += self.http.send_with_data_passthrough(event) or ()

    async def flush(self) -> None:
        queued, self._queued = self._queued, []
        if data := b"".join(queued):
            await self.send_raw(data)

    async def send(self, *events: h11.Event) -> None:
        for event in events:
            self.queue(event)
        await self.flush()

    async def send_raw(self, data: bytes) -> None:
        self._is_sending = True
        await (self.tls.send(data) if self.tls else send_all(self.socket, data))
        self._is_sending = False
        if self._entry:
            self._entry.add(len(data), 0)

    async def pass_body(self, to: "Peer") -> None:
        while isinstance(event := await self.next(to), h11.Data):
            to.queue(event)
        if isinstance(event, h11.EndOfMessage):
            keeps_trailers = to.http.their_http_version != b"1.0"
            to.queue(event if keeps_trailers else h11.EndOfMessage())
        await to.flush()

    async def read_body(self, limit: int) -> bytes:
        body = bytearray()
        while isinstance(event := await self.next(), h11.Data):
            body += event.data
            if len(body) > limit:
                raise h11.RemoteProtocolError("the body is too large", error_status_hint=413)
        return bytes(body)

    async def final_answer(self) -> h11.Response:
        while isinstance(head := await self.next(), h11.InformationalResponse):
            pass
        if not isinstance(head, h11.Response):
            raise h11.RemoteProtocolError("no answer")
        return head

    @property
    def is_reusable(self) -> bool:
        """After a send that was cut short, the next head would be read as part of a body."""
        is_done = self.http.our_state is h11.DONE and self.http.their_state is h11.DONE
        return is_done and not self._is_sending


def _head_size(request: h11.Request) -> int:
    """For a head that came whole, behind an earlier request's body."""
    return len(request.target) + sum(len(name) + len(value) + 3 for name, value in request.headers)
