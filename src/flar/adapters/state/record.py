"""One run's record: what it began with, and a log of events that its processes append to."""

import errno
import fcntl
import json
import os
import time
from collections.abc import Iterator
from typing import Any, Self

from flar.adapters.linux import libc
from flar.adapters.linux.safefs import ROOT, by_descriptor
from flar.adapters.parsing.validation import build
from flar.domain.policy import DEFAULTS, Settings
from flar.domain.run import Finding, Run, State
from flar.domain.workspace import Workspace

RECORD, EVENTS = "run.json", "events.jsonl"
_MAX_RECORD = 16 << 20
_MAX_EVENT = 1 << 20
_DAMAGED = (
    "its record is damaged, so its policy is unknown. Check that .flar.json is as you left it."
)


def load(folder: str, workspace: Workspace) -> Run | None:
    """None if there is no record. A damaged one gives a run that can still be finished."""
    raw = ROOT.read_or_none(f"{folder}/{RECORD}", _MAX_RECORD)
    if raw is None:
        return None
    id = folder.rpartition("-")[2]
    run = _parsed(raw) or Run(id, folder, workspace, "run", "", DEFAULTS, is_damaged=True)
    return _after(run._replace(folder=folder), list(_events(folder)))


def findings_of(run: Run) -> list[Finding]:
    return _findings(run, list(_events(run.folder)))


def record_widening(run: Run, settings: Settings) -> None:
    """For `flar allow`, which does not hold the run's lock."""
    with open(f"{run.folder}/{EVENTS}", "ab", buffering=0) as log:
        log.write(b"\n" + json.dumps({"allowed": settings.explicit}).encode())


class RunRecord:
    """The record of a run whose lock this process holds."""

    def __init__(self, run: Run, marker: str) -> None:
        self.run, self._marker = run, marker
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_CLOEXEC
        self._log = os.open(f"{run.folder}/{EVENTS}", flags, 0o600)
        # On a full disk, events go here. The run's forked children share it.
        self._overflow = libc.memfd(b"")
        fcntl.fcntl(self._overflow, fcntl.F_SETFL, os.O_APPEND)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._log)
        os.close(self._overflow)

    def refresh(self) -> None:
        self.run = _after(self.run, self._all_events())

    def save_state(self, state: State) -> None:
        event: dict[str, Any] = {"state": state}
        if state == "running":
            event["pid"] = self.run.pid
        if state == "ended":
            event |= {"ended": time.time(), "status": self.run.status}
        self._append(event)
        self.run = _after(self.run, [event])
        if state == "finished":
            ROOT.unlink(self._marker)

    def report(self, finding: Finding) -> None:
        self._append({"finding": finding})

    def unread(self) -> list[Finding]:
        events = self._all_events()
        read = max((event.get("read", 0) for event in events), default=0)
        return _findings(self.run, events)[read:]

    def mark_read(self) -> None:
        self._append({"read": len(_findings(self.run, self._all_events()))})

    def sync(self) -> None:
        """Makes the record and its marker outlast a power cut."""
        folder = self.run.folder
        places = (f"{folder}/{RECORD}", f"{folder}/{EVENTS}", folder, os.path.dirname(folder))
        for path in (*places, os.path.dirname(self._marker)):
            fd = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)

    def _append(self, event: dict[str, Any]) -> None:
        # The newline in front ends a line that a crash or a full disk has cut short.
        line = b"\n" + json.dumps(event).encode()
        try:
            is_written = os.write(self._log, line) == len(line)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            is_written = False
        if not is_written:
            os.write(self._overflow, line)

    def _all_events(self) -> list[dict[str, Any]]:
        with open(by_descriptor(self._overflow), "rb") as overflow:
            return [*_events(self.run.folder), *filter(None, map(_event, overflow))]


def _parsed(raw: bytes) -> Run | None:
    try:
        run = build(Run, json.loads(raw))
    except (ValueError, TypeError, KeyError):
        return None
    return run if isinstance(run, Run) else None


def _events(folder: str) -> Iterator[dict[str, Any]]:
    if ROOT.kind(path := f"{folder}/{EVENTS}"):
        yield from filter(None, map(_event, ROOT.lines(path, _MAX_EVENT)))


def _event(line: bytes | None) -> dict[str, Any] | None:
    """None for a line that was cut short."""
    try:
        event = json.loads(line or b"")
    except ValueError:
        return None
    return event if isinstance(event, dict) else None


def _after(run: Run, events: list[dict[str, Any]]) -> Run:
    for event in events:
        if "state" in event:
            run = run._replace(**event)
        elif "allowed" in event:
            run = run._replace(policy=run.policy.overridden_by(build(Settings, event["allowed"])))
    return run


def _findings(run: Run, events: list[dict[str, Any]]) -> list[Finding]:
    """Each once: a finisher that is repeated reports the same things again."""
    found = [Finding(_DAMAGED)] if run.is_damaged else []
    found += (Finding(*event["finding"]) for event in events if "finding" in event)
    return list(dict.fromkeys(found))
