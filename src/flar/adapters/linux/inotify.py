"""inotify, without blocking."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

from flar.adapters.linux import libc
from flar.adapters.linux.safefs import by_descriptor

IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_OPEN = 0x2, 0x4, 0x8, 0x20
IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 0x40, 0x80, 0x100, 0x200
IN_Q_OVERFLOW, IN_MASK_ADD, IN_ISDIR = 0x4000, 0x20000000, 0x40000000
SAVED = IN_CLOSE_WRITE | IN_MOVED_FROM | IN_MOVED_TO | IN_CREATE | IN_DELETE
_HEADER = struct.Struct("iIII")


class Inotify:
    def __init__(self) -> None:
        self.is_complete = True
        """False once the user's instances or watches have run out. Then only polling helps."""
        try:
            self.fd = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        except OSError:  # `is_complete` tells the caller to poll.
            self.fd, self.is_complete = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), False

    def add(self, handle: int, mask: int) -> int:
        """The number of the watch on what the descriptor names; -1 if there can be none."""
        try:
            path = by_descriptor(handle).encode()
            return libc.call("inotify_add_watch", self.fd, path, mask | IN_MASK_ADD)
        except OSError:  # `is_complete` tells the caller to poll.
            self.is_complete = False
            return -1

    def events(self) -> Iterator[tuple[int, int, str]]:
        """The watch's number, the mask and the name, of up to 4 MiB of waiting events."""
        with suppress(BlockingIOError):
            for _ in range(64):
                data, offset = os.read(self.fd, 1 << 16), 0
                while offset < len(data):
                    number, mask, _, length = _HEADER.unpack_from(data, offset)
                    offset += _HEADER.size + length
                    yield number, mask, os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
