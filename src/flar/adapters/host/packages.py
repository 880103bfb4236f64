"""A gate's `node_modules`. Undo has no copy of them, so what a gate writes there is thrown away."""

from collections.abc import Callable, Iterable

from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.environment import Variable
from flar.domain.mounts import Mount, fresh, same
from flar.domain.paths import parents, within, within_any
from flar.domain.plan import Overlay, PlanFragment
from flar.domain.run import Run

_WHY = "installed packages; writes are thrown away"
# Tools rename folders in these, which an overlay refuses for those that it did not make itself.
_TOOL_CACHES = (".cache", ".vite", ".vite-temp")


class GatePackages:
    def __init__(self, find: Callable[[Run, str], Iterable[str]]) -> None:
        """`find` gives the project's folders and links of a name, at any depth."""
        self._find = find

    def plan(self, run: Run) -> PlanFragment:
        if run.kind != "gate":
            return PlanFragment()
        root, checkout = run.workspace.root, run.workspace.repository
        mounts: list[Mount] = []
        folders: set[str] = set()
        for path in self._find(run, "node_modules"):
            real = resolve_links(path)[1]
            if within_any(path, run.policy.rw) or real == root or ROOT.kind(real) != "dir":
                continue
            # A worktree often links to its main checkout's packages.
            if real == checkout + path.removeprefix(root) != path:
                mounts.append(same("ro", real, _WHY))
                folders.add(real)
            elif within(real, root):
                folders.add(real)
        outermost = sorted(path for path in folders if folders.isdisjoint(parents(path)))
        covers = [same("ro", path, _WHY) for path in outermost]
        writable = [path for path in outermost if not within_any(path, run.policy.ro)]
        for path in (f"{folder}/{name}" for folder in writable for name in _TOOL_CACHES):
            if ROOT.kind(path) == "dir":
                covers.append(fresh("tmpfs", path, "for this run only"))
        return PlanFragment(
            mounts=tuple(mounts),
            restrictions=tuple(covers),
            # An overlay is a filesystem of its own, where git would stop looking for `.git`.
            variables=(Variable("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1", "git"),)
            if writable
            else (),
            overlays=tuple(Overlay(path) for path in writable),
        )
