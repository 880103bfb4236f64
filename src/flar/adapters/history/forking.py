"""Plans a fork, and carries the plan out so that a kill at any moment leaves nothing half done."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from flar.adapters.history import indexes
from flar.adapters.history.heads import filled
from flar.adapters.history.sharing import own_entries
from flar.adapters.history.staging import Staging
from flar.adapters.history.survey import Seen, Survey, open_source
from flar.adapters.history.worker import DatabaseWorker
from flar.adapters.host.view import expand
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.state.store import FolderStores
from flar.domain import slugs
from flar.domain.agent import Profile
from flar.domain.errors import SandboxError
from flar.domain.history import (
    SeedPlan,
    SeedRecord,
    Source,
    Transcripts,
    Withheld,
    choose,
    coverage,
)
from flar.domain.paths import absolute
from flar.domain.workspace import Host, Workspace


class HistoryForks:
    def __init__(self, host: Host, stores: FolderStores, preload: Callable[[], object]) -> None:
        self._host, self._stores, self._worker = host, stores, DatabaseWorker(preload)
        self._seen: Seen = {}

    @contextmanager
    def ready(self, profile: Profile) -> Iterator[None]:
        home, globs = profile.history_on(self._host), (d.glob for d in profile.history.databases)
        if any(os.path.exists(path) for glob in globs for path in expand(glob, home, "")):
            self._worker.start()
        with closing(self._worker):
            yield

    def plan(
        self, profile: Profile, workspace: Workspace, how: Transcripts | None, detailed: bool
    ) -> SeedPlan:
        """What a first seeding would fork or, for a seeded store, what a refresh would add.

        Only a `detailed` plan, which is for showing, has titles and counts damaged index lines.
        """
        store = self._stores.of(profile, workspace)
        record = store.record()
        withheld: Withheld = Counter()
        sources = self._sources(profile, workspace)
        survey = Survey(profile, workspace, how, withheld, detailed, self._seen)
        found = [session for source in sources for session in survey.sessions(source)]
        present = frozenset(record.sessions if record else ())
        present |= frozenset(record.shared if record and how and how.shared else ())
        sessions = choose(found, present, withheld)
        for source in sources if detailed else ():
            with open_source(source) as tree:
                for index in profile.history.indexes:
                    if index.format == "jsonl":
                        withheld["damaged"] += indexes.count_damaged(tree, index)
        return SeedPlan(sources, sessions, +withheld, _extras(profile, how, record), how)

    def fork(
        self, profile: Profile, workspace: Workspace, plan: SeedPlan, advance: Callable[[int], None]
    ) -> list[str]:
        """Call with the store's `changing` lock held. Returns what the user should be told."""
        store = self._stores.of(profile, workspace)
        record, how = store.record(), plan.transcripts
        folder = store.staging
        try:
            ROOT.remove(folder)
            with Staging(folder, store.home if record else None, self._worker) as staging:
                notes = staging.build(profile, workspace, plan, advance)
                before = record or SeedRecord(time.time(), ())
                if how and how.shared:
                    updated = before._replace(
                        shared=tuple(sorted({*before.shared, *staging.forked}))
                    )
                else:
                    updated = before._replace(
                        sessions=tuple(sorted({*before.sessions, *staging.forked}))
                    )
                store.stage_record(updated, coverage(workspace, how))
                staging.publish(store.fork)
        except OSError as error:
            raise SandboxError(
                f"cannot seed {profile.name}'s history in {store.path}: {error.strerror}. "
                "Nothing is lost; fix the cause and run flar again."
            ) from None
        finally:
            ROOT.remove(folder)
        return notes

    def count(self, profile: Profile, workspace: Workspace, how: Transcripts | None) -> int:
        """The sessions that a run would find."""
        store = self._stores.of(profile, workspace)
        source = Source(store.home, trusted=False)
        if how and how.shared:
            source = Source(profile.history_on(self._host), trusted=True)
        if not os.path.isdir(source.path):
            return 0
        if profile.history.finders:
            with open_source(source) as tree:
                globs = (finder.glob for finder in profile.history.finders)
                return sum(len(own_entries(tree, glob, how.slug if how else "")) for glob in globs)
        survey = Survey(profile, workspace, how, Counter(), titles=False, seen={})
        ids = {session.id for session in survey.sessions(source)}
        if record := store.record():
            ids.update(record.sessions)
        return len(ids)

    def _sources(self, profile: Profile, workspace: Workspace) -> tuple[Source, ...]:
        host = self._host
        sources = [Source(resolve_links(profile.history_on(host))[1], trusted=True)]
        for folder in sorted(workspace.names) if profile.history.go_store else ():
            slug = slugs.go_flar_slug(folder)
            path = filled(profile.history.go_store, state=host.state_dir, slug=slug)
            parent, name = os.path.split(absolute(path, "/", host.home))
            sources.append(Source(f"{resolve_links(parent)[1]}/{name}", trusted=False))
        return tuple(s for s in dict.fromkeys(sources) if ROOT.kind(s.path) == "dir")


def _extras(
    profile: Profile, how: Transcripts | None, record: SeedRecord | None
) -> tuple[str, ...]:
    """What cannot be attributed is forked only when no other project shares the folder."""
    if how is None or how.collides:
        return ()
    sharing = profile.history.sharing
    extras = [] if record else [filled(sharing.memory, slug=how.memory_slug)]
    extras += [] if how.shared else [filled(entry, slug=how.slug) for entry in sharing.content]
    return tuple(filter(None, extras))
