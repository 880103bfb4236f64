"""A run's part of the plan: what is hidden and protected in the project, and its snapshot."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from flar.adapters.linux.safefs import ROOT
from flar.adapters.review.private import PrivateFiles
from flar.adapters.review.protection import Protected, Protection
from flar.adapters.snapshots import git_files
from flar.adapters.snapshots.capture import DISK_FULL, capture, uncovered
from flar.adapters.snapshots.project_folder import ProjectFolders
from flar.adapters.snapshots.store import Launch, SnapshotStore, store_of
from flar.adapters.snapshots.survey import Surveys
from flar.adapters.snapshots.walk import Walked, walk, walk_some
from flar.domain import summaries
from flar.domain.errors import SandboxError
from flar.domain.manifest import Manifest
from flar.domain.mounts import SOCKET, Layout, Mount, fresh, pin
from flar.domain.paths import within_any
from flar.domain.plan import PlanFragment, Step
from flar.domain.ports import Stores
from flar.domain.review import relative
from flar.domain.run import Run

_STALE_SECONDS = 2
_SLOW_BYTES = 1 << 30


class SnapshotPlanner:
    def __init__(
        self,
        stores: Stores,
        surveys: Surveys,
        protection: Protection,
        folders: ProjectFolders,
        say: Callable[[str], object],
    ) -> None:
        self._folders = folders
        self._stores, self._surveys, self._protection, self._say = stores, surveys, protection, say
        self._planned: set[str] = set()

    def plan(self, run: Run) -> PlanFragment:
        store, walked = store_of(self._stores, run.workspace), self._surveys.of(run).walked
        hidden = self._surveys.hidden(run)
        root, sockets = run.workspace.root, self._sockets(run, walked.manifest, hidden)
        for path in (*hidden, *sockets):
            if locked := walked.manifest.locked_above(relative(path, run.workspace.root) or ""):
                raise SandboxError(
                    f"cannot hide {path}, since {locked} is locked. Run chmod u+rx on it."
                )
        protected = self._protection.plan(run, store, walked, hidden)
        if sockets:
            protected.notices.append(summaries.sockets_covered(p[len(root) + 1 :] for p in sockets))
        private = PrivateFiles(store, run)
        launch = Launch(
            folder=run.folder,
            writer=private.name,
            privileges=private.described,
            git_directories=walked.git_directories,
            repositories=walked.repositories,
            checkouts=git_files.checkouts(self._surveys.repositories(run)),
            mounted=protected.mounted,
            inherited=protected.inherited,
            mount_points=[],
        )
        steps = [
            Step(
                "take a snapshot of the project",
                partial(self._take, run, store, launch, protected),
                "start",
            )
        ]
        if protected.mounted:
            description = "copy the project's settings that git would not show"
            steps.insert(0, Step(description, partial(self._copy_settings, run, store, launch)))
        for_hard_links = self._for_hard_links(run, store) if walked.linked else None
        self._planned.add(run.id)

        def for_layout(layout: Layout) -> PlanFragment:
            launch.mount_points.extend(filter(None, (relative(m.dest, root) for m in layout)))
            return for_hard_links(layout) if for_hard_links else PlanFragment()

        why = "obeyed unasked, and git would not show a change"
        copies = (Mount("rw", f"{root}/{p}", m.source, why) for p, m in protected.mounted.items())
        empty = (fresh("empty" if ROOT.kind(p) == "dir" else "blank", p, "--hide") for p in hidden)
        return PlanFragment(
            restrictions=(*empty, *map(pin, self._surveys.hidden_links(run))),
            covers=(*copies, *(fresh("blank", path, SOCKET) for path in sockets)),
            git_ignores=_ignore_patterns([*hidden, *sockets], root, walked),
            steps=tuple(steps),
            for_layout=for_layout,
        )

    def _sockets(self, run: Run, listing: Manifest, hidden: list[str]) -> list[str]:
        if not (found := list(listing.sockets())):
            return []
        from flar.adapters.snapshots.sockets import to_cover

        return [path for path in to_cover(run, found) if not within_any(path, hidden)]

    def _for_hard_links(self, run: Run, store: SnapshotStore) -> Callable[[Layout], PlanFragment]:
        from flar.adapters.snapshots.shared_files import SharedFiles

        shared = SharedFiles(run, store, self._surveys, self._say)
        # Only the steps of a run's first plan can change the project before it is planned again.
        return shared.plan_mounts if run.id in self._planned else shared.plan_copies

    def _copy_settings(self, run: Run, store: SnapshotStore, launch: Launch) -> None:
        with _explained(store), store.contents.writing():
            store.open(run.id, launch)
            PrivateFiles(store, run).prepare(launch.mounted)

    def _take(self, run: Run, store: SnapshotStore, launch: Launch, protected: Protected) -> None:
        root = run.workspace.root
        walked, previous, listed_at = self._surveys.of(run)
        self._surveys.release(run)
        self._folders.hold(run)
        with _explained(store), store.contents.writing():
            if not store.is_latest(previous):
                # Another run has replaced it, and may have pruned what only it needed.
                previous = store.latest()
            if time.monotonic() - listed_at > _STALE_SECONDS:
                # The user may have edited while flar waited for an answer, a fork or this lock.
                walked = walk(root, previous, set(launch.git_directories.values()))
                launch.inherited.update(dict.fromkeys(PrivateFiles(store, run).placeholders()))
            listed = with_state(walked.manifest, launch, store)
            snapshot = capture(root, listed, previous, store.contents, self._announce)
            store.open(run.id, launch)
            if snapshot is not previous:
                store.save_latest(snapshot)
            store.keep_as_baseline(run.id)
            protected.answers.save()
            gaps = list(uncovered(snapshot.work_tree()))
            for notice in (*protected.notices, *summaries.not_covered(gaps)):
                if store.is_new(notice):
                    self._say(notice)

    def _announce(self, size: int) -> None:
        if size >= _SLOW_BYTES:
            self._say(
                f"copying {summaries.size(size)} for `flar undo`. Later runs copy only changes."
            )


def _ignore_patterns(paths: list[str], root: str, walked: Walked) -> tuple[str, ...]:
    """Else `git add -A` would stage the empty file that covers each."""
    if not paths:
        return ()
    from flar.domain.authors import ignore_pattern

    tops = {top for top, is_bare in walked.repositories if not is_bare}
    inside = filter(None, (relative(path, root) for path in paths))
    return tuple(ignore_pattern(path, tops) for path in inside)


def with_state(tree: Manifest, launch: Launch, store: SnapshotStore) -> Manifest:
    """The work tree's listing, with those of git's state and the private files."""
    state = git_files.list_state(launch.checkouts) | walk_some(store.private, lambda path: True)
    return tree._replace(folders=tree.folders | state)


@contextmanager
def _explained(store: SnapshotStore) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = (
            f"Make room for {store.folder}, or run `flar forget`."
            if error.errno in DISK_FULL
            else "Check that file, and run flar again."
        )
        where = f" ({error.filename})" if error.filename else ""
        raise SandboxError(f"cannot take a snapshot: {error.strerror}{where}. {remedy}") from None
