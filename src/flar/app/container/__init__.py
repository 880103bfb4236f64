"""The composition root, and the only package that imports adapters.

Imports are most of a launch's time, so each group of parts is loaded when it is first needed:

- this module, for every command
- `planning`, to plan and start a run
- `serving` and `finishing`, while bubblewrap mounts
- `commands`, for every command but a launch

pydantic, rich, SQLAlchemy, jeepney and trio each take longer to load than the sandbox takes to
start, and are imported by the function that needs them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from dependency_injector.providers import Object, Singleton

from flar.adapters.agents.installs import HostInstalls
from flar.adapters.agents.profiles import TomlProfiles
from flar.adapters.host.configs import JsonConfigs
from flar.adapters.host.facts import current_host
from flar.adapters.host.workspaces import HostWorkspaces
from flar.adapters.parsing.validation import Validator
from flar.adapters.state.approvals import StoredApprovals
from flar.adapters.state.runs import RunRecords
from flar.adapters.state.store import FolderStores
from flar.app.cli import Command
from flar.app.finishing import RunFinisher
from flar.app.resolver import PolicyResolver
from flar.app.terminal import StandardTerminal
from flar.domain.ports import Finisher
from flar.domain.workspace import Workspace

if TYPE_CHECKING:
    from flar.app.container.planning import Planning


class Container:
    """Every part of flar, each built at most once and only if the command needs it."""

    def __init__(self, may_cache: bool) -> None:
        """Unless `may_cache`, no note is made of the files that have passed validation."""
        self.host = host = Singleton(current_host)
        self.terminal = terminal = Singleton(StandardTerminal)
        self.validator = Singleton(Validator, host.provided.state_dir, Object(may_cache))
        self.stores = stores = Singleton(FolderStores, host)
        self.runs = runs = Singleton(RunRecords, stores)
        self.workspaces = workspaces = Singleton(HostWorkspaces, host)
        self.profiles = profiles = Singleton(TomlProfiles, host, self.validator)
        self.configs = configs = Singleton(JsonConfigs, host, self.validator)
        self.approvals = approvals = Singleton(StoredApprovals, stores, runs, configs)
        self.installs = installs = Singleton(HostInstalls, host, profiles)
        self.resolver = Singleton(
            PolicyResolver, host, workspaces, configs, approvals, profiles, installs, terminal
        )
        finishers = Singleton(self._finishers).provider
        self.finisher = Singleton(RunFinisher, runs, finishers, Object(self.upgrade), terminal)

    def command(self, name: str) -> Command:
        if name in ("run", "exec"):
            return self.planning.run_command()
        from flar.app.container.commands import Commands

        return Commands(self).named(name)

    @cached_property
    def planning(self) -> "Planning":
        from flar.app.container.planning import Planning

        return Planning(self)

    def upgrade(self, workspace: Workspace) -> None:
        if self.stores().of(None, workspace).format() == 1:
            from flar.adapters.state.migration import upgrade

            upgrade(self.host(), self.stores().of(None, workspace), workspace)

    def _finishers(self) -> Sequence[Finisher]:
        from flar.app.container.finishing import finishers

        return finishers(self, self.planning)
