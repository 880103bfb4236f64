"""Brings a project's store from format 1 to format 2. Each step can be repeated after a kill.

Format 1 kept one connection log per project, and a journal for each run that was not yet reported.
Both become run records.
"""

import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

from flar.adapters.linux.safefs import ROOT
from flar.adapters.parsing.validation import load_record
from flar.adapters.state.logs import CONNECTIONS, StoredLogs
from flar.adapters.state.record import RunRecord
from flar.adapters.state.runs import RUNS, marker_of, write_record
from flar.adapters.state.store import FolderStore
from flar.domain.connections import Connection, RunLog
from flar.domain.errors import LiveRunError
from flar.domain.policy import DEFAULTS, Network
from flar.domain.run import Finding, Run
from flar.domain.workspace import Host, Workspace

_MAX_FILE = 1 << 28


class _Format1Log(NamedTuple):
    started: float
    network: Network
    hosts: tuple[Connection, ...]
    connections: tuple[Connection, ...]


def upgrade(host: Host, store: FolderStore, workspace: Workspace) -> None:
    # A live run of format 1 still uses these files. The next command tries again.
    with suppress(LiveRunError), store.alone():
        for name, _ in ROOT.entries(f"{store.path}/{RUNS}"):
            if "-" not in name:
                _convert_journal(store, name, workspace)
        _convert_log(store, workspace)
        # Format 1 kept whole config files here, the values of `env` included.
        ROOT.remove(f"{host.cache_dir}/validated")
        store.write_format()


def _run(store: FolderStore, id: str, started: float, workspace: Workspace) -> Run:
    folder = f"{store.path}/{RUNS}/{int(started * 1000):015}-{id}"
    return Run(id, folder, workspace, "run", "", DEFAULTS, started=started)


def _convert_log(store: FolderStore, workspace: Workspace) -> None:
    raw = store.read(CONNECTIONS)
    try:
        log = None if raw is None else load_record(_Format1Log, raw)
    except ValueError:
        return  # Format 1 could not show it either. The file stays.
    if log:
        run = _run(store, "00000001", log.started + 0.001, workspace)
        StoredLogs().save(run, RunLog(log.hosts, log.connections))
        write_record(run._replace(policy=DEFAULTS._replace(network=log.network), state="finished"))
        store.write(CONNECTIONS, None)


def _convert_journal(store: FolderStore, name: str, workspace: Workspace) -> None:
    old = f"{store.path}/{RUNS}/{name}"
    if (raw := ROOT.read_or_none(f"{old}/journal.json", _MAX_FILE)) is not None:
        try:
            journal: dict[str, Any] = json.loads(raw)
        except ValueError:
            journal = {}  # A power cut emptied it. The run counts as unchecked.
        run = _run(store, name[:8], journal.get("started_ns", 0) / 1e9, workspace)
        run = run._replace(state="reviewed" if journal.get("finished") else "running")
        ROOT.write(f"{run.folder}/journal.json", raw)
        ROOT.touch(f"{run.folder}/format-1")
        write_record(run)
        with RunRecord(run, marker := marker_of(run.folder)) as record:
            for each in journal.get("findings", ()):
                aside = f". It is set aside as {each['aside']}" if each["aside"] else ""
                path = os.path.relpath(each["path"], workspace.root)
                record.report(Finding(f"{path} {each['problem']}{aside}."))
        ROOT.touch(marker)
    ROOT.remove(old)
