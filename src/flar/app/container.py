"""The composition root, and the only module that imports adapters.

What a launch does not need is imported by the function that builds it: pydantic, rich,
SQLAlchemy, jeepney and trio each take longer to load than the sandbox takes to start.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from dependency_injector.providers import Factory, List, Object, Provider, Singleton

from flar.adapters.agents.installs import HostInstalls
from flar.adapters.agents.profiles import TomlProfiles
from flar.adapters.credentials.ca import CertificateAuthority
from flar.adapters.credentials.keyring.reader import KeyringReader
from flar.adapters.credentials.keyring.serving import KeyringService
from flar.adapters.credentials.secrets import SecretPlanner
from flar.adapters.credentials.service import CredentialService
from flar.adapters.credentials.tools import ToolGrants
from flar.adapters.desktop.services import BrowserService, ImageService
from flar.adapters.git.added import AddedFolders
from flar.adapters.git.client import Gits
from flar.adapters.git.finisher import GitFinisher
from flar.adapters.git.planner import GitPlanner
from flar.adapters.git.watcher import GitWatcher
from flar.adapters.grants.service import GitGrants
from flar.adapters.history.sources import real_home
from flar.adapters.history.stamps import HostStamps
from flar.adapters.home.kept import StoredLayers
from flar.adapters.home.planner import HomePlanner
from flar.adapters.home.sync import HomeSync
from flar.adapters.host.caches import CachePlanner
from flar.adapters.host.configs import JsonConfigs
from flar.adapters.host.facts import current_host
from flar.adapters.host.mounts import HostMounts
from flar.adapters.host.packages import GatePackages
from flar.adapters.host.toolchains import load_toolchains
from flar.adapters.host.workspaces import HostWorkspaces
from flar.adapters.linux.safefs import resolve_links
from flar.adapters.live.control import ControlService
from flar.adapters.live.entry import EntryServer
from flar.adapters.moves.hints import MoveHints
from flar.adapters.network.direct import DirectService
from flar.adapters.network.hints import HintService
from flar.adapters.network.listeners import is_free
from flar.adapters.network.planning import NetworkPlanner
from flar.adapters.network.ports import PortsService
from flar.adapters.network.servers import live_ports
from flar.adapters.network.services import ConnectionRecorder, Outlet, ProxyService
from flar.adapters.parsing.validation import Validator
from flar.adapters.review.outside_writes import OutsideWrites
from flar.adapters.review.places import PlaceFinder
from flar.adapters.review.protection import Protection
from flar.adapters.review.review import Reviewer
from flar.adapters.review.visibility import GitVisibility
from flar.adapters.sandbox.bubblewrap import Bubblewrap, run_unsandboxed
from flar.adapters.sandbox.memory import MemoryService
from flar.adapters.sandbox.remounting import Remounter
from flar.adapters.sandbox.running import RunWork, SandboxService
from flar.adapters.snapshots.finisher import SnapshotFinisher
from flar.adapters.snapshots.plain_git import PlainGits
from flar.adapters.snapshots.planner import SnapshotPlanner
from flar.adapters.snapshots.survey import Surveys
from flar.adapters.state import writable
from flar.adapters.state.approvals import StoredApprovals
from flar.adapters.state.logs import StoredLogs
from flar.adapters.state.runs import RunRecords
from flar.adapters.state.store import FolderStores
from flar.adapters.terminal.streams import StandardStreams
from flar.app.commands.gate import Gate
from flar.app.commands.run import RunCommand
from flar.app.finishing import RunFinisher
from flar.app.history import HistoryFinisher, HistoryPlanner
from flar.app.imports import without_unused_extras
from flar.app.launcher import Launcher
from flar.app.planning import RunPlanner
from flar.app.recovering import Command, Recovering
from flar.app.resolver import PolicyResolver
from flar.app.seeder import Seeder
from flar.app.supervisor import Supervisor
from flar.app.terminal import StandardTerminal
from flar.domain.agent_ports import LastSession, SharedSessions
from flar.domain.connections import ConnectionLog
from flar.domain.ports import Keyring
from flar.domain.run import Run
from flar.domain.vault import Vault
from flar.domain.workspace import Workspace

if TYPE_CHECKING:
    from flar.adapters.history.forking import HistoryForks
    from flar.adapters.snapshots.changelog import StoredChangeLog


class Container:
    """Every part of flar, each built at most once and only if the command needs it."""

    def __init__(self, may_write: bool) -> None:
        """Unless `may_write`, not even flar's caches are written."""
        self.host = host = Singleton(current_host)
        self.terminal = terminal = Singleton(StandardTerminal)
        validator = Singleton(Validator, host.provided.state_dir, Object(may_write))
        self.stores = stores = Singleton(FolderStores, host)
        self.runs = runs = Singleton(RunRecords, stores)
        self.logs = logs = Singleton(StoredLogs)
        self.workspaces = workspaces = Singleton(HostWorkspaces, host)
        self.profiles = profiles = Singleton(TomlProfiles, host, validator)
        self.configs = configs = Singleton(JsonConfigs, host, validator)
        self.approvals = approvals = Singleton(StoredApprovals, stores, runs, configs)
        self.installs = installs = Singleton(HostInstalls, host, profiles)
        self.resolver = Singleton(
            PolicyResolver, host, workspaces, configs, approvals, profiles, installs, terminal
        )
        toolchains = Singleton(load_toolchains, host, validator)
        gits = Singleton(Gits, host)
        git_finisher = Singleton(GitFinisher, stores, gits)
        self.connections = connections = Singleton(ConnectionLog, Object(time.time))
        self.streams = streams = Singleton(StandardStreams)
        ca, vault = Singleton(CertificateAuthority, host.provided.cache_dir), Singleton(Vault)
        keyring = Singleton(KeyringReader, Singleton(self._keyring).provider)
        tool_grants = Singleton(ToolGrants, host, keyring, ca)
        credentials = Singleton(CredentialService, host, vault, ca, connections, tool_grants)
        outlet = Singleton(Outlet, connections, credentials.provided.interceptor)
        proxy = Singleton(ProxyService, outlet)

        self.homes = homes = Singleton(HomePlanner, host, profiles, stores, keyring, ca)
        self.history = Singleton(self._history)
        self.seeder = seeder = Singleton(
            Seeder, self.history.provider, Singleton(HostStamps, host, stores), terminal
        )

        surveys = Singleton(Surveys, stores)
        self.plain_gits = plain_gits = Singleton(PlainGits, host, gits)
        visibility = Singleton(GitVisibility, host, plain_gits)
        places = Singleton(PlaceFinder, host, profiles)
        protection = Singleton(Protection, places, visibility)
        reviewer = Singleton(Reviewer, places, visibility, git_finisher.provided.make_private)
        outside_writes = Singleton(OutsideWrites, host, profiles, stores)
        grants = Singleton(
            GitGrants, host, connections, stores.provided.path_of, Object(self._trusted_gitdirs)
        )

        self.move_hints = Singleton(MoveHints, host, stores)
        caches = Singleton(CachePlanner, host, toolchains, stores)

        ports = Singleton(PortsService, connections, outlet, streams.provided.interject)
        browser = Singleton(BrowserService, host, profiles, streams, ports.provided.for_login)

        # What a run is made of. Each list is in the order in which its members are called.
        planners = List(
            self.move_hints,
            Singleton(NetworkPlanner, host),
            caches,
            installs,
            Singleton(
                HistoryPlanner,
                *(profiles, stores, Factory(partial, Object(real_home), host)),
                *(seeder, Object(self._shared), terminal),
            ),
            homes,
            Singleton(SecretPlanner, host, ca),
            tool_grants,
            browser,
            Singleton(GatePackages, surveys.provided.named),
            Singleton(
                GitPlanner,
                *(host, profiles, stores, gits),
                *(surveys.provided.repositories, surveys.provided.hidden),
            ),
            Singleton(SnapshotPlanner, stores, surveys, protection, terminal.provided.say),
            outside_writes,
            grants,
        )
        entry = Singleton(EntryServer)
        services = List(
            Singleton(MemoryService),
            credentials,
            proxy,
            Singleton(DirectService, host, connections, outlet),
            ports,
            Singleton(HintService, connections),
            entry,
            grants,
            Singleton(ControlService, List(Singleton(AddedFolders), grants, credentials, ports)),
            Singleton(ImageService, host, streams),
            browser,
            Singleton(KeyringService),
            Singleton(HomeSync, homes.provided.home_of, vault),
            outside_writes,
            Singleton(ConnectionRecorder, connections, logs.provided.save),
        )
        watchers = List(
            Singleton(Remounter),
            entry,
            Singleton(GitWatcher, stores, gits),
        )
        finishers = List(
            approvals,
            git_finisher,
            caches,
            Singleton(SnapshotFinisher, stores, runs, plain_gits, reviewer),
            Singleton(
                HistoryFinisher,
                *(host, profiles, stores, Object(self._shared), Object(self._last_session)),
                *(streams.provided.last_output, terminal),
            ),
        )

        host_files = Singleton(HostMounts, host, profiles, gits, toolchains)
        self.planner = Singleton(RunPlanner, host, host_files, planners)
        work = Singleton(RunWork, services, watchers, Object(self._serve))
        self.sandboxes = Singleton(Bubblewrap, host, work, streams)
        self.finisher = Singleton(RunFinisher, runs, finishers, Object(self._upgrade), terminal)
        supervisor = Singleton(Supervisor, runs, self.sandboxes, self.finisher)
        self.launcher = Singleton(
            Launcher,
            *(
                runs.provided.allocate,
                surveys.provided.named,
                self.resolver,
                self.planner,
                proxy,
                stores,
            ),
            *(self.finisher, supervisor, terminal),
        )

        self.commands: dict[str, Provider[Command]] = {
            "run": Factory(self._run),
            "exec": Factory(self._run),
            "gate": Factory(self._gate),
            "seed": self._recovering(self._seed),
            "export": self._recovering(self._export),
            "status": self._recovering(self._status),
            "forget": self._recovering(self._forget),
            "trust": self._recovering(self._trust),
            "log": self._recovering(self._log),
            "diff": self._recovering(self._diff),
            "undo": self._recovering(self._undo),
            "ps": Factory(self._ps),
            "shell": self._recovering(self._shell),
            "allow": self._recovering(self._allow),
            "doctor": Factory(self._doctor),
            "completion": Factory(self._completion),
        }

    # The commands. mypy checks these calls, which it cannot do for a provider's arguments.

    def _recovering(self, build: Callable[[], Command]) -> Provider[Command]:
        return Factory(
            Recovering, Factory(build), self.resolver, Object(self._recover), self.terminal
        )

    def _run(self) -> Command:
        return RunCommand(
            self.resolver(), self.installs(), self.launcher(), is_free, self.terminal()
        )

    def _gate(self) -> Command:
        return Gate(
            self.host(),
            self.resolver(),
            self.profiles(),
            self.launcher(),
            run_unsandboxed,
            self.terminal(),
        )

    def _seed(self) -> Command:
        from flar.app.commands.seed import Seed

        return Seed(self.resolver(), self.stores(), self.history(), self.seeder(), self._move)

    def _move(self) -> Command:
        from flar.adapters.moves.stores import StoreMover
        from flar.app.commands.move import TakeStoresAlong

        mover = StoreMover(
            self.host(), self.profiles(), self.stores(), self.runs(), self.configs(), self._upgrade
        )
        return TakeStoresAlong(self.resolver(), self.workspaces(), mover, self.terminal())

    def _export(self) -> Command:
        from flar.adapters.history.exports import SessionExports
        from flar.app.commands.export import Export

        return Export(self.resolver(), SessionExports(self.host(), self.stores()), self.terminal())

    def _status(self) -> Command:
        from flar.app.commands.status import Status

        return Status(
            self.resolver(),
            self.workspaces(),
            self.configs(),
            self.profiles(),
            self.stores(),
            self.history(),
            self._change_log(),
            StoredLayers(self.host(), self.stores()),
            self.move_hints().hints,
            self.terminal(),
        )

    def _forget(self) -> Command:
        from flar.app.commands.forget import Forget

        return Forget(
            self.resolver(),
            self.profiles(),
            self.stores(),
            self.runs(),
            self._recover,
            partial(writable.remember, self.host()),
            StoredLayers(self.host(), self.stores()),
            self.terminal(),
        )

    def _trust(self) -> Command:
        from flar.app.commands.trust import Trust

        return Trust(self.workspaces(), self.resolver(), self.approvals(), self.terminal())

    def _log(self) -> Command:
        from flar.app.commands.log import Log

        return Log(self.resolver(), self.runs(), self.logs())

    def _diff(self) -> Command:
        from flar.adapters.host.pager import HostPager
        from flar.app.commands.diff import Diff

        pager = HostPager(self.host())
        return Diff(self.resolver(), self.runs(), self._change_log(), pager, self.terminal())

    def _undo(self) -> Command:
        from flar.adapters.snapshots.undoing import SnapshotUndoer
        from flar.app.commands.undo import Undo

        return Undo(
            self.host(),
            self.resolver(),
            self.stores(),
            self.runs(),
            self._change_log(),
            SnapshotUndoer(self.stores(), self.plain_gits()),
            self.terminal(),
        )

    def _ps(self) -> Command:
        from flar.app.commands.ps import Ps

        projects = self.stores().projects
        return Ps(self.resolver(), projects, self.runs(), self._recover, self.logs(), live_ports)

    def _shell(self) -> Command:
        from flar.adapters.live.shell import LiveShell
        from flar.app.commands.shell import Shell

        shell = LiveShell(self.host(), self.streams())
        return Shell(self.resolver(), self.runs(), shell.run, self.terminal())

    def _allow(self) -> Command:
        from flar.adapters.live.client import LiveRunClient
        from flar.app.commands.allow import Allow

        return Allow(
            self.host(),
            self.resolver(),
            self.runs(),
            self.planner(),
            LiveRunClient(self.host()),
            self.configs(),
            lambda path: resolve_links(path)[1],
            self.terminal(),
        )

    def _doctor(self) -> Command:
        from flar.adapters.doctor.selftest import CanaryTest
        from flar.adapters.network.probe import kernel_lacks
        from flar.app.checks import Checks
        from flar.app.commands.doctor import Doctor

        self_test = CanaryTest(self.host())
        checks = Checks(
            self.resolver(),
            self.profiles(),
            self.installs(),
            self.homes(),
            self.planner,
            self_test,
        )
        return Doctor(
            self.host(),
            self.workspaces(),
            self.configs(),
            self.profiles(),
            self.sandboxes,
            self_test,
            kernel_lacks,
            checks,
        )

    def _completion(self) -> Command:
        from flar.app.commands.completion import Completion

        return Completion(self.profiles())

    # Parts that are loaded only when they are needed.

    def _recover(self, workspace: Workspace) -> None:
        self.finisher().recover(workspace)

    def _upgrade(self, workspace: Workspace) -> None:
        if self.stores().of(None, workspace).format() == 1:
            from flar.adapters.state.migration import upgrade

            upgrade(self.host(), self.stores().of(None, workspace), workspace)

    def _change_log(self) -> "StoredChangeLog":
        from flar.adapters.snapshots.changelog import StoredChangeLog

        return StoredChangeLog(self.stores(), self.plain_gits(), self.terminal())

    def _trusted_gitdirs(self, run: Run) -> list[str]:
        from flar.adapters.grants.repositories import trusted_gitdirs

        return trusted_gitdirs(run, self.runs(), self.stores().projects)

    def _keyring(self) -> Keyring:
        from flar.adapters.credentials.keyring.client import HostKeyring

        return HostKeyring(self.host())

    def _history(self) -> "HistoryForks":
        from flar.adapters.history.forking import HistoryForks

        return HistoryForks(self.host(), self.stores(), _load_databases)

    def _shared(self) -> SharedSessions:
        from flar.adapters.history.shared import SharedCopy

        return SharedCopy(self.host(), self.stores())

    def _last_session(self) -> LastSession:
        from flar.adapters.history.last_session import NewestSession

        return NewestSession(self.stores())

    def _serve(self, services: Sequence[SandboxService], until: int) -> None:
        from flar.adapters.sandbox.loop import serve

        serve(services, until, self.connections())


def _load_databases() -> None:
    with without_unused_extras():
        import_module("flar.adapters.history.sqlite")
