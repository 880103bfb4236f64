"""The server's side of one D-Bus connection, bytes in and bytes out."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from jeepney import HeaderFields, Message, MessageFlag, MessageType, low_level
from jeepney.wrappers import new_error, new_method_return

from flar.adapters.credentials.keyring.service import CallError, Service, Vault

MAX_MESSAGE = 1 << 20
_MAX_AUTH_LINE = 1024
_MAX_AUTH_LINES = 32
_FIXED_HEADER = 16
_OK = b"OK " + b"f1a2" * 8
_REJECTED = b"REJECTED EXTERNAL"
_parse_signature = low_level.parse_signature


def _parse_valid_signature(tokens: list[str]) -> Any:
    """D-Bus forbids the empty struct. jeepney takes it, and then loops for ever on `a()`."""
    parsed = _parse_signature(tokens)
    members = getattr(parsed, "fields", None) or [getattr(parsed, "elt_type", None)]
    if any(getattr(member, "fields", None) == [] for member in members):
        raise ValueError("empty struct")
    return parsed


low_level.parse_signature = _parse_valid_signature


class ProtocolError(Exception):
    """The client broke the protocol or a limit. The connection ends."""


class Connection:
    def __init__(self, vault: Vault, number: int) -> None:
        self._name = f":1.{number}"
        self._service = Service(vault, self._name)
        self._buffer = bytearray()
        self._state = "new"
        self._auth_lines = 0
        self._serials = count(1)

    def receive(self, data: bytes) -> Iterator[bytes]:
        """The replies, one at a time, so that the caller can send each before the next is made."""
        self._buffer += data
        while self._state != "open" and b"\r\n" in self._buffer:
            line, _, self._buffer = self._buffer.partition(b"\r\n")
            if reply := self._authenticate(bytes(line).removeprefix(b"\0").split()):
                yield reply + b"\r\n"
        if self._state != "open" and len(self._buffer) > _MAX_AUTH_LINE:
            raise ProtocolError("a line is too long")
        while self._state == "open" and (message := self._next_message()):
            if reply := self._answer(message):
                yield reply

    def _authenticate(self, words: list[bytes]) -> bytes:
        """Only the sandbox can reach the socket, so whoever says EXTERNAL is let in."""
        self._auth_lines += 1
        if self._auth_lines > _MAX_AUTH_LINES:
            raise ProtocolError("too many attempts")
        match self._state, words:
            case "new", [b"AUTH", b"EXTERNAL"]:
                self._state, reply = "challenged", b"DATA"
            case ("new", [b"AUTH", b"EXTERNAL", _]) | ("challenged", [b"DATA", *_]):
                self._state, reply = "accepted", _OK
            case "accepted", [b"BEGIN"]:
                self._state, reply = "open", b""
            case _, [b"BEGIN", *_]:
                raise ProtocolError("BEGIN came before OK")
            case _, [b"AUTH" | b"CANCEL" | b"ERROR", *_]:
                self._state, reply = "new", _REJECTED
            case "accepted", [b"NEGOTIATE_UNIX_FD"]:
                reply = b"AGREE_UNIX_FD"
            case _:
                reply = b"ERROR"
        return reply

    def _next_message(self) -> Any:
        if len(self._buffer) < _FIXED_HEADER:
            return None
        try:
            size = low_level.calc_msg_size(bytes(self._buffer[:_FIXED_HEADER]))
            if size > MAX_MESSAGE:
                raise ValueError("too large")
            if len(self._buffer) < size:
                return None
            raw = bytes(self._buffer[:size])
            del self._buffer[:size]
            return Message.from_buffer(raw)
        except Exception as error:  # jeepney raises whatever its parser happens to hit.
            raise ProtocolError("a message is malformed or too large") from error

    def _answer(self, message: Any) -> bytes:
        header = message.header
        if header.message_type != MessageType.method_call:
            return b""
        names = (HeaderFields.path, HeaderFields.member, HeaderFields.signature)
        path, member, signature = (header.fields.get(name, "") for name in names)
        if not all(isinstance(field, str) for field in (path, member, signature)):
            raise ProtocolError("a header field has the wrong type")
        header.fields[HeaderFields.sender] = self._name
        try:
            kind, body = self._service.call(path, member, signature, message.body)
            reply = new_method_return(message, kind or None, body)
        except CallError as error:
            reply = new_error(message, error.args[0], "s", error.args[1:])
        is_for_bus = header.fields.get(HeaderFields.destination) == "org.freedesktop.DBus"
        reply.header.fields[HeaderFields.sender] = "org.freedesktop.DBus" if is_for_bus else ":1.0"
        if header.flags & MessageFlag.no_reply_expected:
            return b""
        return bytes(reply.serialise(next(self._serials)))
