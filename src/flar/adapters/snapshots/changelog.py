"""The recorded changes of runs and undos, for reading."""

from flar.adapters.linux.safefs import ROOT
from flar.adapters.snapshots import git_state
from flar.adapters.snapshots.differences import differences
from flar.adapters.snapshots.plain_git import GitFailedError, PlainGits
from flar.adapters.snapshots.pruning import DROPPED
from flar.adapters.snapshots.store import SnapshotStore, change_ids, load_changes, store_of
from flar.adapters.snapshots.walk import walk
from flar.domain import summaries
from flar.domain.changes import Changes, ChangeSet, RepositoryChange
from flar.domain.errors import FlarError
from flar.domain.manifest import MAX_STORE, Entry
from flar.domain.ports import Stores, Terminal
from flar.domain.run import Finding, Run
from flar.domain.snapshot_ports import Commit
from flar.domain.workspace import Workspace

MAX_COMMITS = 1000


class StoredChangeLog:
    def __init__(self, stores: Stores, gits: PlainGits, terminal: Terminal) -> None:
        self._stores, self._gits, self._terminal = stores, gits, terminal
        self._opened: dict[str, SnapshotStore] = {}

    def ids(self, run: Run) -> list[str]:
        own = [run.id] if run.id in self._store(run.workspace).open_runs() else []
        return list(dict.fromkeys((*own, *change_ids(run))))

    def changes(self, run: Run, name: str) -> ChangeSet:
        store = self._store(run.workspace)
        if name in store.open_runs():
            with store.contents.writing():
                launch, before = store.launch(name), store.baseline(name)
                if launch and before:
                    host_git = set(launch.git_directories.values())
                    walked = walk(run.workspace.root, before, host_git)
                    changed, _ = differences(
                        run, store, self._gits, launch, before, walked, self._say
                    )
                    return changed._replace(is_complete=False)
        if ROOT.stat(f"{run.folder}/{DROPPED}"):
            raise FlarError(
                f"the changes of run {run.id} were pruned, since the project's snapshots had "
                f"grown past {summaries.size(MAX_STORE)}."
            )
        return load_changes(run, name) or ChangeSet(name, Changes())

    def read(self, run: Run, entry: Entry) -> bytes:
        return self._store(run.workspace).contents.read(entry.digest)

    def commits(self, run: Run, change: RepositoryChange, old: str, new: str) -> list[Commit]:
        if not new:
            return []
        known = [old] if old else [change.tip[0], *(was for was, _ in change.refs.values())]
        wanted = "".join((f"{new}\n", *(f"^{each}\n" for each in known if each and each != new)))
        checkout = git_state.checkout_of(change, run.workspace.root)
        options = ("-z", f"--max-count={MAX_COMMITS}", "--format=%H %s", "--stdin")
        try:
            with self._gits.open(run.workspace, checkout) as git:
                lines = git("log", *options, stdin=wanted).split("\0")[:-1]
        except GitFailedError as error:
            self._terminal.say(f"cannot list the commits of {new[:12]}: {error}")
            return []
        return [Commit(*line.split(" ", 1)) for line in lines]

    def size(self, workspace: Workspace) -> tuple[int, str]:
        store = self._store(workspace)
        own = ROOT.disk_usage(store.folder) - ROOT.disk_usage(f"{store.folder}/links")
        return own + store.contents.links.size(), store.folder

    def _say(self, finding: Finding) -> None:
        self._terminal.say(finding.text)

    def _store(self, workspace: Workspace) -> SnapshotStore:
        if workspace.root not in self._opened:
            self._opened[workspace.root] = store_of(self._stores, workspace)
        return self._opened[workspace.root]
