"""Judges each place that git runs things from, and disarms what the sandbox may have written.

A place that is still the very file or folder that was mounted read-only can only have been
changed from the host, and is left alone. Anything else is judged by what it holds.
"""

import os
import re
from collections.abc import Callable

from flar.adapters.git.checkouts import checkout_at, pointer_target
from flar.adapters.git.client import Git
from flar.adapters.guard.configs import ConfigJudge
from flar.adapters.guard.events import Events
from flar.adapters.guard.indexes import Indexes, has_changed
from flar.adapters.guard.layout import Role, Scope, Walk, is_worktree_elsewhere
from flar.adapters.guard.marks import Mark, fingerprint, hooks_in, mark
from flar.adapters.guard.reading import small_file
from flar.adapters.guard.seals import Seals
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.autorun import Finding
from flar.domain.paths import within_any

_EXEC_LINE = r"(?m)^[ \t\r]*(?:x|exec)[ \t].*"


class Sweeper:
    def __init__(
        self,
        scope: Scope,
        git: Git,
        indexes: Indexes,
        seals: Seals,
        marks: tuple[Mark, ...],
        report: Callable[[Finding], None],
    ) -> None:
        self._scope, self._git, self._indexes = scope, git, indexes
        self._seals, self._report = seals, report
        self._configs = ConfigJudge(scope, git, seals, report)
        self.known = {(each.path, each.role): each for each in marks}
        self.visited: list[tuple[str, Role]] = []
        self.looked_in: set[str] = set()
        self._edited_on_host: set[str] = set()
        self._events: Events | None = None
        self._since_ns = self._started_ns = 0

    def sweep(self, events: Events) -> None:
        """A check during the run."""
        self._events = events
        walk = self._walk()
        walk.run()
        self.looked_in = walk.looked_in

    def sweep_at_end(self, started_ns: int) -> None:
        """Also looks at the repositories that a `git add -A` would take in.

        They were not guarded, so of these only what has changed since `started_ns` is judged.
        """
        self._events, self._started_ns = None, started_ns
        walk = self._walk()
        walk.run()
        self._since_ns = started_ns
        for top in self._scope.tops:
            walk.run_on_untracked(self._git.untracked(top))

    def _walk(self) -> Walk:
        self.visited, self._since_ns = [], 0
        self._edited_on_host.clear()
        return Walk(self._scope, self._git, self._gitlinks, self._visit)

    def _gitlinks(self, gitdir: str, common: str, names: list[str]) -> list[str]:
        found, index = self._indexes.now(gitdir, common, names), f"{gitdir}/index"
        is_forged = any(mode != "160000" for mode, _ in found or ())
        is_unreadable = found is None and self._events is None
        is_unreadable = is_unreadable and has_changed(gitdir, names, self._started_ns)
        if (is_forged or is_unreadable) and self._scope.guards(index) and self._is_recent(index):
            self._set_aside(index, "could not be checked; `git reset` makes a new one")
        return [path for _, path in found or ()]

    def _visit(self, path: str, role: Role, via: str) -> None:
        self.visited.append((path, role))
        try:
            now, before = mark(path, role), self.known.get((path, role))
            if self._seals.is_sealed(now):
                self._edited_on_host.update([path] if now != before else [])
                self.known[path, role] = now
            elif before is None and via in self._edited_on_host and now.kind:
                self._accept(now)
            elif role == "hooks":
                self._hooks(now)
            elif not self._is_recent(path) and now.kind:
                return
            elif role == "config":
                believed, by_host = self._configs.judge(now, before, self._events)
                self._edited_on_host.update([path] if by_host else [])
                self.known.update({(path, role): believed} if before and before.kind else {})
            elif role == "script":
                self._script(now)
            elif now.kind:
                self._other(now, before)
        except OSError as error:
            if self._events is None and not isinstance(error, FileNotFoundError):
                self._report(Finding(path, f"could not be made safe: {error.strerror}"))

    def _is_recent(self, path: str) -> bool:
        status = ROOT.stat(path)
        return status is not None and status.st_ctime_ns >= self._since_ns

    def _is_users(self, path: str) -> bool:
        """Whether a script is a copy of one of the user's, as in a new worktree."""
        scripts = (each.content for each in self.known.values() if each.role in ("hooks", "script"))
        return fingerprint(path) in {word for content in scripts for word in content.split()}

    def _hooks(self, now: Mark) -> None:
        if self._seals.is_locked(now):
            return
        for hook in hooks_in(now.path):
            if self._is_recent(hook) and not _is_empty(hook) and not self._is_users(hook):
                self._set_aside(hook, "is a hook that appeared during the run")

    def _script(self, now: Mark) -> None:
        if _is_empty(now.path):
            return
        if self._seals.take_replaced(now) and now.kind:
            if not self._is_users(now.path):
                self._report(Finding(now.path, "is run by git, and was replaced during the run"))
            self._accept(now)
        elif now.kind not in ("", "dir") and not self._seals.is_locked(now):
            if not self._is_users(now.path):
                self._set_aside(now.path, "is run by git, and appeared during the run")

    def _other(self, now: Mark, before: Mark | None) -> None:
        path, role = now.path, now.role
        if role in ("gitdir", "hidden", "protected"):
            is_due = role != "gitdir" or (not before and is_worktree_elsewhere(path, self._scope))
            if is_due and self._events and not self._seals.is_locked(now):
                self._seals.lock(path, hide=role == "hidden")
                if role == "hidden":
                    self._report(Finding(path, "was written anew, and was not hidden for a moment"))
        elif before and (now.kind, now.content) == (before.kind, before.content):
            return
        elif role == "todo":
            self._todo(now, before)
        elif not self._is_sound(now):
            self._set_aside(path, "could lead git to other config or programs")
            if before and before.kind == "link":
                ROOT.link(path, os.fsdecode(before.raw))
            elif before and before.kind == "file":
                ROOT.write(path, before.raw, before.mode)

    def _todo(self, now: Mark, before: Mark | None) -> None:
        """`git rebase --continue` runs the list's commands. The agent may use them meanwhile."""
        old = re.findall(_EXEC_LINE, before.content) if before else []
        is_armed = now.kind != "file" or set(re.findall(_EXEC_LINE, now.content)) - set(old)
        if is_armed and self._events is None:
            self._set_aside(now.path, "had commands for `git rebase --continue`")
            text = re.sub(
                _EXEC_LINE, lambda line: "# " * (line[0] not in old) + line[0], now.content
            )
            ROOT.write(now.path, text.encode("latin-1"), 0o644)

    def _is_sound(self, now: Mark) -> bool:
        """Whether a pointer is one that git itself would write, to a place that is checked too."""
        if now.kind != "file":
            return False
        if now.role == "strategy":
            # git runs `git-merge-NAME`, and with a slash in it that is a path.
            return "/" not in now.content
        target = pointer_target(now.path, b"gitdir: " if now.role == "gitfile" else b"")
        if target is None:
            # git creates these files first, and fills them a moment later.
            return not now.content
        links, real = resolve_links(target)
        if links or ROOT.kind(real) != "dir":
            return False
        if now.role == "commondir":
            return os.path.dirname(os.path.dirname(now.path)) == f"{real}/worktrees"
        if within_any(real, self._scope.writable):
            return True
        # The user has added a worktree of another repository here.
        is_worktree = os.path.dirname(real).endswith("/.git/worktrees")
        is_theirs = is_worktree and not within_any(real, self._scope.stores)
        return is_theirs and checkout_at(os.path.dirname(now.path)) is not None

    def _set_aside(self, path: str, problem: str) -> None:
        self._report(Finding(path, problem, ROOT.set_aside(path)))

    def _accept(self, now: Mark) -> None:
        self.known[now.path, now.role] = now
        if now.role != "link":
            self._seals.lock(now.path)


def _is_empty(path: str) -> bool:
    """A checkout creates a file first and fills it after. It is judged when it is filled."""
    return small_file(path, 0) == b""
