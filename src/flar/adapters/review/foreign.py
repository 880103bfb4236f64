"""Finds the settings files that git shows, and that a run wrote for another agent to obey."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from flar.adapters.review.authors import Authors
from flar.adapters.review.places import places_in, read_file
from flar.adapters.review.protection import MAX_MOUNTS, opened
from flar.adapters.review.visibility import GitVisibility
from flar.adapters.snapshots.store import SnapshotStore, store_of
from flar.adapters.snapshots.walk import Walked, walk
from flar.domain import authors, review
from flar.domain.authors import Version
from flar.domain.errors import SandboxError
from flar.domain.manifest import Manifest
from flar.domain.paths import within_any
from flar.domain.plan import PlanFragment, Step
from flar.domain.ports import Profiles, Stores
from flar.domain.review import Place
from flar.domain.run import Run
from flar.domain.workspace import Workspace


class Foreign(NamedTuple):
    place: Place
    content: bytes | None
    version: Version


class ForeignFiles:
    def __init__(
        self,
        stores: Stores,
        profiles: Profiles,
        visibility: GitVisibility,
        recorded: Callable[[Workspace], Mapping[str, SnapshotStore]],
    ) -> None:
        """`recorded` gives, by folder, the stores that have a record of authors or an open run."""
        self._recorded = recorded
        self._stores, self._profiles, self._visibility = stores, profiles, visibility

    def plan(self, run: Run, walked: Walked) -> tuple[dict[str, bytes | None], PlanFragment]:
        """By real path, the user's version of each file that this run must not get."""
        workspace, listing = run.workspace, walked.manifest
        store, root = store_of(self._stores, workspace), workspace.root
        record, found = self._find(workspace, walked, {run.agent})
        withheld = {
            each.place.real or "": each
            for each in found
            if not within_any(f"{root}/{each.place.real}", opened(run))
        }
        for path, each in withheld.items():
            if locked := listing.locked_above(path):
                raise SandboxError(
                    f"cannot keep {authors.describe(path, each.version)} from {run.agent}, "
                    f"since {root}/{locked} is locked. Run chmod u+rx on it."
                )
        command = "flar trust" if root == workspace.start else "flar trust --repo"
        versions = {each.place.name: each.version for each in withheld.values()}
        notice = authors.notice(run.agent, versions, command)
        notices = (notice,) if withheld else ()
        if len(withheld) > MAX_MOUNTS:
            raise SandboxError(f"there are too many settings files to cover. {notice}")
        # This run's snapshot will hold those versions, and must not pass them for the user's.
        note = Step("note which settings live runs have changed", partial(_save, store, record))
        # Else `git add -A` would stage the stand-in for a file that is not tracked yet.
        tops = {top for top, is_bare in walked.repositories if not is_bare}
        ignored = tuple(authors.ignore_pattern(path, tops) for path in withheld)
        steps = (note,) if record.has_unsaved else ()
        fragment = PlanFragment(notices=notices, git_ignores=ignored, steps=steps)
        return {path: each.version.users for path, each in withheld.items()}, fragment

    def note(
        self, run: Run, store: SnapshotStore, listing: Manifest, changed: Collection[str]
    ) -> None:
        """At the end of a run, within the store's lock. `changed` is what the review left."""
        root = run.workspace.root
        record = Authors(store, root)
        readers = self._readers(root, listing)
        places = [place for place in readers if any(path in changed for path in place.involved)]
        runs = record.open_runs(places)
        for place in places:
            record.note(runs, place, listing, readers[place])
        record.save()

    def adopt(self, workspace: Workspace, confirm: Callable[[list[str]], bool]) -> bool:
        """Adopts only the versions that were there when the question was put."""
        store = store_of(self._stores, workspace)
        walked = walk(workspace.root, store.latest())
        record, found = self._find(workspace, walked, set(self._profiles.all))
        if not found:
            return True
        if not confirm([authors.describe(each.place.name, each.version) for each in found]):
            return False
        for each in found:
            record.adopt(each.place.name, each.content)
        with self._stores.of(None, workspace).in_use():
            _save(store, record)
        return True

    def _find(
        self, workspace: Workspace, walked: Walked, agents: set[str]
    ) -> tuple[Authors, list[Foreign]]:
        root, listing = workspace.root, walked.manifest
        record = Authors(store_of(self._stores, workspace), root)
        readers = self._readers(root, listing)
        runs = record.open_runs(list(readers))
        unreviewed = [p for p in readers if any(r.has_changed(root, p, listing) for r in runs)]
        bases = {path: place.base for place in unreviewed for path in place.involved}
        visibility = self._visibility.of(workspace, bases, walked.repositories)
        for place in unreviewed:
            # The others become private, and get a cover unless their folder is locked.
            is_shown = all(visibility[path] == "shown" for path in place.involved)
            if is_shown or listing.locked_above(place.real or ""):
                record.note(runs, place, listing, readers[place])
        stores, found = self._recorded(workspace), []
        others = {folder: Authors(stores[folder], folder) for folder in stores if folder != root}
        obeyed = {place: names for place, names in readers.items() if names & agents}
        for other in others.values():
            other.note_from(root, listing, obeyed)
        for place in obeyed:
            content, path = read_file(f"{root}/{place.real}"), f"{root}/{place.name}"
            known = [record.version(place.name, content)]
            for folder, other in others.items():
                if name := review.relative(path, folder):
                    known.append(other.version(name, content))
            for version in filter(None, known if authors.ADOPTED not in known else ()):
                if authors.is_withheld(version, readers[place] & agents):
                    found.append(Foreign(place, content, version))
                    break
        return record, found

    def _readers(self, root: str, listing: Manifest) -> Mapping[Place, set[str]]:
        """Each settings file in the project, with the agents that obey it."""
        patterns = {
            name: [each for each in profile.project_files if review.role_of(each) == "settings"]
            for name, profile in self._profiles.all.items()
        }
        readers = defaultdict(set)
        everyones = {each: review.role_of(each) for own in patterns.values() for each in own}
        for place in places_in(root, listing).matching(everyones):
            entry = listing.entry(place.real or "") if place.real else None
            if entry and entry.kind in ("file", "special"):
                readers[place] = {n for n, own in patterns.items() if review.fits(place, own)}
        return readers


def _save(store: SnapshotStore, record: Authors) -> None:
    with store.contents.writing():
        record.save()
