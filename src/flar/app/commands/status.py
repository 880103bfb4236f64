"""`flar status`: the stores of one project, or of all."""

from collections.abc import Callable

from flar.app import reports, tables
from flar.app.cli import Request
from flar.app.reports import CacheReport, StatusReport, StoreReport, moment
from flar.app.resolver import PolicyResolver
from flar.domain.agent import Profile
from flar.domain.agent_ports import HistoryReader, Layers
from flar.domain.history import is_shared
from flar.domain.ports import Configs, Profiles, StoresOf, StoreSummary, Terminal, Workspaces
from flar.domain.snapshot_ports import SnapshotSizes
from flar.domain.workspace import Workspace


class Status:
    def __init__(
        self,
        resolver: PolicyResolver,
        workspaces: Workspaces,
        configs: Configs,
        profiles: Profiles,
        stores: StoresOf[StoreSummary],
        history: HistoryReader,
        snapshots: SnapshotSizes,
        layers: Layers,
        move_hints: Callable[[Workspace], list[str]],
        terminal: Terminal,
    ) -> None:
        self._resolver, self._workspaces, self._configs = resolver, workspaces, configs
        self._profiles, self._stores, self._history = profiles, stores, history
        self._layers = layers
        self._snapshots, self._move_hints, self._terminal = snapshots, move_hints, terminal

    def __call__(self, request: Request) -> int:
        agent = request.settings.agent
        profiles = {agent: self._profiles.named(agent)} if agent else self._profiles.all
        if "all" in request.switches:
            mode = self._configs.user("/").history
            stores = self._stores.all(self._terminal.say)
            found = sorted((store.project, store.owner) for store in stores)
            places = {path: self._workspaces.open(path, must_exist=False) for path, _ in found}
            pairs = [(profiles[owner], places[path]) for path, owner in found if owner in profiles]
        else:
            workspace, policy, _ = self._resolver.resolve(request)
            mode, places = policy.history, {workspace.root: workspace}
            pairs = [(each, workspace) for each in profiles.values()]
            for hint in self._move_hints(workspace):
                self._terminal.say(hint)
        report = StatusReport(
            stores=[self._store(*pair, mode) for pair in pairs],
            caches=[cache for each in places.values() if (cache := self._caches(each)).size],
            snapshots=[kept for each in places.values() if (kept := self._kept(each)).size],
        )
        if "json" in request.switches:
            print(reports.as_json(report))
        else:
            tables.status(report, with_projects="all" in request.switches)
        return 0

    def _is_gone(self, workspace: Workspace) -> bool:
        return self._workspaces.real_folder(workspace.root) is None

    def _caches(self, workspace: Workspace) -> CacheReport:
        store, root = self._stores.of(None, workspace), workspace.root
        return CacheReport(root, self._is_gone(workspace), store.cache_size(), store.caches)

    def _kept(self, workspace: Workspace) -> CacheReport:
        root = workspace.root
        return CacheReport(root, self._is_gone(workspace), *self._snapshots.size(workspace))

    def _store(self, profile: Profile, workspace: Workspace, mode: str | None) -> StoreReport:
        store = self._stores.of(profile, workspace)
        record, newer = store.record(), self._history.plan(profile, workspace, False).sessions
        return StoreReport(
            agent=profile.name,
            project=workspace.root,
            gone=self._is_gone(workspace),
            state=store.state(),
            seeded_at=moment(record.seeded_at) if record else None,
            shared=is_shared(profile, mode),
            sessions=self._history.count(profile, workspace),
            newer_on_host=len(newer),
            size=store.size(),
            path=store.path,
            layer=self._layers.names(profile, workspace),
        )
