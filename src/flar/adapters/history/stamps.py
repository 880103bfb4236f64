"""Notices which of a project's sessions have changed, by one `stat` each.

Every launch of an agent that follows the host runs this, so it reads no session.
"""

import os
import struct
from collections.abc import Iterator, Mapping

from flar.adapters.history.sources import files_of, host_source, open_source, own_entries
from flar.adapters.linux.safefs import ABSENT, Tree, by_descriptor
from flar.adapters.state.store import FolderStore, FolderStores
from flar.domain.agent import Finder, Profile
from flar.domain.documents import matching
from flar.domain.history import Source, filled, project_folder
from flar.domain.workspace import Host, Workspace

Stamps = dict[str, int]
"""By the path of a session or memory file, a number that changes when it does."""


class StampRecord:
    """The stamps as they were at the last copy. Without it, every session is compared again."""

    def __init__(self, store: FolderStore, name: str, workspace: Workspace) -> None:
        # With --repo, one store serves several folders of transcripts.
        key = Workspace.at(workspace.spelled).key
        self._store, self._name = store, f"fork/stamps/{name}-{key}"

    def exists(self) -> bool:
        return os.path.exists(f"{self._store.path}/{self._name}")

    def equals(self, stamps: Mapping[str, int]) -> bool:
        return self._store.read(self._name) == _packed(stamps) or (
            self.exists() and self.read() == stamps
        )

    def changed(self, stamps: Mapping[str, int]) -> set[str]:
        known = self.read()
        return {path for path, stamp in stamps.items() if known.get(path) != stamp}

    def read(self) -> Stamps:
        text, _, numbers = (self._store.read(self._name) or b"").partition(b"\0\0")
        paths = os.fsdecode(text).split("\0")
        if len(numbers) != 8 * len(paths):
            return {}
        return dict(zip(paths, struct.unpack(f"{len(paths)}q", numbers), strict=True))

    def write(self, stamps: Mapping[str, int]) -> None:
        self._store.write(self._name, _packed(stamps))


class HostStamps:
    def __init__(self, host: Host, stores: FolderStores) -> None:
        self._host, self._stores = host, stores
        self._changed: dict[tuple[str, Workspace], Stamps] = {}

    def has_changed(self, profile: Profile, workspace: Workspace) -> bool:
        record = StampRecord(self._stores.of(profile, workspace), "host", workspace)
        if record.equals(stamps := self.take(profile, workspace)):
            return False
        self._changed[profile.name, workspace] = stamps
        return True

    def take(self, profile: Profile, workspace: Workspace) -> Stamps:
        """Those that `has_changed` has just found, or else new ones."""
        found = self._changed.pop((profile.name, workspace), None)
        return found or stamps_of(host_source(profile, self._host), profile, workspace)


def stamps_of(source: Source, profile: Profile, workspace: Workspace) -> Stamps:
    folder = project_folder(profile, workspace)
    if folder is None or not os.path.isdir(source.path):
        return {}
    stamps: Stamps = {}
    with open_source(source, profile) as tree:
        for finder in profile.history.finders:
            for path in _folders(tree, finder, folder.slug):
                add = _add_host_sessions if source.trusted else _add_sessions
                add(stamps, tree, path, finder)
        if source.trusted and (memory := profile.history.sharing.memory):
            for path, status in files_of(tree, filled(memory, slug=folder.memory_slug)):
                stamps[path] = status.st_ctime_ns + status.st_size
    return stamps


def _folders(tree: Tree, finder: Finder, slug: str) -> Iterator[str]:
    above = finder.glob.rpartition("/")[0]
    yield from own_entries(tree, above, slug) if "*" in above else [filled(above, slug=slug)]


def _add_sessions(stamps: Stamps, tree: Tree, path: str, finder: Finder) -> None:
    for entry in tree.glob(finder.glob.rpartition("/")[2], path):
        status = tree.stat(entry + finder.log.removeprefix("{path}"))
        stamps[entry] = status.st_ctime_ns + status.st_size if status else 0


def _add_host_sessions(stamps: Stamps, tree: Tree, path: str, finder: Finder) -> None:
    """The same in half the time, for a folder that no sandbox can write."""
    try:
        folder = tree.sub(path)
    except ABSENT:
        return
    with folder:
        fd, lstat, log = folder.fd, os.lstat, finder.log.removeprefix("{path}")
        start = f"{path}/"
        for name in matching(os.listdir(by_descriptor(fd)), finder.glob.rpartition("/")[2]):
            try:
                status = lstat(name + log, dir_fd=fd)
                stamps[start + name] = status.st_ctime_ns + status.st_size
            except (*ABSENT, PermissionError):
                # The survey counts such a session as damaged.
                stamps[start + name] = 0


def _packed(stamps: Mapping[str, int]) -> bytes:
    numbers = struct.pack(f"{len(stamps)}q", *stamps.values())
    return os.fsencode("\0".join(stamps)) + b"\0\0" + numbers
