"""Writes snapshots and changes through to the disk, where that keeps nobody waiting long."""

import os
from contextlib import suppress

from flar.adapters.linux.safefs import ROOT
from flar.adapters.snapshots.store import SnapshotStore, store_of
from flar.domain.ports import Stores
from flar.domain.run import Run


def sync_snapshot(stores: Stores, run: Run) -> None:
    """While the run is live."""
    store = store_of(stores, run.workspace)
    own = f"{store.folder}/open/{run.id}"
    # A disk that fails here must not end the run. Copies that were not synced are checked later.
    with suppress(OSError):
        store.contents.sync(
            (f"{own}/launch", f"{own}/before", own, os.path.dirname(own), store.folder)
        )


def sync_changes(store: SnapshotStore, run: Run, name: str) -> None:
    """Before the last other copy of what they hold is given up."""
    folder = f"{run.folder}/changes"
    # The review has written these, and a private file may be the user's own work.
    kept = (each for top in (store.private, f"{store.folder}/authors") for each in ROOT.walk(top))
    store.contents.sync((f"{folder}/{name}", folder, run.folder, store.folder))
    for path in (path for path, kind in kept if kind == "file"):
        # A run can choose the mode of a file that is set aside.
        with suppress(PermissionError), ROOT.open(path) as file:
            os.fsync(file.fileno())
