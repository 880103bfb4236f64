"""Plans a private copy over each file that the host obeys and git would not show, and over each
that another agent has written.
"""

import os
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.review.places import MAX_SETTINGS, AnswerCache, PlaceFinder, read_file
from flar.adapters.review.private import PrivateFiles
from flar.adapters.review.visibility import GitVisibility
from flar.adapters.snapshots.records import DamagedRecordError
from flar.adapters.snapshots.store import Mounted, SnapshotStore, store_of
from flar.adapters.snapshots.survey import Surveys
from flar.adapters.snapshots.walk import Identity, Walked, entered, identity_of, open_file
from flar.domain import private_files, review, summaries
from flar.domain.manifest import Entry, Manifest
from flar.domain.paths import parents, within, within_any
from flar.domain.plan import PlanFragment
from flar.domain.ports import Profiles, Stores
from flar.domain.run import Run
from flar.domain.workspace import Workspace

if TYPE_CHECKING:
    from flar.adapters.review.foreign import ForeignFiles

MAX_MOUNTS = 1000
"""Further files are left to the review at exit."""


class Protected(NamedTuple):
    mounted: dict[str, Mounted]
    inherited: dict[str, Entry | None]
    notices: list[str]
    answers: AnswerCache


class OtherAgentsFiles:
    """Keeps a file that git shows from the agents that did not write it, until the user adopts it.

    It loads the rest only if there may be such a file.
    """

    def __init__(
        self,
        stores: Stores,
        path_of: Callable[[Workspace], str],
        profiles: Profiles,
        visibility: GitVisibility,
        surveys: Surveys,
    ) -> None:
        self._stores, self._path_of, self._profiles = stores, path_of, profiles
        self._visibility, self._surveys = visibility, surveys
        self._planned: dict[str, tuple[dict[str, bytes | None], PlanFragment]] = {}

    def plan(self, run: Run) -> PlanFragment:
        return self._plan(run)[1]

    def withheld(self, run: Run) -> dict[str, bytes | None]:
        """By path, the user's version, or None if the user had no such file."""
        return self._plan(run)[0]

    def covered(self, run: Run) -> list[str]:
        """With the hidden paths: git inside must leave all these alone."""
        withheld = (f"{run.workspace.root}/{path}" for path in self.withheld(run))
        return [*self._surveys.hidden(run), *withheld]

    def note(
        self, run: Run, store: SnapshotStore, listing: Manifest, changed: Collection[str]
    ) -> None:
        if changed:
            self._files().note(run, store, listing, changed)

    def adopt(self, workspace: Workspace, confirm: Callable[[list[str]], bool]) -> bool:
        """False if the user declines."""
        return not self._may_exist(workspace, True) or self._files().adopt(workspace, confirm)

    def unadopted(self, workspace: Workspace) -> list[str]:
        """Each file that some agent does not get, with its author."""
        found: list[str] = []

        def decline(files: list[str]) -> bool:
            found.extend(files)
            return False

        self.adopt(workspace, decline)
        return found

    def _plan(self, run: Run) -> tuple[dict[str, bytes | None], PlanFragment]:
        if run.id not in self._planned:
            self._planned[run.id] = {}, PlanFragment()
            if self._may_exist(run.workspace, bool(run.agent)):
                self._planned[run.id] = self._files().plan(run, self._surveys.of(run).walked)
        return self._planned[run.id]

    def _may_exist(self, workspace: Workspace, has_reader: bool) -> bool:
        is_open = bool(store_of(self._stores, workspace).open_runs())
        return is_open or (has_reader and bool(self._recorded(workspace)))

    def _recorded(self, workspace: Workspace) -> dict[str, SnapshotStore]:
        """A run that started further up, or without `--repo`, has its record in another store."""
        folders = (workspace.start, *parents(workspace.start))
        paths = {each: f"{self._path_of(Workspace.at(each))}/snapshots" for each in folders}
        # No sandbox reaches these paths, and a folder without a store costs one call.
        stores = {f: SnapshotStore(p) for f, p in paths.items() if os.path.lexists(p)}
        # In this order, since a run's review writes the record before it closes the run.
        return {
            folder: store
            for folder, store in stores.items()
            if (folder != workspace.root and store.open_runs())
            or os.path.lexists(f"{store.folder}/authors")
        }

    def _files(self) -> "ForeignFiles":
        from flar.adapters.review.foreign import ForeignFiles

        return ForeignFiles(self._stores, self._profiles, self._visibility, self._recorded)


class Protection:
    def __init__(
        self,
        finder: PlaceFinder,
        visibility: GitVisibility,
        others: Callable[[Run], dict[str, bytes | None]],
    ) -> None:
        """`others` gives the user's version of each file that another agent has written."""
        self._finder, self._visibility, self._others = finder, visibility, others

    def plan(
        self, run: Run, store: SnapshotStore, walked: Walked, hidden: Sequence[str]
    ) -> Protected:
        root, listing, private = run.workspace.root, walked.manifest, PrivateFiles(store, run)
        answers = AnswerCache(f"{store.folder}/answers")
        versions, withheld = private.versions()
        found = {
            place.real: place
            for place in self._finder.find(root, listing, answers, with_mentions=False)
            if place.real and place.role != "named" and _is_small_file(listing.entry(place.real))
        }
        bases = {path: place.base for path, place in found.items()}
        bases |= {path: "" for path in versions.keys() - bases.keys() if _has_room(listing, path)}
        closed = [*hidden, *(path for path in run.policy.ro if within(path, root)), *opened(run)]
        bases = {
            path: base
            for path, base in bases.items()
            if not within_any(f"{root}/{path}", closed) and not listing.locked_above(path)
        }
        visibility = self._visibility.of(run.workspace, bases, walked.repositories, answers=answers)
        paths = [
            path
            for path in sorted(
                bases, key=lambda path: (path not in versions, path.count("/"), path)
            )
            if review.is_private(
                found[path].role if path in found else "settings", visibility[path]
            )
        ]
        inherited = _inherited(store, run, listing, paths) | dict.fromkeys(private.placeholders())
        others = self._others(run)
        first = [path for path in others if not within_any(f"{root}/{path}", hidden)]
        mounted, notices = {}, summaries.withheld(withheld)
        for number, path in enumerate(dict.fromkeys([*first, *paths[:MAX_MOUNTS]])):
            if path in others:
                users = others[path]
            elif path in inherited:
                entry = inherited[path]
                is_file = entry and entry.kind == "file" and entry.is_copied
                users = store.contents.read(entry.digest) if entry and is_file else None
            elif (users := read_file(f"{root}/{path}")) is None and listing.entry(path):
                continue
            given = users
            if folder := versions.get(path):
                own, base = (read_file(f"{folder}/{part}/{path}") for part in ("files", "bases"))
                if own is None or (given := private_files.combine(own, base, users)) is None:
                    given = users
                    notices.append(summaries.outdated(path, f"{folder}/files/{path}"))
            if given is not None or listing.entry(path):
                given = private_files.placeholder(path) if given is None else given
                identity = None if run.policy.userns else identity_if_alone(f"{root}/{path}")
                mounted[path] = Mounted(f"{run.folder}/settings/{number}", given, users, identity)
        return Protected(mounted, inherited, notices, answers)


def opened(run: Run) -> list[str]:
    """`--rw` with a path in the project lifts the protection and the review there."""
    root = run.workspace.root
    paths = [path for path in run.policy.rw if within(path, root) and path != root]
    return [path for path in paths if not resolve_links(path)[0]]


def identity_if_alone(path: str) -> Identity | None:
    """None for a file with a second name, and where a new file could not be told from it."""
    if ROOT.kind(path) != "file":
        return None
    parent, _, name = path.rpartition("/")
    try:
        with entered(parent) as folder:
            fd = open_file(folder, name)
    except PermissionError:
        return None  # It is another user's.
    try:
        identity = identity_of(fd)
        return identity if identity[1] and os.fstat(fd).st_nlink == 1 else None
    finally:
        os.close(fd)


def _is_small_file(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "file" and entry.size <= MAX_SETTINGS


def _has_room(listing: Manifest, path: str) -> bool:
    """Whether a private version can be mounted: at most a settings folder must be made for it."""
    if entry := listing.entry(path):
        return _is_small_file(entry)
    steps = path.split("/")
    for depth, name in enumerate(steps[:-1], start=1):
        if (folder := "/".join(steps[:depth])) not in listing.folders:
            return name.startswith(".") and listing.entry(folder) is None
    return True


def _inherited(
    store: SnapshotStore, run: Run, listing: Manifest, paths: Collection[str]
) -> dict[str, Entry | None]:
    """The user's version of each file that a run which is still open may have written."""
    inherited: dict[str, Entry | None] = {}
    baselines = []
    for other in store.open_runs() if paths else ():
        try:
            launch, before = store.launch(other), store.baseline(other)
        except DamagedRecordError:
            continue  # That run's own review says so.
        if other != run.id and launch and before:
            baselines.append((before.taken, launch, {path: before.entry(path) for path in paths}))
    for _, launch, entries in sorted(baselines, key=lambda each: -each[0]):
        for path, was in entries.items():
            now, mounted = listing.entry(path), launch.mounted.get(path)
            if now and path in launch.inherited:
                inherited[path] = launch.inherited[path]
            elif now and (was is None or was.stamp != now.stamp):
                identity = mounted and mounted.identity
                if not identity or identity != identity_if_alone(f"{run.workspace.root}/{path}"):
                    inherited[path] = was
    return inherited
