"""A private directory whose repository cannot be found: what it still owes, and who may get it."""

import re
from contextlib import closing

from flar.adapters.git.client import Git
from flar.adapters.git.gitdir import FOLDER, UNREADABLE, GitDir
from flar.adapters.git.journal import Journal
from flar.adapters.git.mirror import PRIVATE
from flar.adapters.git.scratch import RejectedError, lines, scratch_for
from flar.adapters.git.store import bases_of
from flar.adapters.git.sync.refstore import PACKED, FileRefs
from flar.adapters.linux.safefs import ROOT
from flar.domain import gitrefs


class Stranded:
    def __init__(self, folder: str) -> None:
        self._folder, self._journal = folder, Journal(f"{folder}/journal")
        self._journal.load()

    def has_work(self) -> bool:
        """Whether a commit or a staged change has not reached the host."""
        if not self._journal["made for"].get("built"):
            return False
        with ROOT.sub(f"{self._folder}/{PRIVATE}", create=True) as tree:
            private = GitDir(tree, "")
            try:
                private.scan()
                return self._has_moved_a_ref(private) or self._has_staged(private)
            except UNREADABLE:
                return False  # A wrecked directory publishes nothing.

    def fits(self, git: Git, gitdir: str) -> bool:
        """Whether the repository at `gitdir` has the lost one's branches, as a copy of it does."""
        if ROOT.kind(f"{gitdir}/HEAD") != "file" or ROOT.kind(f"{gitdir}/objects") != "dir":
            return False
        tips = {
            value
            for ref, value in self._journal["refs.host"].items()
            if gitrefs.is_checked_out_by_name(ref) and re.fullmatch(gitrefs.OBJECT_ID, value)
        }
        with closing(scratch_for(git, gitdir)) as scratch:
            try:
                return b" missing" not in scratch.git(
                    "cat-file", "--batch-check", stdin=lines(tips)
                )
            except RejectedError:
                return False

    def _has_moved_a_ref(self, private: GitDir) -> bool:
        store, base = FileRefs(private), self._journal["refs.private"]
        files = {path for path, stamp in private.stamps.items() if stamp != FOLDER}
        values = store.values(store.candidates({PACKED, *files}, base))
        return any(
            value and value != base.get(ref) and gitrefs.may_publish(ref, value)
            for ref, value in values.items()
        )

    def _has_staged(self, private: GitDir) -> bool:
        """`git status` rewrites the index too, but makes no object."""
        if not any(len(name) == 2 for name, _ in private.tree.entries("objects")):
            return False
        for name, state in self._journal["index"].items():
            base = bases_of(self._folder, name.removesuffix("index")) + "/private/index"
            if state["unsent"] or private.read(name) != ROOT.read_or_none(base, 1 << 30):
                return True
        return False
