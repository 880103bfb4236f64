"""The bytes of an index."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from flar.adapters.git.gitdir import MAX_FILE
from flar.adapters.linux.safefs import ABSENT, ROOT, TooLargeError, Tree

_SHARED = r"sharedindex\.((?:[0-9a-f]{2})+)"


class IndexFile(NamedTuple):
    content: bytes | None = None
    mtime_ns: int = 0
    """git distrusts the entries of files that are as new as the index."""
    shared: Mapping[str, bytes] = {}
    """By name, the other half of a split index."""

    @classmethod
    def read(cls, tree: Tree, folder: str) -> "IndexFile":
        try:
            file = tree.open(f"{folder}/index")
        except ABSENT:
            return cls()
        with file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_FILE:
                raise TooLargeError(f"{folder}/index")
            content = file.read(status.st_size)
        shared = {}
        for name, _ in tree.entries(folder):
            id = name.startswith("shared") and re.fullmatch(_SHARED, name)
            if id and bytes.fromhex(id[1]) in content:
                shared[name] = tree.read_or_none(f"{folder}/{name}", MAX_FILE) or b""
        return cls(content, status.st_mtime_ns, shared)

    def save(self, folder: str) -> None:
        for name, content in self.shared.items():
            if not ROOT.kind(f"{folder}/{name}"):
                ROOT.write(f"{folder}/{name}", content)
        if self.content is None:
            ROOT.unlink(f"{folder}/index")
        else:
            with ROOT.replacing(f"{folder}/index") as file:
                file.write(self.content)
                file.flush()
                os.utime(file.fileno(), ns=(self.mtime_ns, self.mtime_ns))
        for name, _ in ROOT.entries(folder):
            if name != "index" and name not in self.shared:
                ROOT.unlink(f"{folder}/{name}")

    def may_hold(self, text: bytes) -> bool:
        return any(text in content for content in (self.content or b"", *self.shared.values()))

    @property
    def may_be_sparse(self) -> bool:
        return self.has_flags and self.may_hold(b"sdir\0\0\0\0")

    @property
    def has_flags(self) -> bool:
        """Version 2 has no room for skip-worktree or an intent to add."""
        return any(
            half[4:8] != b"\0\0\0\2" for half in (self.content or b"", *self.shared.values())
        )

    def may_hold_path(self, path: str) -> bool:
        """Version 4 leaves out the start of a path, and a sparse index whole folders."""
        is_short = (self.content or b"")[4:8] == b"\0\0\0\4" or self.may_be_sparse
        return is_short or self.may_hold(os.fsencode(path))
