"""Which of the project's files have a second name that the sandbox may not write.

A write changes a file under all of its names. So a file may be writable inside only if each of its
names is.
"""

import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from flar.domain import summaries
from flar.domain.manifest import LINK, STAMP, Manifest, join
from flar.domain.mounts import Layout, Mount
from flar.domain.paths import within_any

MAX_COPIED = 10 << 30
MAX_COVERS = 100


class SharedFile(NamedTuple):
    device: int
    inode: int
    size: int
    paths: list[str]
    """Its writable names, from the top of the project."""
    is_own: bool = True
    """A copy of another user's file could not keep its owner."""


class Room(NamedTuple):
    """What is free on a filesystem."""

    blocks: int
    block_size: int
    inodes: int | None = None
    """None where there is no limit."""


class Access(NamedTuple):
    """What a sandbox can write."""

    root: str
    layout: Layout
    uid: int
    opened: Sequence[str] = ()
    """Paths in the project that the user has named with `--rw`. Their links are wanted."""
    can_unmount: bool = False


def shared_files(
    listing: Manifest, linked: Mapping[str, bytes], access: Access, own: Iterable[tuple[int, int]]
) -> list[SharedFile]:
    """`own` has the device and inode of each link that the snapshots hold."""
    names = list(_writable_names(listing, linked, access))
    counts = Counter(own)
    counts.update(key for key, *_ in names)
    files: dict[tuple[int, int], SharedFile] = {}
    for key, links, size, owner, folder, name in names:
        if counts[key] < links:
            file = files.setdefault(key, SharedFile(*key, size, [], owner == access.uid))
            file.paths.append(join(folder, name))
    return [
        file
        for file in files.values()
        if not any(within_any(f"{access.root}/{path}", access.opened) for path in file.paths)
    ]


def _writable_names(
    listing: Manifest, linked: Mapping[str, bytes], access: Access
) -> Iterator[tuple[tuple[int, int], int, int, int, str, str]]:
    mounts = {mount.dest: mount for mount in access.layout}
    seen: dict[tuple[int, int], str] = {}
    for path, rows in linked.items():
        folder, place = listing.folders[path], join(access.root, path).rstrip("/")
        names, holder, entry = folder.listing(), access.layout.holding(place), listing.entry(path)
        for number, device, links, owner in LINK.iter_unpack(rows):
            mode, size, inode, _, _ = STAMP.unpack_from(folder.stamps, number * STAMP.size)
            # An owner can always give itself the right. The group's bits also bound an ACL.
            may_write = owner == access.uid or mode & (stat.S_IWGRP | stat.S_IWOTH)
            mount = mounts.get(f"{place}/{names[number]}", holder)
            if stat.S_ISREG(mode) and may_write and (access.can_unmount or _is_writable(mount)):
                # A bind mount can show one folder twice, and its names must count once.
                if seen.setdefault((device, entry.inode if entry else 0), path) == path:
                    yield (device, inode), links, size, owner, path, names[number]


def _is_writable(mount: Mount | None) -> bool:
    return mount is not None and mount.kind == "rw" and mount.shows_host


def replaceable(files: Iterable[SharedFile], mount_points: Set[str]) -> list[SharedFile]:
    """`mount_points` are those of live runs. Such a run could read and write a copy beside a file
    that it has hidden or read-only, and the rename would drop its mount. A mount on a folder above
    covers the copy too.
    """
    return [file for file in files if mount_points.isdisjoint(file.paths)]


def fitting(files: Collection[SharedFile], room: Room) -> set[str]:
    """The entries at the top of the project whose files may be copied, smallest first.

    Each fits whole or not at all. Otherwise every launch would take half of what is still free.
    """
    sizes, counts = Counter[str](), Counter(map(top_of, files))
    for file in files:
        sizes[top_of(file)] += -(-file.size // room.block_size)
    blocks, tops = min(room.blocks // 2, MAX_COPIED // room.block_size), set()
    inodes = len(files) if room.inodes is None else room.inodes // 2
    for top, size in reversed(sizes.most_common()):
        if size <= blocks and counts[top] <= inodes:
            blocks, inodes = blocks - size, inodes - counts[top]
            tops.add(top)
    return tops


def top_of(file: SharedFile) -> str:
    return file.paths[0].partition("/")[0]


def covers(files: Iterable[SharedFile]) -> list[str]:
    """What to mount read-only: the files, or if they are many, the nearest folders above them."""
    paths = {path for file in files for path in file.paths}
    while len(paths) > MAX_COVERS and (depth := max(path.count("/") for path in paths)):
        paths = {path.rpartition("/")[0] if path.count("/") == depth else path for path in paths}
    return sorted(paths)


def copied(paths: Iterable[str]) -> str:
    return (
        "replaced a hard link with a copy, so that no run changes the file under its other name: "
        f"{summaries.names(paths)}. To share one again, link it anew and name it with --rw."
    )


def packages_copied(folders: Iterable[str]) -> str:
    return (
        f"hard links in {summaries.names(folders)} are replaced with copies at launch, "
        "so that no run changes a package manager's store."
    )


def copying(files: Collection[SharedFile]) -> str:
    size = summaries.size(sum(file.size for file in files))
    return f"copying {summaries.count(len(files), 'hard-linked file')} ({size}), only this once."


def read_only(paths: Iterable[str]) -> str:
    return (
        f"read-only inside: {summaries.names(paths)}. A write would reach a hard link's other "
        "name, and flar could make no copy (too large, open for writing, another user's, or "
        "protected in a live run). --rw PATH allows such writes."
    )


def made_meanwhile(paths: Iterable[str]) -> str:
    return (
        f"hard links were made in {summaries.names(paths)} during the run, which could thus write "
        "those files under their other names too. Install inside, or between runs, or have the "
        "host copy: `pnpm config set package-import-method clone-or-copy`, UV_LINK_MODE=copy."
    )
