"""`flar log`: where the project's last run connected."""

from flar.app import reports, tables
from flar.app.cli import Request
from flar.app.reports import ConnectionReport, HostReport, LogReport, moment
from flar.domain.connections import RunLog
from flar.domain.ports import Logs, Workspaces


class Log:
    def __init__(self, workspaces: Workspaces, logs: Logs) -> None:
        self._workspaces, self._logs = workspaces, logs

    def __call__(self, request: Request) -> int:
        workspace = self._workspaces.open(request.path, must_exist=False)
        if request.settings.repo:
            workspace = self._workspaces.whole_repository(workspace)
        log = self._logs.last(workspace) or RunLog(0, "", (), ())
        hosts, connections = (
            [
                each
                for each in group
                if each.verdict == "blocked" or "blocked" not in request.switches
            ]
            for group in (log.hosts, log.connections)
        )
        report = LogReport(
            project=workspace.root,
            started=moment(log.started) if log.started else None,
            network=log.network or None,
            hosts=[HostReport(*each[1:]) for each in hosts],
            connections=[
                ConnectionReport(moment(each.time), *each[1:6], each.sent, each.received)
                for each in connections
            ],
        )
        if "json" in request.switches:
            print(reports.as_json(report))
        else:
            tables.log(report)
        return 0
