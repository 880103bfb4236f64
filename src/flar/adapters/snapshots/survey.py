"""The one walk of the project that a launch makes. It writes nothing."""

import time
from typing import NamedTuple

from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.snapshots.store import store_of
from flar.adapters.snapshots.walk import Walked, walk
from flar.domain import hiding
from flar.domain.errors import SandboxError, UsageError
from flar.domain.manifest import FoundRepository, Manifest, join
from flar.domain.paths import parents, within, within_any
from flar.domain.ports import Stores
from flar.domain.run import Run


class Survey(NamedTuple):
    walked: Walked
    previous: Manifest
    """The project's latest snapshot."""
    ended: float
    """On the monotonic clock."""


class Surveys:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._made: dict[str, Survey] = {}
        self._repositories: dict[str, list[FoundRepository]] = {}
        self._hidden: dict[tuple[str, tuple[str, ...]], tuple[list[str], list[str]]] = {}

    def of(self, run: Run) -> Survey:
        root = run.workspace.root
        if root not in self._made:
            previous = store_of(self._stores, run.workspace).latest()
            try:
                walked = walk(root, previous)
            except OSError as error:
                raise SandboxError(
                    f"cannot list {error.filename or root} in the project: {error.strerror}. "
                    "Mend or unmount that folder."
                ) from None
            self._made[root] = Survey(walked, previous, time.monotonic())
        return self._made[root]

    def forget(self, run: Run) -> None:
        """After flar itself has changed the project."""
        del self._made[run.workspace.root]
        self._repositories.clear()
        self._hidden.clear()

    def release(self, run: Run) -> None:
        """Frees the manifests, which a long run need not hold. The answers below remain."""
        self.repositories(run)
        self.hidden(run)
        del self._made[run.workspace.root]

    def repositories(self, run: Run) -> list[FoundRepository]:
        """At any depth, parents first. They are found by name, and may not be valid."""
        root = run.workspace.root
        if root not in self._repositories:
            self._repositories[root] = [
                FoundRepository(join(root, path).rstrip("/"), bare)
                for path, bare in self.of(run).walked.repositories
            ]
        return self._repositories[root]

    def named(self, run: Run, name: str) -> list[str]:
        """The absolute paths of the entries with that name, at any depth."""
        folders = self.of(run).walked.manifest.folders
        holders = (path for path, each in folders.items() if f"/{name}/" in f"/{each.names}/")
        return [f"{run.workspace.root}/{join(path, name)}" for path in holders]

    def hidden(self, run: Run) -> list[str]:
        """The real paths of what `--hide` covers. None lies below another."""
        return self._hiding(run)[0]

    def hidden_links(self, run: Run) -> list[str]:
        """The links by which a pattern reaches those. Without one, the next run would see more."""
        return self._hiding(run)[1]

    def _hiding(self, run: Run) -> tuple[list[str], list[str]]:
        key = (run.workspace.root, run.policy.hide)
        if key not in self._hidden:
            self._hidden[key] = self._find_hidden(run)
        return self._hidden[key]

    def _find_hidden(self, run: Run) -> tuple[list[str], list[str]]:
        workspace, rules = run.workspace, run.policy.hide
        root = workspace.root
        paths = list(rules)
        added = [path for path in (*run.policy.ro, *run.policy.rw) if not within(path, root)]
        for rule in filter(hiding.is_pattern, rules):
            start = hiding.start_of(rule)
            if within_any(start, added) and not within(rule, root):
                top, folders = start, walk(resolve_links(start)[1], Manifest({})).manifest.folders
            else:
                top, folders = root, self.of(run).walked.manifest.folders
            paths += (f"{top}/{path}" for path in hiding.matching(rule, top, folders))
        found, links = set(), set[str]()
        for path in paths:
            way, real = resolve_links(path)
            if real == root or within(workspace.start, real):
                raise UsageError(f"cannot hide {path}: the run starts there. Hide a part of it.")
            if ROOT.kind(real):
                found.add(real)
                links.update(link for link, _ in way if within(link, root))
        return sorted(path for path in found if found.isdisjoint(parents(path))), sorted(links)
