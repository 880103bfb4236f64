"""Which places the sandbox cannot have written.

A read-only mount follows its file when the host moves it, and vanishes when the host replaces it.
Inode numbers are reused, so each mounted file is held open to keep its number taken.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from flar.adapters.guard.marks import Mark
from flar.adapters.linux.safefs import ROOT
from flar.domain.ports import Relock

# Each takes a descriptor. Places beyond these are still mounted, but judged by their content.
_MAX_SEALS = 400


class Seals:
    def __init__(self, mounted: Iterable[Mark], userns: bool) -> None:
        self.relock: Relock | None = None
        self._userns = userns
        self._sealed: set[tuple[str, tuple[int, ...]]] = set()
        self._locked: dict[str, tuple[int, ...]] = {}
        self._pins: dict[str, int] = {}
        for each in islice(mounted, _MAX_SEALS):
            if self._pin(each.path) == each.identity:
                self._sealed.add((each.role, each.identity))
                self._locked[each.path] = each.identity
        self._pins = {}  # These stay open for good.

    def is_sealed(self, now: Mark) -> bool:
        """Whether it has been mounted since the launch, so that only the host can edit it."""
        return (now.role, now.identity) in self._sealed

    def is_locked(self, now: Mark) -> bool:
        """Whether it is mounted now. The sandbox may still hold a way in from before."""
        return self._locked.get(now.path) == now.identity

    def take_replaced(self, now: Mark) -> bool:
        """Whether a mounted file has just been replaced, which only the host can do."""
        if self.is_locked(now):
            return False
        # From a nested namespace, the sandbox can replace a mounted file too.
        return self._locked.pop(now.path, None) is not None and not self._userns

    def lock(self, path: str, hide: bool = False) -> None:
        self._locked.pop(path, None)
        identity = self._pin(path)
        if identity and self.relock and self.relock(path, hide):
            self._locked[path] = identity

    def _pin(self, path: str) -> tuple[int, ...]:
        with suppress(OSError):
            fd = ROOT.handle(path)
            if path in self._pins:
                os.close(self._pins[path])
            self._pins[path] = fd
            return (status := os.fstat(fd)).st_dev, status.st_ino
        return ()
