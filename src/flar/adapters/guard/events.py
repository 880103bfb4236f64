"""inotify: wakes the guard, and tells a lone rewrite by the host's git from anything else."""

import os
import struct
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from flar.adapters import libc
from flar.adapters.safefs import ROOT, by_descriptor

IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO = 0x2, 0x4, 0x8, 0x40, 0x80
IN_CREATE, IN_DELETE, IN_Q_OVERFLOW, IN_ISDIR = 0x100, 0x200, 0x4000, 0x40000000
_MASK = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVED_FROM | IN_MOVED_TO | IN_CREATE | IN_DELETE
IN_OPEN = 0x20
_LONE_WRITER = [IN_CREATE, IN_OPEN, IN_CLOSE_WRITE, IN_MOVED_FROM]
_HEADER = struct.Struct("iIII")
_ALWAYS = (".git", "index", "HEAD")
_MAX_TRAIL = 16


class Events:
    def __init__(self) -> None:
        try:
            self.fd = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        except OSError:
            # The user's inotify instances are used up. The periodic check remains.
            self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._folders: dict[int, str] = {}
        self._paths: set[str] = set()
        self._whole: set[str] = set()
        self._trails: dict[str, list[int]] = defaultdict(list)
        self.is_pending = False

    def watch(self, paths: Iterable[str], folders: Iterable[str], whole: Iterable[str]) -> None:
        """Changes to `paths`, new subfolders in `folders`, and all changes in `whole`."""
        self._paths, self._whole = set(paths), set(whole)
        with_config = {os.path.dirname(path) for path in self._paths if path.endswith("/config")}
        for folder in {*map(os.path.dirname, self._paths), *folders, *self._whole}:
            with suppress(OSError), ROOT.sub(folder) as tree:
                path = by_descriptor(tree.fd).encode()
                mask = _MASK | (IN_OPEN if folder in with_config else 0)
                number = libc.call("inotify_add_watch", self.fd, path, mask)
                # What happened there before the watch began was not seen.
                self.is_pending |= number not in self._folders
                self._folders[number] = folder

    def drain(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(64):
                self._note(os.read(self.fd, 1 << 16))

    def take_lone_rewrite(self, path: str) -> bool:
        """Whether one writer made `path.lock` and renamed it, and nothing else has happened to
        either since the last call.
        """
        self.drain()
        lock = [mask for mask in self._trails[f"{path}.lock"] if mask not in (IN_MODIFY, IN_ATTRIB)]
        return self._trails.pop(path, None) == [IN_MOVED_TO] and lock == _LONE_WRITER

    def _note(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            number, mask, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
            folder = self._folders.get(number, "")
            path = f"{folder}/{name}"
            if mask & IN_OPEN and not name.endswith(".lock"):
                continue
            if mask & IN_Q_OVERFLOW:
                for watched in self._paths:
                    self._trails[watched].append(mask)
            if path.removesuffix(".lock") in self._paths:
                trail = self._trails[path]
                if mask == IN_CREATE and path not in self._paths:
                    trail.clear()
                if len(trail) < _MAX_TRAIL and (mask != IN_MODIFY or IN_MODIFY not in trail):
                    trail.append(mask)
            self.is_pending |= bool(
                mask & (IN_ISDIR | IN_Q_OVERFLOW)
                or name in _ALWAYS
                or path in self._paths
                or folder in self._whole
            )
