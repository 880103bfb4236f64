"""Finds the sessions in one source that belong to a project, and counts the rest."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from flar.adapters.history import indexes
from flar.adapters.history.collisions import is_neighbour
from flar.adapters.history.metadata import (
    Metadata,
    by_folder,
    captured,
    read_metadata,
    went_elsewhere,
)
from flar.adapters.history.sources import (
    UNREADABLE,
    files_of,
    is_own_entry,
    open_source,
    own_entries,
)
from flar.adapters.linux.safefs import TooLargeError, Tree, check_size, kind_of
from flar.domain.agent import Finder, Index, Profile
from flar.domain.history import Reason, Session, Source, Withheld, filled, is_id, project_folder
from flar.domain.workspace import Workspace

_TITLE_LENGTH = 120

Seen = dict[tuple[str, Finder | Index], Any]
"""What each finder and index gave for a source, so that many projects cost one reading."""


class Survey:
    def __init__(
        self, profile: Profile, workspace: Workspace, titles: bool = False, seen: Seen | None = None
    ) -> None:
        self._seen = {} if seen is None else seen
        self._profile, self._history, self._workspace = profile, profile.history, workspace
        self._titles = titles
        folder = project_folder(profile, workspace)
        self._slug = folder.slug if folder else ""
        self.withheld: Withheld = Counter()
        self.saw_neighbour = False
        """Whether the project's folder of transcripts holds a session of another project."""

    def sessions(self, source: Source, only: Collection[str] | None = None) -> Iterator[Session]:
        """`only` names the entries to look at."""
        with open_source(source, self._profile) as tree:
            for finder in self._history.finders:
                if only is None:
                    paths = self._candidates(tree, source, finder)
                else:
                    paths = sorted(p for p in only if is_own_entry(p, finder.glob, self._slug))
                    paths = [path for path in paths if tree.stat(path)]
                for path in paths:
                    found = self._found(tree, source, finder, path)
                    if isinstance(found, Session):
                        yield found
                    else:
                        self.withheld[found] += 1
            yield from self._claimed(tree, source)

    def _candidates(self, tree: Tree, source: Source, finder: Finder) -> list[str]:
        if self._slug:
            return own_entries(tree, finder.glob, self._slug)
        if (key := (source.path, finder)) not in self._seen:
            paths = own_entries(tree, finder.glob, "")
            self._seen[key] = len(paths), by_folder(tree, finder, paths, source.trusted)
        total, groups = self._seen[key]
        ours = [path for folder in ("", *self._workspace.names) for path in groups.get(folder, ())]
        self.withheld["other_project"] += total - len(ours)
        return sorted(ours)

    def _claims(self, tree: Tree, source: Source, index: Index) -> list[indexes.Claim]:
        if (key := (source.path, index)) not in self._seen:
            self._seen[key] = list(indexes.claims(tree, source, index, self.withheld))
        return list(self._seen[key])

    def _found(self, tree: Tree, source: Source, finder: Finder, path: str) -> Session | Reason:
        try:
            metadata = read_metadata(tree, finder, path, self._slug)
            if reason := self._refusal(metadata):
                return reason
            names = {"path": path, "id": metadata.id, "slug": self._slug}
            log = filled(finder.log, **names)
            if went_elsewhere(tree, finder, log, self._workspace, metadata.folder):
                return "also_elsewhere"
            title, title_file = "", filled(finder.title_file, **names)
            if self._titles and finder.title and tree.kind(title_file) == "file":
                title = next(captured(tree, title_file, finder.title, chunks=1), "")
            session = self._measured(tree, source, metadata.id, [path], title)
        except TooLargeError:
            return "too_large"
        except (*UNREADABLE, ValueError):
            return "damaged"
        if session is None or path not in session.entries:
            return "damaged"
        return session._replace(parent=metadata.parent, folder=metadata.folder, log=log)

    def _refusal(self, metadata: Metadata) -> Reason | None:
        folder = metadata.folder
        if not is_id(metadata.id):
            return "damaged"
        if folder in self._workspace.names:
            return None
        if not self._slug:
            return "other_project" if folder else "unattributed"
        if folder and is_neighbour(folder, self._slug, self._profile, self._workspace):
            self.saw_neighbour = True
            return "other_project"
        return None

    def _claimed(self, tree: Tree, source: Source) -> Iterator[Session]:
        """Sessions that indexes give to this project, and to no other."""
        if not self._history.claims:
            return
        ours: dict[str, indexes.Claim] = {}
        theirs: set[str] = set()
        for index in self._history.claims:
            for claim in self._claims(tree, source, index):
                if not self._workspace.names.issuperset(claim.folders):
                    theirs.add(claim.id)
                if not self._workspace.names.isdisjoint(claim.folders):
                    if claim.id not in ours or not ours[claim.id].title:
                        known = ours.get(claim.id, claim)
                        ours[claim.id] = known._replace(title=claim.title[:_TITLE_LENGTH])
        stored, files = theirs, self._history.companions
        if files:
            stored = {name.partition(".")[0] for name, _ in tree.entries(os.path.dirname(files[0]))}
        self.withheld["other_project"] += len((stored & theirs) - ours.keys())
        self.withheld["unattributed"] += len(stored - theirs - ours.keys())
        self.withheld["also_elsewhere"] += len(theirs & ours.keys())
        for id, _, title, modified in (claim for claim in ours.values() if claim.id not in theirs):
            try:
                if not files:
                    yield Session(id, source, (), 0, modified, title)
                elif session := self._measured(tree, source, id, [], title):
                    yield session
            except TooLargeError:
                self.withheld["too_large"] += 1
            except UNREADABLE:
                self.withheld["damaged"] += 1

    def _measured(
        self, tree: Tree, source: Source, id: str, entries: list[str], title: str
    ) -> Session | None:
        rules = self._history.sharing
        entries += [filled(path, id=id, slug=self._slug) for path in self._history.companions]
        # A session that is named `memory` does not own that folder.
        common = {filled(each, slug=self._slug) for each in (rules.memory, *rules.content)}
        found, size, modified = [], 0, 0.0
        for entry in (each for each in entries if each not in common):
            for path, status in files_of(tree, entry):
                check_size(status, path)
                if kind_of(status) == "file":
                    size, modified = size + status.st_size, max(modified, status.st_mtime)
                if path == entry:
                    found.append(entry)
        if not found:
            return None
        return Session(
            id, source, tuple(found), size, modified, title[:_TITLE_LENGTH], log=found[0]
        )
