"""`flar log`: where the project's last run connected."""

from flar.app import reports, tables
from flar.app.cli import Request
from flar.app.opening import Opener
from flar.app.reports import ConnectionReport, HostReport, LogReport, moment
from flar.domain.connections import RunLog
from flar.domain.ports import Logs


class Log:
    def __init__(self, opener: Opener, logs: Logs) -> None:
        self._opener, self._logs = opener, logs

    def __call__(self, request: Request) -> int:
        workspace = self._opener.workspace(request)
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
