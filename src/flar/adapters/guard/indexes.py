"""The nested repositories that an index lists. The host's `git status` enters each of them."""

from flar.adapters.git.client import Git
from flar.adapters.guard.reading import small_file
from flar.adapters.linux.safefs import ROOT

_MAX_INDEX = 1 << 30
_GITLINK_MODE = b"\0\0\xe0\0"


class Indexes:
    """git is asked again only when an index has changed."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._seen: dict[str, tuple[object, list[tuple[str, str]] | None]] = {}

    def at_launch(self, gitdir: str, common: str, names: list[str]) -> list[str]:
        """git is skipped if no entry has a gitlink's mode. No run leaves a forged mode behind."""
        stamp = _stamps(gitdir, names)
        contents = (small_file(path, _MAX_INDEX) for path, _ in stamp)
        if not any(_GITLINK_MODE in (content or b"") for content in contents):
            self._seen[gitdir] = (stamp, [])
        return [path for _, path in self.now(gitdir, common, names) or ()]

    def now(self, gitdir: str, common: str, names: list[str]) -> list[tuple[str, str]] | None:
        """Mode and path of each. None if git cannot read the index."""
        stamp = _stamps(gitdir, names)
        if gitdir not in self._seen or self._seen[gitdir][0] != stamp:
            self._seen[gitdir] = (stamp, self._git.gitlinks(gitdir, common) if stamp else [])
        return self._seen[gitdir][1]


def has_changed(gitdir: str, names: list[str], since_ns: int) -> bool:
    """Whether the index, or a shared index that it may build on, was written since then."""
    return any(stamp and stamp[-1] >= since_ns for _, stamp in _stamps(gitdir, names))


def _stamps(gitdir: str, names: list[str]) -> list[tuple[str, tuple[int, ...] | None]]:
    paths = [f"{gitdir}/{n}" for n in names if n == "index" or n.startswith("sharedindex.")]
    found = zip(paths, map(ROOT.stat, paths), strict=True)
    return [(path, s and (s.st_ino, s.st_size, s.st_ctime_ns)) for path, s in found]
