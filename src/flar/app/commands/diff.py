"""`flar diff`: what a run changed."""

from collections.abc import Iterator

from flar.app import diff_lines, reports
from flar.app.choosing import choose
from flar.app.cli import Request
from flar.app.diff_lines import Line
from flar.app.differences import Differences
from flar.app.reports import DiffReport, moment
from flar.app.resolver import PolicyResolver
from flar.domain.changes import ChangeSet
from flar.domain.ports import Runs, Terminal
from flar.domain.run import Run
from flar.domain.snapshot_ports import ChangeLog, Pager


class Diff:
    def __init__(
        self, resolver: PolicyResolver, runs: Runs, log: ChangeLog, pager: Pager, terminal: Terminal
    ) -> None:
        self._resolver, self._runs, self._log = resolver, runs, log
        self._pager, self._terminal = pager, terminal

    def __call__(self, request: Request) -> int:
        workspace = self._resolver.workspace(request)
        is_brief = "stat" in request.switches
        chosen = choose(self._runs, self._log, workspace, request.run)
        if "json" in request.switches:
            report = self._report(*chosen, is_brief) if chosen else DiffReport(workspace.root)
            print(reports.as_json(report))
        elif chosen is None:
            self._terminal.say(f"no recorded run has changed anything in {workspace.root}.")
        elif chosen[1].is_empty:
            self._terminal.say(f"run {chosen[1].id} has changed nothing.")
        else:
            lines = self._lines(*chosen, is_brief)
            self._pager.show(diff_lines.rendered(lines, self._pager.wants_colour()), workspace)
        return 0

    def _report(self, run: Run, changed: ChangeSet, is_brief: bool) -> DiffReport:
        found = Differences(self._log, run, changed)
        return DiffReport(
            project=run.workspace.root,
            run=changed.id,
            agent=run.agent or None,
            started=moment(run.started),
            live=self._runs.is_live(run),
            overlapped=list(changed.overlapped),
            files=list(found.files(with_patch=not is_brief)),
            folders=found.folders(),
            repositories=found.repositories(),
        )

    def _lines(self, run: Run, changed: ChangeSet, is_brief: bool) -> Iterator[Line]:
        found = Differences(self._log, run, changed)
        when = f"{moment(run.started).astimezone():%Y-%m-%d %H:%M}"
        if changed.undoes:
            yield "note", f"Undo {changed.id}, of {changed.undoes}"
        else:
            so_far = "" if changed.is_complete else ", so far"
            yield "note", f"Run {run.id} ({run.agent or run.kind}, {when}){so_far}"
        if changed.overlapped:
            others = ", ".join(changed.overlapped)
            yield "note", f"This includes what was changed meanwhile by: {others}"
        yield from diff_lines.repositories(found.repositories(), is_brief)
        files = found.files(with_patch=not is_brief)
        yield from diff_lines.stat(files) if is_brief else diff_lines.patch(files)
        yield from diff_lines.folders(found.folders(), is_brief)
