"""`--history shared`: a second copy of the project's transcripts, whose changes go to the host.

The host's folder is never mounted. Turns come in before a run and go out after it, so nothing that
is deleted, cut or linked inside reaches the host. Runs with a forked history never see this copy.
"""

from flar.adapters.history import collisions
from flar.adapters.history.forking import take_in
from flar.adapters.history.sources import UNREADABLE, host_source
from flar.adapters.history.stamps import StampRecord, stamps_of
from flar.adapters.history.survey import Survey
from flar.adapters.history.transfer import Transfer
from flar.adapters.linux.safefs import ROOT
from flar.adapters.state.store import FolderStores
from flar.adapters.state.unlocking import unlock
from flar.domain.agent import Profile
from flar.domain.history import (
    SHARED_COPY,
    ProjectFolder,
    Session,
    Source,
    attributed,
    filled,
    project_folder,
)
from flar.domain.paths import within
from flar.domain.workspace import Host, Workspace


class SharedCopy:
    """Call both methods with the store's `changing` lock held."""

    def __init__(self, host: Host, stores: FolderStores) -> None:
        self._host, self._stores = host, stores

    def pull(self, profile: Profile, workspace: Workspace) -> list[str]:
        store, folder = self._stores.of(profile, workspace), _folder(profile, workspace)
        host, copy = host_source(profile, self._host), self._copy(profile, workspace)
        path = filled(profile.history.sharing.folder, slug=folder.slug)
        unlock(ROOT, f"{copy.path}/{path}", create=True)
        record, stamps = (
            StampRecord(store, "pulled", workspace),
            stamps_of(host, profile, workspace),
        )
        changed, notes = record.changed(stamps), []
        if changed:
            survey, collides = Survey(profile, workspace), self._collides(profile, workspace)
            found = attributed(survey.sessions(host, changed), workspace, collides, survey.withheld)
            sessions = tuple(_in_folder(each, path) for each in found)
            pushed = StampRecord(store, "pushed", workspace)
            unpushed = pushed.changed(stamps_of(copy, profile, workspace))
            notes = take_in(profile, workspace, sessions, copy, lambda _: None)
            if not collides:
                with Transfer(profile, workspace, host, copy, may_extend=False) as transfer:
                    transfer.copy_attachments()
            if store.has_one_user():
                # What has just come in need not be compared again at the run's end.
                now = stamps_of(copy, profile, workspace)
                pushed.write({path: now[path] for path in now.keys() - unpushed})
        record.write(stamps)
        return notes

    def push(self, profile: Profile, workspace: Workspace) -> list[str]:
        store, copy = self._stores.of(profile, workspace), self._copy(profile, workspace)
        if not ROOT.kind(copy.path):
            return []
        record, stamps = (
            StampRecord(store, "pushed", workspace),
            stamps_of(copy, profile, workspace),
        )
        changed, deleted = record.changed(stamps), record.read().keys() - stamps.keys()
        notes = self._send(profile, workspace, changed) if changed else []
        # What was deleted or cut inside comes back from the host at the next launch.
        pulled, stale = StampRecord(store, "pulled", workspace), changed | deleted
        pulled.write({path: stamp for path, stamp in pulled.read().items() if path not in stale})
        record.write(stamps)
        return notes

    def _send(self, profile: Profile, workspace: Workspace, changed: set[str]) -> list[str]:
        if self._collides(profile, workspace):
            return [
                f"{profile.name} files another folder's sessions with this project's, so new ones "
                "stay inside. `flar export` copies one to the host."
            ]
        host, copy = host_source(profile, self._host), self._copy(profile, workspace)
        survey, notes = Survey(profile, workspace), []
        ROOT.make_folder(host.path)
        with Transfer(profile, workspace, copy, host, may_extend=True) as transfer:
            try:
                transfer.copy_attachments()
            except UNREADABLE as error:
                notes.append(f"some attachments were not copied to the host: {error.strerror}.")
            for session in survey.sessions(copy, changed):
                try:
                    placement = transfer.copy(session)
                except UNREADABLE as error:
                    notes.append(f"session {session.id} stays inside: {error.strerror}.")
                    continue
                if placement.action == "create" and placement.id != session.id:
                    notes.append(
                        f"the host has another version of session {session.id}. "
                        f"There, the one from inside is now session {placement.id}."
                    )
        if count := survey.withheld.total():
            notes.append(
                f"{count} of {profile.name}'s sessions stay inside: they are damaged, or name "
                "another project."
            )
        return notes

    def _copy(self, profile: Profile, workspace: Workspace) -> Source:
        return Source(f"{self._stores.of(profile, workspace).path}/{SHARED_COPY}", trusted=False)

    def _collides(self, profile: Profile, workspace: Workspace) -> bool:
        store = self._stores.of(profile, workspace)
        return collisions.collides(profile, workspace, _folder(profile, workspace), store)


def _folder(profile: Profile, workspace: Workspace) -> ProjectFolder:
    folder = project_folder(profile, workspace)
    assert folder, "only an agent with a folder per project can share it"
    return folder


def _in_folder(session: Session, path: str) -> Session:
    """Entries elsewhere, such as rewind data, are in the fork."""
    return session._replace(entries=tuple(e for e in session.entries if within(e, path)))
