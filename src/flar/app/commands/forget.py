"""`flar forget`: delete flar's stores for a project. The host's own history is not touched."""

from collections.abc import Callable
from contextlib import ExitStack

from flar.app.cli import Request
from flar.app.resolver import PolicyResolver
from flar.domain.agent import Profile
from flar.domain.agent_ports import Layers
from flar.domain.errors import FlarError, UsageError
from flar.domain.ports import ErasableStore, Profiles, Runs, StoresOf, Terminal
from flar.domain.seeding import SeedState
from flar.domain.summaries import names
from flar.domain.workspace import Workspace

_QUESTION = "Delete these, with the sessions and logins made inside, and what `flar undo` needs?"


class Forget:
    def __init__(
        self,
        resolver: PolicyResolver,
        profiles: Profiles,
        stores: StoresOf[ErasableStore],
        runs: Runs,
        recover: Callable[[Workspace], None],
        remember_writable: Callable[[list[str]], None],
        unadopted: Callable[[Workspace], list[str]],
        layers: Layers,
        terminal: Terminal,
    ) -> None:
        self._resolver, self._profiles, self._stores, self._runs = resolver, profiles, stores, runs
        self._recover, self._remember_writable = recover, remember_writable
        self._unadopted, self._layers, self._terminal = unadopted, layers, terminal

    def __call__(self, request: Request) -> int:
        workspace, agent = self._resolver.workspace(request), request.settings.agent
        owners = [self._profiles.named(agent)] if agent else [*self._profiles.all.values(), None]
        if "layer" in request.switches:
            return self._drop_layers(request, list(filter(None, owners)), workspace)
        stores = [each for owner in owners if (each := self._stores.of(owner, workspace)).exists()]
        if not stores:
            self._terminal.say(f"flar keeps nothing for {workspace.root}.")
            return 0
        with _locked(stores):
            if not agent:
                self._name_unadopted(workspace)
            if not self._confirmed(request, [store.path for store in stores], _QUESTION):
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

    def _name_unadopted(self, workspace: Workspace) -> None:
        try:
            files = self._unadopted(workspace)
        except FlarError as error:
            # A damaged record must not keep its store from being deleted.
            files = [str(error)]
        if files:
            self._terminal.say(
                "once flar forgets who wrote these settings, every agent obeys them. "
                "They can run commands, so read or remove them:"
            )
        for line in files:
            self._terminal.say(f"  {line}")

    def _drop_layers(self, request: Request, profiles: list[Profile], workspace: Workspace) -> int:
        found = [(each, self._layers.names(each, workspace)) for each in profiles]
        if not (found := [pair for pair in found if pair[1]]):
            self._terminal.say(f"flar keeps no changed settings for {workspace.root}.")
            return 0
        with _locked([self._stores.of(profile, workspace) for profile, _ in found]):
            lines = [f"{profile.name}'s {names(changed)}" for profile, changed in found]
            if not self._confirmed(request, lines, "Drop what was changed in these inside?"):
                return 1
            for (profile, _), text in zip(found, lines, strict=True):
                self._layers.erase(profile, workspace)
                self._terminal.say(f"dropped the changes to {text}")
        return 0

    def _check_all_is_delivered(self, workspace: Workspace, agent: str | None) -> None:
        for run in self._runs.unfinished(workspace):
            if run.state != "reviewed" and agent in (None, run.agent):
                raise FlarError(
                    f"run {run.id} is not finished, and its work would be lost. Mend the cause "
                    f"above or, to give that work up, delete {run.folder}."
                )

    def _confirmed(self, request: Request, lines: list[str], question: str) -> bool:
        if "yes" in request.switches:
            return True
        if not self._terminal.can_ask():
            raise UsageError("there is no terminal to ask on. To delete the stores, add --yes.")
        for line in lines:
            self._terminal.say(f"  {line}")
        return self._terminal.confirm(question)


def _locked(stores: list[ErasableStore]) -> ExitStack:
    with ExitStack() as locks:
        for store in stores:
            locks.enter_context(store.alone())
        return locks.pop_all()
