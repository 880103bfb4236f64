"""Which changes can have destroyed work, as opposed to editing or moving it."""

from collections.abc import Iterator

from flar.domain.changes import Change, Changes


def candidates(changes: Changes) -> Iterator[Change]:
    """Files whose earlier content is nowhere in the changed part of the project now."""
    if all(change.before is None for change in changes):
        return
    present = {_key(after.digest) for _, _, after in changes if after and after.is_copied}
    moved = {
        after.inode for _, before, after in changes if after and not before and not after.is_copied
    }
    for change in changes:
        before = change.before
        if before and before.kind == "file" and before.size and before.area == "work":
            is_present = before.is_copied and _key(before.digest) in present
            if not is_present and not (before.is_linked and before.inode in moved):
                yield change


def is_overwritten(old: bytes, new: bytes) -> bool:
    """Whether fewer than half of the lines are left."""
    lines = set(old.splitlines()) - {b""}
    return 2 * len(lines.intersection(new.splitlines())) < len(lines)


def _key(digest: bytes) -> int:
    """A third of the memory."""
    return int.from_bytes(digest[:12])
