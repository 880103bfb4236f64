"""`flar trust`: approve, or revoke, what a project's `.flar.json` widens."""

from flar.app.cli import Request
from flar.app.opening import Opener, describe
from flar.domain.errors import UsageError
from flar.domain.ports import Configs, Terminal, Workspaces
from flar.domain.workspace import Workspace


class Trust:
    def __init__(
        self, workspaces: Workspaces, opener: Opener, configs: Configs, terminal: Terminal
    ) -> None:
        self._workspaces, self._opener = workspaces, opener
        self._configs, self._terminal = configs, terminal

    def __call__(self, request: Request) -> int:
        """With `repo` there are two files. The subfolder's comes first: it may be what says so."""
        start = self._workspaces.open(request.path)
        whole = self._opener.workspace(request) if "revoke" in request.switches else None
        status = self._one(request, start)
        whole = whole or self._opener.workspace(request)
        return status or (0 if whole == start else self._one(request, whole))

    def _one(self, request: Request, workspace: Workspace) -> int:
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
