"""An answer from a host that knows a real value, made fit for the sandbox."""

import zlib
from collections.abc import Awaitable, Callable, Iterator

from flar.adapters.network.http_headers import Headers
from flar.adapters.parsing import formats
from flar.domain.scrubbing import FrameScrubber, Scrubber

_PIECE = 256 * 1024
_GZIP = 16 + zlib.MAX_WBITS
_MAX_TOKEN_ANSWER = 64 * 1024

Observe = Callable[[int, dict[bytes, bytes]], Awaitable[None]]


class ScrubbedAnswer:
    def __init__(self, scrubber: Scrubber, observe: Observe) -> None:
        """`observe` gets the status and headers, and may raise to answer in the server's place."""
        self._scrubber, self._observe = scrubber, observe
        self._frames: FrameScrubber | None = None
        self._gzip: zlib._Decompress | None = None
        self._is_cut = False

    async def head(self, status: int, reason: bytes, headers: Headers) -> tuple[bytes, Headers]:
        await self._observe(status, {name.lower(): value for name, value in headers})
        dropped: tuple[bytes, ...] = (b"accept-ranges", b"alt-svc", b"trailer")
        codings = [v.lower() for k, v in headers if k.lower() == b"content-encoding"]
        if codings in ([b"gzip"], [b"x-gzip"]):
            self._gzip = zlib.decompressobj(_GZIP)
            dropped += (b"content-encoding", b"content-length")
        elif set(codings) - {b"identity", b"", b"utf-8", b"none"}:
            raise ValueError("it is compressed in a way that was not asked for")
        if status == 101:
            self._frames = FrameScrubber(self._scrubber)
        clean = self._scrubber.whole
        return clean(reason), [(clean(k), clean(v)) for k, v in headers if k.lower() not in dropped]

    def body(self, data: bytes) -> Iterator[bytes]:
        if self._gzip is None:
            yield (self._frames or self._scrubber).feed(data)
            return
        while True:
            if self._gzip.eof:
                self._gzip = zlib.decompressobj(_GZIP)
            try:
                piece = self._gzip.decompress(data, _PIECE)
            except zlib.error as error:
                raise ValueError("it is not gzip") from error
            self._is_cut = not self._gzip.eof
            data = self._gzip.unconsumed_tail if self._is_cut else self._gzip.unused_data
            yield self._scrubber.feed(piece)
            if not data and (self._gzip.eof or len(piece) < _PIECE):
                return

    def end(self) -> bytes:
        if self._is_cut:
            raise ValueError("it is cut short")
        return self._scrubber.end()


class TokenAnswer(ScrubbedAnswer):
    """For a login that was made inside. `take` gets the document before the client does."""

    def __init__(
        self, scrubber: Scrubber, observe: Observe, take: Callable[[object], None]
    ) -> None:
        super().__init__(scrubber, observe)
        self._take, self._text = take, b""

    def body(self, data: bytes) -> Iterator[bytes]:
        for piece in super().body(data):
            if len(self._text) < _MAX_TOKEN_ANSWER:
                self._text += piece
                self._take(formats.parse_untrusted(self._text, "json"))
            yield piece
