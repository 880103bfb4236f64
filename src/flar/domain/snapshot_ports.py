"""What `flar diff`, `flar undo` and `flar status` need from the outside."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, Protocol

from flar.domain.changes import ChangeSet, RepositoryChange
from flar.domain.manifest import Entry
from flar.domain.run import Run
from flar.domain.undo import UndoPlan
from flar.domain.workspace import Workspace


class Commit(NamedTuple):
    id: str
    subject: str


class ChangeLog(Protocol):
    def ids(self, run: Run) -> list[str]:
        """The run's own if it has changed anything or has not ended, then those of its undos."""

    def changes(self, run: Run, name: str) -> ChangeSet:
        """Of a run that has not ended, the changes so far."""

    def read(self, run: Run, entry: Entry) -> bytes: ...
    def commits(self, run: Run, change: RepositoryChange, old: str, new: str) -> list[Commit]:
        """Those that `new` has and `old` has not. Without `old`, those that the run added."""


class Undoer(Protocol):
    def plan(self, run: Run, changed: ChangeSet, paths: Collection[str]) -> UndoPlan:
        """For all, or for the `paths` from the top of the project. Changes nothing."""

    def apply(self, run: Run, steps: ChangeSet) -> list[tuple[str, str]]:
        """Records the steps, then takes them. Returns what failed, and why."""


class SnapshotSizes(Protocol):
    def size(self, workspace: Workspace) -> tuple[int, str]:
        """The bytes that a project's snapshots take, and where."""


class Pager(Protocol):
    def show(self, lines: Iterable[str], workspace: Workspace) -> None: ...
    def wants_colour(self) -> bool: ...
