"""Reads and writes refs that are kept as files, under the locks that git takes."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple, Protocol

from flar.adapters.git.gitdir import FOLDER, UNREADABLE, BusyError, GitDir, stamp_of
from flar.domain.gitrefs import MAX_LOG, is_shared, is_valid_value, log_path, ref_of, split_area

INVALID = "invalid"
"""The value of a ref that cannot be read."""
PACKED = "packed-refs"
_MAX_LOCKS = 200


class Update(NamedTuple):
    ref: str
    old: str | None
    new: str | None
    old_log: bytes | None = None
    new_log: bytes | None = None
    """None leaves the log as it is."""


class Outcome(NamedTuple):
    busy: dict[str, str]
    """By ref, the file that was locked or has changed."""
    blocked: set[str]
    """Refs such as `a/b` that cannot exist beside `a`."""


class RefStore(Protocol):
    def candidates(self, paths: set[str], base: Mapping[str, str | None]) -> set[str]:
        """The refs that changes to these files may have moved away from `base`."""

    def values(self, refs: Iterable[str]) -> dict[str, str | None]: ...
    def logs(self, refs: Iterable[str]) -> dict[str, bytes | None]: ...
    def update(self, updates: list[Update]) -> Outcome: ...


class FileRefs:
    def __init__(self, gitdir: GitDir) -> None:
        self._gitdir = gitdir
        self._packed: dict[str, str] = {}
        self._raw: bytes | None = None
        self.from_packed: set[str] = set()
        """Of the last `values`, the refs that have no file of their own."""

    def candidates(self, paths: set[str], base: Mapping[str, str | None]) -> set[str]:
        refs = {ref for path in paths if (ref := ref_of(path))}
        if PACKED in paths:
            packed, loose = self._read_packed(), self._gitdir.stamps
            moved = (ref for ref in {*packed, *base} if packed.get(ref) != base.get(ref))
            refs.update(ref for ref in moved if loose.get(ref, FOLDER) == FOLDER)
        return refs

    def values(self, refs: Iterable[str]) -> dict[str, str | None]:
        """git packs a ref before it removes its file, so `packed-refs` is read last."""
        values = {ref: self._loose(ref) for ref in refs}
        self.from_packed = {ref for ref, value in values.items() if not value and is_shared(ref)}
        packed = self._read_packed() if self.from_packed else {}
        return {ref: value or packed.get(ref) for ref, value in values.items()}

    def packed_unlike(self, base: Mapping[str, str | None]) -> set[str]:
        """Also those that have a file, which git may be about to remove."""
        return {ref for ref, id in self._read_packed().items() if id != base.get(ref)}

    def packed_stamp(self) -> int:
        status = self._gitdir.tree.stat(PACKED)
        return stamp_of(status) if status else 0

    def logs(self, refs: Iterable[str]) -> dict[str, bytes | None]:
        return {ref: self._log(ref) for ref in refs}

    def update(self, updates: list[Update]) -> Outcome:
        """Deletions come last, so that a renamed branch always has a name."""
        outcome = Outcome({}, set())
        blocked = self._set([each for each in updates if each.new], outcome)
        deletions = [each for each in updates if not each.new]
        for start in range(0, len(deletions), _MAX_LOCKS):
            self._delete(deletions[start : start + _MAX_LOCKS], outcome)
        outcome.blocked.update(each.ref for each in self._set(blocked, outcome))
        return outcome

    def update_idle(self, updates: list[Update]) -> Outcome:
        """For a directory that no git uses: all that can be packed is.

        Only git rewrites `packed-refs`, so removing files cannot pass for deleting a branch.
        """
        tree, packed = self._gitdir.tree, dict(self._read_packed())
        loose = [path for path, stamp in self._gitdir.stamps.items() if stamp != FOLDER]
        values = self.values(ref for ref in loose if is_shared(ref))
        values |= {each.ref: each.new for each in updates}
        apart = {}
        for ref, value in values.items():
            packed.pop(ref, None)
            if value and is_shared(ref) and value[:4] != "ref:" and is_valid_value(value):
                packed[ref] = value
            elif value and value != INVALID:
                apart[ref] = value
        if packed != self._packed:
            self._gitdir.write(PACKED, _render(packed))
        for ref in values.keys() - apart.keys():
            if self._gitdir.stamps.get(ref, FOLDER) != FOLDER:
                tree.unlink(ref)
        for each in sorted(updates, key=lambda each: bool(each.new)):
            if each.ref in apart:
                tree.clear(each.ref, "file")
                self._gitdir.write(each.ref, os.fsencode(f"{each.new}\n"))
            if not each.new:
                tree.remove(log_path(each.ref))
            elif each.new_log is not None:
                tree.clear(log_path(each.ref), "file")
                self._gitdir.write(log_path(each.ref), each.new_log)
        return Outcome({}, set())

    def _loose(self, ref: str) -> str | None:
        try:
            raw = self._gitdir.read(ref, 4096)
        except UNREADABLE:
            return INVALID
        if raw is None:
            return None
        value = os.fsdecode(raw.strip())
        return value if value.startswith("ref: refs/") or is_valid_value(value) else INVALID

    def _log(self, ref: str) -> bytes | None:
        try:
            return self._gitdir.read(log_path(ref), MAX_LOG)
        except UNREADABLE:
            return None

    def _read_packed(self) -> dict[str, str]:
        raw = self._gitdir.read(PACKED)
        if raw != self._raw:
            records = (line.partition(" ") for line in os.fsdecode(raw or b"").split("\n"))
            self._packed = {ref: id for id, _, ref in records if ref.startswith("refs/")}
            self._raw = raw
        return self._packed

    def _is_as_read(self, update: Update) -> bool:
        is_log_same = update.new_log is None or self._log(update.ref) == update.old_log
        return is_log_same and self.values([update.ref])[update.ref] == update.old

    def _set(self, updates: list[Update], outcome: Outcome) -> list[Update]:
        """Returns those that another ref is in the way of."""
        packed = self._read_packed() if any(not each.old for each in updates) else {}
        folders = {folder for ref in packed for folder in _folders_of(ref)}
        blocked = []
        for each in updates:
            is_packed_above = any(folder in packed for folder in _folders_of(each.ref))
            try:
                if not each.old and (each.ref in folders or is_packed_above):
                    raise NotADirectoryError
                self._set_one(each)
            except BusyError as error:
                outcome.busy[each.ref] = str(error)
            except (NotADirectoryError, IsADirectoryError):
                blocked.append(each)
        return blocked

    def _set_one(self, update: Update) -> None:
        gitdir, log = self._gitdir, log_path(update.ref)
        with gitdir.lock(update.ref, os.fsencode(f"{update.new}\n")) as commit:
            if not self._is_as_read(update):
                raise BusyError(update.ref)
            self._make_room(update.ref)
            if update.new_log is not None:
                # A log that is a link, or that another's log is in the way of, is left alone.
                with suppress(NotADirectoryError, IsADirectoryError):
                    self._make_room(log)
                    if gitdir.tree.kind(log) in ("", "file"):
                        gitdir.write(log, update.new_log)
            if update.new != update.old:
                commit()

    def _make_room(self, path: str) -> None:
        if self._gitdir.tree.kind(path) == "dir":
            below = list(self._gitdir.tree.walk(path))
            if any(kind != "dir" for _, kind in below):
                raise IsADirectoryError
            for folder in (*(name for name, _ in reversed(below)), path):
                self._gitdir.remove_empty_folders(folder, folder.count("/"))

    def _delete(self, updates: list[Update], outcome: Outcome) -> None:
        gitdir, doomed = self._gitdir, set()
        with ExitStack() as locks:
            for each in updates:
                try:
                    locks.enter_context(gitdir.lock(each.ref))
                    if not self._is_as_read(each):
                        raise BusyError(each.ref)
                    doomed.add(each.ref)
                except BusyError as error:
                    outcome.busy[each.ref] = str(error)
                except NotADirectoryError:
                    outcome.blocked.add(each.ref)
            try:
                if any(map(is_shared, doomed)):
                    # Also when none is packed: `git pack-refs` must not pack one meanwhile.
                    locks.enter_context(gitdir.lock(PACKED))
                    if doomed & self._read_packed().keys():
                        gitdir.write(PACKED, _without(self._raw or b"", doomed))
            except BusyError as error:
                outcome.busy.update(dict.fromkeys(doomed, str(error)))
                return
            for path in (*map(log_path, doomed), *doomed):
                if gitdir.tree.kind(path) not in ("", "dir"):
                    gitdir.tree.unlink(path)
        for ref in doomed:
            depth = split_area(ref)[0].count("/")
            gitdir.remove_empty_folders(ref.rpartition("/")[0], depth + 2)
            gitdir.remove_empty_folders(log_path(ref).rpartition("/")[0], depth + 3)


def _folders_of(ref: str) -> list[str]:
    names = ref.split("/")
    return ["/".join(names[:depth]) for depth in range(2, len(names))]


def _render(packed: Mapping[str, str]) -> bytes:
    records = sorted((os.fsencode(ref), os.fsencode(id)) for ref, id in packed.items())
    return b"# pack-refs with: sorted \n" + b"".join(b"%s %s\n" % (id, ref) for ref, id in records)


def _without(packed: bytes, refs: set[str]) -> bytes:
    """A line that starts with `^` belongs to the tag before it."""
    names, kept, is_dropped = set(map(os.fsencode, refs)), [], False
    for line in packed.split(b"\n")[:-1]:
        if not line.startswith(b"^"):
            is_dropped = line.partition(b" ")[2] in names
        if not is_dropped:
            kept.append(line + b"\n")
    return b"".join(kept)
