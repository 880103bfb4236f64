"""`flar undo`: take a run's changes back."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from flar.app.choosing import choose
from flar.app.cli import Request
from flar.app.resolver import PolicyResolver
from flar.app.terminal import printable
from flar.domain import summaries, undo
from flar.domain.changes import TOP, ChangeSet, RepositoryChange, private_path
from flar.domain.errors import FlarError, UsageError
from flar.domain.paths import absolute, within
from flar.domain.ports import Runs, Stores, Terminal
from flar.domain.run import Run
from flar.domain.snapshot_ports import ChangeLog, Undoer
from flar.domain.undo import Reason, UndoPlan
from flar.domain.workspace import Host, Workspace

MAX_LINES = 100
_REASONS: dict[Reason, str] = {
    "changed since": "changed after the run",
    "no copy": "flar has no copy",
    "in use": "another worktree has it checked out",
}


class Undo:
    def __init__(
        self,
        host: Host,
        resolver: PolicyResolver,
        stores: Stores,
        runs: Runs,
        log: ChangeLog,
        undoer: Undoer,
        terminal: Terminal,
    ) -> None:
        self._host, self._resolver, self._stores, self._runs = host, resolver, stores, runs
        self._log, self._undoer, self._terminal = log, undoer, terminal

    def __call__(self, request: Request) -> int:
        workspace = self._resolver.workspace(request)
        known = self._runs.all(workspace)
        if live := [run.id for run in known if self._runs.is_live(run)]:
            raise FlarError(
                f"run {', '.join(live)} is live in {workspace.root}. End it first. "
                "`flar diff` shows its changes so far."
            )
        if not (chosen := choose(self._runs, self._log, workspace, request.run)):
            self._terminal.say(f"no recorded run has changed anything in {workspace.root}.")
            return 0
        with self._stores.of(None, workspace).alone():
            return self._undo(request, workspace, *chosen)

    def _undo(self, request: Request, workspace: Workspace, run: Run, changed: ChangeSet) -> int:
        paths = {self._path(name, workspace, changed) for name in request.arguments}
        plan = self._undoer.plan(run, changed, paths)
        is_dry = "dry_run" in request.switches
        for line in _preview(plan, changed, None if is_dry else MAX_LINES):
            print(printable(line), flush=True)
        steps = plan.steps
        if steps.is_empty:
            undos = [name for name in self._log.ids(run) if name != changed.id and "." in name]
            back = f" To take the last undo back: flar undo --run {undos[-1]}" if undos else ""
            self._terminal.say(f"there is nothing to undo of {changed.id}.{back}")
            return 0
        if is_dry:
            return 0
        if "yes" not in request.switches:
            if not self._terminal.can_ask():
                raise UsageError("there is no terminal to ask on. To undo this, add --yes.")
            if not self._terminal.confirm("Undo this, with any edits of your own during the run?"):
                return 1
        failed = self._undoer.apply(run, steps)
        for path, reason in failed[:MAX_LINES]:
            self._terminal.say(f"could not undo {path}: {reason}")
        if failed:
            self._terminal.say(
                f"{summaries.count(len(failed), 'step')} failed. Mend that, and undo again."
            )
        outcome = "partly undone" if failed or plan.left else "undone"
        self._terminal.say(f"{outcome}. To take that back: flar undo --run {steps.id}")
        return 1 if failed else 0

    def _path(self, name: str, workspace: Workspace, changed: ChangeSet) -> str:
        """From the top. A name starts at the current folder, if that is in the project."""
        host, root = self._host, workspace.root
        full = absolute(name, host.cwd if within(host.cwd, root) else root, host.home)
        if within(full, workspace.spelled):
            full = workspace.start + full.removeprefix(workspace.spelled)
        if not name or not within(full, root):
            raise UsageError(f"{name!r} is not in the project {root}. Name a file in it.")
        path = full[len(root) + 1 :] or TOP
        names = (*(c.path for c in changed.files), *(private_path(c.path) for c in changed.private))
        if not any(undo.is_chosen(each, {path}) for each in names):
            raise UsageError(
                f"{changed.id} did not change {name}. `flar diff --stat` lists what it did."
            )
        return path


def _preview(plan: UndoPlan, changed: ChangeSet, limit: int | None) -> Iterator[str]:
    left = (f"leave    {path} ({_REASONS[reason]})" for path, reason in plan.left)
    if not plan.steps.is_empty:
        yield f"Undo of {changed.id}:"
    for group in (_steps(plan.steps), left):
        yield from (f"  {line}" for line in islice(group, limit))
        if rest := sum(1 for _ in group):
            yield f"  ... and {rest:,} more, which `flar undo --dry-run` lists"
    if changed.overlapped and not plan.steps.is_empty:
        yield f"This also takes back what was changed meanwhile by: {', '.join(changed.overlapped)}"
    for folder in plan.reinstall:
        if advice := summaries.how_to_rebuild(folder):
            yield f"flar has no copy of {folder}, so {advice}."


def _steps(steps: ChangeSet) -> Iterator[str]:
    for each in steps.repositories:
        where = f" in {each.path}" if each.path else ""
        yield from (f"{line}{where}" for line in _in_git(each))
    units = Counter[str]()
    for step in steps.files:
        if step.area != "work" and (unit := steps.unit_of(step.path)):
            units[unit] += 1
        else:
            yield f"{'restore' if step.after else 'remove':8} {step.path}{'/' * step.is_folder}"
    for unit, number in sorted(units.items()):
        yield f"{'revert':8} {unit}/ ({summaries.count(number, 'entry', 'entries')})"
    private = (private_path(step.path) for step in steps.private if not step.is_folder)
    yield from (f"{'revert':8} the private {path}" for path in dict.fromkeys(private) if path)


def _in_git(steps: RepositoryChange) -> Iterator[str]:
    for name, (now, old) in steps.refs.items():
        label = summaries.label(name)
        yield f"{'reset':8} {label} to {old[:12]}" if old else f"{'remove':8} {label} ({now[:12]})"
    if steps.head[0] != steps.head[1]:
        yield f"{'switch':8} HEAD to {summaries.label(steps.head[1])}"
    for name, (was, wanted) in (("the stash", steps.stash), ("the index", steps.staged)):
        if was != wanted:
            yield f"{'restore':8} {name}"
    if steps.files:
        yield f"{'restore':8} the state of merge and rebase"
