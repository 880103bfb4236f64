"""What the user types and pastes, on its way to the sandbox."""

import time
from collections.abc import Callable

from flar.domain.keys import KEY_SECONDS, KeyReader, Piece


class UserInput:
    def __init__(self) -> None:
        self.keys = KeyReader()
        self.key_at = float("-inf")
        self.replace: Callable[[Piece], bytes] = lambda piece: piece.data
        """Gives what goes in for Ctrl-V or a paste."""

    def has_just_pressed_key(self) -> bool:
        return time.monotonic() - self.key_at < KEY_SECONDS

    def take(self, data: bytes, brackets_pastes: bool) -> bytes:
        """To a program that does not ask for bracketed pastes, Ctrl-V is a key like any other."""
        passed = []
        for piece in self.keys.feed(data):
            if piece.kind != "other":
                self.key_at = time.monotonic()
            is_paste = brackets_pastes and piece.kind in ("ctrl-v", "paste")
            passed.append(self.replace(piece) if is_paste else piece.data)
        return b"".join(passed)
