"""`flar log`: where a run connected, and what flar found in it."""

from flar.app import reports, tables
from flar.app.cli import Request
from flar.app.reports import ConnectionReport, HostReport, moment
from flar.app.resolver import PolicyResolver
from flar.app.run_reports import LogReport
from flar.domain import run as runs
from flar.domain.connections import Connection
from flar.domain.ports import Logs, Runs
from flar.domain.run import Run


class Log:
    def __init__(self, resolver: PolicyResolver, runs: Runs, logs: Logs) -> None:
        self._resolver, self._runs, self._logs = resolver, runs, logs

    def __call__(self, request: Request) -> int:
        workspace = self._resolver.workspace(request)
        known = self._runs.all(workspace)
        if request.run:
            run: Run | None = runs.choose(known, request.run)
        else:
            run = runs.logged(known, list(filter(self._runs.is_live, known)))
        report = LogReport(workspace.root, None, None, None, [], [], [])
        if run:
            report = self._report(run, only_blocked="blocked" in request.switches)
        if "json" in request.switches:
            print(reports.as_json(report))
        else:
            tables.log(report)
        return 0

    def _report(self, run: Run, only_blocked: bool) -> LogReport:
        def is_wanted(connection: Connection) -> bool:
            return connection.verdict == "blocked" or not only_blocked

        log = self._logs.connections(run)
        return LogReport(
            project=run.workspace.root,
            run=run.id,
            started=moment(run.started),
            network=run.policy.network,
            hosts=[HostReport(*each[1:]) for each in filter(is_wanted, log.hosts)],
            connections=[
                ConnectionReport(moment(each.time), *each[1:6], each.sent, each.received)
                for each in filter(is_wanted, log.connections)
            ],
            findings=[] if only_blocked else [each.text for each in self._logs.findings(run)],
        )
