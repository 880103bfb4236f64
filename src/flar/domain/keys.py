"""Tells the user's keys and pastes from the terminal's answers, which a sandbox can provoke.

What is not known to be a key is none. Nothing is changed: the pieces add up to the input.
"""

import re
from typing import Literal, NamedTuple

KEY_SECONDS = 5
"""For so long after a key or click, a sandbox may copy text or open a login page."""
PAUSE_SECONDS = 1
"""A terminal sends no sequence with a gap as long as this."""
PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
MAX_HELD_PASTE = 16 * 1024

# Compiled at the first input, so that a launch does not wait for it.
_TOKEN = rb"""(?sx)
    # Also as the keyboard protocols of kitty and xterm send it, in any layout and with any lock.
      (?P<ctrl_v> \x1b?\x16 | \x1b\[27;5;118~
        | \x1b\[(?:118(?::\d*)*|\d+:\d*:118);(?:5|69|133|197)(?::1)?u )
    | (?P<key> \x1b\[[0-9;:]*+[A-HPQSZu~]
        # Mouse buttons, without movement and the wheel.
        | \x1b\[<(?:[12]?[0-9]|3[01]);[0-9;]++[Mm] | \x1b\[M[ -?][\0-\x7f]{2}
        # Text, in UTF-8 and without the 8-bit controls. With Alt, ESC comes first.
        | (?:[^\x1b\x16\x80-\xff] | \x1b(?=[^][P_^X/\x1b]) | \xc2[\xa0-\xbf]
            | [\xc3-\xdf][\x80-\xbf] | [\xe0-\xef][\x80-\xbf]{2} | [\xf0-\xf4][\x80-\xbf]{3})+ )
    | (?P<other> \x1b\[M[\0-\x7f]{3} | \x1b\[(?!M)[0-?]*+[ -/]*+[@-~]
        | \x1b\].*?(?:\a|\x1b\\) | \x1b[P_^X].*?\x1b\\ | \x1b(?=\x1b) )
    | (?P<cut> \x1b(?:\[M[\0-\x7f]{0,2} | \[[0-?]*+[ -/]*+ | []P_^X].*)?\Z )
    | (?P<unknown> .+ )
"""
_MAX_CUT = 64

Kind = Literal["key", "ctrl-v", "paste", "other"]


class Piece(NamedTuple):
    """A `paste` is the whole text of a short bracketed paste, without its brackets."""

    kind: Kind
    data: bytes


class KeyReader:
    def __init__(self) -> None:
        self._cut = b""
        """The unfinished start of a sequence, which has been taken already."""
        self._held: bytes | None = None
        """The text of a paste so far, unless it is too long."""
        self._is_in_paste = self._is_unsure = False

    @property
    def needs_pause(self) -> bool:
        return bool(self._cut) or self._is_in_paste or self._is_unsure

    def distrust(self) -> None:
        """Nothing is a key until the next pause."""
        self._is_unsure = True

    def pause(self) -> bytes:
        """Call when the terminal has been silent for PAUSE_SECONDS. Returns what was held back."""
        held, self._held, self._cut = self._held, None, b""
        self._is_in_paste = self._is_unsure = False
        return held or b""

    def feed(self, data: bytes) -> list[Piece]:
        if self._is_unsure:
            held, self._held = self._held or b"", None
            return [Piece("other", held + data)]
        pieces: list[Piece] = []
        sent, position, data, self._cut = len(self._cut), 0, self._cut + data, b""
        while position < len(data):
            if self._is_in_paste:
                position = self._read_paste(data, position, sent, pieces)
            else:
                position = self._read_token(data, position, sent, pieces)
            sent = max(sent, position)
        return pieces

    def _read_token(self, data: bytes, start: int, sent: int, pieces: list[Piece]) -> int:
        found = re.compile(_TOKEN).match(data, start)
        assert found
        kind: Kind = "other"
        # Only a key of which nothing has gone in can be replaced. An ESC before it was a key too.
        if found["ctrl_v"] and (sent == start or found[0] == b"\x1b\x16"):
            kind = "ctrl-v"
        elif found["ctrl_v"] or found["key"]:
            kind = "key"
        elif cut := found["cut"]:
            self._cut = cut[:_MAX_CUT] + cut[_MAX_CUT:][-1:]
        elif found["unknown"]:
            self.distrust()
        if found[0] == PASTE_START:
            self._is_in_paste, self._held = True, b""
        pieces.append(Piece(kind, data[sent : found.end()]))
        return found.end()

    def _read_paste(self, data: bytes, start: int, sent: int, pieces: list[Piece]) -> int:
        at = data.find(PASTE_END, start)
        self._is_in_paste, end = at < 0, len(data) if at < 0 else at + len(PASTE_END)
        if self._is_in_paste:
            self._cut = data[start:][1 - len(PASTE_END) :]
        held, self._held = self._held, None
        text = (held or b"") + data[sent:end]
        if held is None or len(text) > MAX_HELD_PASTE:
            pieces.append(Piece("other", text))
        elif self._is_in_paste:
            self._held = text
        else:
            pieces += [Piece("paste", text.removesuffix(PASTE_END)), Piece("other", PASTE_END)]
        return end
