"""`flar forget`: delete flar's stores for a project. The host's own history is not touched."""

from contextlib import ExitStack

from flar.app import render
from flar.app.cli import Request
from flar.app.opening import Opener
from flar.domain.errors import UsageError
from flar.domain.ports import Guard, Profiles, Stores, Terminal
from flar.domain.seeding import SeedState


class Forget:
    def __init__(
        self,
        opener: Opener,
        profiles: Profiles,
        stores: Stores,
        guard: Guard,
        terminal: Terminal,
    ) -> None:
        self._opener, self._profiles, self._stores = opener, profiles, stores
        self._guard, self._terminal = guard, terminal

    def __call__(self, request: Request) -> int:
        workspace = self._opener.workspace(request)
        agent = request.settings.agent
        owners = [self._profiles.named(agent)] if agent else [*self._profiles.all.values(), None]
        stores = [each for owner in owners if (each := self._stores.of(owner, workspace)).exists()]
        if not stores:
            self._terminal.say(f"flar keeps nothing for {workspace.root}.")
            return 0
        with ExitStack() as locks:
            for store in stores:
                locks.enter_context(store.alone())
            # A killed run's journal is about to go, so its last check cannot wait.
            for line in render.findings(
                self._guard.collect(workspace), workspace.root, "an earlier run"
            ):
                self._terminal.say(line)
            if "yes" not in request.switches and not self._confirmed(
                [store.path for store in stores]
            ):
                return 1
            for store in stores:
                SeedState(store.state(), erase=store.erase).forget()
                self._terminal.say(f"deleted {store.path}")
        return 0

    def _confirmed(self, paths: list[str]) -> bool:
        if not self._terminal.can_ask():
            raise UsageError("there is no terminal to ask on. To delete the stores, add --yes.")
        for path in paths:
            self._terminal.say(f"  {path}")
        return self._terminal.confirm("Delete these, with the sessions and logins made inside?")
