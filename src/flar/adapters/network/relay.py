"""Moves bytes between two sockets with `splice`, so that they never enter Python."""

import fcntl
import os
import socket
import struct
import sys
from contextlib import suppress

import trio
from trio.socket import SocketType

_PIPE_SIZE = 1 << 20
_FLAGS = os.SPLICE_F_MOVE | os.SPLICE_F_NONBLOCK
# Large pipes count against a limit that all of the user's programs share.
_MAX_LARGE_PIPES = 8
_ROUNDS_PER_TURN = 16


class Pipes:
    """A connection borrows a pipe only while it has bytes in flight."""

    def __init__(self) -> None:
        self._idle: list[tuple[int, int]] = []
        self._large: set[tuple[int, int]] = set()

    def take(self) -> tuple[int, int]:
        if self._idle:
            return self._idle.pop()
        pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        if len(self._large) < _MAX_LARGE_PIPES:
            self._large.add(pipe)
            with suppress(OSError):
                fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        return pipe

    def give_back(self, pipe: tuple[int, int], is_empty: bool) -> None:
        if is_empty and pipe in self._large:
            self._idle.append(pipe)
            return
        self._large.discard(pipe)
        for fd in pipe:
            os.close(fd)


_PIPES = Pipes()


async def relay(one: SocketType, other: SocketType) -> None:
    """Until both directions have ended. A half-close is passed on, and so is a reset."""
    async with trio.open_nursery() as nursery:

        async def direction(source: SocketType, sink: SocketType) -> None:
            try:
                if await _pump(source, sink):
                    with suppress(OSError):
                        sink.shutdown(socket.SHUT_WR)
            except OSError:
                reset(sink)
                nursery.cancel_scope.cancel()

        nursery.start_soon(direction, one, other)
        await direction(other, one)


def reset(connection: SocketType) -> None:
    """Make the close an error, so that a cut download does not look complete."""
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def send_all(connection: SocketType, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[await connection.send(left) :]


async def pass_exactly(source: SocketType, sink: SocketType, size: int) -> None:
    if not await _pump(source, sink, size):
        raise BrokenPipeError


async def _pump(source: SocketType, sink: SocketType, size: int | None = None) -> bool:
    """True at the source's end, or after `size` bytes. Raises OSError if the source broke.

    False if the sink went away: what it sent before may still be read by the other direction.
    """
    source_fd, sink_fd = source.fileno(), sink.fileno()
    left = sys.maxsize if size is None else size
    while True:
        await trio.lowlevel.wait_readable(source_fd)
        pipe, held = _PIPES.take(), 0
        try:
            for _ in range(_ROUNDS_PER_TURN):
                try:
                    held = os.splice(source_fd, pipe[1], min(left, _PIPE_SIZE), flags=_FLAGS)
                except BlockingIOError:
                    break
                if not held and size is not None:
                    raise ConnectionAbortedError
                if not held:
                    return True
                left -= held
                while held:
                    try:
                        held -= os.splice(pipe[0], sink_fd, held, flags=_FLAGS)
                    except BlockingIOError:
                        await trio.lowlevel.wait_writable(sink_fd)
                    except OSError:
                        return False
                if not left:
                    return True
        finally:
            _PIPES.give_back(pipe, is_empty=not held)
