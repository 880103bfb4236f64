"""`flar trust`: approve, or revoke, what a project's `.flar.json` widens."""

from flar.app.cli import Request
from flar.app.opening import Opener, describe
from flar.domain.errors import UsageError
from flar.domain.ports import Configs, Terminal, Workspaces


class Trust:
    def __init__(
        self, workspaces: Workspaces, opener: Opener, configs: Configs, terminal: Terminal
    ) -> None:
        self._workspaces, self._opener = workspaces, opener
        self._configs, self._terminal = configs, terminal

    def __call__(self, request: Request) -> int:
        workspace = self._workspaces.open(request.path)
        if request.settings.repo:
            workspace = self._workspaces.whole_repository(workspace)
        if "revoke" in request.switches:
            self._configs.revoke(workspace)
            self._terminal.say(f"{workspace.root} is not trusted.")
            return 0
        wishes, assume_yes = (
            self._opener.wishes(workspace, request.settings.agent),
            "yes" in request.switches,
        )
        if self._opener.is_approved(workspace, wishes):
            widens = "is approved already" if describe(wishes) else "widens nothing"
            self._terminal.say(f"{workspace.root}/.flar.json {widens}.")
            return 0
        if not assume_yes and not self._terminal.can_ask():
            raise UsageError(
                "there is no terminal to ask on. "
                f"To approve {'; '.join(describe(wishes))}, add --yes."
            )
        return 0 if self._opener.offer(workspace, wishes, assume_yes) else 1
