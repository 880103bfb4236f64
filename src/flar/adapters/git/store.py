"""A project's private git state: where its parts lie, its lock, and the runs that use it."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from flar.adapters.linux.safefs import ROOT
from flar.domain.gitlayout import GitLayout
from flar.domain.ports import Stores
from flar.domain.run import Run
from flar.domain.workspace import Workspace

ORIGINAL = "original"
"""In a repository's folder: the path on the host."""
_LAYOUT = "git.json"
_ENDED = ".ended"
_MAX_LAYOUT = 1 << 28


def key_of(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def bases_of(folder: str, area: str) -> str:
    """In a repository's folder: a checkout's `host` and `private` index when last compared."""
    return f"{folder}/indexes/{key_of(area)}"


def layout_of(run: Run) -> GitLayout | None:
    """None if the run ended before git was prepared for it."""
    return _read(f"{run.folder}/{_LAYOUT}")


def _read(path: str) -> GitLayout | None:
    raw = ROOT.read_or_none(path, _MAX_LAYOUT)
    # A power cut can leave a file that was just written empty.
    return GitLayout.from_record(json.loads(raw)) if raw else None


class GitStore:
    def __init__(self, stores: Stores, workspace: Workspace) -> None:
        self.path = f"{stores.of(None, workspace).path}/git"
        self._runs = f"{self.path}/runs"
        self._layouts: dict[str, GitLayout | None] = {}

    def folder_for(self, path: str, gate: Run | None = None) -> str:
        """Holds the private copy of a git directory or a folder. A gate's goes with the gate."""
        return f"{gate.folder}/git/{key_of(path)}" if gate else f"{self.path}/{key_of(path)}"

    def prune(self, in_use: Iterable[str]) -> None:
        """Deletes the copies of what the user has deleted, unless objects are still to go out."""
        keys = set(map(key_of, in_use))
        for name, _ in ROOT.entries(self.path):
            folder = f"{self.path}/{name}"
            path = None if name in keys else ROOT.read_or_none(f"{folder}/{ORIGINAL}", 1 << 16)
            if path and not os.path.lexists(path):
                objects = ROOT.walk(f"{folder}/private/objects", 2)
                if all(kind != "file" or "/info/" in each for each, kind in objects):
                    ROOT.remove(folder)

    @contextmanager
    def locked(self) -> Iterator[None]:
        os.makedirs(self._runs, 0o700, exist_ok=True)
        fd = os.open(self._runs, os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)
            os.close(fd)

    def enrol(self, run: Run, layout: GitLayout) -> None:
        encoded = _encoded(layout)
        ROOT.write(f"{run.folder}/{_LAYOUT}", encoded)
        ROOT.write(f"{self._runs}/{run.id}", encoded)

    def mark_ended(self, run: Run) -> None:
        if ROOT.kind(f"{self._runs}/{run.id}"):
            os.rename(f"{self._runs}/{run.id}", f"{self._runs}/{run.id}{_ENDED}")

    def leave(self, layout: GitLayout, instead_of: Run | None = None) -> str:
        """Notes what is to be done when the project's last sandbox has ended. Returns its name."""
        encoded = _encoded(layout._replace(masks=(), withheld=()))
        name = hashlib.sha256(encoded).hexdigest()[:32] + _ENDED
        ROOT.write(f"{self._runs}/{name}", encoded)
        if instead_of:
            ROOT.unlink(f"{self._runs}/{instead_of.id}{_ENDED}")
        return name

    def live(self) -> list[GitLayout]:
        """Of the runs whose sandbox may still exist."""
        return self._listed(ended=False)

    def ended(self) -> list[GitLayout]:
        """Of the runs that left something for when the project's last sandbox has ended."""
        return self._listed(ended=True)

    def clear_ended(self, left: Iterable[GitLayout]) -> None:
        kept = set(map(self.leave, left))
        for name, _ in ROOT.entries(self._runs):
            if name not in kept:
                ROOT.unlink(f"{self._runs}/{name}")

    def _listed(self, ended: bool) -> list[GitLayout]:
        names = [name for name, _ in ROOT.entries(self._runs) if ".flar-draft-" not in name]
        names = [name for name in names if name.endswith(_ENDED) == ended]
        for name in names:
            if name not in self._layouts:
                self._layouts[name] = _read(f"{self._runs}/{name}")
        return [layout for name in names if (layout := self._layouts[name])]


def _encoded(layout: GitLayout) -> bytes:
    return json.dumps(layout._asdict()).encode()
