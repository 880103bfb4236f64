"""The parts that serve and watch a run while it lasts."""

from collections.abc import Sequence

from dependency_injector.providers import List, Object, Singleton

from flar.adapters.credentials.keyring.serving import KeyringService
from flar.adapters.credentials.service import CredentialService
from flar.adapters.desktop.services import ImageService
from flar.adapters.git.added import AddedFolders
from flar.adapters.home.sync import HomeSync
from flar.adapters.live.control import ControlService
from flar.adapters.live.entry import EntryServer
from flar.adapters.network.direct import DirectService
from flar.adapters.network.hints import HintService
from flar.adapters.network.ports import PortsService
from flar.adapters.network.services import ConnectionRecorder, Outlet, ProxyService
from flar.adapters.sandbox.live import LiveSandbox
from flar.adapters.sandbox.running import RunWork, SandboxService
from flar.adapters.state.logs import StoredLogs
from flar.app.container import Container
from flar.app.container.planning import Planning
from flar.domain.ports import Watcher
from flar.domain.run import Run
from flar.domain.vault import Vault


class Serving:
    def __init__(self, core: Container, planning: Planning) -> None:
        self._core, self._planning = core, planning
        host, connections, streams = core.host, planning.connections, planning.streams
        vault = Singleton(Vault)
        credentials = Singleton(
            CredentialService, host, vault, planning.ca, connections, planning.tool_grants
        )
        outlet = Singleton(Outlet, connections, credentials.provided.interceptor)
        self.ports = Singleton(PortsService, connections, outlet, streams.provided.interject)
        self._entry = Singleton(EntryServer)
        widenable = List(Singleton(AddedFolders), planning.git_grants, credentials, self.ports)

        # In the order in which they are opened, and closed.
        services = List(
            credentials,
            Singleton(ProxyService, planning.proxy, outlet),
            Singleton(DirectService, host, connections, outlet),
            self.ports,
            Singleton(HintService, connections),
            self._entry,
            planning.git_grants,
            Singleton(ControlService, widenable),
            Singleton(ImageService, host, streams),
            planning.browser,
            Singleton(KeyringService),
            Singleton(HomeSync, planning.homes.provided.home_of, vault),
            planning.outside_writes,
            Singleton(ConnectionRecorder, connections, Singleton(StoredLogs).provided.save),
        )
        self.work = Singleton(
            RunWork, services, Object(self.watchers), Object(self._serve), Object(self._sync)
        )

    def watchers(self) -> Sequence[Watcher[LiveSandbox]]:
        from flar.adapters.git.watcher import GitWatcher
        from flar.adapters.sandbox.remounting import Remounter

        return Remounter(), self._entry(), GitWatcher(self._core.stores(), self._planning.gits())

    def _sync(self, run: Run) -> None:
        from flar.adapters.snapshots.syncing import sync_snapshot

        sync_snapshot(self._core.stores(), run)

    def _serve(self, services: Sequence[SandboxService], until: int) -> None:
        from flar.adapters.sandbox.loop import serve

        serve(services, until, self._planning.connections())
