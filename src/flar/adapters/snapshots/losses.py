"""Finds the work that a run destroyed and that git cannot bring back."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from flar.adapters.git.checkouts import Checkout, enclosing_checkout
from flar.adapters.snapshots import git_state
from flar.adapters.snapshots.contents import Contents
from flar.adapters.snapshots.plain_git import GitFailedError, PlainGit, PlainGits
from flar.domain import losses, summaries
from flar.domain.changes import Change, Changes, ChangeSet, RepositoryChange
from flar.domain.manifest import Entry
from flar.domain.paths import parents
from flar.domain.workspace import Workspace

_MAX_COMPARED = 8 << 20


class Losses:
    def __init__(self, gits: PlainGits, workspace: Workspace, contents: Contents) -> None:
        self._gits, self._workspace, self._contents = gits, workspace, contents

    def files(self, changed: ChangeSet, checkouts: Sequence[Checkout]) -> Iterator[str]:
        root = self._workspace.root
        by_top = {each.top: each for each in checkouts if each.top != each.gitdir}
        outer = None if root in by_top else enclosing_checkout(root.rpartition("/")[0] or "/")
        groups: dict[Checkout | None, Changes] = defaultdict(Changes)
        for change in losses.candidates(changed.files):
            tops = (top for top in parents(f"{root}/{change.path}") if top in by_top)
            groups[by_top.get(next(tops, ""), outer)].append(change)
        tips = {each.gitdir: each.tip[0] for each in changed.repositories}
        for checkout, changes in groups.items():
            yield from self._not_in_git(
                changes, checkout, tips.get(checkout.gitdir if checkout else "")
            )

    def commits(self, change: RepositoryChange) -> Iterator[str]:
        """Deleted branches and tags with commits that no other ref has, and dropped stashes."""
        deleted = {name: old for name, (old, new) in change.refs.items() if not new}
        where = f" in {change.path}" if change.path else ""
        if deleted:
            checkout = git_state.checkout_of(change, self._workspace.root)
            only = set(deleted.values())
            # If git fails, they all count as lost.
            with suppress(GitFailedError), self._gits.open(self._workspace, checkout) as git:
                tips = "".join(f"{old}\n" for old in only)
                only = set(git("rev-list", "--stdin", "--not", "--all", stdin=tips).split())
            for name, old in deleted.items():
                if old in only and not name.startswith("refs/remotes/"):
                    yield f"the commits of {summaries.label(name)}{where}"
        if dropped := dict(change.stash[0]).keys() - dict(change.stash[1]).keys():
            yield summaries.count(len(dropped), "stash entry", "stash entries") + where

    def _not_in_git(
        self, changes: Changes, checkout: Checkout | None, old_tip: str | None
    ) -> list[str]:
        suspects = changes
        known: set[bytes] = set()
        algorithm = "sha1"
        # What git cannot show that it has counts as lost.
        with suppress(GitFailedError):
            if checkout:
                with self._gits.open(self._workspace, checkout) as git:
                    for blobs in _blobs(git, old_tip):
                        algorithm = "sha256" if len(next(iter(blobs), b"")) == 32 else algorithm
                        known = known or blobs
                        suspects = Changes(
                            each
                            for each in suspects
                            if self._id(each.before, algorithm) not in blobs
                        )
                        if not suspects:
                            break
        return [each.path for each in suspects if self._is_destroyed(each, known, algorithm)]

    def _is_destroyed(self, change: Change, committed: set[bytes], algorithm: str) -> bool:
        _, before, after = change
        if not (before and after and before.is_copied and after.is_copied and after.kind == "file"):
            return True
        if max(before.size, after.size) > _MAX_COMPARED:
            return after.size < before.size // 2
        old, new = (self._contents.read(each.digest) for each in (before, after))
        is_reverted = bool(committed) and self._id(after, algorithm) in committed
        return is_reverted or losses.is_overwritten(old, new)

    def _id(self, entry: Entry | None, algorithm: str) -> bytes:
        if entry is None or not entry.is_copied:
            return b""
        blob = hashlib.new(algorithm, b"blob %d\0" % entry.size, usedforsecurity=False)
        for chunk in self._contents.chunks(entry.digest):
            blob.update(chunk)
        return blob.digest()


def _blobs(git: PlainGit, old_tip: str | None) -> Iterator[set[bytes]]:
    """What the commit at launch holds, and then the other places where the user would look."""

    def ids(*command: str) -> set[bytes]:
        lines = git(*command, allow=128).split("\0")[:-1]
        field = 1 if command[0] == "ls-files" else 2
        return {bytes.fromhex(line.partition("\t")[0].split()[field]) for line in lines}

    def tree(commit: str) -> set[bytes]:
        return ids("ls-tree", "-rz", "--full-tree", commit)

    first = "HEAD" if old_tip is None else old_tip
    yield tree(first) if first else set()
    yield ids("ls-files", "-z", "--stage")
    if old_tip is not None:
        yield tree("HEAD") | tree("refs/stash") | tree("refs/stash^3")
