"""One run of a sandbox: its record, and the rules for choosing and pruning records."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from flar.domain.errors import FlarError, UsageError
from flar.domain.policy import Settings
from flar.domain.workspace import Workspace

Kind = Literal["run", "exec", "gate"]
State = Literal["planned", "prepared", "starting", "running", "ended", "reviewed", "finished"]

MAX_RECORDS = 100
MAX_AGE_SECONDS = 30 * 24 * 3600


class Finding(NamedTuple):
    """A sentence about a run that the user should read. It may hold untrusted text."""

    text: str
    routine: bool = False
    """A routine one is shown only on a terminal, and only at the run's own exit."""


Report = Callable[[Finding], None]


class Run(NamedTuple):
    id: str
    folder: str
    """Where its record is. No sandbox can reach that."""
    workspace: Workspace
    kind: Kind
    agent: str
    """The profile whose login and history it has; empty if there is none."""
    policy: Settings
    """In the stored record, `env` has names only."""
    restrictions: dict[str, Settings] = {}
    """By folder, what its `.flar.json` restricted. With --repo there are two."""
    flags: tuple[str, ...] = ()
    """flar's own flags as they were typed, less the values of `--env`."""
    started: float = 0
    ended: float | None = None
    state: State = "planned"
    status: int | None = None
    """The exit status. None while it is live, and if the end was not seen."""


def choose(runs: Sequence[Run], wanted: str) -> Run:
    """The run that `--run` names, by its id or the start of it."""
    matching = [run for run in runs if run.id.startswith(wanted.lower())]
    if len(matching) > 1:
        raise ambiguous(matching)
    if not matching:
        raise UsageError(f"this project has no run {wanted}. `flar ps --all` lists them.")
    return matching[0]


def ambiguous(runs: Sequence[Run]) -> FlarError:
    choices = ", ".join(f"{run.id} ({run.agent or run.kind})" for run in runs)
    return UsageError(f"that could mean several runs. Choose one with --run: {choices}.")
