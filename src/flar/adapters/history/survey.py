"""Finds the sessions in one source that belong to a project, and counts the rest."""

import os
from collections.abc import Iterator
from typing import Any

from flar.adapters.history import indexes
from flar.adapters.history.heads import (
    Head,
    by_folder,
    captured,
    filled,
    has_strayed,
    read_head,
)
from flar.adapters.history.sharing import is_neighbour, own_entries
from flar.adapters.linux.safefs import TooLargeError, Tree, check_size, kind_of
from flar.domain.agent import Finder, Index, Profile
from flar.domain.history import Reason, Session, Source, Transcripts, Withheld, is_id
from flar.domain.paths import within
from flar.domain.workspace import Workspace

_TITLE_LENGTH = 120

Seen = dict[tuple[str, Finder | Index], Any]
"""What each finder and index gave for a source, so that many projects cost one reading."""


def open_source(source: Source) -> Tree:
    return Tree.at(source.path, linked_top=source.trusted).for_bulk_work()


def files_of(tree: Tree, entry: str) -> Iterator[tuple[str, os.stat_result]]:
    """An entry and all below it, parents first: folders and regular files, nothing else."""
    status = tree.stat(entry)
    if status and kind_of(status) in ("file", "dir"):
        yield entry, status
        for path, kind in tree.walk(entry) if kind_of(status) == "dir" else ():
            if kind == "deep":
                raise TooLargeError(path)
            if kind in ("file", "dir") and (below := tree.stat(path)):
                yield path, below


class Survey:
    def __init__(
        self,
        profile: Profile,
        workspace: Workspace,
        how: Transcripts | None,
        withheld: Withheld,
        titles: bool,
        seen: Seen,
    ) -> None:
        self._seen = seen
        self._profile, self._history, self._workspace = profile, profile.history, workspace
        self._how, self._withheld, self._titles = how, withheld, titles
        self._slug = how.slug if how else ""

    def sessions(self, source: Source) -> Iterator[Session]:
        with open_source(source) as tree:
            for finder in self._history.finders:
                for path in self._candidates(tree, source, finder):
                    found = self._found(tree, source, finder, path)
                    if isinstance(found, Session):
                        yield found
                    else:
                        self._withheld[found] += 1
            yield from self._claimed(tree, source)

    def _candidates(self, tree: Tree, source: Source, finder: Finder) -> list[str]:
        if self._how:
            return own_entries(tree, finder.glob, self._slug)
        if (key := (source.path, finder)) not in self._seen:
            paths = list(tree.glob(finder.glob))
            self._seen[key] = len(paths), by_folder(tree, finder, paths)
        total, groups = self._seen[key]
        ours = [path for folder in ("", *self._workspace.names) for path in groups.get(folder, ())]
        self._withheld["other_project"] += total - len(ours)
        return sorted(ours)

    def _claims(self, tree: Tree, source: Source, index: Index) -> list[indexes.Claim]:
        if (key := (source.path, index)) not in self._seen:
            self._seen[key] = list(indexes.claims(tree, source, index, self._withheld))
        return list(self._seen[key])

    def _found(self, tree: Tree, source: Source, finder: Finder, path: str) -> Session | Reason:
        try:
            head = read_head(tree, finder, path, self._slug)
            if reason := self._refusal(head):
                return reason
            names = {"path": path, "id": head.id, "slug": self._slug}
            if has_strayed(tree, finder, filled(finder.log, **names), self._workspace, head.folder):
                return "also_elsewhere"
            title, title_file = "", filled(finder.title_file, **names)
            if self._titles and finder.title and tree.kind(title_file) == "file":
                title = next(captured(tree, title_file, finder.title, chunks=1), "")
            session = self._measured(tree, source, head.id, [path], title)
        except TooLargeError:
            return "too_large"
        except (OSError, ValueError):
            return "damaged"
        return session._replace(parent=head.parent) if session else "damaged"

    def _refusal(self, head: Head) -> Reason | None:
        if not is_id(head.id):
            return "damaged"
        if head.folder in self._workspace.names:
            return None
        if self._how is None:
            return "other_project" if head.folder else "unattributed"
        if head.folder and is_neighbour(head.folder, self._slug, self._profile, self._workspace):
            return "other_project"
        return "unattributed" if self._how.collides else None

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
        self._withheld["other_project"] += len((stored & theirs) - ours.keys())
        self._withheld["unattributed"] += len(stored - theirs - ours.keys())
        self._withheld["also_elsewhere"] += len(theirs & ours.keys())
        for id, _, title, modified in (claim for claim in ours.values() if claim.id not in theirs):
            try:
                if not files:
                    yield Session(id, source, (), 0, modified, title)
                elif session := self._measured(tree, source, id, [], title):
                    yield session
            except TooLargeError:
                self._withheld["too_large"] += 1

    def _measured(
        self, tree: Tree, source: Source, id: str, entries: list[str], title: str
    ) -> Session | None:
        entries += [filled(path, id=id, slug=self._slug) for path in self._history.companions]
        is_shared = bool(self._how and self._how.shared)
        shared = filled(self._history.sharing.folder, slug=self._slug)
        forked, size, modified, exists = [], 0, 0.0, False
        for entry in entries:
            stays = is_shared and within(entry, shared)
            for path, status in files_of(tree, entry):
                exists, modified = True, max(modified, status.st_mtime)
                if stays:
                    break
                check_size(status, path)
                size += status.st_size if kind_of(status) == "file" else 0
                forked += [entry] if path == entry else []
        title = title[:_TITLE_LENGTH]
        return Session(id, source, tuple(forked), size, modified, title) if exists else None
