"""Hooks and the like, which only go in. A change inside lasts until the host writes that file."""

import hashlib
import os
import stat
from collections.abc import Callable

from flar.adapters.git.gitdir import FOLDER, UNREADABLE, GitDir
from flar.adapters.git.mirror import Disarm, Mirror, Touched
from flar.adapters.git.sync.changes import Changes
from flar.adapters.linux.safefs import ABSENT
from flar.domain.gitlayout import Conditions

_MAX_FILE = 256 << 20


class HookFolderSync:
    """For a folder of hooks in the work tree."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    def sync(self, conditions: Conditions, touched: Touched | None, disarm: Disarm | None) -> None:
        mirror = self._mirror
        if mirror.is_unreadable:
            for name, _ in mirror.private.tree.entries():
                mirror.private.tree.remove(name)
            mirror.journal.forget("")
            mirror.private.scan()
        changes = Changes(mirror, None if mirror.is_unreadable else touched)
        bring_in(mirror, changes, lambda path: True)
        changes.record()


def bring_in(mirror: Mirror, changes: Changes, is_wanted: Callable[[str], bool]) -> None:
    journal, host, private = mirror.journal, mirror.host, mirror.private
    for path in sorted(filter(is_wanted, changes.all)):
        if host.stamps.get(path) == FOLDER:
            if path in changes.host and private.tree.kind(path) != "dir":
                private.tree.clear(path, "dir")
                private.tree.make_folder(path)
            journal.set("copied", path, None)
            continue
        theirs, status = _read(host, path), host.tree.stat(path)
        # A checkout that writes the same content again counts as a change too.
        mark = [_digest(theirs), status.st_ino, status.st_mtime_ns] if theirs and status else None
        if mark != journal["copied"].get(path):
            _write(private, path, theirs)
            journal.set("copied", path, mark)
        ours = _read(private, path)
        journal.set("lacking", path, _digest(ours) if ours != theirs else None)


def _read(gitdir: GitDir, path: str) -> tuple[int, bytes] | None:
    """The mode and the content; for a link, no mode and its text."""
    try:
        status = gitdir.tree.stat(path)
        if status and stat.S_ISLNK(status.st_mode):
            return 0, os.fsencode(gitdir.tree.link_text(path))
        if status and stat.S_ISREG(status.st_mode):
            return 0o755 if status.st_mode & 0o100 else 0o644, gitdir.tree.read(path, _MAX_FILE)
    except (*ABSENT, *UNREADABLE):
        return None
    return None


def _write(gitdir: GitDir, path: str, entry: tuple[int, bytes] | None) -> None:
    if entry is None:
        if gitdir.tree.kind(path) not in ("", "dir"):
            gitdir.tree.unlink(path)
        return
    gitdir.tree.clear(path, "file" if entry[0] else "link")
    if entry[0]:
        gitdir.write(path, entry[1], entry[0])
    else:
        gitdir.tree.link(path, os.fsdecode(entry[1]))


def _digest(entry: tuple[int, bytes] | None) -> str:
    return hashlib.sha256(repr(entry).encode()).hexdigest()[:16]
