"""The terminal modes that escape sequences set, and the sequences that set them back."""

import re

# DEC private modes, each with its usual state: cursor keys, wrapping, the cursor, the mouse, focus,
# other screens, bracketed paste, synchronised output, and reports of colour scheme and size.
_USUAL = dict.fromkeys((1, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016), False)
_USUAL |= dict.fromkeys((2004, 2026, 2031, 2048, 47, 1047, 1049), False) | {7: True, 25: True}
_OTHER_SCREENS = (47, 1047, 1049)
_CHANGE = re.compile(rb"\x1b(?:\[([?<>=]|(?=[0-9;]*+[r ]))([0-9;]{0,64})([hlumr]| q)|([=>]))")
_NOT_COLOUR = re.compile(rb"\x1b(?!\[[0-9;]*+m)")
_UNFINISHED = re.compile(rb"\x1b(?:\[[?<>=]?[0-9;]{0,64} ?)?\Z")
PLAIN_TEXT = b"\x1b\\\x1b[m\x1b(B"
"""Ends a string that was left open, and any colour or character set that would hide text."""
_SUSPEND = re.compile(rb"\x1b\[(?:122(?::\d*)*;(?:5|69|133|197)(?::\d)?u|27;5;122~)")
_MAX_PUSHES = 64


def has_suspend_key(data: bytes, key: bytes) -> bool:
    """Also as the keyboard protocols of kitty and xterm send Ctrl-Z."""
    return key in data or bool(_SUSPEND.search(data))


class ModeTracker:
    def __init__(self) -> None:
        self._modes = dict(_USUAL)
        self._pushed = {False: 0, True: 0}
        """kitty's keyboard modes, which the main and the other screen each have a stack of."""
        self._resets: dict[str, bytes] = {}
        self._unfinished = b""
        self.reset = b""
        """Undoes all that has been fed."""

    @property
    def brackets_pastes(self) -> bool:
        return self._modes[2004]

    def feed(self, data: bytes) -> None:
        if not self._unfinished and b"\x1b" not in data:
            return
        data = self._unfinished + data
        if self.reset and not _NOT_COLOUR.search(data, 0, max(data.rfind(b"\x1b"), 0)):
            # Most output sets only colours. The last sequence may be cut short.
            data = data[data.rfind(b"\x1b") :]
        if (changes := _CHANGE.findall(data)) or not self.reset:
            for change in changes:
                self._apply(*change)
            self.reset = self._reset()
        cut = _UNFINISHED.search(data, max(len(data) - 70, 0))
        self._unfinished = cut[0] if cut else b""

    @property
    def _is_on_other_screen(self) -> bool:
        return any(self._modes[mode] for mode in _OTHER_SCREENS)

    def _apply(self, prefix: bytes, parameters: bytes, final: bytes, keypad: bytes) -> None:
        numbers = [int(each or 0) for each in parameters.split(b";")]
        command = prefix + final
        if keypad:
            self._resets["keypad"] = b"\x1b>" if keypad == b"=" else b""
        elif command in (b"?h", b"?l"):
            self._modes.update({number: final == b"h" for number in numbers if number in _USUAL})
        elif command in (b">u", b"<u"):
            screen, step = self._is_on_other_screen, 1 if prefix == b">" else -(numbers[0] or 1)
            self._pushed[screen] = min(max(self._pushed[screen] + step, 0), _MAX_PUSHES)
        elif command == b"=u":
            self._resets["keyboard"] = b"\x1b[=0u" if numbers[0] else b""
        elif command == b">m" and numbers[0] == 4:
            self._resets["other keys"] = b"\x1b[>4m" if any(numbers[1:]) else b""
        elif command == b"r":
            # Setting the scrolling region moves the cursor.
            self._resets["region"] = b"\x1b7\x1b[r\x1b8" if any(numbers) else b""
        elif command == b" q":
            self._resets["cursor shape"] = b"\x1b[0 q" if numbers[0] else b""

    def _reset(self) -> bytes:
        def pop(count: int) -> bytes:
            return b"\x1b[<%du" % count if count else b""

        modes = (
            b"\x1b[?%d%s" % (number, b"h" if usual else b"l")
            for number, usual in _USUAL.items()
            if self._modes[number] != usual
        )
        on_other_screen = pop(self._pushed[True]) if self._is_on_other_screen else b""
        others = (pop(self._pushed[False]), *self._resets.values())
        return b"".join((PLAIN_TEXT, on_other_screen, *modes, *others))
