"""Keeps the private directories and the host's in step while a run lasts."""

from typing import Protocol

from flar.adapters.git.client import Gits
from flar.adapters.git.mirror import mirrors_of
from flar.adapters.git.store import GitStore, layout_of
from flar.domain.plan import Plan
from flar.domain.ports import Stores
from flar.domain.run import Report, Run


class Sandbox(Protocol):
    @property
    def ended(self) -> int: ...


class GitWatcher:
    name = "git"

    def __init__(self, stores: Stores, gits: Gits) -> None:
        self._stores, self._gits = stores, gits

    def is_needed(self, run: Run, plan: Plan) -> bool:
        layout = layout_of(run)
        return bool(layout and mirrors_of([layout]))

    def watch(self, run: Run, plan: Plan, sandbox: Sandbox, report: Report) -> None:
        from flar.adapters.git.watching import keep_in_step

        layout, store = layout_of(run), GitStore(self._stores, run.workspace)
        assert layout
        keep_in_step(store, self._gits.of(run.workspace), layout, sandbox.ended, report)
