"""`flar ps`: the live runs of every project, or of one."""

from collections.abc import Callable, Iterable

from flar.app import reports, tables
from flar.app.cli import Request
from flar.app.resolver import PolicyResolver
from flar.app.run_reports import PsReport, RefusalReport, RunReport, ServerReport
from flar.domain.connections import destination
from flar.domain.egress import served_on_host
from flar.domain.ports import Logs, Runs
from flar.domain.publishing import LivePorts
from flar.domain.run import Run
from flar.domain.workspace import Workspace

_COLUMNS = ("Run", "Command", "Started", "State", "Status", "Network", "Path")
_MAX_REFUSALS = 10


class Ps:
    def __init__(
        self,
        resolver: PolicyResolver,
        projects: Callable[[], Iterable[Workspace]],
        runs: Runs,
        recover: Callable[[Workspace], None],
        logs: Logs,
        ports: Callable[[Run], LivePorts],
    ) -> None:
        self._resolver, self._projects, self._runs = resolver, projects, runs
        self._recover, self._logs, self._ports = recover, logs, ports

    def __call__(self, request: Request) -> int:
        is_one = request.path or request.settings.repo
        listed = []
        for workspace in [self._resolver.workspace(request)] if is_one else self._projects():
            self._recover(workspace)
            runs = self._runs.all if "all" in request.switches else self._runs.unfinished
            listed += runs(workspace)
        listed.sort(key=lambda run: -run.started)
        report = PsReport([self._report(run) for run in listed])
        if "json" in request.switches:
            print(reports.as_json(report))
        elif report.runs:
            tables.table(_COLUMNS, map(_row, report.runs))
            for run in report.runs:
                if lines := _network_lines(run):
                    print(f"\nRun {run.id}", *lines, sep="\n  ")
        else:
            print("There has been no run." if "all" in request.switches else "No run is live.")
        return 0

    def _report(self, run: Run) -> RunReport:
        report = RunReport.of(run, self._runs.is_live(run))
        if report.live:
            servers, published, closed = self._ports(run)
            report.listening = [ServerReport(*each) for each in servers]
            report.published = [ServerReport(each.inner, each.host) for each in published]
            report.refused = [
                RefusalReport("localhost", port, served_on_host(port).flag) for port in closed
            ]
            for each in reversed(self._logs.connections(run).refusals(run.policy)):
                report.refused.append(RefusalReport(each.host, each.port, each.flag))
        return report


def _network_lines(run: RunReport) -> list[str]:
    lines = [
        f"port {each.port} is published at localhost:{each.host_port}"
        if each.host_port
        else f"port {each.port} listens inside. To reach it: flar allow --publish {each.port}"
        for each in run.listening
    ]
    lines += [
        f"{destination(each.host, each.port)} was refused. To allow it: flar allow {each.flag}"
        for each in run.refused[:_MAX_REFUSALS]
    ]
    if (more := len(run.refused) - _MAX_REFUSALS) > 0:
        lines.append(f"{more} more were refused: see `flar log --blocked`")
    return lines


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
