"""Has a command first finish and report the runs that an earlier flar left unfinished."""

from collections.abc import Callable

from flar.app.cli import Command, Request
from flar.app.resolver import PolicyResolver
from flar.domain.errors import describe
from flar.domain.ports import Terminal
from flar.domain.workspace import Workspace


class Recovering:
    def __init__(
        self,
        command: Command,
        resolver: PolicyResolver,
        recover: Callable[[Workspace], None],
        terminal: Terminal,
    ) -> None:
        self._command, self._resolver = command, resolver
        self._recover, self._terminal = recover, terminal

    def __call__(self, request: Request) -> int:
        if "dry_run" not in request.switches:
            try:
                self._recover(self._resolver.workspace(request))
            except OSError as error:
                # On a full or read-only disk, `status` and `forget` are needed most.
                self._terminal.say(f"cannot finish the earlier runs: {describe(error)}")
        return self._command(request)
