"""The guard on the supervisor's ports, until it implements them itself."""

import os
from functools import partial
from typing import Any

from flar.adapters.linux.polling import readable
from flar.domain.plan import Plan, PlanFragment, Step
from flar.domain.run import Finding, Report, Run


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
