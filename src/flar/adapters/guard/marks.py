"""What a guarded place looked like when it was last known to be the user's own."""

import os
from typing import NamedTuple

from flar.adapters.guard.layout import MAX_CONFIG, Role
from flar.adapters.safefs import ROOT, kind_of

_WITH_CONTENT = ("config", "gitfile", "commondir", "todo", "strategy")


class Mark(NamedTuple):
    path: str
    role: Role
    kind: str
    """Empty if nothing is there."""
    inode: int
    content: str
    """A small file's bytes as Latin-1, or a link's text."""

    @property
    def raw(self) -> bytes:
        return self.content.encode("latin-1")


def mark(path: str, role: Role) -> Mark:
    status = ROOT.stat(path)
    if status is None:
        return Mark(path, role, "", 0, "")
    kind, content = kind_of(status), b""
    if kind == "link":
        content = os.fsencode(ROOT.link_text(path))
    elif kind == "file" and role in _WITH_CONTENT:
        read = ROOT.read_or_none(path, MAX_CONFIG)
        kind, content = ("other", b"") if read is None else (kind, read)
    return Mark(path, role, kind, status.st_ino, content.decode("latin-1"))
