"""What a guarded place looked like when it was last known to be the user's own."""

import hashlib
import os
import re
from typing import NamedTuple

from flar.adapters.guard.layout import MAX_CONFIG, Role
from flar.adapters.guard.reading import small_file
from flar.adapters.linux.safefs import ROOT, kind_of

_WITH_CONTENT = ("config", "gitfile", "commondir", "todo", "strategy")
_MAX_SCRIPT = 1 << 20


class Mark(NamedTuple):
    path: str
    role: Role
    kind: str = ""
    """Empty if nothing is there."""
    identity: tuple[int, ...] = ()
    mode: int = 0o644
    content: str = ""
    """A small file's bytes as Latin-1, a link's text, or the fingerprints of scripts."""

    @property
    def raw(self) -> bytes:
        return self.content.encode("latin-1")


def mark(path: str, role: Role) -> Mark:
    status = ROOT.stat(path)
    if status is None:
        return Mark(path, role)
    kind, content = kind_of(status), b""
    if kind == "link":
        content = os.fsencode(ROOT.link_text(path))
    elif kind == "file" and role in _WITH_CONTENT:
        read = small_file(path, MAX_CONFIG)
        kind, content = ("other", b"") if read is None else (kind, read)
    elif role in ("hooks", "script"):
        content = " ".join(map(fingerprint, hooks_in(path) if role == "hooks" else [path])).encode()
    identity = (status.st_dev, status.st_ino)
    return Mark(path, role, kind, identity, status.st_mode & 0o777, content.decode("latin-1"))


def hooks_in(folder: str) -> list[str]:
    """git's hooks have no suffix, so samples, helpers and what was set aside do not count."""
    return [
        f"{folder}/{name}"
        for name, kind in ROOT.entries(folder)
        if kind != "dir" and re.fullmatch(r"[a-z][a-z0-9-]*", name)
    ]


def fingerprint(path: str) -> str:
    """Of a script's name and content. Empty if it is not a small regular file."""
    content = small_file(path, _MAX_SCRIPT)
    name = os.fsencode(os.path.basename(path))
    return "" if content is None else hashlib.sha256(name + b"\0" + content).hexdigest()
