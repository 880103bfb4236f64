"""The parts that plan a run and start its sandbox."""

import time
from contextlib import AbstractContextManager
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING

from dependency_injector.providers import Factory, List, Object, Singleton

from flar.adapters.credentials.ca import CertificateAuthority
from flar.adapters.credentials.keyring.reader import KeyringReader
from flar.adapters.credentials.secrets import SecretPlanner
from flar.adapters.credentials.tools import ToolGrants
from flar.adapters.desktop.services import BrowserService
from flar.adapters.git.client import Gits
from flar.adapters.git.planner import GitPlanner
from flar.adapters.grants.service import GitGrants
from flar.adapters.history.sources import real_home
from flar.adapters.history.stamps import HostStamps
from flar.adapters.home.planner import HomePlanner
from flar.adapters.host.caches import CachePlanner
from flar.adapters.host.mounts import HostMounts
from flar.adapters.host.packages import GatePackages
from flar.adapters.host.toolchains import load_toolchains
from flar.adapters.moves.hints import MoveHints
from flar.adapters.network.host_proxy import HostProxy
from flar.adapters.network.listeners import is_free
from flar.adapters.network.planning import NetworkPlanner
from flar.adapters.review.outside_writes import OutsideWrites
from flar.adapters.review.places import PlaceFinder
from flar.adapters.review.protection import OtherAgentsFiles, Protection
from flar.adapters.review.visibility import GitVisibility
from flar.adapters.sandbox.bubblewrap import Bubblewrap
from flar.adapters.snapshots.plain_git import PlainGits
from flar.adapters.snapshots.planner import SnapshotPlanner
from flar.adapters.snapshots.project_folder import ProjectFolders
from flar.adapters.snapshots.survey import Surveys
from flar.adapters.terminal.streams import StandardStreams
from flar.app.cli import Command
from flar.app.commands.run import RunCommand
from flar.app.container import Container
from flar.app.history import HistoryPlanner
from flar.app.imports import without_unused_extras
from flar.app.launcher import Launcher
from flar.app.planning import RunPlanner
from flar.app.seeder import Seeder
from flar.app.supervisor import Supervisor
from flar.domain.agent_ports import SharedSessions
from flar.domain.connections import ConnectionLog
from flar.domain.ports import Keyring
from flar.domain.run import Run

if TYPE_CHECKING:
    from flar.adapters.history.forking import HistoryForks
    from flar.app.container.serving import Serving


class Planning:
    def __init__(self, core: Container) -> None:
        self._core = core
        host, terminal, stores, profiles = core.host, core.terminal, core.stores, core.profiles
        toolchains = Singleton(load_toolchains, host, core.validator)
        self.gits = gits = Singleton(Gits, host)
        self.connections = connections = Singleton(ConnectionLog, Object(time.time))
        self.streams = streams = Singleton(StandardStreams)
        self.proxy = Singleton(HostProxy)

        self.ca = ca = Singleton(CertificateAuthority, host.provided.cache_dir)
        keyring = Singleton(KeyringReader, Singleton(self._keyring).provider)
        self.tool_grants = Singleton(ToolGrants, host, keyring, ca)
        self.git_grants = Singleton(
            GitGrants, host, connections, stores.provided.path_of, Object(self._trusted_gitdirs)
        )
        self.browser = Singleton(BrowserService, host, profiles, streams, Object(self._for_login))
        self.homes = Singleton(HomePlanner, host, profiles, stores, keyring, ca)
        self.history = Singleton(self._history)
        self._stamps = Singleton(HostStamps, host, stores)
        self.seeder = Singleton(Seeder, self.history.provider, self._stamps, terminal)

        surveys = Singleton(Surveys, stores)
        self.project_folders = Singleton(ProjectFolders)
        self.plain_gits = Singleton(PlainGits, host, gits)
        self.visibility = Singleton(GitVisibility, host, self.plain_gits)
        self.places = Singleton(PlaceFinder, host, profiles)
        self.others_files = others = Singleton(
            OtherAgentsFiles, stores, stores.provided.path_of, profiles, self.visibility, surveys
        )
        protection = Singleton(Protection, self.places, self.visibility, others.provided.withheld)
        self.outside_writes = Singleton(OutsideWrites, host, profiles, stores)
        self.move_hints = Singleton(MoveHints, host, stores)
        self.caches = Singleton(CachePlanner, host, toolchains, stores)

        # In the order in which they are called.
        planners = List(
            self.move_hints,
            Singleton(NetworkPlanner, host),
            self.caches,
            core.installs,
            Singleton(
                HistoryPlanner,
                *(profiles, stores, Factory(partial, Object(real_home), host)),
                *(self.seeder, Object(self.shared_sessions), terminal),
            ),
            self.homes,
            Singleton(SecretPlanner, host, ca),
            self.tool_grants,
            self.browser,
            Singleton(GatePackages, surveys.provided.named),
            Singleton(
                GitPlanner,
                *(host, profiles, stores, gits),
                *(surveys.provided.repositories, others.provided.covered),
            ),
            others,
            Singleton(
                SnapshotPlanner,
                stores,
                surveys,
                protection,
                self.project_folders,
                terminal.provided.say,
            ),
            self.outside_writes,
            self.git_grants,
        )

        host_files = Singleton(HostMounts, host, profiles, gits, toolchains)
        self.planner = Singleton(RunPlanner, host, host_files, planners)
        self.sandboxes = Singleton(Bubblewrap, host, Object(lambda: self.serving.work()), streams)
        supervisor = Singleton(Supervisor, core.runs, self.sandboxes, core.finisher)
        self.launcher = Singleton(
            Launcher,
            *(core.runs.provided.allocate, surveys.provided.named, core.resolver),
            *(self.planner, self.proxy, stores, core.finisher, supervisor, terminal),
        )

    def run_command(self) -> Command:
        core = self._core
        return RunCommand(
            *(core.resolver(), core.workspaces(), core.installs()),
            *(self.launcher(), is_free, core.terminal()),
        )

    @cached_property
    def serving(self) -> "Serving":
        from flar.app.container.serving import Serving

        return Serving(self._core, self)

    def shared_sessions(self) -> SharedSessions:
        from flar.adapters.history.shared import SharedCopy

        return SharedCopy(self._core.host(), self._core.stores())

    def _for_login(self, port: int) -> AbstractContextManager[None]:
        return self.serving.ports().for_login(port)

    def _trusted_gitdirs(self, run: Run) -> list[str]:
        from flar.adapters.grants.repositories import trusted_gitdirs

        return trusted_gitdirs(run, self._core.runs(), self._core.stores().projects)

    def _keyring(self) -> Keyring:
        from flar.adapters.credentials.keyring.client import HostKeyring

        return HostKeyring(self._core.host())

    def _history(self) -> "HistoryForks":
        from flar.adapters.history.forking import HistoryForks

        return HistoryForks(self._core.host(), self._core.stores(), _load_databases, self._stamps())


def _load_databases() -> None:
    with without_unused_extras():
        import_module("flar.adapters.history.sqlite")
