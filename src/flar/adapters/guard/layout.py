"""Walks from a project to every place from which the host's git takes something to run.

The same walk serves the launch, which mounts each place read-only, and every later check. Each
place is handed to the visitor before it is followed, so the visitor can disarm it first.
"""

import os
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from flar.adapters.git.checkouts import Checkout, pointer_target
from flar.adapters.git.client import Git
from flar.adapters.guard.reading import small_file
from flar.adapters.linux.safefs import ASIDE, ROOT, resolve_links
from flar.domain import gitconfig
from flar.domain.gitconfig import Entry
from flar.domain.paths import from_home, within_any

Role = Literal[
    "gitdir", "config", "hooks", "script", "gitfile", "commondir", "link", "todo", "strategy",
    "hidden", "protected",
]  # fmt: skip
MAX_CONFIG = 1 << 20
_MAX_NESTING = 20
# A config without any of these words points nowhere, and git need not be asked to parse it.
_POINTS_SOMEWHERE = rb"(?i)include|hook|worktree|filter|command|textconv|driver|helper|program"
_POINTS_SOMEWHERE += rb"|fsmonitor|pager|editor|askpass|gitproxy|external"
_NOT_MODULES = ("objects", "refs", "logs", "hooks", "info", "lfs", "modules", "worktrees")


class Scope(NamedTuple):
    home: str
    writable: tuple[str, ...]
    exempt: tuple[str, ...]
    """Lifted with --rw, or read-only as a whole."""
    tops: tuple[str, ...]
    outer: tuple[Checkout, ...]
    """The repository around the project, whose config and index may point into it."""
    user_files: tuple[str, ...]
    user_entries: tuple[Entry, ...]
    stores: tuple[str, ...]
    """Other places that sandboxes write."""
    hidden: tuple[str, ...]
    protected: tuple[str, ...]
    """With --hide and --ro. Not git's, but their mounts too go when the host replaces them."""
    userns: bool

    def guards(self, path: str) -> bool:
        return within_any(path, self.writable) and not within_any(path, self.exempt)


def is_worktree_elsewhere(gitdir: str, scope: Scope) -> bool:
    """Inside, such a checkout looks deleted, and `git worktree prune` would drop its records."""
    back = pointer_target(f"{gitdir}/gitdir")
    if back is None or within_any(dot_git := resolve_links(back)[1], scope.writable):
        return False
    # One that was made inside, in the sandbox's own /tmp, does not exist here.
    return resolve_links(pointer_target(dot_git, b"gitdir: ") or "/")[1] == gitdir


class Walk:
    def __init__(
        self,
        scope: Scope,
        git: Git,
        gitlinks: Callable[[str, str, list[str]], list[str]],
        visit: Callable[[str, Role, str], None],
    ) -> None:
        """`visit` gets a path, its role, and the config file that pointed to it, if one did."""
        self._scope, self._git, self._gitlinks, self._visitor = scope, git, gitlinks, visit
        self._seen: set[tuple[str, ...]] = set()
        self.looked_in: set[str] = set()
        """Folders in which a new entry could have changed the walk."""

    def run(self) -> None:
        for path in self._scope.hidden:
            self._visit(path, "hidden")
        for path in self._scope.protected:
            self._visit(path, "protected")
        for path in self._scope.user_files:
            if self._scope.guards(self._place(path, "config")):
                self._config(path, "", 0)
        for checkout in self._scope.outer:
            self._gitdir(checkout.gitdir, checkout.top, 0)
        for top in self._scope.tops:
            self._checkout(top, 0)
            self._if_bare(top)
            for name, kind in ROOT.entries(top):
                if kind == "dir" and name != ".git":
                    self._checkout(f"{top}/{name}", 0)

    def run_on_untracked(self, paths: list[str]) -> None:
        """`paths` are as git lists them: a repository with a slash at its end."""
        for path in paths:
            if path.endswith("/"):
                self._checkout(path[:-1], 0)
            elif path.endswith("/HEAD"):
                self._if_bare(os.path.dirname(path))

    def _if_bare(self, folder: str) -> None:
        """git takes any folder with these entries for a repository."""
        if ROOT.kind(f"{folder}/HEAD") and any(
            ROOT.kind(f"{folder}/{n}") for n in ("objects", "commondir")
        ):
            self._gitdir(folder, "", 0)

    def _visit(self, path: str, role: Role, via: str = "") -> None:
        if self._scope.guards(path) and self._is_new("visit", path, role):
            self._visitor(path, role, via)

    def _is_new(self, *key: str) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _place(self, path: str, role: Role, via: str = "") -> str:
        """Visits the links on the way, then what they lead to. Returns its real path."""
        while True:
            links, real = resolve_links(path)
            unseen = [link for link, _ in links if ("visit", link, "link") not in self._seen]
            unseen = [link for link in unseen if self._scope.guards(link)]
            if not unseen:
                break
            self._visit(unseen[0], "link", via)
        self._visit(real, role, via)
        return real

    def _checkout(self, top: str, depth: int) -> None:
        self.looked_in.add(top)
        dot_git = f"{top}/.git"
        if not ROOT.kind(dot_git) or not self._is_new("checkout", top):
            return
        real = self._place(dot_git, "gitdir" if os.path.isdir(dot_git) else "gitfile")
        if ROOT.kind(real) == "dir":
            self._gitdir(real, top, depth)
        elif target := pointer_target(real, b"gitdir: "):
            gitdir = self._place(target, "gitdir")
            if within_any(gitdir, self._scope.writable):
                self._gitdir(gitdir, top, depth)

    def _gitdir(self, gitdir: str, top: str, depth: int) -> None:
        if depth > _MAX_NESTING:
            self._visit(gitdir, "gitfile")
            return
        if ROOT.kind(gitdir) != "dir" or not self._is_new("gitdir", gitdir, top):
            return
        self._visit(gitdir, "gitdir")
        self.looked_in |= {
            f"{gitdir}/{name}" for name in ("sequencer", "rebase-merge", "worktrees")
        }
        pointer = pointer_target(self._place(f"{gitdir}/commondir", "commondir"))
        common = self._place(pointer, "gitdir") if pointer else gitdir
        settings = [("", entry) for entry in self._scope.user_entries]
        for config in (f"{common}/config", f"{gitdir}/config.worktree"):
            settings += self._config(config, "", 0)
        worktrees = [value for _, (key, value) in settings if key == "core.worktree"]
        tops = [resolve_links(os.path.join(gitdir, value))[1] for value in worktrees] + [
            top
        ] * bool(top)
        self._hooks(f"{common}/hooks", "")
        for base in dict.fromkeys(tops or [gitdir]):
            self._pointers(settings, base)
        entries = ROOT.entries(gitdir)
        for name, kind in entries:
            if kind == "link" and ASIDE not in name and gitdir not in self._scope.tops:
                self._visit(f"{gitdir}/{name}", "link")
        if ROOT.kind(f"{gitdir}/sequencer"):
            self._place(f"{gitdir}/sequencer/opts", "strategy")
        if ROOT.kind(f"{gitdir}/rebase-merge"):
            self._place(f"{gitdir}/rebase-merge/git-rebase-todo", "todo")
            self._place(f"{gitdir}/rebase-merge/strategy", "strategy")
        self._modules(f"{gitdir}/modules", depth + 1)
        self._worktrees(f"{gitdir}/worktrees", depth + 1)
        if common != gitdir and within_any(common, self._scope.writable):
            self._gitdir(common, Checkout("", gitdir, common).main, depth + 1)
        nested = self._gitlinks(gitdir, common, [name for name, _ in entries]) if tops else []
        for base in dict.fromkeys(tops):
            for folder in (base, *(os.path.normpath(f"{base}/{name}") for name in nested)):
                if within_any(folder, self._scope.writable):
                    self._checkout(folder, depth + 1)

    def _modules(self, folder: str, depth: int, is_gitdir: bool = False) -> None:
        self.looked_in.add(folder)
        for name, kind in ROOT.entries(folder):
            path = f"{folder}/{name}"
            if is_gitdir and name in _NOT_MODULES:
                continue
            if kind == "link" and ASIDE not in name:
                self._visit(path, "link")
            elif kind == "dir":
                has_head = bool(ROOT.kind(f"{path}/HEAD"))
                if has_head or (depth > _MAX_NESTING and ASIDE not in name):
                    self._gitdir(path, "", depth)
                if depth <= _MAX_NESTING:
                    self._modules(path, depth + 1, has_head)

    def _worktrees(self, folder: str, depth: int) -> None:
        for name, kind in ROOT.entries(folder):
            if kind == "link" and ASIDE not in name:
                self._visit(f"{folder}/{name}", "link")
            elif kind == "dir":
                back = pointer_target(f"{folder}/{name}/gitdir")
                self._gitdir(
                    f"{folder}/{name}",
                    resolve_links(os.path.dirname(back))[1] if back else "",
                    depth,
                )

    def _config(self, path: str, via: str, depth: int) -> list[tuple[str, Entry]]:
        """The entries that may point somewhere, each with its file. Every include counts."""
        real = self._place(path, "config", via)
        content = small_file(real, MAX_CONFIG) or b""
        if depth > 10 or not re.search(_POINTS_SOMEWHERE, content):
            return []
        settings = []
        for key, value in self._git.entries(content) or ():
            settings.append((real, (key, value)))
            if gitconfig.is_include(key):
                settings += self._config(self._from(os.path.dirname(path), value), real, depth + 1)
        return settings

    def _pointers(self, settings: list[tuple[str, Entry]], base: str) -> None:
        for via, (key, value) in settings:
            if key == "core.hookspath" and value:
                self._hooks(self._from(base, value), via)
            for word in gitconfig.program_words(key, value):
                if re.fullmatch(r"[\w~./-]*[./][\w-]+", word):
                    self._place(self._from(base, word), "script", via)

    def _hooks(self, path: str, via: str) -> None:
        real = self._place(path, "hooks", via)
        for name, kind in ROOT.entries(real):
            if kind == "link" and ASIDE not in name:
                self._place(f"{real}/{name}", "script", via)

    def _from(self, base: str, value: str) -> str:
        return os.path.join(base, from_home(value, self._scope.home))
