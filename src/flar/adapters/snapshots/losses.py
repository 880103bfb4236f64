"""Finds the work that a run destroyed and that git cannot bring back."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from flar.adapters.git.checkouts import Checkout, enclosing_checkout
from flar.adapters.snapshots import git_state
from flar.adapters.snapshots.contents import Contents, MissingContentError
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
        if deleted:
            checkout = git_state.checkout_of(change, self._workspace.root)
            only = set(deleted.values())
            # If git fails, they all count as lost.
            with (
                suppress(GitFailedError, OSError),
                self._gits.open(self._workspace, checkout) as git,
            ):
                tips = "".join(f"{old}\n" for old in only)
                only = set(git("rev-list", "--stdin", "--not", "--all", stdin=tips).split())
            for name, old in deleted.items():
                if old in only and not name.startswith("refs/remotes/"):
                    yield f"the commits of {summaries.label(name)}{where}"
        if dropped := dict(change.stash[0]).keys() - dict(change.stash[1]).keys():
            yield summaries.count(len(dropped), "stash entry", "stash entries") + where

    def _not_in_git(
        self, suspects: Changes, checkout: Checkout | None, old_tip: str | None
    ) -> Iterator[str]:
        committed, elsewhere = set[bytes](), set[bytes]()
        # What git cannot show that it has counts as lost.
        with suppress(GitFailedError, OSError):
            if checkout:
                with self._gits.open(self._workspace, checkout) as git:
                    committed = _blobs(git, "HEAD" if old_tip is None else old_tip)
                    suspects = suspects.where(lambda each: not self._is_in(each.before, committed))
                    if suspects:
                        elsewhere = _staged(git) - committed
                    if suspects and old_tip is not None:
                        others = ("HEAD", "refs/stash", "refs/stash^3")
                        elsewhere.update(*(_blobs(git, each) - committed for each in others))
        return (
            each.path
            for each in suspects
            if not self._is_in(each.before, elsewhere) and self._is_destroyed(each, committed)
        )

    def _is_destroyed(self, change: Change, committed: set[bytes]) -> bool:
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

    def _is_in(self, entry: Entry | None, blobs: set[bytes]) -> bool:
        if not (blobs and entry and entry.is_copied):
            return False
        algorithm = "sha256" if len(next(iter(blobs))) == 32 else "sha1"
        blob = hashlib.new(algorithm, b"blob %d\0" % entry.size, usedforsecurity=False)
        try:
            for chunk in self._contents.chunks(entry.digest):
                blob.update(chunk)
        except MissingContentError:
            return False
        return blob.digest() in blobs


def _blobs(git: PlainGit, commit: str) -> set[bytes]:
    """None for a commit that does not exist, as on a new branch."""
    listing = git("ls-tree", "-rz", "--full-tree", commit, allow=128) if commit else ""
    return {bytes.fromhex(each[1]) for each in re.finditer(r"\d+ \w+ (\w+)\t[^\0]*\0", listing)}


def _staged(git: PlainGit) -> set[bytes]:
    return set(map(bytes.fromhex, git_state.staged_objects(git)))
