"""Keeps a sandbox from the clipboard that a terminal offers through escape sequences.

A query never reaches the terminal, and a copy only shortly after a key or click. A refused
sequence is given a number that no terminal knows. Removing it could join its neighbours into a
new one, or break the wrapper that tmux needs. Should a terminal answer a spelling that is not
known here, its answer arrives empty.
"""

import re

COPY_SECONDS = 5
_UNKNOWN_NUMBER = b"9999"

# Terminals skip most control characters within a sequence.
_SKIPPED = rb"[\x00-\x06\x08-\x17\x19\x1c-\x1f\x7f]"
# An Operating System Command, in 7 bits, in UTF-8 and in 8 bits, and its number.
_START = rb"(?:\x1b%s*+\]|\x9d(?<![\x80-\xc1\xc3-\xff]\x9d))" % _SKIPPED
_NUMBER = rb"((?:[0-9]|%s)*+)" % _SKIPPED
_COMMAND = re.compile(_START + _NUMBER + rb"(;|\Z)|\x1b%s*+\Z" % _SKIPPED)
# By number: a complete enough start of a payload, one that copies, and one that is not about the
# clipboard at all. 5522 is kitty's protocol, and 1337 is iTerm2's.
_PAYLOADS = {
    b"52": (
        rb"(?s)[a-z0-9]{0,15}(;.|[^;a-z0-9])|.{17}",
        rb"[a-z0-9]{0,15};[\w+/=!\a\x1b]",
        rb"(?!)",
    ),
    b"5522": (rb"(?s).{6}|.*[\a\x1b]", rb"type=w", rb"(?!)"),
    b"1337": (rb"(?s).{4}|.*[\a\x1b]", rb"Copy", rb"(?!Copy)[ -~]{4}"),
}
_LONGEST_START = 17
_ANSWER = re.compile(rb"(?:\x1b\]|\x9d)(?:52;[a-z0-9]{0,15};|5522;)")
_ANSWER_TEXT = re.compile(rb"[ -~]*")
_SEQUENCE = re.compile(
    rb"(?s)\x1b\[M...|\x1b\[(?!M)[0-?]*+[ -/]*+[@-~]|\x1b[]P_^X].*?(?:\a|\x1b\\|\x9c)"
    rb"|(?P<cut>\x1b(?:\[M.{0,2}|\[[0-?]*+[ -/]*+|[]P_^X].*)?\Z)"
)
# Keys as CSI sequences, and mouse buttons. Not movement, focus or the answer to a query.
_KEY = re.compile(rb"\x1b\[(?:[0-9;:]*[A-HPQSZu~]|<(?:[0-9]|[12][0-9]|3[01]);[0-9;]+[Mm]|M[ -?]..)")
_PAUSE_SECONDS = 1


class ClipboardFilter:
    def __init__(self) -> None:
        self._key_at = self._input_at = float("-inf")
        self._written = b""
        """The unfinished start of a command that has gone out already, without its padding."""
        self._held = b""
        """What has followed it, and is held back until the payload shows what it asks."""
        self._received = self._unfinished = b""
        self._is_in_answer = False

    def filter_output(self, data: bytes, now: float) -> bytes:
        if not (self._written or b"\x1b" in data or b"\x9d" in data):
            self._written = _unfinished_character(data)
            return data
        sent, data = len(self._written), self._written + self._held + data
        self._written, self._held = _unfinished_character(data), b""
        pieces, end = [], len(data)
        for found in _COMMAND.finditer(data):
            number = re.sub(rb"\D", b"", found[1] or b"").lstrip(b"0")
            if not found[2]:
                self._written = b"\x1b" if found[1] is None else b"\x1b]" + number[:5]
            elif number in _PAYLOADS:
                payload = data[found.end() : found.end() + _LONGEST_START]
                complete, copies, unrelated = _PAYLOADS[number]
                if not re.match(complete, payload):
                    end = found.start(2)
                    self._written, self._held = b"\x1b]" + number, data[end:]
                    break
                may_copy = re.match(copies, payload) and now - self._key_at < COPY_SECONDS
                if not (may_copy or re.match(unrelated, payload)):
                    pieces += [data[sent : found.start(2)], _UNKNOWN_NUMBER]
                    sent = found.start(2)
        return b"".join((*pieces, data[sent:end]))

    def filter_input(self, data: bytes, now: float) -> bytes:
        if now - self._input_at > _PAUSE_SECONDS:
            self._is_in_answer, self._unfinished = False, b""
        self._input_at = now
        if self._has_key(data):
            self._key_at = now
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

    def _has_key(self, data: bytes) -> bool:
        data, self._unfinished = self._unfinished + data, b""
        has_key, position = False, 0
        for found in _SEQUENCE.finditer(data):
            has_key |= found.start() > position or bool(_KEY.fullmatch(found[0]))
            position = found.end()
            if cut := found["cut"]:
                self._unfinished = cut[:16] + cut[16:][-1:]
        return has_key or position < len(data)


def _after_answers(data: bytes) -> int:
    """Where the last start of an answer ends."""
    return max((found.end() for found in _ANSWER.finditer(data)), default=0)


def _unfinished_character(data: bytes) -> bytes:
    """Enough of the end to tell whether a byte 0x9d is a control or a part of UTF-8 text."""
    return data[-2:] if data[-1:] >= b"\x80" else b""
