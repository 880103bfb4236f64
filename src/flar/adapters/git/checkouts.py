"""Where a folder's git repository is, found without running git or believing the project."""

import os
import re
from typing import NamedTuple

from flar.adapters.linux.safefs import ROOT, RefusedFileError, resolve_links
from flar.domain.paths import parents, within

MAX_POINTER = 16 * 1024


class Checkout(NamedTuple):
    top: str
    gitdir: str
    common: str

    @property
    def main(self) -> str:
        """The top of the repository's main checkout."""
        folder, _, name = self.common.rpartition("/")
        return folder if self.common != self.gitdir and name == ".git" else self.top


def pointer_target(path: str, prefix: bytes = b"") -> str | None:
    """Where a `.git`, `gitdir` or `commondir` file points, links unresolved."""
    try:
        raw = ROOT.read_or_none(path, MAX_POINTER)
    except RefusedFileError:
        return None  # git takes no such file for a pointer either.
    if not raw or b"\0" in raw or not raw.startswith(prefix):
        return None
    return os.path.join(os.path.dirname(path), os.fsdecode(raw[len(prefix) :].rstrip(b"\r\n")))


def checkout_at(top: str) -> Checkout | None:
    """A sandbox can write a `.git` file, so its target counts only if that points back."""
    dot_git = f"{top.rstrip('/')}/.git"
    kind = ROOT.kind(dot_git)
    if kind == "dir":
        return Checkout(top, dot_git, dot_git)
    target = dot_git if kind == "link" else pointer_target(dot_git, b"gitdir: ")
    if not target:
        return None
    gitdir = resolve_links(target)[1]
    if within(gitdir, top):
        return Checkout(top, gitdir, gitdir)
    back, common = pointer_target(f"{gitdir}/gitdir"), pointer_target(f"{gitdir}/commondir")
    if back and common:
        common = resolve_links(common)[1]
        here = os.path.dirname(back)
        if os.path.dirname(gitdir) == f"{common}/worktrees" and resolve_links(here)[1] == top:
            return Checkout(top, gitdir, common)
    config = ROOT.read_or_none(f"{gitdir}/config", 1 << 20) or b""
    worktree = re.search(rb'(?mi)^[ \t]*worktree[ \t]*=[ \t]*+"?(.*[^\s"])', config)
    if worktree and resolve_links(os.path.join(gitdir, os.fsdecode(worktree[1])))[1] == top:
        return Checkout(top, gitdir, gitdir)
    return None


def enclosing_checkout(folder: str) -> Checkout | None:
    """The checkout that `folder` is the top of, or lies in."""
    for top in (folder, *parents(folder)):
        if ROOT.kind(f"{top}/.git"):
            return checkout_at(top)
    return None
