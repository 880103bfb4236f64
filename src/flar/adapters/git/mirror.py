"""A folder of the host's with the private copy that sandboxes get in its place.

This much is loaded at every launch, and is enough to see that nothing has changed.
"""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from flar.adapters.git.client import Git
from flar.adapters.git.gitdir import GitDir, summary
from flar.adapters.git.store import ORIGINAL, key_of
from flar.adapters.linux.safefs import ROOT, RefusedFileError, Tree
from flar.domain.gitlayout import Conditions, GitLayout, Repository, is_carried

if TYPE_CHECKING:
    from flar.adapters.git.journal import Journal
    from flar.adapters.git.sync.hooks import HookFolderSync
    from flar.adapters.git.sync.repository import RepositorySync

PRIVATE = "private"
Touched = tuple[set[str], set[str]]
"""Paths on the host's side and on the private side."""
Disarm = Callable[[str], None]
"""Makes harmless whatever repository is in a folder of the work tree."""


def mirrors_of(layouts: Iterable[GitLayout]) -> dict[str, Repository | None]:
    """By the name in the store. None for a folder of hooks, whose name is its path."""
    found: dict[str, Repository | None] = {}
    for layout in layouts:
        for repository in layout.repositories:
            found.setdefault(repository.name, repository)
        found |= dict.fromkeys(layout.hook_folders)
    return found


class Mirror:
    def __init__(
        self, name: str, host: Tree, folder: str, git: Git, repository: Repository | None
    ) -> None:
        """`host` is the `repository`'s git directory, or a folder of hooks. It is taken over."""
        self.path = repository.gitdir if repository else name
        """Where it was at launch."""
        self.name, self.folder, self.git, self.repository = name, folder, git, repository
        enters = is_carried if repository else lambda _: True
        self.host = GitDir(host, key_of(folder), enters)
        self.private = GitDir(ROOT.sub(f"{folder}/{PRIVATE}", create=True), "", enters)
        self.private.restores_modes = True
        self.is_lasting = True
        """False for a gate's, which gets one pass. Nothing is noted for a second."""
        self.is_unreadable = False
        """Whether the private side could not be scanned."""
        self.is_pending = False
        """Whether the last pass left something for a later one."""
        self.undelivered: list[str] = []
        """Files of the host's that the last pass had to change, and found locked."""
        self._engine: RepositorySync | HookFolderSync | None = None
        self._journal: Journal | None = None
        self._conditions, self._before = "", b""

    def __enter__(self) -> "Mirror":
        return self

    def __exit__(self, *_: object) -> None:
        self.host.tree.close()
        self.private.tree.close()

    @property
    def journal(self) -> "Journal":
        if self._journal is None:
            from flar.adapters.git.journal import Journal

            self._journal = Journal(f"{self.folder}/journal" if self.is_lasting else "")
        return self._journal

    @property
    def is_gone(self) -> bool:
        return not os.fstat(self.host.tree.fd).st_nlink

    def sync(
        self, conditions: Conditions, touched: Touched | None = None, disarm: Disarm | None = None
    ) -> bool:
        """One pass, under the project's git lock. False if nothing had changed."""
        relevant = _relevant(self.repository, conditions)
        touched = touched if relevant == self._conditions else None
        self._conditions = relevant
        self._before = self._digest() if conditions.is_idle and conditions.publishes else b""
        if self._before and _settled(self.folder) == self._before:
            return False
        touched = self._scan(touched)
        if touched is None and not conditions.is_idle and self._is_as_settled():
            return False
        ROOT.unlink(f"{self.folder}/settled")
        self.journal.load()
        if self.is_lasting and not self.journal["seen.host"]:
            ROOT.write(f"{self.folder}/{ORIGINAL}", os.fsencode(self.name))
        try:
            self._load_engine().sync(conditions, touched, disarm)
        except BaseException:
            # The next pass looks at everything, and the error that counts is the first.
            self._conditions = ""
            with suppress(OSError):
                self.journal.save()
            raise
        self.journal.save()
        return True

    def settle(self) -> None:
        """Lets the next launch skip its pass. For when no sandbox runs, and all has been said."""
        is_done = self._before and not self.is_pending and not self.journal["unsaid"]
        if is_done and self._digest() == self._before:
            ROOT.write(f"{self.folder}/settled", self._before)
            ROOT.write(f"{self.folder}/scanned", self._scanned())

    def _is_as_settled(self) -> bool:
        """Unlike the summary, this also sees a ref that was written in place."""
        scanned = ROOT.read_or_none(f"{self.folder}/scanned", 100)
        return scanned == self._scanned() and bool(ROOT.kind(f"{self.folder}/settled"))

    def _scanned(self) -> bytes:
        sides = (self.host, self.private)
        return _hash((self._conditions, [sorted(side.stamps.items()) for side in sides]))

    def _scan(self, touched: Touched | None) -> Touched | None:
        self.is_unreadable = False
        if touched is None:
            self.host.scan()
        try:
            if touched is None:
                self.private.scan()
                return None
            inside = self.private.rescan(touched[1])
        except (RefusedFileError, PermissionError):
            self.is_unreadable, inside = True, set()
        return touched and (self.host.rescan(touched[0]), inside)

    def _digest(self) -> bytes:
        """Of all that a pass would look at. Empty if it could change without showing."""
        private = _private_digest(self.private.tree, self.repository, self._conditions)
        host = summary(self.host.tree, bool(self.repository)) if private else None
        return b"" if host is None else private + _hash(host)

    def _load_engine(self) -> "RepositorySync | HookFolderSync":
        if self._engine is None and self.repository:
            from flar.adapters.git.sync.repository import RepositorySync

            self._engine = RepositorySync(self, self.repository)
        elif self._engine is None:
            from flar.adapters.git.sync.hooks import HookFolderSync

            self._engine = HookFolderSync(self)
        return self._engine


def is_untouched(folder: str, repository: Repository | None, conditions: Conditions) -> bool:
    """Whether the private side is as it was when nothing was left to deliver or to say."""
    if not (settled := _settled(folder)):
        return False
    with ROOT.sub(f"{folder}/{PRIVATE}", create=True) as tree:
        digest = _private_digest(tree, repository, _relevant(repository, conditions))
    return bool(digest) and settled.startswith(digest)


def _settled(folder: str) -> bytes | None:
    return ROOT.read_or_none(f"{folder}/settled", 200)


def _relevant(repository: Repository | None, conditions: Conditions) -> str:
    paths = (conditions.writable, conditions.masks, conditions.withheld)
    return repr((repository, *map(sorted, paths)))


def _private_digest(tree: Tree, repository: Repository | None, conditions: str) -> bytes:
    if (files := summary(tree, bool(repository))) is None:
        return b""
    try:
        objects = [tree.entries(name) for name in ("objects", "objects/pack", "lfs/objects")]
        alternates = tree.stat("objects/info/alternates")
    except (RefusedFileError, PermissionError):
        return b""
    return _hash((conditions, files, objects, alternates and alternates.st_ctime_ns))


def _hash(facts: object) -> bytes:
    return hashlib.sha256(repr(facts).encode(errors="surrogateescape")).hexdigest().encode()
