"""Keeps a sandbox from the clipboard that a terminal offers through escape sequences.

A query never reaches the terminal, and a copy only shortly after a key or click. A refused
sequence is given a number that no terminal knows. Removing it could join its neighbours into a
new one, or break the wrapper that tmux needs. Should a terminal answer a spelling that is not
known here, its answer arrives empty.
"""

import binascii
import re

from flar.domain.images import may_name_images

MAX_COPY = 1 << 20
"""In base64."""
_UNKNOWN_NUMBER = b"9999"

# Terminals skip most control characters within a sequence.
_SKIPPED = rb"[\x00-\x06\x08-\x17\x19\x1c-\x1f\x7f]"
# An Operating System Command, in 7 bits, in UTF-8 and in 8 bits, and its number.
# One class of first bytes lets the search skip other text quickly.
_COMMAND = re.compile(
    rb"[\x1b\x9d](?!\[)(?:(?:(?<=\x1b)%s*+\]|(?<=\x9d)(?<![\x80-\xc1\xc3-\xff]\x9d))" % _SKIPPED
    + rb"((?:[0-9]|%s)*+)(;|\Z)|(?<=\x1b)%s*+\Z)" % (_SKIPPED, _SKIPPED)
)
_NOT_CSI = re.compile(rb"\x1b(?!\[)")
# 5522 is kitty's protocol and 1337 is iTerm2's. Their copies come in parts, and cannot be checked.
_NUMBERS = (b"52", b"5522", b"1337")
_COPY = re.compile(rb"[a-z0-9]{0,15};([A-Za-z0-9+/]*+={0,2})(?:\a|\x1b\x1b?\\)")
_UNFINISHED_COPY = re.compile(rb"[a-z0-9]{0,15}(?:;[A-Za-z0-9+/]*+={0,2}\x1b{0,2})?\Z")
_UNRELATED = re.compile(rb"(?!Copy)[ -~]{4}")
_UNFINISHED_NAME = re.compile(rb"[ -~]{0,3}\Z")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_ANSWER = re.compile(rb"(?:\x1b\]|\x9d)(?:52;[a-z0-9]{0,15};|5522;)")
_ANSWER_TEXT = re.compile(rb"[ -~]*")


class ClipboardFilter:
    def __init__(self) -> None:
        self._written = b""
        """The unfinished start of a command that has gone out already, without its padding."""
        self._held = b""
        """What has followed it, and is held back until the payload shows what it asks."""
        self._received = b""
        self._is_in_answer = False

    def filter_output(self, data: bytes, may_copy: bool) -> bytes:
        if not (self._written or b"\x9d" in data or _may_start_command(data)):
            self._written = _unfinished_character(data)
            return data
        sent, data = len(self._written), self._written + self._held + data
        self._written, self._held = _unfinished_character(data), b""
        pieces, end = [], len(data)
        for found in _COMMAND.finditer(data):
            number = re.sub(rb"\D", b"", found[1] or b"").lstrip(b"0")
            if not found[2]:
                self._written = b"\x1b" if found[1] is None else b"\x1b]" + number[:5]
            elif number in _NUMBERS:
                passes = _passes(number, data, found.end(), may_copy)
                if passes is None:
                    end = found.start(2)
                    self._written, self._held = b"\x1b]" + number, data[end:]
                    break
                if not passes:
                    pieces += [data[sent : found.start(2)], _UNKNOWN_NUMBER]
                    sent = found.start(2)
        return b"".join((*pieces, data[sent:end]))

    def pause(self) -> None:
        """An answer that has not ended by now was none."""
        self._is_in_answer = False

    def filter_input(self, data: bytes) -> bytes:
        position, data = len(self._received), self._received + data
        pieces, search_from = [], 0
        while position < len(data):
            if self._is_in_answer:
                text = _ANSWER_TEXT.match(data, position)
                position = search_from = text.end() if text else position
                self._is_in_answer = position == len(data)
            else:
                answer = _ANSWER.search(data, search_from)
                end = answer.end() if answer else len(data)
                pieces.append(data[position:end])
                position = search_from = end
                self._is_in_answer = bool(answer)
        self._received = data[search_from if self._is_in_answer else _after_answers(data) :][-24:]
        return b"".join(pieces)


def _may_start_command(data: bytes) -> bool:
    """In 7 bits. Without a `]`, only the last escape can, with the rest still to come."""
    last = data.rfind(b"\x1b")
    return last >= 0 and bool(_NOT_CSI.search(data, 0 if b"]" in data else last))


def _passes(number: bytes, data: bytes, start: int, may_copy: bool) -> bool | None:
    """For the payload at `start`. None until enough of it has come."""
    if number == b"1337":
        return None if _UNFINISHED_NAME.match(data, start) else bool(_UNRELATED.match(data, start))
    if number != b"52" or not may_copy:
        return False
    if copy := _COPY.match(data, start, start + MAX_COPY):
        return _is_harmless(copy[1])
    return None if len(data) < start + MAX_COPY and _UNFINISHED_COPY.match(data, start) else False


def _is_harmless(encoded: bytes) -> bool:
    """Whether the text, once the user pastes it, can pass for neither keys nor an image's path."""
    try:
        text = binascii.a2b_base64(encoded + b"==").decode()
    except ValueError:
        return False
    return not (_CONTROL.search(text) or may_name_images(text))


def _after_answers(data: bytes) -> int:
    """Where the last start of an answer ends."""
    return max((found.end() for found in _ANSWER.finditer(data)), default=0)


def _unfinished_character(data: bytes) -> bytes:
    """Enough of the end to tell whether a byte 0x9d is a control or a part of UTF-8 text."""
    return data[-2:] if data[-1:] >= b"\x80" else b""
