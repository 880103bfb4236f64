"""Builds what a seed plan names in a folder that no sandbox sees, then moves it into place."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress

from flar.adapters.history import indexes
from flar.adapters.history.metadata import MAX_LINE
from flar.adapters.history.sources import UNREADABLE, files_of, open_source
from flar.adapters.history.worker import DatabaseWorker
from flar.adapters.linux.safefs import ROOT, Tree, kind_of
from flar.adapters.parsing import formats
from flar.adapters.state.store import COVERS, RECORD
from flar.domain import documents
from flar.domain.agent import Database, Index, Profile
from flar.domain.errors import UnusableError
from flar.domain.history import SeedPlan, Source, filled, follows_host, is_id
from flar.domain.workspace import Workspace

_FROM_FILES = "The sessions resume from their files, but a search of older history may miss them."
_TRY_AGAIN = "Its sessions are missing inside; `flar seed --refresh` tries again."


class Staging(ExitStack):
    def __init__(self, folder: str, existing_home: str | None, databases: DatabaseWorker) -> None:
        super().__init__()
        self._existing_home, self._worker = existing_home, databases
        self._folder = folder
        self._home = self.enter_context(ROOT.sub(f"{folder}/home", create=True))
        self._new_files = self.enter_context(self._home.sub("").for_bulk_work())
        self._existing = self.enter_context(ROOT.sub(existing_home)) if existing_home else None
        self._added: list[str] = []
        self._replaced: list[str] = []
        self._databases: list[str] = []
        self._appended: list[tuple[Index, list[bytes]]] = []
        self.forked: set[str] = set()
        self.marks: dict[str, indexes.Mark] = {}
        """How far each of the host's indexes has been taken in, before and after `build`."""

    def build(
        self, profile: Profile, workspace: Workspace, plan: SeedPlan, advance: Callable[[int], None]
    ) -> list[str]:
        trees = {
            source: self.enter_context(open_source(source, profile)) for source in plan.sources
        }
        chosen: dict[Source, set[str]] = {source: set() for source in plan.sources}
        notes = []
        for session in plan.sessions:
            if all(self._copy(trees[session.source], entry) for entry in session.entries):
                chosen[session.source].add(session.id)
                self.forked.add(session.id)
            else:
                self._discard(session.entries)
                notes.append(f"session {session.id} could not be read and was left out.")
            advance(session.size)
        for source, tree in trees.items():
            if source.trusted:
                for entry in plan.extras:
                    self._copy(tree, entry, merge=True)
        sources = [(trees[source], ids) for source, ids in chosen.items()]
        for index in profile.history.indexes:
            if index.format == "map":
                self._map(sources, index, workspace)
            elif follows_host(profile) and index.folder and [s.trusted for s in trees] == [True]:
                self._follow(sources[0][0], index, workspace)
            elif self.forked or self._existing is None or follows_host(profile):
                self._lines(sources, index, workspace)
        for database in profile.history.databases:
            for source, ids in chosen.items():
                if not ids:
                    continue
                for problem in self._rows(source, database, ids, workspace):
                    has_files = profile.history.finders or profile.history.companions
                    if not has_files:
                        self.forked -= ids
                    notes.append(f"{problem} {_FROM_FILES if has_files else _TRY_AGAIN}")
        return notes

    def publish(self, fork: str) -> None:
        """A first fork appears by one rename. A refresh goes entry by entry, the record last."""
        if self._existing is None:
            ROOT.move(self._folder, ROOT, fork)
            return
        for entry in self._added:
            self._existing.clear(os.path.dirname(entry), "dir")
            if not self._existing.kind(entry):
                self._home.move(entry, self._existing, entry)
        for name in self._databases:
            # A log must not outlive the database it belongs to. Replayed onto its own checkpoint
            # it changes nothing, so that copy goes first.
            if self._home.kind(f"{name}.before"):
                self._home.move(f"{name}.before", self._existing, name)
            for suffix in ("-wal", "-shm", "-journal"):
                self._existing.remove(name + suffix)
        for name in (*self._databases, *self._replaced):
            self._existing.clear(name, "file")
            self._home.move(name, self._existing, name)
        for index, lines in self._appended:
            # A live run has just removed or locked it, and so has dropped these prompts too.
            with suppress(*UNREADABLE):
                indexes.append(self._existing, index, lines)
        for name in (RECORD, COVERS):
            if ROOT.kind(f"{self._folder}/{name}"):
                ROOT.move(f"{self._folder}/{name}", ROOT, f"{fork}/{name}")

    def _discard(self, entries: tuple[str, ...]) -> None:
        for entry in entries:
            self._home.remove(entry)
        while self._added and self._added[-1] in entries:
            self._added.pop()

    def _copy(self, tree: Tree, entry: str, merge: bool = False) -> bool:
        """With `merge`, the files of a folder are added one by one to a folder that exists."""
        if self._existing and not merge and self._existing.kind(entry):
            return True
        try:
            folders, files = [], []
            for path, status in files_of(tree, entry):
                if kind_of(status) == "dir":
                    self._home.make_folder(path)
                    folders.append((path, status))
                elif not (merge and self._existing and self._existing.kind(path)):
                    # Two prompts may name the same attachment.
                    with suppress(FileExistsError):
                        tree.copy(path, self._new_files, path)
                    files.append(path)
            for path, status in folders:
                self._home.set_times(path, status)
        except UNREADABLE:
            self._home.remove(entry)
            return False
        if self._existing and (files or folders):
            self._added += files if merge else [entry]
        return bool(files or folders)

    def _lines(
        self, sources: list[tuple[Tree, set[str]]], index: Index, workspace: Workspace
    ) -> None:
        """The fork's own lines stay as they are; each source adds those that are new."""
        if not any(tree.kind(index.path) == "file" for tree, _ in sources):
            return
        seen: set[int] = set()
        with self._home.replacing(index.path) as out:
            if self._existing and self._existing.kind(index.path) == "file":
                # A file that the sandbox made unreadable or huge is replaced.
                with suppress(*UNREADABLE):
                    for kept in filter(None, self._existing.lines(index.path, MAX_LINE)):
                        out.write(kept := kept.rstrip(b"\n") + b"\n")
                        seen.add(hash(kept))
            own_count = len(seen)
            for tree, ids in sources:
                for line, value in indexes.own_lines(tree, index, workspace, ids, frozenset(seen)):
                    seen.add(hash(line))
                    out.write(line)
                    self._attachments(tree, index, value)
        # A live run may be adding to the fork's file, so it is replaced only if need be.
        if len(seen) > own_count:
            self._replaced.append(index.path)

    def _follow(self, tree: Tree, index: Index, workspace: Workspace) -> None:
        """Reads only what the host's index has gained, if that is known."""
        old, new = self.marks.get(index.path, indexes.Mark()), indexes.mark_of(tree, index)
        self.marks[index.path] = new
        status = self._existing.stat(index.path) if self._existing else None
        is_writable = status and kind_of(status) == "file" and status.st_mode & 0o600 == 0o600
        if not is_writable or (gained := indexes.gained(tree, index, old, new)) is None:
            self._lines([(tree, set())], index, workspace)
        elif own := list(indexes.own_among(gained, index, workspace, ())):
            self._appended.append((index, [line for line, _ in own]))
            for _, value in own:
                self._attachments(tree, index, value)

    def _attachments(self, tree: Tree, index: Index, value: object) -> None:
        for id in filter(is_id, documents.strings(value, index.attachment)):
            self._copy(tree, filled(index.attachment_path, id=id))

    def _map(
        self, sources: list[tuple[Tree, set[str]]], index: Index, workspace: Workspace
    ) -> None:
        table: dict[str, str] = {}
        for tree, ids in sources:
            table |= indexes.own_map(tree, index, workspace, ids)
        if table:
            self._home.write(index.path, formats.dump(table, "json"))
            self._added.append(index.path)

    def _rows(
        self, source: Source, database: Database, ids: set[str], workspace: Workspace
    ) -> list[str]:
        """Inside, the databases are in the agent's home, wherever the host has them."""
        notes, source = [], Source(source.databases or source.path, source.trusted)
        for name in self.enter_context(open_source(source)).glob(database.glob):
            dest = f"{self._folder}/home/{name}"
            try:
                if self._existing and self._existing.kind(name) and name not in self._databases:
                    self._worker.snapshot(str(self._existing_home), name, f"{dest}.before")
                    self._home.copy(f"{name}.before", self._home, name)
                self._worker.fork_rows(source, name, dest, database, ids, workspace.names)
            except UnusableError as error:
                notes.append(f"{source.path}/{name} was left out ({error}).")
            else:
                if name not in self._databases:
                    self._databases.append(name)
        return notes
