"""Opens an agent's home, on the host or in a store, and lists the files of its sessions."""

import os
from collections.abc import Iterator

from flar.adapters.agents.folders import moved_folder
from flar.adapters.linux.safefs import (
    ABSENT,
    RefusedFileError,
    TooLargeError,
    Tree,
    kind_of,
    resolve_links,
)
from flar.adapters.state.writable import was_ever_writable
from flar.domain.agent import Profile
from flar.domain.documents import matches, matching
from flar.domain.history import Source
from flar.domain.paths import within
from flar.domain.workspace import Host, Workspace

UNREADABLE = (*ABSENT, RefusedFileError, PermissionError)
"""What costs one entry only: it is gone, locked, huge or no regular file. A full disk is not."""


def host_source(profile: Profile, host: Host) -> Source:
    return Source(resolve_links(profile.history_on(host))[1], trusted=True)


def moved_databases(profile: Profile, host: Host, workspace: Workspace) -> str:
    """Empty unless the user has moved them. Where a sandbox could write, they may be its work."""
    for where in profile.history.database_homes:
        if path := moved_folder(where, profile.home_on(host), host):
            links, real = resolve_links(path)
            is_ours = not (within(real, workspace.root) or workspace.chooses(links, real))
            is_ours = is_ours and not was_ever_writable(host, [real, *dict(links)])
            return real if is_ours and os.path.isdir(real) else ""
    return ""


def open_source(source: Source, profile: Profile | None = None) -> Tree:
    """On the host, the user may have made the top entries symlinks, and a project's folder too."""
    depth = profile.history.sharing.folder.count("/") + 1 if profile else 1
    tree = Tree.at(
        source.path, force_access=not source.trusted, linked_depth=depth if source.trusted else 0
    )
    return tree.for_bulk_work()


def own_entries(tree: Tree, glob: str, slug: str) -> list[str]:
    """The entries that a finder's glob names. The slug itself may hold wildcard characters."""
    base, has_slug, pattern = glob.rpartition("{slug}/")
    above, _, last = pattern.rpartition("/")
    base = base + slug if has_slug else ""
    if "*" not in last or not (above or base):
        return list(tree.glob(pattern, base))
    # A third of the time for a folder with thousands.
    return [
        f"{folder}/{name}"
        for folder in (tree.glob(above, base) if above else [base])
        for name in matching([name for name, _ in tree.entries(folder)], last)
    ]


def is_own_entry(path: str, glob: str, slug: str) -> bool:
    """Whether `own_entries` would list a path that exists."""
    base, has_slug, pattern = glob.rpartition("{slug}/")
    start = f"{base}{slug}/" if has_slug else ""
    names, steps = path.removeprefix(start).split("/"), pattern.split("/")
    return path.startswith(start) and len(names) == len(steps) and all(map(matches, names, steps))


def files_of(tree: Tree, entry: str) -> Iterator[tuple[str, os.stat_result]]:
    """An entry and all below it, parents first: folders and regular files, nothing else."""
    status = tree.stat(entry)
    if status is None or kind_of(status) not in ("file", "dir"):
        return
    yield entry, status
    if kind_of(status) == "file":
        return
    for path, kind in tree.walk(entry):
        if kind == "deep":
            raise TooLargeError(path)
        if kind in ("file", "dir") and (below := tree.stat(path)):
            yield path, below


def real_home(host: Host, profile: Profile) -> str:
    return resolve_links(profile.home_on(host))[1]
