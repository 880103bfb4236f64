"""Judges a git config that the sandbox could write, and takes out of it what runs something."""

import fcntl
import os
import signal
from collections.abc import Callable

from flar.adapters.git.client import Git
from flar.adapters.guard.events import Events
from flar.adapters.guard.layout import Scope
from flar.adapters.guard.marks import Mark, mark
from flar.adapters.guard.seals import Seals
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain import gitconfig
from flar.domain.autorun import Finding
from flar.domain.gitconfig import Entry
from flar.domain.paths import within_any


class ConfigJudge:
    def __init__(
        self, scope: Scope, git: Git, seals: Seals, report: Callable[[Finding], None]
    ) -> None:
        self._scope, self._git, self._seals, self._report = scope, git, seals, report

    def judge(self, now: Mark, before: Mark | None, events: Events | None) -> tuple[Mark, bool]:
        """What to believe of the file from now on, and whether the host has just edited it."""
        path, by_host = now.path, False
        before = before if before and before.kind else None
        if before and now.identity != before.identity:
            by_host = self._seals.take_replaced(now)
            self._seals.lock(path)
            by_host = by_host and _is_unshared(path)
            now = mark(path, "config")
            by_host = events is not None and events.take_lone_rewrite(path) and by_host
        if not now.kind:
            return before or now, False
        if now.kind == "file" and before and now.content == before.content:
            return now, False
        old = (self._git.entries(before.raw) if before else None) or []
        new = self._git.entries(now.raw) if now.kind == "file" else None
        added = [entry for entry in new or () if entry not in old]
        risky = [entry for entry in added if not self._is_harmless(path, entry)]
        keys = ", ".join(dict.fromkeys(key for key, _ in risky))
        if new is not None and not risky:
            return now, False
        # git sets one value with each rewrite. A second one rode along.
        if by_host and len(added) == 1:
            self._report(Finding(path, f"was given {keys} by git on the host, and left alone"))
            return now, True
        kept = old if new is None else _without(new, risky, old)
        content = before.raw if before and kept == old else gitconfig.render(kept)
        aside = ROOT.set_aside(path)
        self._report(Finding(path, f"set {keys}" if keys else "was not a valid config", aside))
        if content:
            ROOT.write(path, content, (before or now).mode & 0o666 | 0o600)
        if before:
            self._seals.lock(path)
            if events:
                events.take_lone_rewrite(path)
        # The new file is writable until it is locked, so only what was written here is believed.
        return mark(path, "config")._replace(content=content.decode("latin-1")), False

    def _is_harmless(self, config: str, entry: Entry) -> bool:
        if entry[0] == "core.worktree":
            folder = resolve_links(os.path.join(os.path.dirname(config), entry[1]))[1]
            return within_any(folder, self._scope.writable)
        return gitconfig.is_harmless(*entry)


def _without(new: list[Entry], risky: list[Entry], old: list[Entry]) -> list[Entry]:
    """`new` less the risky entries. A value of the user's that one of them replaced returns."""
    overwritten = {key for key, _ in risky}
    kept = [entry for entry in new if entry not in risky]
    return kept + [entry for entry in old if entry[0] in overwritten and entry not in kept]


def _is_unshared(path: str) -> bool:
    """Whether the file has one name and no writer: the kernel grants a read lease only then."""
    try:
        with ROOT.open(path) as file:
            # Breaking a lease sends SIGIO, which would end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            return os.fstat(file.fileno()).st_nlink == 1
    except OSError:
        return False
