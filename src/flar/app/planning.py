"""Joins what each subject contributes into the plan of a run. Nothing is changed."""

from collections.abc import Sequence

from flar.domain.plan import Plan, make_plan
from flar.domain.ports import HostFiles, Planner
from flar.domain.run import Run
from flar.domain.workspace import Host


class RunPlanner:
    def __init__(self, host: Host, host_files: HostFiles, planners: Sequence[Planner]) -> None:
        self._host, self._host_files, self._planners = host, host_files, planners

    def plan(self, run: Run, command: tuple[str, ...]) -> Plan:
        self._host_files.prefetch(run.workspace)
        fragments = [planner.plan(run) for planner in self._planners]
        fragments = [*self._host_files.plan(run, fragments), *fragments]
        private = self._host_files.private_folders()
        return make_plan(self._host, run.workspace, run.policy, command, fragments, private)
