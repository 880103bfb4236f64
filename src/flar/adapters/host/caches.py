"""The package caches that a project keeps."""

from flar.adapters.linux.safefs import ROOT
from flar.adapters.state.store import FolderStores
from flar.domain.mounts import Mount
from flar.domain.plan import PlanFragment, private_folder
from flar.domain.run import Run
from flar.domain.toolchains import Toolchains
from flar.domain.workspace import Host

_WHY = "cache, kept for this project"


class CachePlanner:
    def __init__(self, host: Host, toolchains: Toolchains, stores: FolderStores) -> None:
        self._home, self._known, self._stores = host.home, toolchains.caches, stores

    def plan(self, run: Run) -> PlanFragment:
        """A gate can only read them, so that it leaves nothing behind.

        A link costs far less than a mount. `~/.cache` is one all the same: others lie in it.
        """
        home, folder = self._home, self._stores.of(None, run.workspace).caches
        source, dest = f"{folder}/packages", f"{private_folder(home)}/caches"
        names = {each.path: each.path.strip(".").replace("/", "-") for each in self._known}
        if run.kind == "gate":
            usable = (each.path for each in self._known if each.offline)
            names = {
                path: names[path] for path in usable if ROOT.entries(f"{source}/{names[path]}")
            }
            mounts, folders = [Mount("ro", dest, source, _WHY)], []
        else:
            mounts = [Mount("rw", dest, source, _WHY)]
            mounts.append(Mount("rw", f"{home}/.cache", f"{folder}/.cache", _WHY))
            folders = [(source, name) for name in names.values()]
        mounts += [
            Mount("link", f"{home}/{path}", f"{dest}/{n}", _WHY) for path, n in names.items()
        ]
        return PlanFragment(caches=tuple(mounts) if names else (), folders=tuple(folders))
