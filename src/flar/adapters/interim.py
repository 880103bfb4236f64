"""The guard and the agent's home on the supervisor's ports, until each implements them itself."""

import os
from functools import partial
from typing import Any

from flar.adapters.linux.polling import readable
from flar.domain.plan import Plan, PlanFragment, Step
from flar.domain.run import Finding, Report, Run


class Home:
    def __init__(self, *parts: Any) -> None:
        self._profiles, self._installs, self._homes, self._stores = parts[:4]
        self._sharing, self._seeder, self._live = parts[4:]
        self._loan: Any = None

    def plan(self, run: Run) -> PlanFragment:
        if not run.agent:
            return PlanFragment()
        profile, workspace = self._profiles.named(run.agent), run.workspace
        program = self._installs.find(profile, workspace)
        mounts = (
            self._installs.part(program, profile, workspace, self._live).mounts if program else ()
        )
        self._loan = loan = self._homes.lend(profile, workspace, run.policy, self._live)
        how = self._sharing.decide(profile, workspace, run.policy.history)
        shared = self._sharing.part(profile, workspace, how)

        def prepare() -> None:
            store = self._stores.of(profile, workspace)
            with store.changing():
                self._seeder.open(store, profile, workspace, how)
                self._sharing.prepare(profile, workspace, how)
                loan.prepare()

        fragment: PlanFragment = loan.part._replace(
            mounts=(*mounts, *loan.part.mounts, *shared.mounts),
            notices=(*loan.part.notices, *shared.notices),
            closed_ports=tuple(loan.closed_ports),
            steps=(Step("seed the history", prepare),),
        )
        return fragment

    def open(self, sandbox: Any) -> None:
        if self._loan:
            self._loan.attach(sandbox.root.sub(sandbox.plan.home).fd)

    async def serve(self, loop: Any) -> None:
        import trio

        while self._loan:
            changes, is_sure = self._loan.follow()
            with trio.move_on_after(float("inf") if is_sure else 1):
                await trio.lowlevel.wait_readable(changes)
            await trio.sleep(0.05)

    def close(self, report: Report) -> None:
        if self._loan:
            self._loan.settle()
            for line in self._loan.losses:
                report(Finding(line))


class Guard:
    name = "guard"

    def __init__(self, guard: Any, live: bool) -> None:
        self._guard, self._live = guard, live

    def plan(self, run: Run) -> PlanFragment:
        surveyed = self._guard.survey(run.workspace, run.policy, "", run.kind == "gate", self._live)
        fragment: PlanFragment = surveyed.part
        return fragment._replace(
            steps=(Step("guard git", partial(self._begin, surveyed), "start"),)
        )

    def _begin(self, surveyed: Any) -> None:
        self._context = surveyed.watching()
        self._watch = self._context.__enter__()

    def is_needed(self, run: Run, plan: Plan) -> bool:
        return True

    def watch(self, run: Run, plan: Plan, sandbox: Any, report: Report) -> None:
        events = self._watch.begin(lambda *_: False)
        while sandbox.ended not in (ready := readable([sandbox.ended, events], 1)):
            self._watch.check(woken=bool(ready))

    def finish(self, run: Run, report: Report) -> None:
        if context := vars(self).pop("_context", None):
            context.__exit__(None, None, None)
        for each in self._guard.collect(run.workspace):
            aside = each.aside and f". It is set aside as {each.aside}"
            report(
                Finding(f"{os.path.relpath(each.path, run.workspace.root)} {each.problem}{aside}")
            )
