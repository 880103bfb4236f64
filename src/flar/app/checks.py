"""What `flar doctor` checks of a launch and of each agent."""

from collections.abc import Callable, Iterator

from flar.app.cli import Request
from flar.app.planning import RunPlanner
from flar.app.reports import Check
from flar.app.resolver import PolicyResolver, ResolvedRun
from flar.domain.agent_ports import LoginFinder
from flar.domain.errors import AgentMissingError, FlarError, describe
from flar.domain.exposure import real_secrets
from flar.domain.plan import Plan
from flar.domain.policy import DEFAULTS
from flar.domain.ports import Installs, Profiles, SelfTest
from flar.domain.run import Run
from flar.domain.workspace import Workspace


class Checks:
    def __init__(
        self,
        resolver: PolicyResolver,
        profiles: Profiles,
        installs: Installs,
        logins: LoginFinder,
        planner: Callable[[], RunPlanner],
        self_test: SelfTest,
    ) -> None:
        self._resolver, self._profiles, self._installs = resolver, profiles, installs
        self._logins, self._planner, self._self_test = logins, planner, self_test

    def launch(self, workspace: Workspace, is_project: bool) -> Iterator[Check]:
        """All that plain `flar` would do here, short of starting the agent."""
        try:
            self._self_test.try_launch()
            if not is_project:
                name = self._resolver.agent(ResolvedRun(workspace, DEFAULTS, {})).name
                yield Check("launch", "note", f"{name} would start, but not in this folder")
                return
            name, plan = self._default_plan()
            yield Check("launch", "ok", f"`flar` would start {name} here")
            if held := real_secrets(plan):
                yield Check("real secrets", "note", f"that run would hold {', '.join(held)}")
        except (FlarError, OSError) as error:
            yield Check("launch", "failed", describe(error))

    def agents(self, workspace: Workspace) -> Iterator[Check]:
        try:
            profiles = self._profiles.all.values()
        except FlarError as error:
            yield Check("agents", "failed", str(error))
            return
        for profile in profiles:
            name, program = profile.name, self._installs.find(profile, workspace)
            if program is None:
                yield Check(name, "note", f"not installed ({profile.install})")
                continue
            try:
                found = self._logins.login(profile, workspace)
            except (FlarError, OSError) as error:
                yield Check(name, "failed", describe(error))
                continue
            login = f"login from {found.source}." if found.source else "no login found."
            detail = " ".join((f"{program}; {login}", *found.notices))
            yield Check(name, "ok" if found.source else "note", detail)

    def _default_plan(self) -> tuple[str, Plan]:
        resolved = self._resolver.resolve(Request("run"))
        profile = self._resolver.agent(resolved)
        if (program := self._installs.find(profile, resolved.workspace)) is None:
            raise AgentMissingError.of(profile.command, profile.install)
        run = Run("", "/nonexistent", resolved.workspace, "run", profile.name, resolved.policy)
        return profile.name, self._planner().plan(run, (program,))
