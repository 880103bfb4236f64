"""What a project's store keeps of the logins, settings and extensions made in a sandbox.

Logins and first-run answers apply to every run. All else applies to runs with the same access.
"""

import json
import os
from collections.abc import Iterator

from flar.adapters.linux.safefs import ROOT, Tree
from flar.adapters.state.store import FolderStore
from flar.adapters.state.unlocking import unlock
from flar.domain.access import Access, folder_name, of_writers
from flar.domain.agent import Profile
from flar.domain.errors import FlarError

_WRITERS = "access.json"
_FROM_HOST = "lent"
_BY_ACCESS = "by-access"


class KeptFiles:
    def __init__(self, store: FolderStore, access: Access) -> None:
        self.store, self._access = store, access
        self.own_folder = _folder(access)

    def shared(self, name: str) -> str:
        """The store's record of a login, or of the answers in a settings file."""
        return _record(name)

    def to_read(self, name: str) -> str:
        """The store's record of a whole settings file."""
        # Format 1 kept these with the answers. They go to the first run that opens the store.
        return (
            self.shared(name) if self._writers() is None else f"{self.own_folder}/{_record(name)}"
        )

    def to_write(self, name: str) -> str:
        writers = self._writers()
        return self.shared(name) if writers is None else f"{_folder(writers)}/{_record(name)}"

    def from_host(self) -> set[str]:
        """The files that the last run got from the host."""
        return self.store.names(_FROM_HOST)

    def record_from_host(self, names: set[str]) -> None:
        self.store.write_names(_FROM_HOST, names)

    def withheld(self, profile: Profile, host_home: str, names: list[str]) -> list[str]:
        """For the first run with this access: what other runs have made that it does not get."""
        writers = self._writers()
        if writers is None or ROOT.kind(f"{self.store.path}/{self.own_folder}"):
            return []
        found = [name for name in names if self.store.read(self.to_write(name))]
        if writers != self._access and ROOT.kind(self.store.home):
            with ROOT.sub(self.store.home) as home:
                made = _made_inside(home, profile, host_home, names)
                # A folder of hidden entries only, as Codex makes for its skills, is not named.
                found += [n for n in made if home.kind(n) != "dir" or any(home.glob("*", n))]
        return found

    def switch_to_own(
        self, profile: Profile, host_home: str, names: list[str], is_alone: bool
    ) -> None:
        """Leaves in the agent's home only the extensions that were made with this run's access.

        `names` are the settings files that the host lacks. Call with the `changing` lock held.
        """
        store, writers = self.store, self._writers()
        ROOT.make_folder(f"{store.path}/{self.own_folder}")
        if writers is None:
            for name in names:
                store.write(f"{self.own_folder}/{_record(name)}", store.read(self.shared(name)))
        updated = of_writers(writers, self._access, is_alone)
        stored = f"{store.path}/{self.own_folder}/home"
        with ROOT.sub(store.home) as home:
            if writers is not None and writers != self._access:
                for name in list(_made_inside(home, profile, host_home, names)):
                    _move(home, name, ROOT, f"{store.path}/{_folder(writers)}/home/{name}")
            store.write(_WRITERS, json.dumps(sorted(updated)).encode())
            if ROOT.kind(stored):
                with ROOT.sub(stored) as own:
                    for name in list(_made_inside(own, profile, host_home, names)):
                        _move(own, name, home, name)

    def _writers(self) -> Access | None:
        """The access of the runs that wrote what is in the agent's home now."""
        raw = self.store.read(_WRITERS)
        try:
            return None if raw is None else frozenset(map(str, json.loads(raw)))
        except (ValueError, TypeError):
            raise FlarError(
                f"{self.store.path}/{_WRITERS} is damaged. Write [] into it, and run flar again."
            ) from None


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
    for pattern in patterns:
        if pattern.startswith(("~", "/")):
            continue
        top = pattern.partition("/")[0]
        # A link in place of the first folder would hide what the agent finds through it.
        is_linked = top != pattern and home.kind(top) == "link"
        for name in [top] if is_linked else home.glob(pattern.rstrip("/")):
            if name not in copies and not os.path.exists(f"{host_home}/{name}"):
                if home.kind(name) != "dir" or home.entries(name):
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
