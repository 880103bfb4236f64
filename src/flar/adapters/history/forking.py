"""Plans a fork, and carries the plan out so that a kill at any moment leaves nothing half done."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from flar.adapters.history import collisions, indexes, memory
from flar.adapters.history.sources import (
    UNREADABLE,
    host_source,
    moved_databases,
    open_source,
    own_entries,
)
from flar.adapters.history.staging import Staging
from flar.adapters.history.stamps import HostStamps, StampRecord
from flar.adapters.history.survey import Seen, Survey
from flar.adapters.history.transfer import Transfer
from flar.adapters.history.worker import DatabaseWorker
from flar.adapters.host.view import expand
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.state.store import FolderStore, FolderStores
from flar.domain import slugs
from flar.domain.agent import Profile
from flar.domain.errors import SandboxError
from flar.domain.history import (
    SeedPlan,
    SeedRecord,
    Session,
    Source,
    attributed,
    choose,
    coverage,
    filled,
    follows_host,
    project_folder,
)
from flar.domain.paths import absolute
from flar.domain.workspace import Host, Workspace


class HistoryForks:
    def __init__(
        self,
        host: Host,
        stores: FolderStores,
        preload: Callable[[], object],
        stamps: HostStamps,
    ) -> None:
        self._stamps = stamps
        self._host, self._stores, self._worker = host, stores, DatabaseWorker(preload)
        self._seen: Seen = {}

    def prefetch(self, profile: Profile) -> None:
        """Loads the database code on another core. The worker ends with `ready`, or with flar."""
        home, globs = profile.history_on(self._host), (d.glob for d in profile.history.databases)
        if any(os.path.exists(path) for glob in globs for path in expand(glob, home, "")):
            self._worker.start()

    @contextmanager
    def ready(self, profile: Profile) -> Iterator[None]:
        self.prefetch(profile)
        with closing(self._worker):
            yield

    def plan(self, profile: Profile, workspace: Workspace, detailed: bool) -> SeedPlan:
        """Only a `detailed` plan, which is for showing, has titles and counts damaged lines."""
        store, folder = self._stores.of(profile, workspace), project_folder(profile, workspace)
        is_seeded, sources = store.state() == "seeded", self._sources(profile, workspace)
        stamps, changed = {}, None
        if follows_host(profile):
            stamps = self._stamps.take(profile, workspace)
            changed = StampRecord(store, "host", workspace).changed(stamps) if is_seeded else None
        survey = Survey(profile, workspace, detailed, self._seen)
        withheld = survey.withheld
        found = [session for source in sources for session in survey.sessions(source, changed)]
        collides = folder is not None and (
            survey.saw_neighbour or collisions.collides(profile, workspace, folder, store)
        )
        found = attributed(found, workspace, collides, withheld)
        if changed is None:
            record = store.record()
            sessions = choose(found, frozenset(record.sessions if record else ()), withheld)
        else:
            sessions = choose(self._lacking(profile, workspace, found), frozenset(), withheld)
        if detailed:
            withheld["damaged"] += _damaged_lines(profile, sources)
        plan = SeedPlan(sources, sessions, +withheld, collides=collides, host_stamps=stamps)
        # What cannot be attributed is forked only when no other project shares the folder.
        if folder is None or collides:
            return plan
        rules = profile.history.sharing
        extras = tuple(filled(e, slug=folder.slug) for e in (*rules.content, *rules.attachments))
        if (is_seeded and changed is None) or collisions.memory_collides(profile, workspace):
            return plan._replace(extras=extras)
        return plan._replace(extras=extras, memory=filled(rules.memory, slug=folder.memory_slug))

    def fork(
        self, profile: Profile, workspace: Workspace, plan: SeedPlan, advance: Callable[[int], None]
    ) -> list[str]:
        """Call with the store's `changing` lock held."""
        store, folder = self._stores.of(profile, workspace), project_folder(profile, workspace)
        try:
            if folder and plan.collides:
                collisions.remember_collision(folder, store)
            notes = []
            if follows_host(profile) and store.state() == "seeded":
                dest = Source(store.home, trusted=False)
                notes += take_in(profile, workspace, plan.sessions, dest, advance)
                plan = plan._replace(sessions=())
            notes += self._stage(profile, workspace, plan, store, advance)
            if plan.memory and plan.sources and plan.sources[0].trusted:
                with open_source(plan.sources[0], profile) as tree:
                    notes += memory.take_in(tree, plan.memory, store)
            if follows_host(profile):
                StampRecord(store, "host", workspace).write(plan.host_stamps)
        except OSError as error:
            raise SandboxError(
                f"cannot seed {profile.name}'s history in {store.path}: {error.strerror}. "
                "Nothing is lost; fix the cause and run flar again."
            ) from None
        finally:
            ROOT.remove(store.staging)
        return notes

    def count(self, profile: Profile, workspace: Workspace) -> int:
        store, folder = self._stores.of(profile, workspace), project_folder(profile, workspace)
        source = Source(store.home, trusted=False)
        if not os.path.isdir(source.path):
            return 0
        if profile.history.finders:
            with open_source(source) as tree:
                globs, slug = (f.glob for f in profile.history.finders), folder and folder.slug
                entries = {each for glob in globs for each in own_entries(tree, glob, slug or "")}
            if follows_host(profile):
                entries.update(s.entries[0] for s in self.plan(profile, workspace, False).sessions)
            return len(entries)
        ids = {session.id for session in Survey(profile, workspace).sessions(source)}
        if record := store.record():
            ids.update(record.sessions)
        return len(ids)

    def _stage(
        self,
        profile: Profile,
        workspace: Workspace,
        plan: SeedPlan,
        store: FolderStore,
        advance: Callable[[int], None],
    ) -> list[str]:
        is_seeded, wanted = store.state() == "seeded", coverage(profile, workspace)
        ROOT.remove(store.staging)
        with Staging(store.staging, store.home if is_seeded else None, self._worker) as staging:
            marks = StampRecord(store, "indexes", workspace)
            staging.marks = {path: indexes.Mark.of(each) for path, each in marks.read().items()}
            notes = staging.build(profile, workspace, plan, advance)
            # Loading the record takes longer than the rest of taking in a few turns.
            if staging.forked or not (is_seeded and store.covers(wanted)):
                before = store.record() or SeedRecord(time.time(), ())
                sessions = tuple(sorted({*before.sessions, *staging.forked}))
                store.stage_record(before._replace(sessions=sessions), wanted)
            staging.publish(store.fork)
            if staging.marks:
                marks.write({path: mark.number for path, mark in staging.marks.items()})
        return notes

    def _lacking(
        self, profile: Profile, workspace: Workspace, sessions: list[Session]
    ) -> Iterator[Session]:
        """Those with turns that the fork does not have."""
        dest = Source(self._stores.of(profile, workspace).home, trusted=False)
        for source in dict.fromkeys(session.source for session in sessions):
            with Transfer(profile, workspace, source, dest, True, only=sessions) as transfer:
                for session in (each for each in sessions if each.source == source):
                    try:
                        is_there = transfer.placement(session).action == "nothing"
                    except UNREADABLE:
                        # `take_in` meets the same error, and names the session.
                        is_there = False
                    if not is_there:
                        yield session

    def _sources(self, profile: Profile, workspace: Workspace) -> tuple[Source, ...]:
        host, go_store = self._host, profile.history.go_store
        databases = moved_databases(profile, host, workspace)
        sources = [host_source(profile, host)._replace(databases=databases)]
        if go_store:
            for folder in sorted(workspace.names):
                path = filled(go_store, state=host.state_dir, slug=slugs.go_flar_slug(folder))
                parent, name = os.path.split(absolute(path, "/", host.home))
                sources.append(Source(f"{resolve_links(parent)[1]}/{name}", trusted=False))
        return tuple(s for s in dict.fromkeys(sources) if ROOT.kind(s.path) == "dir")


def take_in(
    profile: Profile,
    workspace: Workspace,
    sessions: tuple[Session, ...],
    dest: Source,
    advance: Callable[[int], None],
) -> list[str]:
    """Brings the host's new and continued sessions into a tree that a sandbox has written."""
    notes = []
    for source in dict.fromkeys(session.source for session in sessions):
        with Transfer(profile, workspace, source, dest, True, only=sessions) as transfer:
            for session in (each for each in sessions if each.source == source):
                try:
                    placement = transfer.copy(session)
                except UNREADABLE as error:
                    notes.append(f"session {session.id} was left out: {error.strerror}.")
                else:
                    if placement.action == "create" and placement.id != session.id:
                        notes.append(
                            f"session {session.id} was continued both on the host and inside. "
                            f"Inside, the host's version is now session {placement.id}."
                        )
                advance(session.size)
    return notes


def _damaged_lines(profile: Profile, sources: tuple[Source, ...]) -> int:
    total = 0
    for source in sources:
        with open_source(source) as tree:
            for index in profile.history.indexes:
                if index.format == "jsonl":
                    total += indexes.count_damaged(tree, index)
    return total
