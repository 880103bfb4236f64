"""What a checkout's index on the host lists. git is asked only if the answer can be yes."""

import os
import re
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from flar.adapters.git.checkouts import Checkout
from flar.adapters.git.client import Git
from flar.adapters.git.indexfile import IndexFile
from flar.adapters.linux.safefs import ROOT, RefusedFileError

_GITLINK_MODE = b"\0\0\xe0\0"


class Tracked(NamedTuple):
    gitlinks: list[str]
    paths: list[str]
    """Of those that were asked about: the files, and the folders with files in them."""


def tracked(git: Git, checkout: Checkout, paths: Sequence[str] = ()) -> Tracked:
    """All paths are absolute. An index that git cannot read leads the host's git nowhere."""
    try:
        index = IndexFile.read(ROOT, checkout.gitdir)
    except (RefusedFileError, PermissionError):
        return Tracked([], [])
    names = [name for path in paths if index.may_hold_path(name := path[len(checkout.top) + 1 :])]
    if not git.program or not (names or index.may_hold(_GITLINK_MODE)):
        return Tracked([], [])
    from flar.adapters.git.indexeditor import IndexEditor
    from flar.adapters.git.scratch import RejectedError, scratch_for

    with closing(scratch_for(git, checkout.common)) as scratch:
        try:
            listing = IndexEditor(scratch, index).entries()
        except RejectedError:
            return Tracked([], [])
    gitlinks = map(os.fsdecode, re.findall(rb" 160000 \w+ \d\t([^\0]*)", listing))
    found = [
        n for n in names if any(b"\t%s%s" % (os.fsencode(n), e) in listing for e in (b"\0", b"/"))
    ]
    top = checkout.top
    inside = [link for link in dict.fromkeys(gitlinks) if ".." not in link.split("/")]
    return Tracked([f"{top}/{link}" for link in inside], [f"{top}/{name}" for name in found])
