"""Keeps the connection log of a project's last run."""

import json
from contextlib import suppress

from flar.adapters.parsing.validation import load_record
from flar.adapters.state.store import FolderStores
from flar.domain.connections import RunLog
from flar.domain.errors import FlarError
from flar.domain.workspace import Workspace

_NAME = "connections.json"


class StoredLogs:
    def __init__(self, stores: FolderStores) -> None:
        self._stores = stores

    def keep(self, workspace: Workspace, log: RunLog) -> None:
        # A full disk costs the log, not the run.
        with suppress(OSError):
            self._stores.of(None, workspace).write(_NAME, json.dumps(log).encode())

    def last(self, workspace: Workspace) -> RunLog | None:
        store = self._stores.of(None, workspace)
        raw = store.read(_NAME) if store.exists() else None
        try:
            return None if raw is None else load_record(RunLog, raw)
        except ValueError:
            raise FlarError(f"{store.path}/{_NAME} is damaged. The next run replaces it.") from None
