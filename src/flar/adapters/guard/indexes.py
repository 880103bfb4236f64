"""The nested repositories that an index lists. The host's `git status` enters each of them."""

import os

from flar.adapters.host.git import Git
from flar.adapters.safefs import ROOT

_MAX_INDEX = 1 << 30
_GITLINK_MODE = b"\0\0\xe0\0"


class Indexes:
    """git is asked again only when an index has changed."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._seen: dict[str, tuple[object, list[str] | None]] = {}

    def at_launch(self, gitdir: str, common: str, names: list[str]) -> list[str]:
        """Skips git if no entry has the mode that git writes. `now` catches forged modes."""
        contents = (ROOT.read_or_none(path, _MAX_INDEX) for path in _files(gitdir, names))
        if any(_GITLINK_MODE in (content or b"") for content in contents):
            return self.now(gitdir, common, names) or []
        return []

    def now(self, gitdir: str, common: str, names: list[str]) -> list[str] | None:
        """None if git cannot read the index."""
        stamp = [(path, _stamp(ROOT.stat(path))) for path in _files(gitdir, names)]
        if gitdir not in self._seen or self._seen[gitdir][0] != stamp:
            self._seen[gitdir] = (stamp, self._git.gitlinks(gitdir, common) if stamp else [])
        return self._seen[gitdir][1]


def _files(gitdir: str, names: list[str]) -> list[str]:
    return [
        f"{gitdir}/{name}" for name in names if name == "index" or name.startswith("sharedindex.")
    ]


def _stamp(status: os.stat_result | None) -> object:
    return status and (status.st_ino, status.st_size, status.st_ctime_ns)
