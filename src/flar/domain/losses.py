"""Which changes can have destroyed work, as opposed to editing or moving it."""

from collections.abc import Callable

from flar.domain.changes import Change, Changes


def candidates(changes: Changes, is_stored: Callable[[bytes], bool]) -> Changes:
    """Files that flar can restore, and whose content is now nowhere among the changed files."""
    had = changes.where(_had_work)
    present: set[int] = set()
    for _, _, after in changes if had else ():
        if after and after.kind == "file":
            present.add(_key(after.digest) if after.is_copied else after.inode)

    def is_gone(change: Change) -> bool:
        before = change.sides[0]
        if before.is_copied and not is_stored(before.digest):
            return False
        return (_key(before.digest) if before.is_copied else before.inode) not in present

    return had.where(is_gone)


def is_overwritten(old: bytes, new: bytes) -> bool:
    """Whether fewer than half of the lines are left."""
    lines = set(old.splitlines()) - {b""}
    return 2 * len(lines.intersection(new.splitlines())) < len(lines)


def _had_work(change: Change) -> bool:
    before = change.before
    if before is None or before.kind != "file" or before.area != "work":
        return False
    return before.size > 0 and (before.is_copied or before.is_linked)


def _key(digest: bytes) -> int:
    """Half the memory."""
    return int.from_bytes(digest[:12])
