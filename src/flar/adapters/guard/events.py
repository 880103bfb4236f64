"""inotify: wakes the guard, and tells a lone rewrite by the host's git from anything else."""

import fcntl
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from flar.adapters.linux.inotify import (
    IN_ATTRIB,
    IN_CLOSE_WRITE,
    IN_CREATE,
    IN_ISDIR,
    IN_MODIFY,
    IN_MOVED_FROM,
    IN_MOVED_TO,
    IN_OPEN,
    IN_Q_OVERFLOW,
    SAVED,
    Inotify,
)
from flar.adapters.linux.safefs import ROOT

_MASK = SAVED | IN_MODIFY | IN_ATTRIB
_LONE_WRITER = [IN_CREATE, IN_OPEN, IN_CLOSE_WRITE, IN_MOVED_FROM]
_ALWAYS = (".git", "index", "HEAD")
_MAX_TRAIL = 16
_MAX_SLEEPING_WATCHES = 20_000


class Events:
    def __init__(self) -> None:
        self._inotify = Inotify()
        self.fd = self._inotify.fd
        self._folders: dict[int, str] = {}
        self._paths: set[str] = set()
        self._whole: set[str] = set()
        self._trails: dict[str, list[int]] = defaultdict(list)
        self._tripwires: set[int] = set()
        self.is_pending = self._is_stirred = False

    def watch(self, paths: Iterable[str], folders: Iterable[str], whole: Iterable[str]) -> None:
        """Changes to `paths`, new subfolders in `folders`, and all changes in `whole`."""
        self._paths, self._whole = set(paths), set(whole)
        with_config = {os.path.dirname(path) for path in self._paths if path.endswith("/config")}
        for folder in {*map(os.path.dirname, self._paths), *folders, *self._whole}:
            with suppress(OSError), ROOT.sub(folder) as tree:
                mask = _MASK | (IN_OPEN if folder in with_config else 0)
                if (number := self._inotify.add(tree.fd, mask)) >= 0:
                    # What happened there before the watch began was not seen.
                    self.is_pending |= number not in self._folders
                    self._folders[number] = folder

    def drain(self) -> None:
        for event in self._inotify.events():
            self._note(*event)

    def may_sleep(self, files: list[str], folders: list[str]) -> bool:
        """Whether these can change only by way of a further event.

        A write through a memory map, or through another link, makes none in a file's folder. So
        each file is watched for being opened, and a lease shows that nobody has it open already.
        """
        if len(files) + len(folders) > _MAX_SLEEPING_WATCHES:
            return False
        numbers = set()
        with ExitStack() as stack:
            try:
                opened = [stack.enter_context(ROOT.open(path)) for path in files]
                numbers = {self._inotify.add(each.fileno(), IN_OPEN | IN_MODIFY) for each in opened}
                for folder in folders:
                    with suppress(FileNotFoundError, NotADirectoryError), ROOT.sub(folder) as tree:
                        numbers.add(self._inotify.add(tree.fd, IN_CREATE | IN_MOVED_TO))
                self.drain()
                for each in opened:
                    fcntl.fcntl(each, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                    fcntl.fcntl(each, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            except OSError:
                return False
        is_known, self._tripwires = numbers <= self._tripwires, numbers
        is_still, self._is_stirred = not self._is_stirred, False
        return is_known and is_still and self._inotify.is_complete

    def take_lone_rewrite(self, path: str) -> bool:
        """Whether one writer made `path.lock` and renamed it, and nothing else has happened to
        either since the last call.
        """
        self.drain()
        lock = [mask for mask in self._trails[f"{path}.lock"] if mask not in (IN_MODIFY, IN_ATTRIB)]
        return self._trails.pop(path, None) == [IN_MOVED_TO] and lock == _LONE_WRITER

    def _note(self, number: int, mask: int, name: str) -> None:
        self._is_stirred |= mask & ~IN_ISDIR != IN_OPEN
        if mask & IN_Q_OVERFLOW:
            self.is_pending = True
            for watched in self._paths:
                self._trails[watched].append(mask)
        if number not in self._folders or (mask & IN_OPEN and not name.endswith(".lock")):
            return
        folder = self._folders[number]
        path = f"{folder}/{name}"
        if path.removesuffix(".lock") in self._paths:
            trail = self._trails[path]
            if mask == IN_CREATE and path not in self._paths:
                trail.clear()
            if len(trail) < _MAX_TRAIL and (mask != IN_MODIFY or IN_MODIFY not in trail):
                trail.append(mask)
        self.is_pending |= bool(
            mask & IN_ISDIR or name in _ALWAYS or path in self._paths or folder in self._whole
        )
