"""`flar trust`: approve, or revoke, what a project's `.flar.json` widens, and adopt the settings
that runs wrote for other agents.
"""

from collections.abc import Callable
from functools import partial

from flar.app.cli import Request
from flar.app.resolver import PolicyResolver
from flar.domain.errors import UsageError
from flar.domain.ports import Approvals, Terminal, Workspaces
from flar.domain.workspace import Workspace


class Trust:
    def __init__(
        self,
        workspaces: Workspaces,
        resolver: PolicyResolver,
        approvals: Approvals,
        adopt: Callable[[Workspace, Callable[[list[str]], bool]], bool],
        terminal: Terminal,
    ) -> None:
        self._adopt = adopt
        self._workspaces, self._resolver = workspaces, resolver
        self._approvals, self._terminal = approvals, terminal

    def __call__(self, request: Request) -> int:
        """With `repo` there are two files. The subfolder's comes first: it may be what says so."""
        start = self._workspaces.open(request.path)
        if "revoke" in request.switches:
            for workspace in dict.fromkeys((start, self._resolver.workspace(request))):
                self._approvals.revoke(workspace)
                self._terminal.say(f"{workspace.root} is not trusted.")
            return 0
        if not self._approve(request, start):
            return 1
        whole = self._resolver.workspace(request)
        if whole != start and not self._approve(request, whole):
            return 1
        return 0 if self._adopt(whole, partial(self._confirm, request)) else 1

    def _confirm(self, request: Request, files: list[str]) -> bool:
        self._terminal.say("these settings can run commands, and other agents do not get them:")
        for line in files:
            self._terminal.say(f"  {line}")
        if "yes" in request.switches:
            return True
        if not self._terminal.can_ask():
            raise UsageError("there is no terminal to ask on. To adopt these settings, add --yes.")
        return self._terminal.confirm("Have you read them, and should every agent obey them?")

    def _approve(self, request: Request, workspace: Workspace) -> bool:
        diff = self._resolver.compare(workspace, request.settings.agent)
        self._resolver.name_restrictions_in_use(diff)
        if diff.is_approved:
            widens = "is approved already" if diff.describe() else "widens nothing"
            self._terminal.say(f"{workspace.root}/.flar.json {widens}.")
            return True
        assume_yes = "yes" in request.switches
        if not assume_yes and not self._terminal.can_ask():
            raise UsageError(
                "there is no terminal to ask on. "
                f"To approve {'; '.join(diff.describe())}, add --yes."
            )
        return self._resolver.ask_approval(workspace, diff, assume_yes)
