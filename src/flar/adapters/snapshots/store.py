"""Where a project's snapshots are kept. docs/undo.md describes the layout."""

import hashlib
import os
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from flar.adapters.git.checkouts import Checkout
from flar.adapters.linux.safefs import ROOT
from flar.adapters.snapshots import records
from flar.adapters.snapshots.contents import Contents
from flar.adapters.snapshots.walk import Identity
from flar.domain.manifest import Entry, Manifest
from flar.domain.ports import Stores
from flar.domain.run import Run
from flar.domain.workspace import Workspace

if TYPE_CHECKING:
    from flar.domain.changes import ChangeSet

_MAX_REMEMBERED = 1000


class Mounted(NamedTuple):
    """A project file over which the sandbox has a copy of its own."""

    source: str
    given: bytes
    users: bytes | None
    identity: Identity | None
    """Of the host's file, if the mount is the only way to it."""


class Launch(NamedTuple):
    """What the review needs to know of a run's start, besides its snapshot."""

    folder: str
    """The run's."""
    writer: str
    """Runs with the same one may use each other's private files."""
    privileges: bytes
    git_directories: dict[str, Identity] = {}
    repositories: list[tuple[str, bool]] = []
    checkouts: list[Checkout] = []
    mounted: dict[str, Mounted] = {}
    inherited: dict[str, Entry | None] = {}
    """The user's version, where the snapshot has a placeholder or another live run's file."""
    mount_points: list[str] = []
    """In the project, from its top."""


class SnapshotStore:
    def __init__(self, folder: str) -> None:
        self.folder, self.private = folder, f"{folder}/private"
        self.contents = Contents(folder)

    def latest(self) -> Manifest:
        try:
            return records.load_manifest(f"{self.folder}/latest") or Manifest({})
        except records.DamagedRecordError:
            # It only saves reading unchanged files again.
            return Manifest({})

    def is_latest(self, snapshot: Manifest) -> bool:
        return bool(records.load_cache(f"{self.folder}/latest") == snapshot[1:])

    def save_latest(self, snapshot: Manifest) -> None:
        records.save_manifest(f"{self.folder}/latest", snapshot)

    def is_new(self, text: str) -> bool:
        """True the first time for each text, so that a notice is given once."""
        digest = hashlib.sha256(os.fsencode(text)).digest()[:8]
        known = records.load_cache(f"{self.folder}/said") or []
        if digest not in known:
            records.save(f"{self.folder}/said", [*known[-_MAX_REMEMBERED:], digest])
        return digest not in known

    # Runs that have not been reviewed yet

    def open_runs(self) -> list[str]:
        return [name for name, _ in ROOT.entries(f"{self.folder}/open")]

    def open(self, run_id: str, launch: Launch) -> None:
        """Within `contents.writing()`."""
        others = [each for each in self.open_runs() if each != run_id]
        head = (
            *launch[:5],
            [tuple(each) for each in launch.checkouts],
            {path: tuple(each) for path, each in launch.mounted.items()},
            {path: each and tuple(each) for path, each in launch.inherited.items()},
            launch.mount_points,
        )
        records.save(self._open(run_id, "launch"), head)
        for other in others:
            known = records.load_cache(self._open(other, "launch"))
            if known and not ROOT.stat(known[0]):
                # The user has given that run up.
                self.close(other)
                continue
            ROOT.touch(self._open(other, f"with/{run_id}/{launch.writer}"))
            ROOT.touch(self._open(run_id, f"with/{other}/{known[1] if known else 'unknown'}"))

    def launch(self, run_id: str) -> Launch | None:
        if (record := records.load(self._open(run_id, "launch"))) is None:
            return None
        *plain, checkouts, mounted, inherited = record[0][:8]
        return Launch._make(
            (
                *plain,
                [Checkout(*each) for each in checkouts],
                {path: Mounted(*each) for path, each in mounted.items()},
                {path: each and Entry(*each) for path, each in inherited.items()},
                *(record[0][8:] or [[]]),  # Earlier records have no mount points.
            )
        )

    def mount_points(self) -> set[str]:
        """Those of all open runs. Within `contents.writing()`, no run adds any."""
        found: set[str] = set()
        for run_id in self.open_runs():
            # A power cut did that, so the run is not live.
            with suppress(records.DamagedRecordError):
                if launch := self.launch(run_id):
                    found.update(launch.mount_points)
        return found

    def overlapping(self, run_id: str) -> dict[str, str]:
        """The runs that were open at the same time, each with its `Launch.writer`."""
        with ROOT.sub(self._open(run_id, "")) as folder:
            return dict(path.split("/")[1:] for path in folder.glob("with/*/*"))

    def keep_as_baseline(self, run_id: str) -> None:
        records.share(f"{self.folder}/latest", self._open(run_id, "before"))

    def replace_baseline(self, run_id: str, snapshot: Manifest) -> None:
        records.save_manifest(self._open(run_id, "before"), snapshot)

    def baseline(self, run_id: str) -> Manifest | None:
        return records.load_manifest(self._open(run_id, "before"))

    def close(self, run_id: str) -> None:
        ROOT.unlink(self._open(run_id, "launch"))
        ROOT.remove(self._open(run_id, ""))

    def _open(self, run_id: str, name: str) -> str:
        return f"{self.folder}/open/{run_id}/{name}".rstrip("/")


def store_of(stores: Stores, workspace: Workspace) -> SnapshotStore:
    return SnapshotStore(f"{stores.of(None, workspace).path}/snapshots")


def change_ids(run: Run) -> list[str]:
    """The run's own, if it changed anything, and then those of its undos: `ID.1`, `ID.2`."""
    names = [name for name, _ in ROOT.entries(f"{run.folder}/changes") if ".flar-" not in name]
    return sorted(names, key=lambda name: (len(name), name))


def save_changes(run: Run, changed: "ChangeSet") -> None:
    repositories = [(*each[:-1], list(each.files.rows())) for each in changed.repositories]
    head = (changed.id, changed.units, repositories, list(changed.private.rows()), *changed[5:])
    records.save(
        f"{run.folder}/changes/{changed.id}", head, changed.files.rows(), len(changed.files)
    )


def load_changes(run: Run, name: str) -> "ChangeSet | None":
    from flar.domain.changes import Changes, ChangeSet, RepositoryChange

    files = Changes()
    if (record := records.load(f"{run.folder}/changes/{name}", files.extend)) is None:
        return None
    own_id, units, repositories, private, *rest = record[0]
    return ChangeSet._make(
        (
            own_id,
            files,
            units,
            tuple(RepositoryChange._make((*r[:-1], Changes.of_rows(r[-1]))) for r in repositories),
            Changes.of_rows(private),
            *rest,
        )
    )
