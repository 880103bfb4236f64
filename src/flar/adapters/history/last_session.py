"""Finds the session that an agent wrote last."""

from collections.abc import Iterator

from flar.adapters.history.metadata import read_metadata
from flar.adapters.history.sources import UNREADABLE, open_source, own_entries
from flar.adapters.linux.safefs import ROOT, TooLargeError, Tree
from flar.adapters.state.store import FolderStores
from flar.domain.agent import Finder, Profile
from flar.domain.history import SHARED_COPY, Source, filled, is_id, project_folder
from flar.domain.workspace import Workspace


class NewestSession:
    def __init__(self, stores: FolderStores) -> None:
        self._stores = stores

    def find(self, profile: Profile, workspace: Workspace, since: float, shared: bool) -> str:
        store, folder = self._stores.of(profile, workspace), project_folder(profile, workspace)
        source = Source(f"{store.path}/{SHARED_COPY}" if shared else store.home, trusted=False)
        if not ROOT.kind(source.path):
            return ""
        if not profile.history.finders:
            return _newest_claimed(profile, workspace, source, since)
        slug = folder.slug if folder else ""
        with open_source(source) as tree:
            try:
                found = [f for each in profile.history.finders for f in _logs(tree, each, slug)]
            except TooLargeError:
                # A folder of a million entries must not keep the run from being finished.
                return ""
            for modified, path, finder in sorted(found, reverse=True):
                if modified < since:
                    break
                try:
                    id = read_metadata(tree, finder, path, slug).id
                except (*UNREADABLE, ValueError):
                    # The agent could not resume that one either.
                    continue
                if is_id(id):
                    return id
        return ""


def _logs(tree: Tree, finder: Finder, slug: str) -> Iterator[tuple[float, str, Finder]]:
    for path in own_entries(tree, finder.glob, slug):
        if status := tree.stat(filled(finder.log, path=path, id="", slug=slug)):
            yield status.st_mtime, path, finder


def _newest_claimed(profile: Profile, workspace: Workspace, source: Source, since: float) -> str:
    from flar.adapters.history.survey import Survey

    sessions = (s for s in Survey(profile, workspace).sessions(source) if s.modified >= since)
    newest = max(sessions, key=lambda session: session.modified, default=None)
    return newest.id if newest else ""
