"""Copies sessions between the host and a store, in either direction.

Only regular files are copied. A file at the destination is never replaced, shortened or removed.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import BinaryIO

from flar.adapters.history.sources import UNREADABLE, files_of, open_source, own_entries
from flar.adapters.linux.safefs import by_descriptor, check_size, kind_of
from flar.domain.agent import Profile
from flar.domain.history import Session, Source, filled, project_folder
from flar.domain.transfer import Placement, Relation, Versions, place
from flar.domain.workspace import Workspace

_CHUNK = 1 << 20
_UUID_LENGTH = 36
_FEW = 20
# An id is rewritten only in these. Other files may be compressed, or have checksums.
_TEXT = (".json", ".jsonl", ".yaml", ".md", ".txt")

Renames = Mapping[str, str]
"""New ids by old ones."""


class Transfer(ExitStack):
    def __init__(
        self,
        profile: Profile,
        workspace: Workspace,
        source: Source,
        dest: Source,
        may_extend: bool,
        only: Collection[Session] = (),
    ) -> None:
        """If `only` a few sessions will be asked about, the destination's others are skipped."""
        super().__init__()
        self._starts = [Versions.start(each.id) for each in only] if len(only) <= _FEW else []
        self._profile, self._may_extend = profile, may_extend
        folder = project_folder(profile, workspace)
        self._slug = folder.slug if folder else ""
        self._source = self.enter_context(open_source(source, profile))
        self._dest = self.enter_context(open_source(dest, profile))
        self._is_store = not dest.trusted
        self._renames: dict[str, str] = {}

    def placement(self, session: Session) -> Placement:
        """Changes nothing. Ask for a session's parent first."""
        ids = self._versions.of(session.id)
        relations = {id: self._relation(session, id) for id in ids}
        placement = place(relations, self._versions.unused(session.id), self._may_extend)
        if placement.id != session.id:
            self._renames[session.id] = placement.id
        return placement

    def copy(self, session: Session) -> Placement:
        placement = self.placement(session)
        if placement.action == "nothing":
            return placement
        renames = self._renames_for(session, placement.id)
        # The entry by which the agent finds a session comes last, so that it finds it whole.
        for entry in reversed(session.entries):
            dest = _renamed(entry, session.id, placement.id)
            if self._dest.kind(dest):
                self._add_to(entry, dest, renames, may_extend=placement.action == "extend")
            else:
                self._create(entry, dest, renames)
        self._versions.add(placement.id)
        self._entries[placement.id] = _renamed(session.entries[0], session.id, placement.id)
        return placement

    def copy_attachments(self) -> None:
        for template in self._profile.history.sharing.attachments:
            folder = filled(template, slug=self._slug)
            self._add_to(folder, folder, {}, may_extend=False)

    @cached_property
    def _entries(self) -> dict[str, str]:
        """The destination's sessions by id, of any project that files them in the same place."""
        history, entries = self._profile.history, {}
        for finder in history.finders:
            paths = own_entries(self._dest, finder.glob, self._slug)
            if self._starts:
                paths = [path for start in self._starts for path in paths if start in path]
            for path in paths:
                name = os.path.splitext(os.path.basename(path))[0]
                prefix = finder.glob.rpartition("/")[2].partition("*")[0]
                entries[name.removeprefix(prefix)[-_UUID_LENGTH:] if finder.id else name] = path
        if history.companions and not history.finders:
            folder = os.path.dirname(history.companions[0])
            for name, _ in reversed(self._dest.entries(folder)):
                entries[name.partition(".")[0]] = f"{folder}/{name}"
        return entries

    @cached_property
    def _versions(self) -> Versions:
        return Versions(self._entries)

    def _renames_for(self, session: Session, id: str) -> Renames:
        """Ids of another length are left in the text, since a fork names offsets in its parent."""
        renames = {session.id: id, session.parent: self._renames.get(session.parent, "")}
        return {old: new for old, new in renames.items() if old != new and len(old) == len(new)}

    def _relation(self, session: Session, id: str) -> Relation:
        entry = self._entries[id]
        log = entry + session.log.removeprefix(session.entries[0])
        if not self._source.kind(session.log):
            return "contains"
        relation = self._compare(session.log, log, self._renames_for(session, id))
        if not self._profile.history.finders and relation == "contains":
            # Such a session is a database, whose newest turns may be in any of its files.
            return "contains" if self._has_all_files(session) else "diverged"
        if relation == "behind" and (self._is_open(entry) or not self._is_writable(log)):
            return "diverged"
        return relation

    def _is_writable(self, path: str) -> bool:
        status = self._dest.stat(path)
        return status is not None and bool(status.st_mode & stat.S_IWUSR)

    def _has_all_files(self, session: Session) -> bool:
        files = (each for entry in session.entries for each in files_of(self._source, entry))
        paths = (path for path, status in files if kind_of(status) == "file")
        return all(self._compare(path, path, {}) == "contains" for path in paths)

    def _compare(self, path: str, dest: str, renames: Renames) -> Relation:
        try:
            theirs = self._dest.open(dest)
        except UNREADABLE:
            return "diverged"
        with theirs, self._source.open(path) as ours:
            for piece in _pieces(ours, path, renames):
                there = _with_ids(theirs.read(len(piece)), path, renames)
                if there != piece:
                    return "behind" if piece.startswith(there) else "diverged"
        return "contains"

    def _is_open(self, entry: str) -> bool:
        """Whether an agent holds a lock in the session's folder, and so may write to its end."""
        for name, kind in self._dest.entries(entry):
            if kind == "file" and name.endswith(".lock"):
                try:
                    with self._dest.open(f"{entry}/{name}") as lock:
                        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except (BlockingIOError, *UNREADABLE):
                    return True
        return False

    def _create(self, entry: str, dest: str, renames: Renames) -> None:
        """Builds the entry under a hidden name, and renames it when it is whole."""
        if self._is_store:
            self._dest.clear(os.path.dirname(dest), "dir")
        draft = f"{os.path.dirname(dest)}/.flar-draft-{os.urandom(4).hex()}"
        try:
            for path, status in files_of(self._source, entry):
                name = draft + path.removeprefix(entry)
                if kind_of(status) == "dir":
                    self._dest.make_folder(name)
                else:
                    self._dest.touch(name)
                    self._append(path, name, renames)
            if self._dest.kind(dest):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), dest)
            self._dest.move(draft, self._dest, dest)
        finally:
            self._dest.remove(draft)

    def _add_to(self, entry: str, dest: str, renames: Renames, may_extend: bool) -> None:
        """Adds the files that are missing and, with `may_extend`, the ends of those that grew."""
        for path, status in files_of(self._source, entry):
            name = dest + path.removeprefix(entry)
            if kind_of(status) != "file":
                continue
            if not self._dest.kind(name):
                self._create(path, name, renames)
            elif may_extend and self._compare(path, name, renames) == "behind":
                self._append(path, name, renames)

    def _append(self, path: str, dest: str, renames: Renames) -> None:
        """Adds what `dest` lacks, in place: an agent may hold it open. A kill leaves it behind."""
        with self._source.open(path) as source, self._dest.open(dest) as existing:
            status, skip = os.fstat(source.fileno()), os.fstat(existing.fileno()).st_size
            with open(by_descriptor(existing.fileno()), "ab") as out:
                for piece in _pieces(source, path, renames):
                    out.write(piece[skip:])
                    skip = max(skip - len(piece), 0)
            # Agents continue the session that was changed last.
            os.utime(existing.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))


def _pieces(file: BinaryIO, path: str, renames: Renames) -> Iterator[bytes]:
    """The file as large as it is now, with the new ids. A piece ends with a line where it can."""
    status = os.fstat(file.fileno())
    check_size(status, path)
    left = status.st_size
    while left and (piece := file.read(min(left, _CHUNK))):
        piece += file.readline(min(left - len(piece), _CHUNK))
        left -= len(piece)
        yield _with_ids(piece, path, renames)


def _with_ids(piece: bytes, path: str, renames: Renames) -> bytes:
    if path.endswith(_TEXT):
        for old, new in renames.items():
            piece = piece.replace(old.encode(), new.encode())
    return piece


def _renamed(entry: str, old: str, new: str) -> str:
    """An entry has the session's id at the end of its name, before any suffix."""
    if entry.endswith(old):
        return entry.removesuffix(old) + new
    stem, suffix = os.path.splitext(entry)
    return stem.removesuffix(old) + new + suffix if stem.endswith(old) else entry
