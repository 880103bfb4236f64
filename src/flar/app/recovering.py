"""Has a command first finish and report the runs that an earlier flar left unfinished."""

from collections.abc import Callable

from flar.app.cli import Command, Request
from flar.app.resolver import PolicyResolver
from flar.domain.workspace import Workspace


class Recovering:
    def __init__(
        self, command: Command, resolver: PolicyResolver, recover: Callable[[Workspace], None]
    ) -> None:
        self._command, self._resolver, self._recover = command, resolver, recover

    def __call__(self, request: Request) -> int:
        if "dry_run" not in request.switches:
            self._recover(self._resolver.workspace(request))
        return self._command(request)
