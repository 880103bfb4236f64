"""From a request to a workspace, an agent and the policy that applies."""

import os
from contextlib import suppress
from typing import NamedTuple

from flar.app.cli import Request
from flar.domain import policy
from flar.domain.agent import Profile
from flar.domain.errors import AgentMissingError, UsageError
from flar.domain.paths import within
from flar.domain.policy import Settings
from flar.domain.ports import Configs, Installs, Profiles, Terminal, Workspaces
from flar.domain.workspace import Host, Workspace, check_writable


class Wishes(NamedTuple):
    """A project's `.flar.json`, measured against the user's own config."""

    user: Settings
    tight: Settings
    wide: Settings
    dropped: Settings
    """Restrictions that were taken out of the file while a sandbox could write it."""


class Opened(NamedTuple):
    workspace: Workspace
    policy: Settings
    restrictions: dict[Workspace, Settings]
    """What each `.flar.json` restricts. With --repo there are two: the subfolder's, the top's."""


def describe(wishes: Wishes) -> list[str]:
    def lines(settings: Settings) -> list[str]:
        return [
            f"{key}: {str(item).lower() if isinstance(item, bool) else item}"
            for key, value in settings.explicit.items()
            for item in (value if isinstance(value, tuple) else [value])
        ]

    return lines(wishes.wide) + [f"no longer {line}" for line in lines(wishes.dropped)]


class Opener:
    def __init__(
        self,
        host: Host,
        workspaces: Workspaces,
        configs: Configs,
        profiles: Profiles,
        installs: Installs,
        terminal: Terminal,
    ) -> None:
        self._host, self._workspaces, self._configs = host, workspaces, configs
        self._profiles, self._installs, self._terminal = profiles, installs, terminal

    def open(self, request: Request, may_ask: bool = False, is_gate: bool = False) -> Opened:
        host = self._host
        flags = request.settings.checked("command line", host.cwd, host.home)
        if flags.agent:
            self._profiles.named(flags.agent)
        workspace = self._workspaces.open(request.path)
        # A config file serves many projects, so its paths may be missing. In a flag that is a slip.
        added = (path for path in flags.rw if not within(path, workspace.root))
        for path in (*flags.ro, *flags.hide, *added):
            if not os.path.exists(path):
                raise UsageError(f"{path} does not exist. Check the spelling.")
        opened = self._apply(workspace, flags, may_ask, is_gate)
        whole = self._workspaces.whole_repository(workspace) if opened.policy.repo else workspace
        if whole == workspace:
            return opened
        outer = self._apply(whole, flags, may_ask, is_gate)
        tight = policy.split(opened.restrictions[workspace], outer.policy, whole.root)[0]
        layered = outer.policy.overridden_by(tight).overridden_by(flags)
        return Opened(whole, layered, opened.restrictions | outer.restrictions)

    def workspace(self, request: Request) -> Workspace:
        """The one that a run would have. It may be gone, and its config may be broken."""
        workspace = self._workspaces.open(request.path, must_exist=False)
        repo = request.settings.repo
        if repo is None:
            with suppress(UsageError):
                wishes = self.wishes(workspace, None)
                approved = wishes.wide if self.is_approved(workspace, wishes) else Settings()
                repo = wishes.user.overridden_by(wishes.tight).overridden_by(approved).repo
        return self._workspaces.whole_repository(workspace) if repo else workspace

    def wishes(self, workspace: Workspace, agent: str | None) -> Wishes:
        host, root = self._host, workspace.root
        remedy = "Run flar in a project's own folder."
        check_writable(root, host.home, self._profiles.private, remedy)
        user = policy.DEFAULTS.overridden_by(self._configs.user(root))
        project = self._configs.project(workspace)
        if project.agent:
            self._profiles.named(project.agent)
        default = user.agent or (self._detected(workspace) if project.explicit else None)
        tight, wide = policy.split(project, user._replace(agent=default), root)
        name = agent or project.agent or default
        if tight.ask and not user.userns and name and self._profiles.named(name).nests_sandbox:
            # With its prompts on, this agent needs nested namespaces, and those widen the sandbox.
            wide = wide if project.userns is False else wide._replace(userns=True)
        return Wishes(
            user, tight, wide, policy.removed_restrictions(self._configs.held(workspace), tight)
        )

    def is_approved(self, workspace: Workspace, wishes: Wishes) -> bool:
        is_known = not wishes.wide.explicit or self._configs.is_approved(workspace, wishes.wide)
        return is_known and not wishes.dropped.explicit

    def offer(self, workspace: Workspace, wishes: Wishes, assume_yes: bool = False) -> bool:
        self._terminal.say(f"{workspace.root}/.flar.json widens the sandbox:")
        for line in describe(wishes):
            self._terminal.say(f"  {line}")
        if not (assume_yes or self._terminal.confirm("Allow this for this project?")):
            return False
        self._configs.approve(workspace, wishes.wide)
        self._configs.hold(workspace, Settings())
        return True

    def agent(self, opened: Opened) -> Profile:
        name = opened.policy.agent or self._detected(opened.workspace)
        if name is None:
            raise AgentMissingError(
                f"no agent is on PATH. Install one of: {', '.join(self._profiles.all)}."
            )
        return self._profiles.named(name)

    def _apply(self, workspace: Workspace, flags: Settings, may_ask: bool, is_gate: bool) -> Opened:
        wishes = self.wishes(workspace, flags.agent)
        matters = wishes._replace(
            wide=policy.not_overridden(wishes.wide, flags),
            dropped=policy.not_overridden(wishes.dropped, flags),
        )
        approved = self.is_approved(workspace, wishes)
        if not approved and describe(matters):
            if may_ask and self._terminal.can_ask():
                approved = self.offer(workspace, wishes)
            elif not is_gate:
                keys = ", ".join({**matters.wide.explicit, **matters.dropped.explicit})
                trust = "flar trust --repo" if flags.repo else "flar trust"
                self._terminal.say(
                    f"ignoring what .flar.json widens ({keys}). To approve it, run `{trust}`."
                )
        restrictions = wishes.tight if approved else wishes.tight.overridden_by(wishes.dropped)
        layered = wishes.user.overridden_by(restrictions).overridden_by(
            wishes.wide if approved else Settings()
        )
        if is_gate:
            layered = layered._replace(network="none", allow_ports=(), publish=(), rw=())
        layered = layered.overridden_by(flags)
        asks = flags.ask if flags.ask is not None else wishes.user.ask and layered.ask
        opened = Opened(workspace, layered, {workspace: restrictions})
        return self._nested(opened, flags) if asks and not is_gate else opened

    def _nested(self, opened: Opened, flags: Settings) -> Opened:
        """Asked by the user, `-ask` brings the nesting that some agents' own sandboxes need."""
        name = opened.policy.agent or self._detected(opened.workspace)
        is_refused = False in (flags.userns, opened.restrictions[opened.workspace].userns)
        if name and self._profiles.named(name).nests_sandbox and not is_refused:
            return opened._replace(policy=opened.policy._replace(userns=True))
        return opened

    def _detected(self, workspace: Workspace) -> str | None:
        first = None
        for profile in self._profiles.all.values():
            if self._installs.find(profile, workspace):
                if self._installs.is_configured(profile):
                    return profile.name
                first = first or profile.name
        return first
