"""`flar seed --moved-from`: takes the stores of a moved project along."""

from collections.abc import Sequence
from typing import Protocol

from flar.app.cli import Request
from flar.app.resolver import PolicyResolver
from flar.domain.errors import UsageError
from flar.domain.moves import Move
from flar.domain.ports import ErasableStore, Terminal, Workspaces
from flar.domain.workspace import Workspace


class Mover(Protocol):
    def check(self, spelled: str, new: Workspace) -> Move: ...
    def stores(self, move: Move) -> Sequence[ErasableStore]: ...
    def apply(self, move: Move) -> list[str]: ...


class TakeStoresAlong:
    def __init__(
        self, resolver: PolicyResolver, workspaces: Workspaces, mover: Mover, terminal: Terminal
    ) -> None:
        self._resolver, self._workspaces = resolver, workspaces
        self._mover, self._terminal = mover, terminal

    def __call__(self, request: Request) -> int:
        if request.settings.agent or request.switches & {"refresh", "json"}:
            raise UsageError("--moved-from takes all stores along. Drop -m, --refresh and --json.")
        workspace = self._resolver.workspace(request)
        # These raise for a folder that is missing, or that cannot be a project.
        self._workspaces.open(request.path)
        self._resolver.compare(workspace, None)
        move = self._mover.check(request.moved_from, workspace)
        if "dry_run" in request.switches:
            for store in self._mover.stores(move):
                self._terminal.say(f"would take along {store.path}")
            return 0
        for note in self._mover.apply(move):
            self._terminal.say(note)
        self._terminal.say(f"{move.new.root} now has the stores of {move.old}.")
        return 0
