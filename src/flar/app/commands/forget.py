"""`flar forget`: delete flar's stores for a project. The host's own history is not touched."""

from collections.abc import Callable
from contextlib import ExitStack

from flar.app.cli import Request
from flar.app.resolver import PolicyResolver
from flar.domain.errors import FlarError, UsageError
from flar.domain.ports import ErasableStore, Profiles, Runs, StoresOf, Terminal
from flar.domain.seeding import SeedState
from flar.domain.workspace import Workspace


class Forget:
    def __init__(
        self,
        resolver: PolicyResolver,
        profiles: Profiles,
        stores: StoresOf[ErasableStore],
        runs: Runs,
        recover: Callable[[Workspace], None],
        remember_writable: Callable[[list[str]], None],
        terminal: Terminal,
    ) -> None:
        self._resolver, self._profiles, self._stores, self._runs = resolver, profiles, stores, runs
        self._recover, self._remember_writable = recover, remember_writable
        self._terminal = terminal

    def __call__(self, request: Request) -> int:
        workspace, agent = self._resolver.workspace(request), request.settings.agent
        owners = [self._profiles.named(agent)] if agent else [*self._profiles.all.values(), None]
        stores = [each for owner in owners if (each := self._stores.of(owner, workspace)).exists()]
        if not stores:
            self._terminal.say(f"flar keeps nothing for {workspace.root}.")
            return 0
        with _locked(stores):
            if "yes" not in request.switches and not self._confirmed(stores):
                return 1
            # The caches go first: on a full disk, an unfinished run needs the room.
            for store in stores:
                store.erase_caches()
        self._recover(workspace)
        with _locked(stores):
            self._check_all_is_delivered(workspace, agent)
            self._remember_writable([workspace.root])
            for store in stores:
                SeedState(store.state(), erase=store.erase).forget()
                self._terminal.say(f"deleted {store.path}")
        return 0

    def _check_all_is_delivered(self, workspace: Workspace, agent: str | None) -> None:
        for run in self._runs.unfinished(workspace):
            if run.state != "reviewed" and agent in (None, run.agent):
                raise FlarError(
                    f"run {run.id} is not finished, and its work would be lost. Mend the cause "
                    f"above or, to give that work up, delete {run.folder}."
                )

    def _confirmed(self, stores: list[ErasableStore]) -> bool:
        if not self._terminal.can_ask():
            raise UsageError("there is no terminal to ask on. To delete the stores, add --yes.")
        for store in stores:
            self._terminal.say(f"  {store.path}")
        return self._terminal.confirm(
            "Delete these, with the sessions and logins made inside, and what `flar undo` needs?"
        )


def _locked(stores: list[ErasableStore]) -> ExitStack:
    with ExitStack() as locks:
        for store in stores:
            locks.enter_context(store.alone())
        return locks.pop_all()
