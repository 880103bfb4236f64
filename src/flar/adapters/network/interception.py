"""How a connection, by whichever path it came, reaches the code that holds the credentials."""

from collections.abc import Iterator
from ssl import SSLContext
from typing import NamedTuple, Protocol

import h11
from trio.socket import SocketType

from flar.adapters.network.http_headers import Headers, Target
from flar.adapters.network.peer import Peer


class AnswerFilter(Protocol):
    """Sees all of one answer before the client does. Raises ValueError if it cannot read it."""

    async def head(self, status: int, reason: bytes, headers: Headers) -> tuple[bytes, Headers]: ...

    def body(self, data: bytes) -> Iterator[bytes]:
        """Also for what follows an upgrade."""

    def end(self) -> bytes: ...


class Onward(NamedTuple):
    """A request as it goes to the server."""

    target: Target
    headers: Headers
    """Without `Host`."""
    body: bytes | None = None
    """If it has been read already."""
    answer: AnswerFilter | None = None


class Interceptor(Protocol):
    @property
    def trust(self) -> SSLContext:
        """Verifies a server for which flar itself speaks TLS."""

    def serves(self, name: str, port: int) -> bool:
        """Whether flar must see the requests to there. A forwarded port's name is `localhost`."""

    async def serve(self, client: SocketType, name: str, port: int, early: bytes = b"") -> None:
        """Takes a new connection, with TLS or without. `early` is what was read from it."""

    async def onward(self, request: h11.Request, target: Target, client: Peer) -> Onward | None:
        """For one request to such a host. None if it has been answered."""
