"""One direction of a relayed connection, on non-blocking descriptors.

A short message is copied, which is the quickest way. Once a source fills the buffer, its bytes go
by `splice` and never enter Python.
"""

import fcntl
import os
import sys
from contextlib import suppress
from typing import Literal

_COPY_SIZE = 16 * 1024
_PIPE_SIZE = 1 << 20
_FLAGS = os.SPLICE_F_MOVE | os.SPLICE_F_NONBLOCK
# Pipes count against a limit of pages that all of the user's programs share.
_MAX_PIPES = 16
_ROUNDS_PER_TURN = 8

Pipe = tuple[int, int]
Outcome = Literal["waiting", "more", "ended", "sink gone", "source broke"]


class Pipes:
    """A flow borrows a pipe only while it has bytes in flight. Without one, it copies."""

    def __init__(self) -> None:
        self._idle: list[Pipe] = []
        self._count = 0

    def take(self) -> Pipe | None:
        if not self._idle and self._count < _MAX_PIPES:
            with suppress(OSError):  # Out of descriptors or pipe pages: the flow copies.
                self._idle.append(os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC))
                self._count += 1
                fcntl.fcntl(self._idle[-1][1], fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        return self._idle.pop() if self._idle else None

    def give_back(self, pipe: Pipe, is_empty: bool) -> None:
        if is_empty and len(self._idle) < 2:
            self._idle.append(pipe)
            return
        self._count -= 1
        for fd in pipe:
            os.close(fd)


class Flow:
    def __init__(self, source: int, sink: int, pipes: Pipes, limit: int = sys.maxsize) -> None:
        self.source, self.sink, self._pipes, self._left = source, sink, pipes, limit
        self._pipe: Pipe | None = None
        self._bytes = b""
        self.held = self.count = 0
        self._is_bulk = self.has_hung_up = False
        self.is_over = not limit

    def pump(self) -> Outcome:
        """Until the source is dry or the sink full (`waiting`), or its turn is up (`more`)."""
        for _ in range(_ROUNDS_PER_TURN):
            is_dry = False
            try:
                if not self.held:
                    self.held = self._read() if self._left else 0
                    if not self.held:
                        return "ended"
                    self._left -= self.held
                    is_dry = not (self._is_bulk or self.has_hung_up) and self._left > 0
            except BlockingIOError:
                self.release()
                return "waiting"
            except OSError:
                return "source broke"
            try:
                while self.held:
                    if self._pipe:
                        written = os.splice(self._pipe[0], self.sink, self.held, flags=_FLAGS)
                    else:
                        written = os.write(self.sink, self._bytes)
                        self._bytes = self._bytes[written:]
                    self.held -= written
                    self.count += written
            except BlockingIOError:
                return "waiting"
            except OSError:
                return "sink gone"
            if is_dry:
                return "waiting"
        return "more"

    def release(self) -> None:
        if self._pipe:
            self._pipes.give_back(self._pipe, is_empty=not self.held)
            self._pipe = None

    def _read(self) -> int:
        if self._is_bulk and not self._pipe:
            self._pipe = self._pipes.take()
        if not self._pipe:
            self._bytes = os.read(self.source, min(self._left, _COPY_SIZE))
            self._is_bulk = len(self._bytes) == _COPY_SIZE
            return len(self._bytes)
        return os.splice(self.source, self._pipe[1], min(self._left, _PIPE_SIZE), flags=_FLAGS)
