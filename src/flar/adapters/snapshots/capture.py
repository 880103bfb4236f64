"""Turns a listing into a snapshot: stores the contents that the previous one lacks."""

import ctypes
import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from flar.adapters.linux.safefs import ABSENT, ROOT
from flar.adapters.snapshots.contents import CHUNK, Contents, booted
from flar.adapters.snapshots.contents import DISK_FULL as DISK_FULL
from flar.adapters.snapshots.walk import entered, entry_of, open_file
from flar.domain import manifest
from flar.domain.manifest import NO_CONTENT, STAMP, Entry, Folder, Manifest, join

_TMPFS, _FAT, _EXFAT = _WITHOUT_CTIME = (0x01021994, 0x4D44, 0x2011BAB0)
_FUSE = 0x65735546
_REPLACED = (errno.ENOENT, errno.ELOOP, errno.ENXIO, errno.EINVAL)


def capture(
    root: str,
    listed: Manifest,
    previous: Manifest,
    contents: Contents,
    at_launch: Callable[[int], None] | None = None,
) -> Manifest:
    """Within `contents.writing()`. Returns `previous` itself if that still says it all.

    It takes at most half of the free space, smallest files first. `at_launch` is told how many
    bytes are about to be read. With it, the files that are left out get a hard link.
    """
    now = listed._replace(taken=time.time_ns(), booted=booted())
    trusted = previous.trusted_until(now.booted) if at_launch or _keeps_ctime(root, previous) else 0
    # After a reboot, copies that had not reached the disk are gone.
    may_reuse = manifest.is_same_boot(previous.booted, now.booted)
    folders, pending = dict(listed.folders), []
    for path, folder in folders.items():
        known = previous.folders.get(path)
        if folder.area == "rebuildable" or not folder.names:
            continue
        is_current = known and known[:3] == folder[:3] and known.settled <= trusted
        if known and is_current and known.is_complete and may_reuse:
            folders[path] = known
        else:
            pending.append(path)
    if not pending:
        is_same = (folders, listed.top_mode) == previous[:2] and may_reuse
        return previous if is_same else now._replace(folders=folders)

    def unsaved(path: str) -> Iterator[tuple[str, Entry]]:
        return _with_known_digests(listed.folders[path], previous.folders.get(path), trusted)

    sizes = [
        entry.size
        for path in pending
        for _, entry in unsaved(path)
        if entry.size <= manifest.MAX_FILE and not entry.is_copied
    ]
    room = min(contents.free_space() // 2, manifest.MAX_SNAPSHOT)
    largest = manifest.largest_to_copy(sizes, room)
    if sum(sizes) + sum(each.size for each in previous.folders.values()) > manifest.MAX_SNAPSHOT:
        every_size = list(_sizes(folders.values()))
        largest = min(largest, manifest.largest_to_copy(every_size, manifest.MAX_SNAPSHOT))
    if at_launch:
        at_launch(min(sum(size for size in sizes if size <= largest), room))
    for limit in (room, 0):
        copier = _Copier(contents, largest, limit, may_link=at_launch is not None)
        try:
            for path in pending:
                copied = copier.folder(
                    os.path.join(root, path), listed.folders[path], unsaved(path)
                )
                # Sharing an unchanged record saves memory.
                known = previous.folders.get(path)
                folders[path] = known if known and known == copied else copied
            contents.commit()
            break
        except OSError as error:
            # A quota, or another writer, left less room than the filesystem said.
            if error.errno not in DISK_FULL or not limit:
                raise
            contents.roll_back()
    return now._replace(folders=folders)


def digest_of(folder: int, name: str) -> bytes:
    """Of a regular file or a link, without storing it."""
    if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
        return hashlib.sha256(os.readlink(os.fsencode(name), dir_fd=folder)).digest()
    with open(open_file(folder, name), "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").digest()


def uncovered(snapshot: Manifest) -> Iterator[tuple[str, Entry | None]]:
    """The files that have no copy, and the folders that could not be read."""
    for path, folder in snapshot.folders.items():
        if folder.area == "unread":
            yield path, None
        elif folder.digests and not folder.is_complete:
            for name, entry in folder.entries():
                if entry.has_content and not entry.is_copied:
                    yield join(path, name), entry


def _keeps_ctime(root: str, known: Manifest) -> bool:
    """On tmpfs a write through mmap changes no time. FAT has no ctime, nor do some on FUSE."""
    with suppress(*ABSENT), ROOT.sub(root) as top:
        found = ctypes.create_string_buffer(256)
        if ctypes.CDLL(None).fstatfs(top.fd, found):
            return False
        kind = ctypes.c_long.from_buffer(found).value
        return known.has_true_ctimes() if kind == _FUSE else kind not in _WITHOUT_CTIME
    return True


def _sizes(folders: Iterable[Folder]) -> Iterator[int]:
    for folder in folders:
        if folder.area != "rebuildable":
            stamps = STAMP.iter_unpack(folder.stamps)
            yield from (stamp[1] for stamp in stamps if stamp[1] <= manifest.MAX_FILE)


def _with_known_digests(
    folder: Folder, known: Folder | None, trusted: int
) -> Iterator[tuple[str, Entry]]:
    earlier = known.entries() if known else iter(())
    old = next(earlier, None)
    for name, entry in folder.entries():
        while old and old[0] < name:
            old = next(earlier, None)
        is_same = old and old[0] == name and old[1][:5] == entry[:5]
        if old and is_same and manifest.settles_at(entry.ctime) <= trusted:
            entry = entry._replace(digest=old[1].digest)
        yield name, entry


class _Copier:
    def __init__(self, contents: Contents, largest: int, room: int, may_link: bool) -> None:
        self._contents, self._largest, self._room = contents, largest, room
        self._may_link = may_link

    def folder(self, path: str, folder: Folder, entries: Iterable[tuple[str, Entry]]) -> Folder:
        with suppress(*ABSENT), entered(path) as fd:
            return self._copy_all(fd, folder, entries)
        # It went since it was listed.
        return Folder(folder.area)

    def _copy_all(self, fd: int, folder: Folder, entries: Iterable[tuple[str, Entry]]) -> Folder:
        names, stamps, digests = [], [], []
        newest = size = 0
        is_complete = True
        for name, listed in entries:
            entry: Entry | None = listed
            if listed.has_content and not (listed.is_copied and self._contents.has(listed.digest)):
                entry = self._copy(fd, name, listed._replace(digest=NO_CONTENT))
                is_complete = is_complete and (entry is None or entry.is_copied)
            if entry:
                names.append(name)
                stamps.append(entry.stamp)
                digests.append(entry.digest)
                newest = max(newest, manifest.settles_at(entry.ctime))
                size += entry.size if entry.size <= manifest.MAX_FILE else 0
        joined, packed = "/".join(names), b"".join(stamps)
        if (joined, packed) != (folder.names, folder.stamps):
            folder = folder._replace(names=joined, stamps=packed)
        return folder._replace(
            digests=b"".join(digests), settled=newest, is_complete=is_complete, size=size
        )

    def _copy(self, folder: int, name: str, entry: Entry) -> Entry | None:
        """None if it is gone. If another kind has taken its place, it is listed without a copy."""
        try:
            if entry.size > min(self._largest, self._room):
                return self._link(folder, name, entry)
            self._room -= entry.size
            if stat.S_ISLNK(entry.mode):
                text = os.readlink(os.fsencode(name), dir_fd=folder)
                return entry._replace(digest=self._contents.add(text))
            fd = open_file(folder, name)
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, *_REPLACED):
                raise
            return entry
        try:
            found = os.fstat(fd)
            if not stat.S_ISREG(found.st_mode) or found.st_size > manifest.MAX_FILE:
                return entry
            if found.st_size <= CHUNK:
                digest = self._contents.add(os.read(fd, found.st_size))
            else:
                digest = self._contents.add_stream(_chunks(fd, found.st_size))
            return entry_of(found)._replace(digest=digest)
        finally:
            os.close(fd)

    def _link(self, folder: int, name: str, entry: Entry) -> Entry:
        if not (self._may_link and self._contents.links.make(folder, name, entry.inode)):
            return entry
        # The new link has changed the ctime.
        return entry_of(os.lstat(name, dir_fd=folder)).as_linked()


def _chunks(fd: int, size: int) -> Iterator[bytes]:
    while size and (chunk := os.read(fd, min(size, CHUNK))):
        size -= len(chunk)
        yield chunk
