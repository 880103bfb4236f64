"""Run records, in the project's store. docs/runs.md describes the layout.

A run has two locks. Only its supervisor holds the record lock on its marker, since a forked child
does not inherit one: that says whether the run is live. The supervisor and all of its children
hold the flock on its folder: whoever takes a run over waits for that.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from flar.adapters.linux.safefs import ROOT
from flar.adapters.parsing.validation import plain
from flar.adapters.state.record import RECORD, RunRecord, load
from flar.adapters.state.store import FolderStore, FolderStores
from flar.domain import run as runs
from flar.domain.run import Run
from flar.domain.workspace import Workspace

RUNS, UNFINISHED = "runs", "unfinished"


def new_folder(store: FolderStore, started: float) -> tuple[str, str]:
    """An id and a folder. Folders sort in the order of their runs, even if the clock steps back."""
    last = max(map(_milliseconds, _names(store, RUNS)), default=0)
    id = os.urandom(4).hex()
    return id, f"{store.path}/{RUNS}/{max(int(started * 1000), last + 1):015}-{id}"


def marker_of(folder: str) -> str:
    runs_folder, name = os.path.split(folder)
    return f"{os.path.dirname(runs_folder)}/{UNFINISHED}/{name}"


def write_record(run: Run) -> None:
    ROOT.write(f"{run.folder}/{RECORD}", json.dumps(plain(runs.for_the_record(run))).encode())


class RunRecords:
    def __init__(self, stores: FolderStores) -> None:
        self._stores = stores
        self._own: set[str] = set()
        """Closing any descriptor of a file drops this process's record lock on it."""

    def allocate(self, workspace: Workspace) -> tuple[str, str]:
        return new_folder(self._stores.of(None, workspace), time.time())

    def all(self, workspace: Workspace) -> list[Run]:
        store = self._stores.of(None, workspace)
        return self._loaded(store, _names(store, RUNS), workspace)

    def unfinished(self, workspace: Workspace) -> list[Run]:
        store = self._stores.of(None, workspace)
        return self._loaded(store, _names(store, UNFINISHED), workspace)

    def is_live(self, run: Run) -> bool:
        if run.folder in self._own:
            return True
        try:
            with open(marker_of(run.folder), "rb") as marker:
                fcntl.lockf(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    @contextmanager
    def create(self, run: Run) -> Iterator[RunRecord]:
        run = run._replace(started=time.time())
        ROOT.make_folder(run.folder)
        with _locked(run.folder), open(f"{run.folder}/marker", "xb") as marker:
            fcntl.lockf(marker, fcntl.LOCK_EX)
            write_record(run)
            with RunRecord(run, marker_of(run.folder)) as record:
                # The run exists from this rename on, and is live already.
                ROOT.move(marker.name, ROOT, marker_of(run.folder))
                self._own.add(run.folder)
                try:
                    yield record
                finally:
                    self._own.remove(run.folder)

    def abandoned(self, workspace: Workspace) -> Iterator[RunRecord]:
        """Each unfinished run that has no supervisor, oldest first, locked until the next."""
        for run in reversed(self.unfinished(workspace)):
            if self.is_live(run):
                continue
            with _locked(run.folder) as exists:
                # Another process may have finished it while this one waited.
                if exists and ROOT.kind(marker := marker_of(run.folder)):
                    with RunRecord(load(run.folder, workspace) or run, marker) as record:
                        yield record

    def prune(self, workspace: Workspace) -> None:
        store, now = self._stores.of(None, workspace), time.time()
        for newer, name in enumerate(_names(store, RUNS)):
            if runs.is_expired(newer, _milliseconds(name) / 1000, now):
                with _locked(folder := f"{store.path}/{RUNS}/{name}", wait=False) as is_free:
                    if is_free and not ROOT.kind(marker_of(folder)):
                        ROOT.remove(folder)

    def _loaded(self, store: FolderStore, names: list[str], workspace: Workspace) -> list[Run]:
        found = (load(f"{store.path}/{RUNS}/{name}", workspace) for name in names)
        # A launch that was killed before it made its marker has left a record of no run.
        return [run for run in found if run and not ROOT.kind(f"{run.folder}/marker")]


def _names(store: FolderStore, folder: str) -> list[str]:
    """Newest first."""
    names = (name for name, _ in ROOT.entries(f"{store.path}/{folder}"))
    return sorted((name for name in names if name[15:16] == "-"), reverse=True)


def _milliseconds(name: str) -> int:
    return int(name[:15])


@contextmanager
def _locked(folder: str, wait: bool = True) -> Iterator[bool]:
    """False if the folder is gone or, without `wait`, locked."""
    fd = -1
    try:
        try:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except (BlockingIOError, FileNotFoundError):
            yield False
        else:
            yield True
    finally:
        if fd >= 0:
            os.close(fd)
