"""Plans a run and hands it to the supervisor, for `run`, `exec` and `gate`."""

from collections.abc import Callable
from contextlib import ExitStack
from os.path import dirname

from flar.app.cli import Request
from flar.app.finishing import RunFinisher
from flar.app.planning import RunPlanner
from flar.app.resolver import PolicyResolver, ResolvedRun
from flar.app.supervisor import Supervisor
from flar.domain.agent import Profile
from flar.domain.plan import Plan
from flar.domain.ports import LockableStore, Proxy, StoresOf, Terminal
from flar.domain.run import Kind, Run
from flar.domain.workspace import Workspace


class Launcher:
    def __init__(
        self,
        allocate: Callable[[Workspace], tuple[str, str]],
        named: Callable[[Run, str], list[str]],
        resolver: PolicyResolver,
        planner: RunPlanner,
        proxy: Proxy,
        stores: StoresOf[LockableStore],
        finisher: RunFinisher,
        supervisor: Supervisor,
        terminal: Terminal,
    ) -> None:
        """`allocate` gives a new run's id and folder, and `named` the project's files of a name."""
        self._named, self._resolver = named, resolver
        self._allocate, self._planner, self._proxy, self._stores = allocate, planner, proxy, stores
        self._finisher, self._supervisor, self._terminal = finisher, supervisor, terminal

    def launch(
        self,
        request: Request,
        resolved: ResolvedRun,
        kind: Kind,
        command: tuple[str, ...],
        profile: Profile | None = None,
    ) -> int:
        workspace, policy, restrictions = resolved
        id, folder = self._allocate(workspace)
        agent = profile.name if profile else ""
        run = Run(id, folder, workspace, kind, agent, policy, restrictions, request.flags)
        if "dry_run" in request.switches:
            print(_described(self._announced(self._planner.plan(run, command))))
            return 0
        self._supervisor.check(workspace)
        self._finisher.recover(workspace)
        with ExitStack() as locks:
            for owner in (None, profile) if profile else (None,):
                locks.enter_context(self._stores.of(owner, workspace).in_use())
            plan = self._planner.plan(run, command)
            if plan.apply_steps("plan"):
                plan = self._planner.plan(run, command)
            if "verbose" in request.switches:
                for line in _described(plan).splitlines():
                    self._terminal.say(line)
            # The run could also remove what a subfolder's file restricts for later runs there.
            others = (p for p in self._named(run, ".flar.json") if dirname(p) not in restrictions)
            run = run._replace(restrictions=self._resolver.restrictions_of(others) | restrictions)
            return self._supervisor.run(run, self._proxy.bind(self._announced(plan)))

    def _announced(self, plan: Plan) -> Plan:
        for notice in plan.notices:
            self._terminal.say(notice)
        return plan


def _described(plan: Plan) -> str:
    from flar.app import render

    return render.plan(plan)
