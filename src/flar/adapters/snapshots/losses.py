"""Finds the work that a run destroyed and that git cannot bring back."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from flar.adapters.git.checkouts import Checkout, enclosing_checkout
from flar.adapters.snapshots import git_state
from flar.adapters.snapshots.contents import Contents, DigestTable, MissingContentError
from flar.adapters.snapshots.plain_git import GitFailedError, PlainGit, PlainGits
from flar.domain import losses, summaries
from flar.domain.changes import Change, Changes, ChangeSet, RepositoryChange
from flar.domain.manifest import Entry
from flar.domain.paths import parents
from flar.domain.workspace import Workspace

_MAX_COMPARED = 8 << 20


class _Blobs:
    """Object ids, all of one repository."""

    def __init__(self, ids: Iterable[bytes] = ()) -> None:
        self.algorithm, self._table = "", DigestTable(0)
        for each in ids:
            self.algorithm = "sha256" if len(each) == 32 else "sha1"
            if each not in self:
                self._table.add(each)

    def __contains__(self, blob: bytes) -> bool:
        return self._table.find(blob) is not None


class Losses:
    def __init__(self, gits: PlainGits, workspace: Workspace, contents: Contents) -> None:
        self._gits, self._workspace, self._contents = gits, workspace, contents

    def files(self, changed: ChangeSet, checkouts: Sequence[Checkout]) -> Iterator[str]:
        root = self._workspace.root
        by_top = {each.top: each for each in checkouts if each.top != each.gitdir}
        outer = None if root in by_top else enclosing_checkout(root.rpartition("/")[0] or "/")

        def checkout_of(change: Change) -> Checkout | None:
            tops = (top for top in parents(f"{root}/{change.path}") if top in by_top)
            return by_top.get(next(tops, ""), outer)

        groups = losses.candidates(changed.files, self._contents.has).grouped(checkout_of)
        tips = {each.gitdir: each.tip[0] for each in changed.repositories}
        for checkout, changes in groups.items():
            yield from self._not_in_git(
                changes, checkout, tips.get(checkout.gitdir if checkout else "")
            )

    def commits(self, change: RepositoryChange) -> Iterator[str]:
        """Deleted branches and tags with commits that no other ref has, and dropped stashes."""
        deleted = {name: old for name, (old, new) in change.refs.items() if not new}
        where = f" in {change.path}" if change.path else ""
        dropped = dict(change.stash[0]).keys() - dict(change.stash[1]).keys()
        only = set(deleted.values())
        if only or dropped:
            checkout = git_state.checkout_of(change, self._workspace.root)
            # If git fails, they all count as lost.
            with (
                suppress(GitFailedError, OSError),
                self._gits.open(self._workspace, checkout) as git,
            ):
                reached = git("rev-list", "--stdin", "--not", "--all", stdin=_lines(only))
                only &= set(reached.split())
                _postpone_pruning(git, only | dropped)
        for name, old in deleted.items():
            if old in only and not name.startswith("refs/remotes/"):
                yield f"the commits of {summaries.label(name)}{where}"
        if dropped:
            yield summaries.count(len(dropped), "stash entry", "stash entries") + where

    def _not_in_git(
        self, suspects: Changes, checkout: Checkout | None, old_tip: str | None
    ) -> Iterator[str]:
        committed, elsewhere = _Blobs(), _Blobs()
        # What git cannot show that it has counts as lost.
        with suppress(GitFailedError, OSError):
            if checkout:
                with self._gits.open(self._workspace, checkout) as git:
                    committed = _Blobs(_in_commit(git, "HEAD" if old_tip is None else old_tip))
                    suspects = suspects.where(lambda each: not self._is_in(each.before, committed))
                    if suspects:
                        others = () if old_tip is None else ("HEAD", "refs/stash", "refs/stash^3")
                        ids = chain(_staged(git), *(_in_commit(git, each) for each in others))
                        elsewhere = _Blobs(each for each in ids if each not in committed)
        return (
            each.path
            for each in suspects
            if not self._is_in(each.before, elsewhere) and self._is_destroyed(each, committed)
        )

    def _is_destroyed(self, change: Change, committed: _Blobs) -> bool:
        _, before, after = change
        if not (before and after and before.is_copied and after.is_copied and after.kind == "file"):
            return True
        if self._is_in(after, committed):
            return True
        if max(before.size, after.size) > _MAX_COMPARED:
            return after.size < before.size // 2
        try:
            old, new = (self._contents.read(each.digest) for each in (before, after))
        except MissingContentError:
            return True
        return losses.is_overwritten(old, new)

    def _is_in(self, entry: Entry | None, blobs: _Blobs) -> bool:
        if not (blobs.algorithm and entry and entry.is_copied):
            return False
        blob = hashlib.new(blobs.algorithm, b"blob %d\0" % entry.size, usedforsecurity=False)
        try:
            for chunk in self._contents.chunks(entry.digest):
                blob.update(chunk)
        except MissingContentError:
            return False
        return blob.digest() in blobs


def _postpone_pruning(git: PlainGit, tips: set[str]) -> None:
    """Old commits that no ref reaches would go at the next `git gc`, and undo needs them.

    git keeps what a recently written object reaches, so the tips are written again.
    """
    if tips:
        git("unpack-objects", "-q", stdin=git("pack-objects", "-q", "--stdout", stdin=_lines(tips)))


def _lines(ids: Iterable[str]) -> str:
    return "".join(f"{each}\n" for each in ids)


def _in_commit(git: PlainGit, commit: str) -> Iterator[bytes]:
    """None for a commit that does not exist, as on a new branch."""
    for record in git.records("ls-tree", "-rz", "--full-tree", commit) if commit else ():
        yield bytes.fromhex(record.partition(b"\t")[0].split()[2].decode())


def _staged(git: PlainGit) -> Iterator[bytes]:
    for record in git.records("ls-files", "-z", "--stage"):
        yield bytes.fromhex(record.split(b" ", 2)[1].decode())
