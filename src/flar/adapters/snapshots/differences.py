"""What an open run has changed so far: its snapshot against a new one."""

from collections.abc import Iterator
from functools import partial

from flar.adapters.git.checkouts import Checkout
from flar.adapters.review.private import PrivateFiles
from flar.adapters.snapshots.capture import capture
from flar.adapters.snapshots.plain_git import PlainGits
from flar.adapters.snapshots.planner import with_state
from flar.adapters.snapshots.store import Launch, SnapshotStore
from flar.adapters.snapshots.walk import Walked
from flar.domain import changes
from flar.domain.changes import Change, Changes, ChangeSet
from flar.domain.manifest import Manifest
from flar.domain.paths import within_any
from flar.domain.run import Finding, Report, Run


def differences(
    run: Run,
    store: SnapshotStore,
    gits: PlainGits,
    launch: Launch,
    before: Manifest,
    walked: Walked,
    report: Report,
) -> tuple[ChangeSet, Manifest]:
    """Within the store's lock. Also returns the new snapshot."""
    root = run.workspace.root
    launch = launch._replace(checkouts=_still_the_hosts(launch, walked, root))
    after = capture(root, with_state(walked.manifest, launch, store), before, store.contents)
    if after is before:
        return ChangeSet(run.id, Changes()), after
    from flar.adapters.snapshots import git_state

    old, new = before.work_tree(), after.work_tree()
    files = Changes(_own(changes.compare(old, new), launch, PrivateFiles(store, run)))
    repositories = []
    open_git = partial(gits.open, run.workspace)
    for found in git_state.changes(open_git, store.contents, root, launch.checkouts, before, after):
        if isinstance(found, changes.RepositoryChange):
            repositories.append(found)
        else:
            where = found[0] or "the project"
            report(
                Finding(f"`flar diff` and `flar undo` leave out git's state in {where}: {found[1]}")
            )
    store.contents.commit()
    private = (each.parts([store.private])[store.private] for each in (before, after))
    changed = ChangeSet(
        id=run.id,
        files=files,
        units=changes.units(files, old, new),
        repositories=tuple(repositories),
        private=Changes(changes.compare(*private)),
        overlapped=tuple(store.overlapping(run.id)),
    )
    return changed, after


def _own(found: Iterator[Change], launch: Launch, private: PrivateFiles) -> Iterator[Change]:
    """Without flar's placeholders, and from the user's version where another run had its own."""
    placeholders = set(private.placeholders())
    for path, before, after in found:
        if path in launch.inherited or path in placeholders:
            before = launch.inherited.get(path, before)
            after = None if path in placeholders and not (before and before.is_folder) else after
            if changes.is_same(before, after):
                continue
        yield Change(path, before, after)


def _still_the_hosts(launch: Launch, walked: Walked, root: str) -> list[Checkout]:
    """A run can move a repository with its parent folder, and put another in its place."""
    now = walked.git_directories
    gone = [
        f"{root}/{path}" for path, each in launch.git_directories.items() if now.get(path) != each
    ]
    return [each for each in launch.checkouts if not within_any(each.common, gone)]
