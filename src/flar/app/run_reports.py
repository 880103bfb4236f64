"""What `ps` and `log` report. These are the schema of their `--json`."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from flar.app.reports import ConnectionReport, HostReport, Text, moment
from flar.domain.run import Kind, Run, State


@dataclass
class ServerReport:
    port: int
    host_port: int | None


@dataclass
class RefusalReport:
    host: str
    port: int
    flag: str


@dataclass
class RunReport:
    id: str
    project: Text
    kind: Kind
    agent: Text | None
    state: State
    live: bool
    started: datetime
    ended: datetime | None
    status: int | None
    network: str | None
    policy: dict[str, Text | bool | list[Text | int]]
    listening: list[ServerReport] = field(default_factory=list)
    """This and the next two are empty unless the run is live."""
    published: list[ServerReport] = field(default_factory=list)
    refused: list[RefusalReport] = field(default_factory=list)

    @classmethod
    def of(cls, run: Run, is_live: bool) -> "RunReport":
        policy: dict[str, Any] = {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in run.policy.explicit.items()
        }
        return cls(
            id=run.id,
            project=run.workspace.root,
            kind=run.kind,
            agent=run.agent or None,
            state=run.state,
            live=is_live,
            started=moment(run.started),
            ended=None if run.ended is None else moment(run.ended),
            status=run.status,
            network=run.policy.network,
            policy=policy,
        )


@dataclass
class PsReport:
    runs: list[RunReport]


@dataclass
class LogReport:
    project: Text
    run: str | None
    started: datetime | None
    network: str | None
    hosts: list[HostReport]
    connections: list[ConnectionReport]
    findings: list[Text]
