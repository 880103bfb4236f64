"""`flar shell`: a shell, or a command, in a live sandbox."""

from collections.abc import Callable

from flar.app.cli import Request
from flar.app.resolver import PolicyResolver
from flar.domain import run as runs
from flar.domain.ports import Runs, Terminal
from flar.domain.run import Finding, Report, Run


class Shell:
    def __init__(
        self,
        resolver: PolicyResolver,
        runs: Runs,
        enter: Callable[[Run, tuple[str, ...], Report], int],
        terminal: Terminal,
    ) -> None:
        self._resolver, self._runs, self._enter, self._terminal = resolver, runs, enter, terminal

    def __call__(self, request: Request) -> int:
        workspace = self._resolver.workspace(request)
        live = list(filter(self._runs.is_live, self._runs.unfinished(workspace)))
        return self._enter(
            runs.choose_live(live, request.run, workspace), request.arguments, self._say
        )

    def _say(self, finding: Finding) -> None:
        self._terminal.say(finding.text)
