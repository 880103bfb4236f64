"""A run's connection log, beside its record."""

import json

from flar.adapters.linux.safefs import ROOT
from flar.adapters.parsing.validation import load_record
from flar.adapters.state.record import findings_of
from flar.domain.connections import RunLog
from flar.domain.errors import FlarError
from flar.domain.run import Finding, Run

CONNECTIONS = "connections.json"
_MAX_LOG = 64 << 20


class StoredLogs:
    def save(self, run: Run, log: RunLog) -> None:
        ROOT.write(f"{run.folder}/{CONNECTIONS}", json.dumps(log).encode())

    def connections(self, run: Run) -> RunLog:
        path = f"{run.folder}/{CONNECTIONS}"
        raw = ROOT.read_or_none(path, _MAX_LOG)
        try:
            return RunLog() if raw is None else load_record(RunLog, raw)
        except ValueError:
            raise FlarError(f"{path} is damaged. Delete it, or choose another --run.") from None

    def findings(self, run: Run) -> list[Finding]:
        return findings_of(run)
