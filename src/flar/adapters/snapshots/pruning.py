"""Deletes the contents that no snapshot and no kept run needs."""

import time
from collections.abc import Callable, Iterator, Sequence

from flar.adapters.linux.safefs import ROOT
from flar.adapters.snapshots import records
from flar.adapters.snapshots.contents import DISK_FULL
from flar.adapters.snapshots.store import SnapshotStore, change_ids, load_changes
from flar.domain import manifest
from flar.domain.manifest import DIGEST_SIZE, Manifest
from flar.domain.run import Run

DROPPED = "changes-dropped"
_INTERVAL_SECONDS = 24 * 3600
_GROWTH = 256 << 20
_MORE_PACKS = 50


def prune_if_due(store: SnapshotStore, runs: Callable[[], Sequence[Run]]) -> None:
    """Within the store's lock. It is due daily, and when the store has grown by half."""
    contents, path = store.contents, f"{store.folder}/pruned"
    if last := records.load_cache(path):
        when, size, packs = last
        limit = min(size * 1.5 + _GROWTH, manifest.MAX_STORE)
        is_large = (number := contents.count_packs()) > packs + _MORE_PACKS or (
            number != packs and contents.size() > limit
        )
        if not is_large and abs(time.time() - when) < _INTERVAL_SECONDS:
            return
    try:
        if last:
            prune(store, runs())
        records.save(path, (time.time(), contents.size(), contents.count_packs()))
    except OSError as error:
        # Packs that were wholly unused are gone by now. The rest waits for the next run.
        if error.errno not in DISK_FULL:
            raise


def prune(store: SnapshotStore, runs: Sequence[Run]) -> None:
    """`runs` are newest first. Past the limit, the oldest lose their changes. One always stays."""
    kept = [run for run in runs if change_ids(run)]
    while True:
        store.contents.keep_only(_needed(store, kept))
        if len(kept) <= 1 or store.contents.size() <= manifest.MAX_STORE:
            return
        for _ in range(max(1, len(kept) // 4)):
            oldest = kept.pop()
            ROOT.remove(f"{oldest.folder}/changes")
            ROOT.touch(f"{oldest.folder}/{DROPPED}")


def _needed(store: SnapshotStore, runs: Sequence[Run]) -> Iterator[bytes]:
    """A damaged record needs nothing: nobody can read it."""
    yield from _digests(store.latest())
    for run_id in store.open_runs():
        try:
            launch, before = store.launch(run_id), store.baseline(run_id)
        except records.DamagedRecordError:
            continue
        if launch and not ROOT.stat(launch.folder):
            store.close(run_id)
        elif launch and before:
            yield from _digests(before)
            yield from (entry.digest for entry in launch.inherited.values() if entry)
    for run, name in [(each, name) for each in runs for name in change_ids(each)]:
        try:
            changed = load_changes(run, name)
        except records.DamagedRecordError:
            continue
        if changed:
            yield from (
                digest for each in changed.repositories for digest in each.index_files if digest
            )
            lists = (changed.files, changed.private, *(each.files for each in changed.repositories))
            yield from (side.digest for each in lists for change in each for side in change.sides)


def _digests(snapshot: Manifest) -> Iterator[bytes]:
    for folder in snapshot.folders.values():
        packed = folder.digests
        yield from (packed[at : at + DIGEST_SIZE] for at in range(0, len(packed), DIGEST_SIZE))
