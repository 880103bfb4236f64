"""The composition root, and the only module that imports adapters.

What a launch does not need is imported by the function that builds it: pydantic, rich,
SQLAlchemy, jeepney and trio each take longer to load than the sandbox takes to start.
"""

import logging
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dependency_injector import containers, providers

from flar.adapters.agents.installs import HostInstalls
from flar.adapters.agents.profiles import TomlProfiles
from flar.adapters.git.client import Gits
from flar.adapters.guard.guard import GitGuard
from flar.adapters.history.sharing import SlugSharing
from flar.adapters.home.lending import AgentHomes
from flar.adapters.host.configs import JsonConfigs
from flar.adapters.host.facts import current_host
from flar.adapters.host.mounts import HostMounts
from flar.adapters.host.workspaces import HostWorkspaces
from flar.adapters.parsing.validation import Validator
from flar.adapters.sandbox.bubblewrap import Bubblewrap
from flar.adapters.state.logs import StoredLogs
from flar.adapters.state.store import FolderStores
from flar.app.cli import Request
from flar.app.imports import Abandoned, abandoned_if, lean
from flar.app.launcher import Launcher
from flar.app.opening import Opener
from flar.app.seeder import Seeder
from flar.app.terminal import StandardTerminal, printable
from flar.domain.ports import History, Keyring, SelfTest
from flar.domain.workspace import Host

if TYPE_CHECKING:
    from flar.adapters.sandbox.services import Services


def _keyring(host: Host) -> Keyring:
    from flar.adapters.credentials.keyring.client import HostKeyring

    return HostKeyring(host)


def _history(host: Host, stores: FolderStores) -> History:
    from flar.adapters.history.forking import HistoryForks

    return HistoryForks(host, stores, _load_databases)


def _load_databases() -> None:
    with lean():
        import_module("flar.adapters.history.sqlite")


def _decoys(host: Host) -> SelfTest:
    from flar.adapters.doctor.selftest import CanaryTest

    return CanaryTest(host)


def _serve(services: "Services") -> None:
    try:
        with abandoned_if(services.is_over):
            from flar.adapters.sandbox.serving import serve
    except Abandoned:
        return
    serve(services)


def _command(name: str, *collaborators: Any) -> Any:
    return getattr(import_module(f"flar.app.commands.{name.lower()}"), name)(*collaborators)


class Container(containers.DeclarativeContainer):
    may_write = providers.Object(True)
    host = providers.Singleton(current_host)
    terminal = providers.Singleton(StandardTerminal)
    validator = providers.Singleton(Validator, host.provided.state_dir, may_write)
    stores = providers.Singleton(FolderStores, host)
    gits = providers.Singleton(Gits, host)
    workspaces = providers.Singleton(HostWorkspaces, host)
    profiles = providers.Singleton(TomlProfiles, host, validator)
    configs = providers.Singleton(JsonConfigs, host, validator, stores)
    installs = providers.Singleton(HostInstalls, host, profiles)
    machine = providers.Singleton(HostMounts, host, profiles, gits, validator)
    keyring = providers.Singleton(_keyring, host)
    homes = providers.Singleton(AgentHomes, host, profiles, stores, keyring.provider)
    sharing = providers.Singleton(SlugSharing, host, stores)
    history = providers.Singleton(_history, host, stores)
    guard = providers.Singleton(GitGuard, host, profiles, stores, gits)
    sandbox = providers.Singleton(Bubblewrap, host, _serve)
    logs = providers.Singleton(StoredLogs, stores)
    decoys = providers.Singleton(_decoys, host)

    opener = providers.Singleton(Opener, host, workspaces, configs, profiles, installs, terminal)
    seeder = providers.Singleton(Seeder, history.provider, terminal)
    launcher = providers.Singleton(
        Launcher,
        *(host, machine, installs, homes, stores, sharing),
        *(seeder, guard, sandbox, configs, logs, terminal),
    )

    run = providers.Factory(_command, "Run", opener, installs, launcher, sandbox, terminal)
    gate = providers.Factory(_command, "Gate", host, opener, profiles, launcher, sandbox, terminal)
    seed = providers.Factory(_command, "Seed", opener, stores, sharing, history, seeder)
    log = providers.Factory(_command, "Log", opener, logs)
    completion = providers.Factory(_command, "Completion", profiles)
    trust = providers.Factory(_command, "Trust", workspaces, opener, configs, terminal)
    forget = providers.Factory(_command, "Forget", opener, profiles, stores, guard, terminal)
    status = providers.Factory(
        _command, "Status", opener, workspaces, configs, profiles, stores, sharing, history
    )
    doctor = providers.Factory(
        _command, "Doctor", host, workspaces, configs, profiles, installs, homes, sandbox, decoys
    )


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"flar: {printable(record.getMessage())}"


def use_case(request: Request) -> Callable[[Request], int]:
    if "verbose" in request.switches:
        handler = logging.StreamHandler()
        handler.setFormatter(_PlainFormatter())
        logging.getLogger("flar").addHandler(handler)
        logging.getLogger("flar").setLevel(logging.INFO)
    only_looks = "dry_run" in request.switches or request.command in (
        "status",
        "doctor",
        "log",
        "completion",
    )
    # A process runs one command, so the container need not be copied into an instance.
    Container.may_write.override(not only_looks)
    command: Callable[[Request], int] = getattr(
        Container, "run" if request.command == "exec" else request.command
    )()
    return command
