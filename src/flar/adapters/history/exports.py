"""Copies one session from a store to the host."""

import os
from collections.abc import Iterator
from contextlib import ExitStack

from flar.adapters.history.sources import host_source
from flar.adapters.history.survey import Survey
from flar.adapters.history.transfer import Transfer
from flar.adapters.linux.safefs import ROOT
from flar.adapters.state.store import FolderStores
from flar.domain.agent import Profile
from flar.domain.errors import FlarError
from flar.domain.history import SHARED_COPY, Session, Source
from flar.domain.moves import FORMER
from flar.domain.transfer import Placement
from flar.domain.workspace import Host, Workspace


class SessionExports:
    def __init__(self, host: Host, stores: FolderStores) -> None:
        self._host, self._stores = host, stores

    def candidates(
        self, profile: Profile, workspace: Workspace, prefix: str
    ) -> Iterator[tuple[Session, bool]]:
        host, sessions = host_source(profile, self._host), self._sessions(profile, workspace)
        sessions = [each for each in sessions if each.id.startswith(prefix)]
        with ExitStack() as stack:
            transfers = {
                source: stack.enter_context(Transfer(profile, workspace, source, host, False))
                for source in {each.source for each in sessions if os.path.isdir(host.path)}
            }
            for session in sorted(sessions, key=lambda each: -each.modified):
                transfer = transfers.get(session.source)
                yield session, bool(transfer and transfer.placement(session).action == "nothing")

    def export(self, profile: Profile, workspace: Workspace, session: Session) -> Placement:
        """A session that was forked from another needs that one too."""
        host = host_source(profile, self._host)
        ancestors = self._ancestors(profile, workspace, session)
        ROOT.make_folder(host.path)
        with Transfer(profile, workspace, session.source, host, may_extend=False) as transfer:
            if not profile.history.finders and transfer.placement(session).id != session.id:
                raise FlarError(
                    f"the host has another version of session {session.id}, and {profile.name} "
                    "cannot keep two. Delete the host's first, or resume it inside."
                )
            transfer.copy_attachments()
            for ancestor in ancestors:
                transfer.copy(ancestor)
            return transfer.copy(session)

    def _ancestors(self, profile: Profile, workspace: Workspace, session: Session) -> list[Session]:
        if not session.parent:
            return []
        others = {each.id: each for each in self._sessions(profile, workspace)}
        del others[session.id]
        ancestors: list[Session] = []
        while parent := (ancestors[0] if ancestors else session).parent:
            if parent not in others:
                raise FlarError(
                    f"session {session.id} continues session {parent}, which is not this "
                    "project's or is gone. It cannot be exported."
                )
            ancestors.insert(0, others.pop(parent))
        return ancestors

    def _sessions(self, profile: Profile, workspace: Workspace) -> list[Session]:
        """A file that is not named for its session could pass for another one on the host."""
        store = self._stores.of(profile, workspace)
        survey = Survey(profile, workspace._replace(former=tuple(store.names(FORMER))), titles=True)
        paths = [path for path in (store.home, f"{store.path}/{SHARED_COPY}") if ROOT.kind(path)]
        return [
            session
            for path in paths
            for session in survey.sessions(Source(path, trusted=False))
            if _is_named_for(session)
        ]


def _is_named_for(session: Session) -> bool:
    entry = session.entries[0]
    return entry.endswith(session.id) or os.path.splitext(entry)[0].endswith(session.id)
