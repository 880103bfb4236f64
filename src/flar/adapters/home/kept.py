"""What a project's store keeps of the logins, settings and extensions made in a sandbox.

Logins and first-run answers apply to every run. All else applies to runs with the same access.
"""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from flar.adapters.linux.safefs import ABSENT, ROOT, RefusedFileError, Tree
from flar.adapters.state.store import FolderStore, FolderStores
from flar.adapters.state.unlocking import unlock
from flar.domain.access import (
    Access,
    conflicting_mode,
    folder_name,
    of_writers,
    presence,
    to_start_from,
    without_limits,
)
from flar.domain.agent import Profile
from flar.domain.errors import FlarError, SandboxError
from flar.domain.paths import parents
from flar.domain.workspace import Host, Workspace

if TYPE_CHECKING:
    from flar.domain.layers import Layer

_WRITERS = "access.json"
_FROM_HOST = "lent"
_LIVE = "live"
_BY_ACCESS = "by-access"
_MOUNT_POINTS = "mount-points"


class KeptFiles:
    def __init__(self, store: FolderStore, access: Access) -> None:
        self.store, self._access = store, access
        self._presence: int | None = None
        self.own_folder = self._start_folder = _folder(access)
        self._has_limits = without_limits(access) != access
        if self._has_limits and not ROOT.kind(self._path(access)):
            # The first run with these limits starts with a copy.
            paths = sorted(ROOT.glob(f"{_BY_ACCESS}/*/{_WRITERS}", store.path))
            records = (_WRITERS, *(path.removeprefix(f"{store.path}/") for path in paths))
            known = filter(None, map(self._access_in, records))
            self._start_folder = _folder(to_start_from(access, known))

    def shared(self, name: str) -> str:
        """The store's record of a login, or of the answers in a settings file."""
        return _record(name)

    def to_read(self, name: str) -> str:
        """The store's record of a whole settings file."""
        # Format 1 kept these with the answers. They go to the first run that opens the store.
        if self._writers() is None:
            return self.shared(name)
        return f"{self._start_folder}/{_record(name)}"

    def to_write(self, name: str) -> str:
        writers = self._writers()
        return self.shared(name) if writers is None else f"{_folder(writers)}/{_record(name)}"

    def layer(self, record: str) -> "Layer":
        """The changes to the host's file. `record` is that of the whole file."""
        raw = self.store.read(_layer_record(record))
        try:
            return dict(json.loads(raw)) if raw else {}
        except (ValueError, TypeError):
            raise FlarError(
                f"{self.store.path}/{_layer_record(record)} is damaged. Delete it."
            ) from None

    def write_layer(self, record: str, layer: "Layer") -> None:
        content = json.dumps(layer, default=str).encode() if layer else None
        self.store.write(_layer_record(record), content)
        self.store.write(record, None)

    def is_answered_everywhere(self, path: str) -> bool:
        return bool(ROOT.kind(self._common_answer(path)))

    def answer_everywhere(self, path: str) -> None:
        ROOT.touch(self._common_answer(path))

    def _common_answer(self, path: str) -> str:
        return f"{os.path.dirname(self.store.path)}/.answers/{path}"

    def open_folder(self, pattern: str) -> str:
        """Where the entries are that were added inside to one of the host's folders."""
        return f"{self.store.path}/{self.own_folder}/{_open_folder(pattern)}"

    def _reset_mount_points(self, paths: Iterable[str]) -> None:
        """`paths` are those in the open folders. What the host has removed since must go."""
        record, folder = (
            f"{self.own_folder}/{_MOUNT_POINTS}",
            f"{self.store.path}/{self.own_folder}",
        )
        names = {path.removeprefix(f"{folder}/") for path in paths}
        for name in self.store.names(record) - names:
            with Tree.at(folder, force_access=True) as tree:
                if tree.kind(name) == "link" or _is_empty(tree, name):
                    tree.remove(name)
        self.store.write_names(record, names)

    def from_host(self) -> set[str]:
        """The files that the last run got from the host."""
        return self.store.names(_FROM_HOST)

    def record_from_host(self, names: set[str]) -> None:
        self.store.write_names(_FROM_HOST, names)

    def join(self, mode: str, is_exposing: bool) -> bool:
        """Whether no other run uses the agent's home. Call with the `changing` lock held.

        Raises if a real login could pass between this run and a live one.
        """
        folder, own = f"{self.store.path}/{_LIVE}", presence(mode, is_exposing)
        ROOT.make_folder(folder)
        live = [name for name in os.listdir(folder) if _is_locked(f"{folder}/{name}")]
        if other := conflicting_mode(live, own):
            raise SandboxError(
                f"{self.store.owner} is live in this project with --login {other}, and the two "
                "runs would share a home in which one may save a real login. Use the same "
                "--login, or end that run."
            )
        self._presence = os.open(f"{folder}/{own}", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self._presence, fcntl.LOCK_SH)
        return not live

    def leave(self) -> None:
        """Once the home holds no login of this run's. After a crash, the kernel does this."""
        if self._presence is not None:
            fcntl.flock(self._presence, fcntl.LOCK_UN)

    def withheld(self, profile: Profile, host_home: str, names: list[str]) -> list[str]:
        """For the first run with this access: what other runs have made that it does not get."""
        writers = self._writers()
        if writers is None or ROOT.kind(f"{self.store.path}/{self.own_folder}"):
            return []
        if _folder(writers) == self._start_folder:
            return []
        found = [name for name in names if self.store.read(self.to_write(name))]
        layers = f"{self.store.path}/{_folder(writers)}/layer"
        found += [
            path.removeprefix(f"{layers}/") for path, kind in ROOT.walk(layers) if kind == "file"
        ]
        if writers != self._access and ROOT.kind(self.store.home):
            with ROOT.sub(self.store.home) as home:
                made = _made_inside(home, profile, host_home, names)
                # A folder of hidden entries only, as Codex makes for its skills, is not named.
                found += [n for n in made if home.kind(n) != "dir" or any(home.glob("*", n))]
        return [name for name in found if not self._starts_with(name)]

    def _starts_with(self, name: str) -> bool:
        records = (_record(name), _layer_record(_record(name)), f"home/{name}")
        with Tree.at(self.store.path, force_access=True) as tree:
            return any(tree.kind(f"{self._start_folder}/{each}") for each in records)

    def switch_to_own(
        self,
        profile: Profile,
        host_home: str,
        names: list[str],
        is_alone: bool,
        mount_points: Iterable[str],
    ) -> None:
        """Leaves in the agent's home only the extensions that were made with this run's access.

        `names` are the settings files that the host lacks. Call with the `changing` lock held.
        """
        store, writers = self.store, self._writers()
        ROOT.make_folder(f"{store.path}/{self.own_folder}")
        if self._has_limits:
            store.write(f"{self.own_folder}/{_WRITERS}", json.dumps(sorted(self._access)).encode())
        if writers is None:
            for name in names:
                store.write(f"{self.own_folder}/{_record(name)}", store.read(self.shared(name)))
        updated = of_writers(writers, self._access, is_alone)
        stored = f"{store.path}/{self.own_folder}/home"
        with ROOT.sub(store.home) as home:
            if writers is not None and writers != self._access:
                for name in list(_made_inside(home, profile, host_home, names)):
                    _move(home, name, ROOT, f"{store.path}/{_folder(writers)}/home/{name}")
            for name in profile.open_folders:
                # What was added while the host had no such folder would now lie below the mount.
                if name[0] not in "~/" and os.path.isdir(f"{host_home}/{name}"):
                    for entry, _ in home.entries(name) if home.kind(name) == "dir" else ():
                        folder = _folder(self._access if writers is None else writers)
                        _move(
                            home,
                            f"{name}/{entry}",
                            ROOT,
                            f"{store.path}/{folder}/home/{name}/{entry}",
                        )
            store.write(_WRITERS, json.dumps(sorted(updated)).encode())
            if self._start_folder != self.own_folder:
                _copy_missing(f"{store.path}/{self._start_folder}", self._path(self._access))
                self._start_folder = self.own_folder
            self._reset_mount_points(mount_points)
            if ROOT.kind(stored):
                with ROOT.sub(stored) as own:
                    for name in list(_made_inside(own, profile, host_home, names)):
                        _move(own, name, home, name)

    def _path(self, access: Access) -> str:
        return f"{self.store.path}/{_folder(access)}"

    def _writers(self) -> Access | None:
        """The access of the runs that wrote what is in the agent's home now."""
        return self._access_in(_WRITERS)

    def _access_in(self, record: str) -> Access | None:
        raw = self.store.read(record)
        try:
            return None if raw is None else frozenset(map(str, json.loads(raw)))
        except (ValueError, TypeError):
            raise FlarError(
                f"{self.store.path}/{record} is damaged. Write [] into it, and run flar again."
            ) from None


class StoredLayers:
    """All that was changed inside in an agent's settings and extensions, with whatever access."""

    def __init__(self, host: Host, stores: FolderStores) -> None:
        self._host, self._stores = host, stores

    def names(self, profile: Profile, workspace: Workspace) -> list[str]:
        found = {name for _, name in self._entries(profile, workspace)}
        # Codex fills `skills/.system` by itself.
        return sorted(name for name in found if not name.endswith("/.system"))

    def erase(self, profile: Profile, workspace: Workspace) -> None:
        """Call it with the store locked `alone`."""
        with Tree.at(self._stores.of(profile, workspace).path, force_access=True) as store:
            for path, _ in list(self._entries(profile, workspace)):
                store.remove(path)

    def _entries(self, profile: Profile, workspace: Workspace) -> Iterator[tuple[str, str]]:
        """Each one's path in the store, and its name for the user."""
        store, host_home = self._stores.of(profile, workspace), profile.home_on(self._host)
        if not store.exists():
            return
        logins = {file.path for file in profile.login.files}
        with Tree.at(store.path, force_access=True) as tree:
            for folder in tree.glob(f"{_BY_ACCESS}/*"):
                mount_points = store.names(f"{folder}/{_MOUNT_POINTS}")
                for top in (f"{folder}/kept", f"{folder}/layer"):
                    files = (path for path, kind in tree.walk(top) if kind == "file")
                    pairs = ((path, path.removeprefix(f"{top}/")) for path in files)
                    yield from (pair for pair in pairs if pair[1] not in logins)
                for pattern in profile.open_folders:
                    if pattern[0] not in "~/" and not os.path.isdir(f"{host_home}/{pattern}"):
                        continue
                    top = _open_folder(pattern)
                    for name, _ in tree.entries(f"{folder}/{top}"):
                        if f"{top}/{name}" not in mount_points:
                            yield f"{folder}/{top}/{name}", f"{pattern}/{name}"
            for top in ("fork/home", *tree.glob(f"{_BY_ACCESS}/*/home")):
                if tree.kind(top) == "dir":
                    with tree.sub(top) as home:
                        for name in _made_inside(home, profile, host_home, []):
                            if home.kind(name) != "link" and not _is_empty(home, name, ".system"):
                                yield f"{top}/{name}", name


def _is_locked(path: str) -> bool:
    with open(path, "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _copy_missing(source: str, dest: str) -> None:
    """All but caches. A sandbox wrote these, so what cannot be read as a file is left out."""
    if not ROOT.kind(source):
        return
    with Tree.at(source, force_access=True) as old, Tree.at(dest, force_access=True) as new:
        for path, kind in old.walk(""):
            if path.partition("/")[0] == "caches" or new.kind(path):
                continue
            with suppress(RefusedFileError, *ABSENT):
                if kind == "file":
                    old.copy(path, new, path)
                elif kind == "link":
                    new.link(path, old.link_text(path))


def _is_empty(tree: Tree, name: str, but: str = "") -> bool:
    if tree.kind(name) == "dir":
        return all(entry == but for entry, _ in tree.entries(name))
    status = tree.stat(name)
    return bool(status and not status.st_size)


def _open_folder(pattern: str) -> str:
    return f"outside/{pattern.lstrip('~/')}" if pattern[0] in "~/" else f"home/{pattern}"


def _layer_record(record: str) -> str:
    return record.replace("kept/", "layer/", 1)


def _record(name: str) -> str:
    """A name leads out of the user's home if, say, XDG_CONFIG_HOME lies elsewhere."""
    return f"kept/{name.replace('../', 'outside/')}"


def _folder(access: Access) -> str:
    return f"{_BY_ACCESS}/{folder_name(access)}"


def _made_inside(home: Tree, profile: Profile, host_home: str, copied: list[str]) -> Iterator[str]:
    """The entries that the agent loads, and that are neither mounts nor copies of the host's."""
    patterns = [*profile.extensions, *profile.packages, *profile.startup_files]
    patterns += [file.path for file in profile.settings if "*" in file.path]
    copies = {*copied, *(file.path for file in profile.settings)}
    found: set[str] = set()
    for pattern in sorted(patterns, key=lambda each: each.rstrip("/").count("/")):
        if pattern.startswith(("~", "/")):
            continue
        top = pattern.partition("/")[0]
        # A link in place of the first folder would hide what the agent finds through it.
        is_linked = top != pattern and home.kind(top) == "link"
        for name in [top] if is_linked else home.glob(pattern.rstrip("/")):
            if name not in copies and not os.path.exists(f"{host_home}/{name}"):
                is_below_another = "/" in name and not found.isdisjoint(parents(f"/{name}"))
                if not is_below_another and (home.kind(name) != "dir" or home.entries(name)):
                    found.add(f"/{name}")
                    yield name


def _move(source: Tree, name: str, dest: Tree, path: str) -> None:
    """What is in the way is renamed, never deleted."""
    if not source.kind(name):
        return
    if source.kind(name) == "dir":
        # To move a folder takes the right to write it.
        unlock(source, name)
    dest.clear(os.path.dirname(path), "dir")
    dest.clear(path, "")
    source.move(name, dest, path)
