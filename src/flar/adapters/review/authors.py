"""The record of who wrote each version of the settings files that git shows."""

import hashlib
import os
from collections.abc import Iterable, Mapping

from flar.adapters.review.places import MAX_SETTINGS, read_file
from flar.adapters.review.protection import identity_if_alone
from flar.adapters.snapshots import records
from flar.adapters.snapshots.store import Launch, SnapshotStore
from flar.domain import authors
from flar.domain.authors import Version, Versions
from flar.domain.changes import is_same
from flar.domain.errors import FlarError
from flar.domain.manifest import Manifest, join
from flar.domain.review import Place, relative


class Authors:
    """What is noted stays in memory until `save`."""

    def __init__(self, store: SnapshotStore, root: str) -> None:
        self._store, self._root = store, root
        self._unsaved: dict[str, Versions] = {}

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def version(self, name: str, content: bytes | None) -> Version | None:
        return self._versions(name).get(authors.key_of(content))

    def open_runs(self, places: list[Place]) -> list["OpenRun"]:
        """Those that have not been reviewed, oldest first."""
        runs = []
        for id in self._store.open_runs() if places else ():
            try:
                launch, before = self._store.launch(id), self._store.baseline(id)
            except records.DamagedRecordError:
                continue  # That run's own review says so.
            if launch and before:
                runs.append(OpenRun(id, launch, before))
        return sorted(runs, key=lambda run: run.before.taken)

    def note(
        self, runs: Iterable["OpenRun"], place: Place, listing: Manifest, readers: set[str]
    ) -> None:
        """`readers` are the agents that obey the place."""
        known = versions = self._versions(place.name)
        now = read_file(f"{self._root}/{place.real}")
        for run in runs:
            if run.has_changed(self._root, place, listing):
                was, others = self._earlier(run, place, listing), self._store.overlapping(run.id)
                versions = authors.after_change(versions, was, now, run.author, run.id, others)
        # Nothing is kept of an agent's work on files that no other agent obeys.
        if versions != known and authors.is_withheld(versions[authors.key_of(now)], readers):
            self._unsaved[place.name] = versions

    def note_from(self, root: str, listing: Manifest, readers: Mapping[Place, set[str]]) -> None:
        """What the open runs here have changed in a project at `root`, above or below this one."""

        def moved(path: str | None) -> str | None:
            return relative(join(root, path or "").rstrip("/"), self._root)

        if not (runs := self.open_runs(list(readers))):
            return
        folders = ((moved(path), folder) for path, folder in listing.folders.items())
        listing = Manifest({path: folder for path, folder in folders if path is not None})
        for place, agents in readers.items():
            if (name := moved(place.name)) and (real := moved(place.real)):
                links = tuple(filter(None, map(moved, place.links)))
                self.note(runs, place._replace(name=name, links=links, real=real), listing, agents)

    def adopt(self, name: str, content: bytes | None) -> None:
        self._unsaved[name] = {**self._versions(name), authors.key_of(content): authors.ADOPTED}

    def save(self) -> None:
        """Within the store's lock. What another process has noted meanwhile stays."""
        for name, versions in self._unsaved.items():
            stored = self._load(name)
            adopted = {key: each for key, each in stored.items() if each == authors.ADOPTED}
            merged = {**stored, **versions, **adopted}
            records.save(self._path(name), {key: tuple(each) for key, each in merged.items()})
        self._unsaved = {}

    def _earlier(self, run: "OpenRun", place: Place, listing: Manifest) -> bytes | None:
        entry = run.before.entry(place.name)
        if not (entry and entry.kind == "file"):
            if any(not is_same(run.before.entry(p), listing.entry(p)) for p in place.links):
                return None
            entry = run.before.entry(place.real or "")
        if entry and entry.kind == "file" and entry.is_copied and entry.size <= MAX_SETTINGS:
            if self._store.contents.has(entry.digest):
                return self._store.contents.read(entry.digest)
        return None

    def _versions(self, name: str) -> Versions:
        return self._unsaved.get(name) or self._load(name)

    def _load(self, name: str) -> Versions:
        try:
            stored = (records.load(self._path(name)) or ({},))[0]
        except records.DamagedRecordError as error:
            raise FlarError(
                f"{error} It says who wrote {self._root}/{name}. "
                "Check that file, and then delete the damaged one."
            ) from None
        return {key: Version(*row) for key, row in stored.items()}

    def _path(self, name: str) -> str:
        return f"{self._store.folder}/authors/{hashlib.sha256(os.fsencode(name)).hexdigest()}"


class OpenRun:
    def __init__(self, id: str, launch: Launch, before: Manifest) -> None:
        self.id, self.before, self._mounted = id, before, launch.mounted
        self.author = launch.writer.rpartition("-")[0]

    def has_changed(self, root: str, place: Place, listing: Manifest) -> bool:
        """Whether the run may have. If a mount kept it from a file, a change is the user's."""
        for path in place.involved:
            if not is_same(self.before.entry(path), listing.entry(path)):
                identity = path in self._mounted and self._mounted[path].identity
                if not identity or identity != identity_if_alone(f"{root}/{path}"):
                    return True
        return False
