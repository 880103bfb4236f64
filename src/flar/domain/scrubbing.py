"""Takes real values out of a server's answer, while it streams."""

import json
from binascii import b2a_base64
from collections.abc import Iterable
from typing import NamedTuple

# A shorter value, such as `ollama`, is a word that a model's answer may need.
MIN_LENGTH = 12
# What is held back depends on so many of a value's bytes, and so can reveal no more than those.
_START = 4
_CONTROL, _FINAL, _MASKED = 0x08, 0x80, 0x80


def spellings(value: str, in_base64: bool) -> set[bytes]:
    """How a server may quote a value. `in_base64` if it was sent as part of Basic credentials."""
    from urllib.parse import quote

    raw = value.encode(errors="surrogateescape")
    escaped = json.dumps(value)[1:-1]
    forms = {raw, escaped.encode(), escaped.replace("/", "\\/").encode(), quote(raw, "").encode()}
    for skipped in range(3 if in_base64 else 0):
        whole = raw[skipped : len(raw) - (len(raw) - skipped) % 3]
        forms.add(b2a_base64(whole, newline=False))
    return forms


class Scrubber:
    """Each value becomes as many asterisks, so that lengths and offsets stay true."""

    def __init__(self, values: Iterable[bytes]) -> None:
        self._values = sorted({v for v in values if len(v) >= MIN_LENGTH}, key=len, reverse=True)
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for value in self._values:
            if value in data:
                data = data.replace(value, b"*" * len(value))
        return data

    def feed(self, data: bytes) -> bytes:
        """Holds back only an unfinished line's end, and only if a value may start there."""
        data = self.whole(self._held + data)
        cut = min((_possible_start(data, value) for value in self._values), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def end(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _possible_start(data: bytes, value: bytes) -> int:
    first = max(0, len(data) - len(value) + 1)
    first = max(first, data.rfind(b"\n", first) + 1)
    if (found := data.find(value[:_START], first)) >= 0:
        return found
    sizes = (size for size in range(_START - 1, 0, -1) if data.endswith(value[:size]))
    return len(data) - next(sizes, 0)


class _Frame(NamedTuple):
    first_byte: int
    head_size: int
    size: int


class FrameScrubber:
    """The same for what a WebSocket server sends. A value may span fragments.

    A frame that arrives in pieces goes on as fragments, so that memory does not grow with it.
    """

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber, self._buffer = scrubber, b""
        self._first_byte = self._left = 0

    def feed(self, data: bytes) -> bytes:
        """Raises ValueError for a masked or compressed frame, whose text could not be checked."""
        data, at, out = self._buffer + data, 0, []
        while at < len(data):
            if not self._left:
                frame = _frame(data[at : at + 10])
                if frame is None:
                    break
                start, end = at + frame.head_size, at + frame.head_size + frame.size
                if frame.first_byte & _CONTROL:
                    if end > len(data):
                        break
                    out += [data[at:start], self._scrubber.whole(data[start:end])]
                    at = end
                    continue
                self._first_byte, self._left, at = frame.first_byte, frame.size, start
            piece = data[at : at + self._left]
            at, self._left = at + len(piece), self._left - len(piece)
            out.append(self._fragment(piece))
        self._buffer = data[at:]
        return b"".join(out)

    def _fragment(self, piece: bytes) -> bytes:
        is_last = not self._left and self._first_byte & _FINAL
        payload = self._scrubber.feed(piece) + (self._scrubber.end() if is_last else b"")
        first = self._first_byte if is_last else self._first_byte & ~_FINAL
        self._first_byte &= _FINAL
        if len(payload) < 126:
            return bytes([first, len(payload)]) + payload
        code, size = (126, 2) if len(payload) < 1 << 16 else (127, 8)
        return bytes([first, code]) + len(payload).to_bytes(size) + payload


def _frame(head: bytes) -> _Frame | None:
    if len(head) < 2:
        return None
    code = head[1]
    if code & _MASKED or head[0] & 0x70 or (head[0] & _CONTROL and code > 125):
        raise ValueError("the frame is not valid")
    head_size = 2 + {126: 2, 127: 8}.get(code, 0)
    if len(head) < head_size:
        return None
    return _Frame(head[0], head_size, int.from_bytes(head[2:head_size]) if code > 125 else code)
