"""One run of a sandbox: its record, and the rules for choosing and pruning records."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from flar.domain.errors import FlarError, UsageError
from flar.domain.policy import Settings
from flar.domain.workspace import Workspace

Kind = Literal["run", "exec", "gate"]
State = Literal["planned", "prepared", "starting", "running", "ended", "reviewed", "finished"]

MAX_PRINTED = 30
MAX_RECORDS = 100
MAX_AGE_SECONDS = 30 * 24 * 3600


class Finding(NamedTuple):
    """A sentence about a run that the user should read. It may hold untrusted text."""

    text: str
    routine: bool = False
    """A routine one is shown only on a terminal, and only at the run's own exit."""
    is_printed: bool = False
    """Whether the user has seen it already, as the error that ended the run."""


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
    """flar's own flags as they were typed. The stored record lacks the values of `--env`."""
    started: float = 0
    ended: float | None = None
    state: State = "planned"
    status: int | None = None
    """The exit status. None while it is live, and if the end was not seen."""
    pid: int = 0
    """Of the sandbox's first process, on the host."""
    is_damaged: bool = False
    """Whether its record could not be read. Only its id, folder and events are then real."""


def choose(runs: Sequence[Run], wanted: str) -> Run:
    """The run that `--run` names, by its id or the start of it."""
    matching = [run for run in runs if run.id.startswith(wanted.lower())]
    if len(matching) > 1:
        raise ambiguous(matching)
    if not matching:
        raise UsageError(f"this project has no run {wanted}. `flar ps --all` lists them.")
    return matching[0]


def choose_live(live: Sequence[Run], wanted: str | None, workspace: Workspace) -> Run:
    """The one that `--run` names or, without that, the only one."""
    matching = [run for run in live if run.id.startswith((wanted or "").lower())]
    if len(matching) > 1:
        raise ambiguous(matching)
    if not matching:
        subject = f"run {wanted} is not" if wanted else "no run is"
        raise FlarError(f"{subject} live in {workspace.root}. `flar ps` lists the live runs.")
    return matching[0]


def ambiguous(runs: Sequence[Run]) -> FlarError:
    choices = ", ".join(f"{run.id} ({run.agent or run.kind})" for run in runs)
    return UsageError(f"that could mean several runs. Choose one with --run: {choices}.")


def logged(runs: Sequence[Run], live: Sequence[Run]) -> Run | None:
    """The run that `flar log` means: the only live one, else the newest. A gate has no network."""
    connected = [run for run in runs if run.kind != "gate"]
    candidates = [run for run in connected if run in live]
    if len(candidates) > 1:
        raise ambiguous(candidates)
    return next(iter(candidates or connected), None)


def is_expired(newer: int, started: float, now: float) -> bool:
    """Whether to delete a finished record that has so many newer ones. The newest always stays."""
    return newer >= MAX_RECORDS or (newer > 0 and now - started > MAX_AGE_SECONDS)


def for_the_record(run: Run) -> Run:
    """`run` without the values of variables, which are often secrets."""

    def name(entry: str) -> str:
        return entry.partition("=")[0]

    flags: list[str] = []
    for word in run.flags:
        flag, _, value = word.partition("=")
        if flags and flags[-1] in ("--env", "-env"):
            word = flag
        elif flag in ("--env", "-env") and value:
            word = f"{flag}={name(value)}"
        flags.append(word)
    policy = run.policy._replace(env=tuple(map(name, run.policy.env)))
    return run._replace(policy=policy, flags=tuple(flags))


def summary(run: Run, findings: Sequence[Finding], is_own: bool, is_watched: bool) -> list[str]:
    """What to print. `is_own` is for the run's own exit, and `is_watched` for a terminal."""
    lines = [each.text for each in findings if not (each.routine or each.is_printed)]
    if (rest := len(lines) - MAX_PRINTED) > 0:
        lines[MAX_PRINTED:] = [f"and {rest} more. `flar log --run {run.id}` lists them all."]
    if not is_own:
        return [f"run {run.id}: {line}" for line in lines]
    return lines + [each.text for each in findings if each.routine and is_watched]
