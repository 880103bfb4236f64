"""From a request to a workspace, an agent and the policy that applies."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from os.path import dirname
from typing import NamedTuple

from flar.app.cli import Request
from flar.domain import hiding, trust
from flar.domain.agent import Profile
from flar.domain.errors import AgentMissingError, UsageError
from flar.domain.paths import within
from flar.domain.policy import Settings
from flar.domain.ports import Approvals, Configs, Installs, Profiles, Terminal, Workspaces
from flar.domain.trust import Agents, Layered, ProjectConfigDiff
from flar.domain.workspace import Host, Workspace, check_writable


class ResolvedRun(NamedTuple):
    workspace: Workspace
    policy: Settings
    restrictions: dict[str, Settings]
    """By folder, what its `.flar.json` restricts. With --repo there are two."""


class PolicyResolver:
    def __init__(
        self,
        host: Host,
        workspaces: Workspaces,
        configs: Configs,
        approvals: Approvals,
        profiles: Profiles,
        installs: Installs,
        terminal: Terminal,
    ) -> None:
        self._host, self._workspaces, self._configs = host, workspaces, configs
        self._approvals, self._profiles, self._installs = approvals, profiles, installs
        self._terminal = terminal
        self._agents = cache(self._find_agents)

    def resolve(self, request: Request, may_ask: bool = False) -> ResolvedRun:
        flags = request.settings.checked("command line", self._host.cwd, self._host.home)
        if flags.agent:
            self._profiles.named(flags.agent)
        workspace = self._workspaces.open(request.path)
        self.check_paths_exist(request, workspace)
        layer = partial(
            self._layer, flags=flags, may_ask=may_ask, is_gate=request.command == "gate"
        )
        own = layer(workspace)
        restrictions = {workspace.root: own.restrictions}
        whole = self._workspaces.whole_repository(workspace) if own.policy.repo else workspace
        if whole == workspace:
            return ResolvedRun(workspace, own.policy, restrictions)
        top = layer(whole)
        restrictions[whole.root] = top.restrictions
        return ResolvedRun(
            whole, trust.within_repository(own, top, flags, whole.root), restrictions
        )

    def restrictions_of(self, configs: Iterable[str]) -> dict[str, Settings]:
        """By folder, what these `.flar.json` files restrict for a run that starts there."""
        found = {}
        for root in map(dirname, configs):
            with suppress(UsageError):  # No run starts where the file is broken.
                found[root] = self.compare(Workspace.at(root), None).tight
        return found

    def check_paths_exist(self, request: Request, workspace: Workspace) -> None:
        """A config file serves many projects, so its paths may be missing. A flag's is a slip."""
        cwd, home = self._host.cwd, self._host.home
        flags = request.settings.checked("command line", cwd, home)
        added = (path for path in flags.rw if not within(path, workspace.root))
        meanings = [[path] for path in (*flags.ro, *added)]
        meanings += ([path] for path in flags.devices if path.startswith("/"))
        meanings += (hiding.plain_paths(value, cwd, home) for value in request.settings.hide)
        for paths in filter(None, meanings):
            if not any(map(self._workspaces.exists, paths)):
                raise UsageError(f"{paths[-1]} does not exist. Check the spelling.")

    def workspace(self, request: Request) -> Workspace:
        """The one that a run would have. It may be gone, and its config may be broken."""
        workspace = self._workspaces.open(request.path, must_exist=False)
        repo = request.settings.repo
        if repo is None:
            try:
                diff = self.compare(workspace, None)
                repo = trust.layer(diff, Settings(), False, self._agents(workspace)).policy.repo
            except UsageError as error:
                # A run may have broken it, so the commands that undo that must still work.
                if self._workspaces.whole_repository(workspace).root != workspace.root:
                    self._terminal.say(f"{error} For the whole repository's runs, add --repo.")
        return self._workspaces.whole_repository(workspace) if repo else workspace

    def compare(self, workspace: Workspace, agent: str | None) -> ProjectConfigDiff:
        root, remedy = workspace.root, "Run flar in a project's own folder."
        check_writable(root, self._host.home, self._profiles.private, remedy)
        user, project = self._configs.user(root), self._configs.project(workspace)
        if project.agent:
            self._profiles.named(project.agent)
        state = self._approvals.state(workspace)
        return trust.compare(root, user, project, state, agent, self._agents(workspace))

    def ask_approval(
        self, workspace: Workspace, diff: ProjectConfigDiff, assume_yes: bool = False
    ) -> bool:
        self._terminal.say(f"{workspace.root}/.flar.json widens the sandbox:")
        for line in diff.describe():
            self._terminal.say(f"  {line}")
        if not (assume_yes or self._terminal.confirm("Allow this for this project?")):
            return False
        self._approvals.approve(workspace, diff.wide)
        return True

    def name_restrictions_in_use(self, diff: ProjectConfigDiff) -> None:
        if lines := trust.lines(diff.in_use):
            self._terminal.say(
                f".flar.json no longer has {'; '.join(lines)}. That still applies, since a live or "
                "unfinished run has it. When that run is over, `flar trust` lifts it."
            )

    def agent(self, resolved: ResolvedRun) -> Profile:
        name = resolved.policy.agent or self._agents(resolved.workspace).detect()
        if name is None:
            raise AgentMissingError(
                f"no agent is on PATH. Install one of: {', '.join(self._profiles.all)}."
            )
        return self._profiles.named(name)

    def _layer(
        self, workspace: Workspace, flags: Settings, may_ask: bool, is_gate: bool
    ) -> Layered:
        diff = self.compare(workspace, flags.agent)
        if not diff.is_approved and (keys := diff.beside(flags).keys):
            if may_ask and self._terminal.can_ask():
                diff = diff._replace(is_approved=self.ask_approval(workspace, diff))
            elif not is_gate:
                command = "flar trust --repo" if flags.repo else "flar trust"
                self._terminal.say(
                    f"ignoring what .flar.json widens ({', '.join(keys)}). "
                    f"To approve it, run `{command}`."
                )
        if not is_gate:
            self.name_restrictions_in_use(diff.beside(flags))
        return trust.layer(diff, flags, is_gate, self._agents(workspace))

    def _find_agents(self, workspace: Workspace) -> Agents:
        nesting = [name for name, each in self._profiles.all.items() if each.nests_sandbox]
        return Agents(nesting, cache(partial(self._detect, workspace)))

    def _detect(self, workspace: Workspace) -> str | None:
        first = None
        for profile in self._profiles.all.values():
            if self._installs.find(profile, workspace):
                if self._installs.is_configured(profile):
                    return profile.name
                first = first or profile.name
        return first
