"""The guard's work during one run."""

import json
import os
import time
from contextlib import suppress
from typing import Any

from flar.adapters.git.client import Git
from flar.adapters.guard import autoruns
from flar.adapters.guard.events import Events
from flar.adapters.guard.indexes import Indexes
from flar.adapters.guard.journal import Journal
from flar.adapters.guard.packages import package_folders
from flar.adapters.guard.seals import Seals
from flar.adapters.guard.sweep import Sweeper
from flar.adapters.guard.transcripts import disarm_links
from flar.adapters.linux.safefs import ROOT, by_descriptor
from flar.adapters.parsing.validation import load_record, plain
from flar.domain.autorun import Finding
from flar.domain.paths import parents, within, within_any
from flar.domain.ports import Relock

_MAX_FINDINGS = 200
_MAX_ROUNDS = 3


class RunWatch:
    def __init__(
        self, folder: str, journal: Journal, git: Git, indexes: Indexes, seals: Seals
    ) -> None:
        self._folder, self._git, self._indexes, self._seals = folder, git, indexes, seals
        self._root = -1
        with suppress(OSError):
            self._root = ROOT.handle(journal.root)
        self._events: Events | None = None
        self._transcripts_due, self._is_transcripts_owed = 0.0, False
        self._load(journal)

    def save(self) -> None:
        ROOT.write(f"{self._folder}/journal.json", json.dumps(plain(self._journal)).encode())

    def begin(self, relock: Relock) -> int:
        self._events, self._seals.relock = Events(), relock
        self.check(woken=False)
        return self._events.fd

    def check(self, woken: bool) -> None:
        events = self._events
        assert events
        events.drain()
        # The tree changes under the check. The next one tries again, and the last one reports.
        with suppress(OSError):
            for _ in range(_MAX_ROUNDS):
                if woken and not events.is_pending:
                    break
                woken, events.is_pending = True, False
                self._follow_root()
                self._sweeper.sweep(events)
                self._watch(events)
            self._is_transcripts_owed = (began := time.monotonic()) < self._transcripts_due
            if not self._is_transcripts_owed:
                self._transcripts(self._journal)
                # A large folder is walked less often: at most a hundredth of the time goes on it.
                self._transcripts_due = began + max(0.5, 100 * (time.monotonic() - began))
            self._update(finished=False)

    def may_sleep(self) -> bool:
        """After a full check. With nested namespaces, mounts can change without any event."""
        journal, visited = self._journal, self._sweeper.visited
        if journal.scope.userns or not self._events or self._is_transcripts_owed:
            return False
        with suppress(OSError):
            gitdirs = [path for path, role in visited if role == "gitdir"]
            loose = [path for path, role in visited if role not in ("hidden", "protected")]
            files = [path for path in loose if ROOT.kind(path) == "file"]
            files += [path for gitdir in gitdirs for path in ROOT.glob("*index*", gitdir)]
            places = {*self._sweeper.looked_in, *(path for path, _ in visited)}
            places |= {folder for path in places for folder in parents(path)}
            folders = [each for each in places if within_any(each, journal.scope.writable)]
            for folder in (path for path, role in visited if role == "hooks"):
                files += [path for path, kind in ROOT.walk(folder) if kind == "file"]
            if journal.transcripts:
                below = ROOT.walk(journal.transcripts, files=False)
                folders += [journal.transcripts, *(path for path, _ in below)]
            return self._events.may_sleep(files, folders)
        return False

    def finish(self) -> None:
        self._seals.relock = None
        self._follow_root()
        for step in (self._git_places, self._transcripts, self._new_packages):
            try:
                step(self._journal)
            except OSError as error:
                problem = f"stopped the check, so more may be left: {error.strerror}"
                self._report(Finding(str(error.filename), problem))
        if self._findings:
            self._update(finished=True)
        else:
            ROOT.remove(self._folder)

    def _load(self, journal: Journal) -> None:
        self._journal = journal
        self._findings = {(each.path, each.problem): each for each in journal.findings}
        self._sweeper = Sweeper(
            journal.scope, self._git, self._indexes, self._seals, journal.marks, self._report
        )

    def _watch(self, events: Events) -> None:
        scope, visited = self._journal.scope, self._sweeper.visited
        gitdirs = [path for path, role in visited if role == "gitdir"]
        on_the_way = {
            folder for path, role in visited if role == "gitfile" for folder in parents(path)
        }
        events.watch(
            paths=[path for path, _ in visited],
            folders=[
                *scope.tops,
                *filter(scope.guards, on_the_way),
                *(path + below for path in gitdirs for below in ("", "/modules", "/worktrees")),
            ],
            whole=[path for path, role in visited if role == "hooks"],
        )

    def _follow_root(self) -> None:
        """If the user renames the project, the sandbox goes on writing it under its new name."""
        if self._root < 0 or not os.fstat(self._root).st_nlink:
            return
        old, new = self._journal.root, os.readlink(by_descriptor(self._root))

        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(item) for key, item in value.items()}
            if isinstance(value, list):
                return [moved(item) for item in value]
            return (
                new + value[len(old) :] if isinstance(value, str) and within(value, old) else value
            )

        if new != old:
            self._load(load_record(Journal, json.dumps(moved(plain(self._journal))).encode()))
            self.save()

    def _git_places(self, journal: Journal) -> None:
        self._sweeper.sweep_at_end(journal.started_ns)

    def _transcripts(self, journal: Journal) -> None:
        if journal.transcripts:
            for finding in disarm_links(journal.transcripts, journal.started_ns):
                self._report(finding)

    def _autoruns(self, journal: Journal) -> None:
        for finding in autoruns.review(journal.root, journal.agent_files, journal.seen, self._git):
            self._report(finding)

    def _new_packages(self, journal: Journal) -> None:
        for path in package_folders(journal.root) if journal.packages is not None else ():
            if not within_any(path, (*(journal.packages or ()), *journal.scope.exempt)):
                self._report(Finding(path, "would have survived a rollback", ROOT.set_aside(path)))

    def _report(self, finding: Finding) -> None:
        if len(self._findings) < _MAX_FINDINGS:
            self._findings[finding.path, finding.problem] = finding

    def _update(self, finished: bool) -> None:
        updated = self._journal._replace(
            marks=tuple(self._sweeper.known.values()),
            findings=tuple(self._findings.values()),
            finished=finished,
        )
        if updated != self._journal:
            self._journal = updated
            self.save()
