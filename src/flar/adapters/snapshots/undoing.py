"""Plans an undo from what is on disk, and applies it. The caller keeps runs from starting."""

from collections.abc import Collection, Iterable

from flar.adapters.linux.safefs import ROOT
from flar.adapters.snapshots import git_files, git_state
from flar.adapters.snapshots.plain_git import GitFailedError, PlainGit, PlainGits
from flar.adapters.snapshots.restoring import RestorableTree
from flar.adapters.snapshots.store import (
    SnapshotStore,
    change_ids,
    load_changes,
    save_changes,
    store_of,
)
from flar.adapters.snapshots.syncing import sync_changes
from flar.domain import summaries, undo
from flar.domain.changes import Change, Changes, ChangeSet, RepositoryChange, private_path
from flar.domain.manifest import join
from flar.domain.ports import Stores
from flar.domain.run import Run
from flar.domain.undo import Reason, UndoPlan

Left = list[tuple[str, Reason]]


class SnapshotUndoer:
    def __init__(self, stores: Stores, gits: PlainGits) -> None:
        self._stores, self._gits = stores, gits

    def plan(self, run: Run, changed: ChangeSet, paths: Collection[str]) -> UndoPlan:
        store = store_of(self._stores, run.workspace)
        if paths:
            private = {
                c.path for c in changed.private if undo.is_chosen(private_path(c.path), paths)
            }
            files = undo.select(changed.files, paths)
            changed = changed._replace(
                files=files, repositories=(), private=undo.select(changed.private, private)
            )
        earlier = _interrupted(run, changed.id)
        half_done = earlier or ChangeSet("", Changes())
        plan = undo.plan_files(
            changed, RestorableTree(run.workspace.root, store.contents), _folders(half_done.files)
        )
        private_steps, left = _plan_part(changed.private, store.private, store, half_done.private)
        left = [*plan.left, *((f"the private {private_path(p) or p}", why) for p, why in left)]
        repositories = []
        for change in changed.repositories:
            steps, own = self._plan_repository(run, store, change)
            left += (
                (f"{name} in {change.path}" if change.path else name, why) for name, why in own
            )
            if steps and not steps.is_empty:
                repositories.append(steps)
        undos = [name for name in change_ids(run) if name != run.id]
        record = ChangeSet(
            id=earlier.id if earlier else f"{run.id}.{len(undos) + 1}",
            files=plan.steps.files,
            units=changed.units,
            repositories=tuple(repositories),
            private=private_steps,
            undoes=changed.id,
        )
        return UndoPlan(record, left, plan.reinstall)

    def apply(self, run: Run, steps: ChangeSet) -> list[tuple[str, str]]:
        store, root = store_of(self._stores, run.workspace), run.workspace.root
        with store.contents.writing():
            repositories = tuple(self._with_index(run, store, each) for each in steps.repositories)
            store.contents.commit()
            record = undo.merged(
                _interrupted(run, steps.undoes), steps._replace(repositories=repositories)
            )
            save_changes(run, record._replace(is_complete=False))
            sync_changes(store, run, record.id)
            failed = RestorableTree(root, store.contents).apply(steps.files)
            failed += RestorableTree(store.private, store.contents).apply(steps.private)
            for each in repositories:
                try:
                    with self._gits.open(run.workspace, git_state.checkout_of(each, root)) as git:
                        git_state.apply(git, store.contents, each)
                    failed += RestorableTree(each.gitdir, store.contents).apply(each.files)
                except GitFailedError as error:
                    failed.append((join(each.path, ".git"), str(error)))
            if not failed:
                save_changes(run, record)
                sync_changes(store, run, record.id)
        return failed

    def _plan_repository(
        self, run: Run, store: SnapshotStore, change: RepositoryChange
    ) -> tuple[RepositoryChange | None, Left]:
        root = run.workspace.root
        if not ROOT.stat(f"{change.gitdir}/HEAD"):
            return None, [("git's state", "changed since")]
        checkout = git_state.checkout_of(change, root)
        with self._gits.open(run.workspace, checkout) as git:
            in_use = git_state.branches_in_use(change, git, root)
            wanted = (
                change.tip[0],
                *(old for old, _ in change.refs.values()),
                *dict(change.stash[0]),
            )
            steps, left = undo.plan_repository(
                change, git_state.read(git), in_use, git_state.missing(git, wanted)
            )
            if steps.staged[0] != steps.staged[1] and self._lacks_objects(run, store, change, git):
                steps = steps._replace(staged=(steps.staged[0], steps.staged[0]))
                left.append(("the index", "no copy"))
        files, own = _plan_part(steps.files, change.gitdir, store, steps.files)
        steps = steps._replace(index_files=(b"", change.index_files[0]), files=files)
        return steps, [(summaries.label(name), why) for name, why in (*left, *own)]

    def _lacks_objects(
        self, run: Run, store: SnapshotStore, change: RepositoryChange, git: PlainGit
    ) -> bool:
        """Whether `git gc` has deleted what was only staged."""
        if not change.index_files[0]:
            return False
        checkout = git_state.checkout_of(change, run.workspace.root)
        with self._gits.open(run.workspace, checkout, is_copy=True) as copy:
            ROOT.write(f"{copy.scratch}/index", store.contents.read(change.index_files[0]))
            needed = git_state.staged_objects(copy) - git_state.staged_objects(git)
        return bool(git_state.missing(git, sorted(needed)))

    def _with_index(
        self, run: Run, store: SnapshotStore, steps: RepositoryChange
    ) -> RepositoryChange:
        """With the index as it is now, so that the undo can be undone."""
        if steps.staged[0] == steps.staged[1]:
            return steps._replace(index_files=(b"", b""))
        checkout = git_state.checkout_of(steps, run.workspace.root)
        with self._gits.open(run.workspace, checkout, is_copy=True) as copy:
            for name, kind in ROOT.entries(steps.gitdir):
                if kind == "file" and git_files.is_index(name):
                    ROOT.copy(f"{steps.gitdir}/{name}", ROOT, f"{copy.scratch}/{name}")
            now = git_state.store_index(copy, store.contents)
        return steps._replace(index_files=(now, steps.index_files[1]))


def _plan_part(
    changes: Changes, root: str, store: SnapshotStore, half_done: Changes
) -> tuple[Changes, Left]:
    plan = undo.plan_files(
        ChangeSet("", changes), RestorableTree(root, store.contents), _folders(half_done)
    )
    return plan.steps.files, plan.left


def _interrupted(run: Run, target: str) -> ChangeSet | None:
    undos = [name for name in change_ids(run) if name != run.id]
    last = load_changes(run, undos[-1]) if undos else None
    return last if last and last.undoes == target and not last.is_complete else None


def _folders(steps: Iterable[Change]) -> set[str]:
    """Only a step with a folder takes more than one system call, and can be left half done."""
    return {step.path for step in steps if any(side.is_folder for side in step.sides)}
