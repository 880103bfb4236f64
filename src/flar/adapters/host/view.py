"""Makes host paths appear in the sandbox, read-only, with the links that lead to them."""

import os
from collections.abc import Mapping
from contextlib import suppress

from flar.adapters.linux.safefs import ABSENT, ROOT, NotRegularError, resolve_links
from flar.domain.documents import matches
from flar.domain.mounts import Mount, same
from flar.domain.paths import within
from flar.domain.workspace import Host, Workspace, may_show


def expand(pattern: str, base: str, home: str) -> list[str]:
    """The paths that a profile's pattern names. Only the pattern itself can hold wildcards."""
    if pattern.startswith(("~/", "/")):
        base, pattern = home if pattern[0] == "~" else "", pattern.partition("/")[2]
    if "*" not in pattern:
        return [f"{base}/{pattern}"]
    if not os.path.isdir(f"{base}/{pattern.partition('*')[0].rpartition('/')[0]}"):
        return []
    if "/" not in pattern:
        with suppress(*ABSENT, PermissionError):  # What flar cannot list, it could not show.
            names = (name for name in os.listdir(base or "/") if not name.startswith("."))
            return [f"{base}/{name}" for name in sorted(names) if matches(name, pattern)]
    import glob

    return [f"{base}/{name}" for name in sorted(glob.glob(pattern, root_dir=base or "/"))]


class View:
    def __init__(self, host: Host, workspace: Workspace, private: Mapping[str, str]) -> None:
        self._host, self._workspace, self.private = host, workspace, private
        self.mounts: list[Mount] = []

    def show(self, path: str, why: str) -> str | None:
        """The real path, if it is now visible. Never home, nor all of an agent's own folder."""
        if not os.path.exists(path):
            return None
        links, real = resolve_links(path)
        if self._workspace.chooses(links, real):
            return None
        if not within(real, self._workspace.root):
            is_private = real in self.private and os.path.isdir(real)
            if is_private or not may_show(real, bool(links), self._host):
                return None
            self.mounts.append(same("ro", real, why))
        self._add(links, why)
        return real

    def read(self, path: str, limit: int) -> bytes | None:
        """A file of the user's, for a copy. Not one that a link in the project has chosen."""
        links, real = resolve_links(path)
        if self._workspace.chooses(links, real):
            return None
        try:
            return ROOT.read_or_none(real, limit)
        except (NotRegularError, PermissionError):
            return None  # Such as /dev/null. The tool on the host gets nothing from it either.

    def lead_to(self, path: str, why: str) -> str:
        """Recreate only the links on the way to `path`."""
        links, real = resolve_links(path)
        self._add(links, why)
        return real

    def _add(self, links: list[tuple[str, str]], why: str) -> None:
        self.mounts += [Mount("link", link, text, why) for link, text in links]
