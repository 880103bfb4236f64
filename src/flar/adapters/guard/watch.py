"""The guard's work during one run, and the journal from which a later launch can finish it."""

import json
from collections.abc import Callable
from typing import NamedTuple

from flar.adapters.guard import autoruns
from flar.adapters.guard.autoruns import Seen
from flar.adapters.guard.events import Events
from flar.adapters.guard.indexes import Indexes
from flar.adapters.guard.layout import Scope
from flar.adapters.guard.marks import Mark
from flar.adapters.guard.sweep import Sweeper
from flar.adapters.guard.transcripts import disarm_links
from flar.adapters.host.git import Git
from flar.adapters.safefs import ROOT
from flar.adapters.validation import plain
from flar.domain.autorun import Finding

_MAX_FINDINGS = 200


class Journal(NamedTuple):
    root: str
    started_ns: int
    scope: Scope
    marks: tuple[Mark, ...]
    agent_files: tuple[str, ...]
    seen: tuple[Seen, ...]
    transcripts: str
    must_not_appear: tuple[str, ...]
    findings: tuple[Finding, ...] = ()
    finished: bool = False


class RunWatch:
    def __init__(self, folder: str, journal: Journal, git: Git, indexes: Indexes) -> None:
        self._folder, self._journal, self._git = folder, journal, git
        self._findings = {(each.path, each.problem): each for each in journal.findings}
        self.sweeper = Sweeper(journal.scope, git, indexes, list(journal.marks), self._report)

    def save(self) -> None:
        text = json.dumps(plain(self._journal))
        ROOT.write(f"{self._folder}/journal.json", text.encode())

    def begin(self, relock: Callable[[str], bool]) -> int:
        self.sweeper.events, self.sweeper.relock = Events(), relock
        self.check(woken=False)
        return self.sweeper.events.fd

    def check(self, woken: bool) -> None:
        events, journal = self.sweeper.events, self._journal
        assert events
        events.drain()
        for _ in range(3):
            if woken and not events.is_pending:
                break
            woken, events.is_pending = True, False
            self.sweeper.sweep(final=False)
            visited = self.sweeper.visited
            gitdirs = [path for path, role in visited if role == "gitdir"]
            events.watch(
                paths=[path for path, _ in visited],
                folders=[
                    *journal.scope.tops,
                    *(path + below for path in gitdirs for below in ("", "/modules", "/worktrees")),
                ],
                whole=[path for path, role in visited if role == "hooks"],
            )
        self._update(finished=False)

    def finish(self) -> None:
        journal = self._journal
        self.sweeper.sweep(final=True)
        self._transcripts()
        if ROOT.kind(journal.root) == "dir":
            for finding in autoruns.review(
                journal.root, journal.agent_files, list(journal.seen), self._git
            ):
                self._report(finding)
        for path in journal.must_not_appear:
            if ROOT.kind(path):
                self._report(Finding(path, "would have survived a rollback", ROOT.set_aside(path)))
        if self._findings:
            self._update(finished=True)
        else:
            ROOT.remove(self._folder)

    def _transcripts(self) -> None:
        if self._journal.transcripts:
            for finding in disarm_links(self._journal.transcripts, self._journal.started_ns):
                self._report(finding)

    def _report(self, finding: Finding) -> None:
        if len(self._findings) < _MAX_FINDINGS:
            self._findings[finding.path, finding.problem] = finding

    def _update(self, finished: bool) -> None:
        updated = self._journal._replace(
            marks=tuple(self.sweeper.known.values()),
            findings=tuple(self._findings.values()),
            finished=finished,
        )
        if updated != self._journal:
            self._journal = updated
            self.save()
