"""`flar forget`: delete flar's stores for a project. The host's own history is not touched."""

from contextlib import ExitStack

from flar.app import render
from flar.app.cli import Request
from flar.app.seeder import Seeder
from flar.domain.errors import UsageError
from flar.domain.ports import Guard, Profiles, Stores, Terminal, Workspaces


class Forget:
    def __init__(
        self,
        workspaces: Workspaces,
        profiles: Profiles,
        stores: Stores,
        seeder: Seeder,
        guard: Guard,
        terminal: Terminal,
    ) -> None:
        self._workspaces, self._profiles, self._stores = workspaces, profiles, stores
        self._seeder, self._guard, self._terminal = seeder, guard, terminal

    def __call__(self, request: Request) -> int:
        workspace = self._workspaces.open(request.path, must_exist=False)
        if request.settings.repo:
            workspace = self._workspaces.whole_repository(workspace)
        agent = request.settings.agent
        owners = [self._profiles.named(agent)] if agent else [*self._profiles.all.values(), None]
        pairs = [(owner, self._stores.of(owner, workspace)) for owner in owners]
        pairs = [(owner, store) for owner, store in pairs if store.exists()]
        if not pairs:
            self._terminal.say(f"flar keeps nothing for {workspace.root}.")
            return 0
        with ExitStack() as locks:
            for _, store in pairs:
                locks.enter_context(store.alone())
            # A killed run's journal is about to go, so its last check cannot wait.
            for line in render.findings(
                self._guard.collect(workspace), workspace.root, "an earlier run"
            ):
                self._terminal.say(line)
            if "yes" not in request.switches and not self._confirmed(
                [store.path for _, store in pairs]
            ):
                return 1
            for owner, store in pairs:
                if owner:
                    self._seeder.machine(store, owner, workspace, None).forget()
                else:
                    store.erase()
                self._terminal.say(f"deleted {store.path}")
        return 0

    def _confirmed(self, paths: list[str]) -> bool:
        if not self._terminal.can_ask():
            raise UsageError("there is no terminal to ask on. To delete the stores, add --yes.")
        for path in paths:
            self._terminal.say(f"  {path}")
        return self._terminal.confirm("Delete these, with the sessions and logins made inside?")
