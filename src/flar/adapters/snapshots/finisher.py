"""The end of a run: the review, the record of its changes, and what the user must know."""

from collections.abc import Iterator
from itertools import chain

from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.review.private import PrivateFiles
from flar.adapters.review.review import Reviewer, save_copies
from flar.adapters.snapshots.differences import differences
from flar.adapters.snapshots.plain_git import PlainGits
from flar.adapters.snapshots.project_folder import ProjectFolders
from flar.adapters.snapshots.pruning import prune_if_due
from flar.adapters.snapshots.records import DamagedRecordError
from flar.adapters.snapshots.store import Launch, SnapshotStore, save_changes, store_of
from flar.domain import review, summaries
from flar.domain.changes import Changes, ChangeSet
from flar.domain.paths import within
from flar.domain.ports import Runs, Stores
from flar.domain.run import Finding, Report, Run
from flar.domain.workspace import Workspace


class SnapshotFinisher:
    def __init__(
        self,
        stores: Stores,
        runs: Runs,
        gits: PlainGits,
        reviewer: Reviewer,
        folders: ProjectFolders,
    ) -> None:
        self._folders = folders
        self._stores, self._runs, self._gits, self._reviewer = stores, runs, gits, reviewer

    def finish(self, run: Run, report: Report) -> None:
        store = store_of(self._stores, run.workspace)
        if run.id not in store.open_runs():
            return
        launched_in = run.workspace
        if moved := self._folders.moved_to(run):
            run = run._replace(workspace=Workspace.at(moved))
            report(Finding(_moved(launched_in.root, moved)))
        with store.contents.writing():
            if store.open_runs() == [run.id]:
                PrivateFiles(store, run).remove_placeholders()
            launch, changed = self._record(run, store, bool(moved), report)
            if launch and not ROOT.kind(run.workspace.root):
                remedy = f"`flar undo --run {run.id}`, in a new folder there, restores its files."
                report(Finding(f"the project was moved or deleted, and not reviewed. {remedy}"))
            elif launch and not changed.is_empty:
                for text in self._warnings(run, store, launch, changed):
                    report(Finding(text))
                report(Finding(summaries.at_exit(changed, run.workspace), routine=True))
            del changed
            store.close(run.id)
            if not store.open_runs():
                store.contents.links.release()
            prune_if_due(store, lambda: self._runs.all(launched_in))

    def _record(
        self, run: Run, store: SnapshotStore, is_moved: bool, report: Report
    ) -> tuple[Launch | None, ChangeSet]:
        """The snapshots are large, so only the changes outlast this."""
        try:
            launch, before = store.launch(run.id), store.baseline(run.id)
        except DamagedRecordError as error:
            launch = before = None
            report(Finding(f"{error} So this run was not reviewed, and cannot be undone."))
        if not (launch and before):
            # The agent never started.
            return None, ChangeSet(run.id, Changes())
        if is_moved:
            launch = launch._replace(checkouts=[])  # They are known by their old paths.
        # The review comes first: it must be done even if the disk has no room for the rest.
        walked = self._reviewer.review(run, store, launch, before, report)
        save_copies(run, store, launch, report)
        if walked.linked and run.kind != "gate":
            from flar.adapters.snapshots.shared_files import report_new_links

            report_new_links(run, store, before, walked, report)
        changed, after = differences(run, store, self._gits, launch, before, walked, report)
        if not changed.is_empty:
            from flar.adapters.snapshots.syncing import sync_changes

            for change in changed.files:
                if change.rests_on_link:
                    store.contents.links.keep(change.sides[0])
            save_changes(run, changed)
            sync_changes(store, run, changed.id)
        if after is not before:
            store.save_latest(after)
        return launch, changed

    def _warnings(
        self, run: Run, store: SnapshotStore, launch: Launch, changed: ChangeSet
    ) -> Iterator[str]:
        from flar.adapters.snapshots.losses import Losses

        root = run.workspace.root
        links, programs, unread, unsaved = [], [], [], []
        held, new_units = 0, set()
        for change in changed.files:
            path, was, now = change
            if was and was.kind == "file" and was.area == "work":
                if change.rests_on_link and store.contents.links.find(was):
                    held += was.size
                elif not (was.is_copied and store.contents.has(was.digest)):
                    unsaved.append(path)
            if now is None:
                continue
            if was is None and path in changed.units:
                new_units.add(path)
            if now.area == "unread":
                unread.append(path)
            elif now.kind == "link" and review.is_link_of_note(path, now.area):
                if not within(end := resolve_links(f"{root}/{path}")[1], root):
                    links.append(f"{path} -> {end}")
            if now.area == "rebuildable" and review.is_start_up(path) and not now.is_folder:
                programs += [] if changed.unit_of(path) in new_units else [path]
        if unread:
            yield summaries.unchecked(unread)
        if links:
            yield f"new links lead out of the project: {summaries.names(links)}"
        if programs:
            yield f"changed installed programs or start-up files: {summaries.names(programs)}"
        losses = Losses(self._gits, run.workspace, store.contents)
        commits = (each for change in changed.repositories for each in losses.commits(change))
        if lost := summaries.names(chain(commits, losses.files(changed, launch.checkouts))):
            flag = " --repo" if root != run.workspace.start else ""
            remedy = f"`flar undo{flag} --run {run.id}` can."
            yield f"deleted or overwrote what git cannot bring back: {lost}. {remedy}"
        if held:
            yield (
                f"{summaries.size(held)} of large files stay on the disk for `flar undo`, "
                "until the run is pruned or you run `flar forget`."
            )
        if unsaved:
            yield f"changed or deleted what the snapshot has no copy of: {summaries.names(unsaved)}"


def _moved(old: str, new: str) -> str:
    import shlex

    return (
        f"the project was moved to {new}. After `flar seed --moved-from {shlex.quote(old)}` there, "
        "`flar undo` can take back the run's changes to its files, but not those to git's state."
    )
