"""Finds a repository from the launch again. The user may have moved, replaced or deleted it."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from flar.adapters.git.client import Git
from flar.adapters.linux.birth import identity_of
from flar.adapters.linux.safefs import ABSENT, MAX_DEPTH, ROOT, Tree
from flar.domain.gitlayout import Repository

# The usual limit is 1,024 descriptors, and the agent would inherit a higher one.
_MAX_HELD = 200


def hold(git: Git, repositories: Sequence[Repository]) -> None:
    """Before the sandbox starts. flar's helpers inherit the descriptors."""
    for each in sorted(repositories, key=lambda each: each.gitdir.count("/"))[:_MAX_HELD]:
        git.held[each.gitdir, each.identity] = ROOT.sub(each.gitdir)


class Locator:
    def __init__(self, git: Git, writable: Sequence[str]) -> None:
        self._held, self._writable = git.held, writable

    def open(self, name: str, repository: Repository | None) -> Tree | None:
        """None if it is deleted, or is neither held nor in a writable folder."""
        path, identity = (repository.gitdir, repository.identity) if repository else (name, "")
        if held := self._held.get((path, identity)):
            return held.sub("") if os.fstat(held.fd).st_nlink else None
        if (tree := _open(path, identity)) or not identity:
            return tree
        candidates = self._folders.get(int(identity.partition(":")[0]), ())
        return next(filter(None, (_open(each, identity) for each in candidates)), None)

    @cached_property
    def _folders(self) -> dict[int, list[str]]:
        """By inode number."""
        found = defaultdict(list)
        pending = [(top, MAX_DEPTH) for top in self._writable]
        for folder, depth in pending:
            # What lies in another user's folder stays unfound, which the caller reports.
            with suppress(PermissionError):
                if status := ROOT.stat(folder):
                    found[status.st_ino].append(folder)
                entries = ROOT.entries(folder) if depth else ()
                pending += [(f"{folder}/{n}", depth - 1) for n, kind in entries if kind == "dir"]
        return found


def _open(path: str, identity: str) -> Tree | None:
    """Without an `identity`, any folder at `path` will do."""
    with suppress(*ABSENT), ROOT.sub(path) as tree:
        if not identity or identity_of(path) == identity:
            return tree.sub("")
    return None
