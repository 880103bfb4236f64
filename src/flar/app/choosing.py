"""Which run's changes `flar diff` and `flar undo` mean."""

from flar.domain import run as records
from flar.domain.changes import ChangeSet
from flar.domain.errors import UsageError
from flar.domain.ports import Runs
from flar.domain.run import Run
from flar.domain.snapshot_ports import ChangeLog
from flar.domain.workspace import Workspace


def choose(
    runs: Runs, log: ChangeLog, workspace: Workspace, wanted: str | None
) -> tuple[Run, ChangeSet] | None:
    """The one that `--run` names; else the only live run that has changed something; else the
    newest that did. An undo is meant only if it is named.
    """
    known = runs.all(workspace)
    if wanted:
        start, dot, number = wanted.partition(".")
        run = records.choose(known, start)
        name = run.id + dot + number
        if dot and name not in log.ids(run):
            raise UsageError(f"run {run.id} has no undo {name}. `flar undo` prints each one's id.")
        return run, log.changes(run, name)
    live = [(run, log.changes(run, run.id)) for run in known if runs.is_live(run)]
    busy = [each for each in live if not each[1].is_empty]
    if len(busy) > 1:
        raise records.ambiguous([run for run, _ in busy])
    if busy or len(live) == 1:
        return (busy or live)[0]
    for run in known:
        if run.id in log.ids(run) and not (changed := log.changes(run, run.id)).is_empty:
            return run, changed
    return None
