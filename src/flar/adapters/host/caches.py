"""The package caches that a project keeps."""

from flar.adapters.linux.safefs import ROOT
from flar.adapters.state.store import FolderStores
from flar.domain.mounts import Mount
from flar.domain.plan import Overlay, PlanFragment, private_folder
from flar.domain.run import Run
from flar.domain.toolchains import Toolchains
from flar.domain.workspace import Host

_WHY = "cache, kept for this project"
_FOR_A_GATE = "cache; writes are thrown away"


class CachePlanner:
    def __init__(self, host: Host, toolchains: Toolchains, stores: FolderStores) -> None:
        self._home, self._known, self._stores = host.home, toolchains.caches, stores

    def plan(self, run: Run) -> PlanFragment:
        """A link costs far less than a mount. `~/.cache` is one all the same: others lie in it."""
        home, folder = self._home, self._stores.of(None, run.workspace).caches
        source, dest = f"{folder}/packages", f"{private_folder(home)}/caches"
        names = {each: each.path.strip(".").replace("/", "-") for each in self._known}
        sources = {dest: source, f"{home}/.cache": f"{folder}/.cache"}
        links = [Mount("link", f"{home}/{c.path}", f"{dest}/{n}", _WHY) for c, n in names.items()]
        if run.kind != "gate":
            mounts = [Mount("rw", place, path, _WHY) for place, path in sources.items()]
            folders = tuple((source, name) for name in names.values())
            return PlanFragment(caches=(*mounts, *links), folders=folders)
        if any(ROOT.kind(path) != "dir" for path in sources.values()):
            return PlanFragment()
        needs_writing = tuple(f"{dest}/{name}" for c, name in names.items() if not c.offline)
        return PlanFragment(
            caches=(
                *(Mount("ro", place, path, _FOR_A_GATE) for place, path in sources.items()),
                *links,
            ),
            overlays=(Overlay(dest, needs_writing), Overlay(f"{home}/.cache", (f"{home}/.cache",))),
        )
