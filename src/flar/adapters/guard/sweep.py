"""Judges each place that git runs things from, and disarms what the sandbox may have written.

A place that is still the very file or folder that was mounted read-only can only have been
changed from the host, and is left alone. Anything else is judged by what it holds.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from flar.adapters.guard.events import Events
from flar.adapters.guard.indexes import Indexes
from flar.adapters.guard.layout import Role, Scope, Walk
from flar.adapters.guard.marks import Mark, mark
from flar.adapters.host.checkouts import pointer_target
from flar.adapters.host.git import Git
from flar.adapters.safefs import ASIDE, ROOT, trace
from flar.domain import gitconfig
from flar.domain.autorun import Finding
from flar.domain.gitconfig import Entry
from flar.domain.paths import within_any

_EXEC_LINE = r"(?m)^[ \t\r]*(?:x|exec)[ \t].*"


class Sweeper:
    def __init__(
        self,
        scope: Scope,
        git: Git,
        indexes: Indexes,
        marks: list[Mark],
        report: Callable[[Finding], None],
    ) -> None:
        self._scope, self._git, self._indexes, self._report = scope, git, indexes, report
        self.known = {(each.path, each.role): each for each in marks}
        self.visited: list[tuple[str, Role]] = []
        self.events: Events | None = None
        self.relock: Callable[[str], bool] = lambda _: False
        self.sealed: set[str] = set()
        """Mounted since the launch: the sandbox has never had a way to write these."""
        self._locked: set[str] = set()
        """Mounted now: only the host can replace these."""
        self._edited_on_host: set[str] = set()
        self._is_final = False
        self._pins: dict[str, int] = {}

    def seal(self, paths: set[str]) -> None:
        """Inode numbers are reused, so each mounted file is held open to keep its number taken."""
        for path in paths:
            self._pin(path)
        self.sealed = {each.path for each in self.known.values() if self._is_pinned(each)}
        self._locked = set(self.sealed)

    def sweep(self, final: bool) -> None:
        self._is_final, self.visited = final, []
        self._edited_on_host.clear()
        Walk(self._scope, self._git, self._gitlinks, self._visit).run()

    def _gitlinks(self, gitdir: str, common: str, names: list[str]) -> list[str]:
        found = self._indexes.now(gitdir, common, names)
        if found is None and self._is_final and self._scope.guards(gitdir):
            self._report(Finding(f"{gitdir}/index", "git cannot read it, so it was not checked"))
        if any(mode != "160000" for mode, _ in found or ()) and self._scope.guards(gitdir):
            self._set_aside(f"{gitdir}/index", "was forged; `git reset` makes a new one")
        return [path for _, path in found or ()]

    def _visit(self, path: str, role: Role, via: str) -> None:
        self.visited.append((path, role))
        try:
            now, before = mark(path, role), self.known.get((path, role))
            if before is None and via in self._edited_on_host and now.kind:
                self._accept(now)
            elif before and path in self.sealed and now.inode == before.inode:
                self._edited_on_host.update([path] if now != before else [])
                self.known[path, role] = now
            elif role == "config":
                self._config(now, before)
            elif role != "gitdir":
                self._other(now, before)
        except OSError as error:
            if self._is_final and not isinstance(error, FileNotFoundError):
                self._report(Finding(path, f"could not be made safe: {error.strerror}"))

    def _config(self, now: Mark, before: Mark | None) -> None:
        path = now.path
        by_host = False
        if before and before.kind and now.inode != before.inode:
            was_locked = path in self._locked and not self._scope.userns
            self._lock(path)
            now = mark(path, "config")
            by_host = was_locked and self.events is not None and self.events.was_replaced_once(path)
            if self.events:
                self.events.forget(path)
        if now.kind == "file" and before and now.content == before.content:
            self.known[path, "config"] = now
            return
        if not now.kind:
            return
        old = (self._git.entries(before.raw) if before else None) or []
        new = self._git.entries(now.raw) if now.kind == "file" else None
        risky = [
            entry for entry in new or () if entry not in old and not self._is_harmless(path, entry)
        ]
        keys = ", ".join(dict.fromkeys(key for key, _ in risky))
        if by_host and new is not None:
            self._edited_on_host.add(path)
            if risky:
                self._report(Finding(path, f"was given {keys} from the host, and left alone"))
        elif new is None or risky:
            kept = old if new is None else self._without(new, risky, old)
            aside = ROOT.set_aside(path)
            if before and before.kind and kept == old:
                ROOT.write(path, before.raw, 0o644)
            elif kept:
                ROOT.write(path, gitconfig.render(kept), 0o644)
            self._report(Finding(path, f"set {keys}" if keys else "was not a valid config", aside))
            if before and before.kind:
                # The new file is writable until it is locked, so only what we wrote is believed.
                content = (
                    before.content if kept == old else gitconfig.render(kept).decode("latin-1")
                )
                self._lock(path)
                self.known[path, "config"] = mark(path, "config")._replace(content=content)
            return
        if before and before.kind:
            self.known[path, "config"] = now

    @staticmethod
    def _without(new: list[Entry], risky: list[Entry], old: list[Entry]) -> list[Entry]:
        """`new` less the risky entries. A value of the user's that one of them replaced returns."""
        overwritten = {key for key, _ in risky}
        kept = [entry for entry in new if entry not in risky]
        return kept + [entry for entry in old if entry[0] in overwritten and entry not in kept]

    def _is_harmless(self, config: str, entry: Entry) -> bool:
        if entry[0] == "core.worktree":
            folder = trace(os.path.join(os.path.dirname(config), entry[1]))[1]
            return within_any(folder, self._scope.writable)
        return gitconfig.is_harmless(*entry)

    def _other(self, now: Mark, before: Mark | None) -> None:
        path, role = now.path, now.role
        was_locked = path in self._locked and not self._scope.userns
        if before and now.inode != before.inode:
            self.sealed.discard(path)
            self._locked.discard(path)
        if not now.kind:
            return
        if role == "hooks":
            self._hooks(now, before)
        elif role == "script":
            if before and was_locked and now.inode != before.inode:
                self._accept(now)
                self._report(Finding(path, "is run by git, and was replaced during the run"))
            elif now.kind != "dir" and path not in self._locked:
                self._set_aside(path, "is run by git, and appeared during the run")
        elif before and (now.kind, now.content) == (before.kind, before.content):
            return
        elif role == "todo":
            self._todo(now, before)
        elif not self._is_sound(now):
            self._set_aside(path, "could lead git to other config or programs")
            if before and before.kind == "link":
                ROOT.link(path, os.fsdecode(before.raw))
            elif before and before.kind == "file":
                ROOT.write(path, before.raw, 0o644)

    def _hooks(self, now: Mark, before: Mark | None) -> None:
        if now.path in self._locked:
            return
        for name, kind in ROOT.entries(now.path):
            if kind != "dir" and re.fullmatch(r"[a-z][a-z0-9-]*", name) and ASIDE not in name:
                self._set_aside(f"{now.path}/{name}", "is a hook that appeared during the run")

    def _todo(self, now: Mark, before: Mark | None) -> None:
        """`git rebase --continue` runs the list's commands. The agent may use them meanwhile."""
        old = re.findall(_EXEC_LINE, before.content) if before else []
        if self._is_final and (
            now.kind != "file" or set(re.findall(_EXEC_LINE, now.content)) - set(old)
        ):
            self._set_aside(now.path, "had commands for `git rebase --continue`")
            disarmed = re.sub(
                _EXEC_LINE, lambda line: f"{'# ' * (line[0] not in old)}{line[0]}", now.content
            )
            ROOT.write(now.path, disarmed.encode("latin-1"), 0o644)

    def _is_sound(self, now: Mark) -> bool:
        """Whether a pointer is one that git itself would write, to a place that is checked too."""
        if now.kind != "file":
            return False
        if now.role == "strategy":
            return re.fullmatch(r"[a-z-]*\n?", now.content) is not None
        target = pointer_target(now.path, b"gitdir: " if now.role == "gitfile" else b"")
        if target is None:
            # git creates these files first, and fills them a moment later.
            return not now.content
        links, real = trace(target)
        if now.role == "commondir":
            return not links and os.path.dirname(os.path.dirname(now.path)) == f"{real}/worktrees"
        return not links and ROOT.kind(real) == "dir" and within_any(real, self._scope.writable)

    def _set_aside(self, path: str, problem: str) -> None:
        self._report(Finding(path, problem, ROOT.set_aside(path)))

    def _accept(self, now: Mark) -> None:
        self.known[now.path, now.role] = now
        if now.role != "link":
            self._lock(now.path)

    def _lock(self, path: str) -> None:
        self.sealed.discard(path)
        self._locked.discard(path)
        self._pin(path)
        if self._is_final or self.relock(path):
            self._locked.add(path)

    def _pin(self, path: str) -> None:
        with suppress(OSError):
            fd = ROOT.handle(path)
            if path in self._pins:
                os.close(self._pins[path])
            self._pins[path] = fd

    def _is_pinned(self, known: Mark) -> bool:
        return known.path in self._pins and os.fstat(self._pins[known.path]).st_ino == known.inode
