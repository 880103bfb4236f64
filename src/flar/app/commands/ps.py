"""`flar ps`: the live runs of every project, or of one."""

from collections.abc import Callable, Iterable

from flar.app import reports, tables
from flar.app.cli import Request
from flar.app.resolver import PolicyResolver
from flar.app.run_reports import PsReport, RunReport
from flar.domain.ports import Runs
from flar.domain.workspace import Workspace

_COLUMNS = ("Run", "Command", "Started", "State", "Status", "Network", "Path")


class Ps:
    def __init__(
        self,
        resolver: PolicyResolver,
        projects: Callable[[], Iterable[Workspace]],
        runs: Runs,
        recover: Callable[[Workspace], None],
    ) -> None:
        self._resolver, self._projects, self._runs = resolver, projects, runs
        self._recover = recover

    def __call__(self, request: Request) -> int:
        is_one = request.path or request.settings.repo
        listed = []
        for workspace in [self._resolver.workspace(request)] if is_one else self._projects():
            self._recover(workspace)
            runs = self._runs.all if "all" in request.switches else self._runs.unfinished
            listed += runs(workspace)
        listed.sort(key=lambda run: -run.started)
        report = PsReport([RunReport.of(run, self._runs.is_live(run)) for run in listed])
        if "json" in request.switches:
            print(reports.as_json(report))
        elif report.runs:
            tables.table(_COLUMNS, map(_row, report.runs))
        else:
            print("There has been no run." if "all" in request.switches else "No run is live.")
        return 0


def _row(run: RunReport) -> tuple[str, ...]:
    command = run.agent if run.kind == "run" else " -m ".join(filter(None, (run.kind, run.agent)))
    return (
        run.id,
        command or run.kind,
        tables.when(run.started),
        run.state if run.live or run.state == "finished" else "unfinished",
        "-" if run.status is None else str(run.status),
        run.network or "-",
        run.project,
    )
