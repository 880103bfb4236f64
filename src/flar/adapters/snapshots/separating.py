"""Gives the project its own copy of a hard-linked file.

A copy is made under another name, and is on the disk before it takes the file's place. So a kill or
a power cut leaves each file whole. Whatever fails here, the file stays a link, and the next listing
finds it again.
"""

import errno
import fcntl
import os
import signal
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import NamedTuple

from flar.adapters.linux import libc
from flar.adapters.linux.holes import next_data
from flar.adapters.linux.safefs import by_descriptor
from flar.adapters.snapshots.contents import DISK_FULL
from flar.adapters.snapshots.walk import entered, entry_of, open_file
from flar.domain import hard_links
from flar.domain.hard_links import Room, SharedFile
from flar.domain.manifest import Manifest

_DRAFT = ".flar-copy-"
_BATCH = 5000
_FICLONE = 0x40049409
_ACL = "system.posix_acl_access"
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC


class Separated(NamedTuple):
    file: SharedFile
    old_stamp: bytes
    new_stamp: bytes


class _Copy(NamedTuple):
    file: SharedFile
    original: os.stat_result
    draft: str
    """The copy's name beside each of the file's names, before a number."""


class Separator:
    def __init__(self, root: str) -> None:
        self._root = root
        self._cannot_clone: set[int] = set()
        self._drafts: set[tuple[str, str]] = set()

    def remove_drafts(self, listing: Manifest) -> None:
        """Those that a kill has left."""
        self._drafts.update(drafts_in(listing))
        self._discard()

    def fitting(self, files: Sequence[SharedFile]) -> set[str]:
        """`hard_links.fitting`, on every filesystem that has one of the files."""
        fits = []
        for file in {file.device: file for file in files}.values():
            with suppress(OSError), self._entered(file.paths[0], 0o100) as folder:
                found = os.fstatvfs(folder)
                inodes = found.f_favail if found.f_files else None
                room = Room(found.f_bavail, found.f_frsize or 1, inodes)
                fits.append(hard_links.fitting(files, room))
        return set.intersection(*fits) if fits else set()

    def separate(self, files: Sequence[SharedFile], fitting: set[str]) -> Iterator[Separated]:
        """A file that is not below one of `fitting` gets a copy only if that takes no room."""
        for start in range(0, len(files), _BATCH):
            try:
                copies = self._copy_all(files[start : start + _BATCH], fitting)
                for copy in copies:
                    with suppress(OSError):
                        yield self._put_in_place(copy)
            except OSError:
                return  # The disk is full, or has not taken the copies.
            finally:
                self._discard()

    def _copy_all(self, files: Iterable[SharedFile], fitting: set[str]) -> list[_Copy]:
        copies, filesystems = [], dict[int, int]()
        with ExitStack() as held:
            for file in files:
                fits = hard_links.top_of(file) in fitting
                if not fits and file.device in self._cannot_clone:
                    continue
                try:
                    with self._original(file) as source:
                        if file.device not in filesystems:
                            filesystems[file.device] = os.dup(source)
                            held.callback(os.close, filesystems[file.device])
                        copies.append(self._copy(file, source, fits))
                except OSError as error:
                    if error.errno in DISK_FULL:
                        raise
            for fd in filesystems.values() if copies else ():
                libc.call("syncfs", fd)
        return copies

    def _copy(self, file: SharedFile, source: int, fits: bool) -> _Copy:
        copy = _Copy(file, os.fstat(source), f"{_DRAFT}{os.urandom(8).hex()}-")
        with self._entered(file.paths[0]) as folder:
            fd = os.open(self._draft(copy, 0), _CREATE, 0o600, dir_fd=folder)
        try:
            if not self._clone(source, fd, file.device):
                if not fits:
                    raise OSError(errno.EFBIG, "there is no room for a copy")
                _copy_bytes(source, fd, copy.original.st_size)
            _copy_attributes(source, fd, copy.original)
            for number, path in enumerate(file.paths[1:], start=1):
                with self._entered(path) as folder:
                    os.link(by_descriptor(fd), self._draft(copy, number), dst_dir_fd=folder)
        finally:
            os.close(fd)
        return copy

    def _clone(self, source: int, fd: int, device: int) -> bool:
        """A reflink, which shares the blocks until one side is written."""
        if device not in self._cannot_clone:
            with suppress(OSError):
                fcntl.ioctl(fd, _FICLONE, source)
                return True
        self._cannot_clone.add(device)
        return False

    def _put_in_place(self, copy: _Copy) -> Separated:
        """Raises if someone has saved or opened the file since it was copied."""
        file, was = copy.file, entry_of(copy.original)
        with self._original(file):
            for number, path in enumerate(file.paths):
                above, _, name = path.rpartition("/")
                with self._entered(path) as folder:
                    if entry_of(os.lstat(name, dir_fd=folder))[:4] != was[:4]:
                        raise OSError(errno.EBUSY, "it has just been changed")
                    os.rename(f"{copy.draft}{number}", name, src_dir_fd=folder, dst_dir_fd=folder)
                    self._drafts.remove((above, f"{copy.draft}{number}"))
                    now = entry_of(os.lstat(name, dir_fd=folder))
        return Separated(file, was.stamp, now.stamp)

    @contextmanager
    def _original(self, file: SharedFile) -> Iterator[int]:
        with self._entered(file.paths[0], 0o100) as folder:
            fd = open_file(folder, file.paths[0].rpartition("/")[2])
        try:
            found = os.fstat(fd)
            is_same = stat.S_ISREG(found.st_mode) and (found.st_ino, found.st_size) == file[1:3]
            if not is_same or found.st_nlink <= len(file.paths):
                raise OSError(errno.EBUSY, "it has just been changed")
            _check_no_writer(fd)
            yield fd
        finally:
            os.close(fd)

    def _draft(self, copy: _Copy, number: int) -> str:
        name = f"{copy.draft}{number}"
        self._drafts.add((copy.file.paths[number].rpartition("/")[0], name))
        return name

    def _discard(self) -> None:
        while self._drafts:
            above, name = self._drafts.pop()
            with suppress(OSError), entered(f"{self._root}/{above}", 0o300) as folder:
                os.unlink(name, dir_fd=folder)

    def _entered(self, path: str, rights: int = 0o300) -> AbstractContextManager[int]:
        """The folder that holds `path`."""
        return entered(f"{self._root}/{path}".rpartition("/")[0], rights)


def drafts_in(listing: Manifest) -> list[tuple[str, str]]:
    """Each with its folder."""
    folders = ((path, each) for path, each in listing.folders.items() if _DRAFT in each.names)
    return [(path, name) for path, each in folders for name in each.listing() if _is_draft(name)]


def _is_draft(name: str) -> bool:
    random, _, number = name.removeprefix(_DRAFT).partition("-")
    return name.startswith(_DRAFT) and len(random) == 16 and number.isdigit()


def _check_no_writer(fd: int) -> None:
    """A program that has the file open would go on writing to the one that the project gave up.

    The kernel gives no read lease on such a file. Where it gives none at all, nothing is known.
    """
    try:
        # A writer that comes in between is announced by a signal, and SIGIO would end flar.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL):
            raise


def _copy_bytes(source: int, fd: int, size: int) -> None:
    """Holes stay holes."""
    os.ftruncate(fd, size)
    at = 0
    while at < size and (data := next_data(source, at)):
        at, end = data
        os.lseek(fd, at, os.SEEK_SET)
        if not (sent := os.sendfile(fd, source, at, end - at)):
            raise OSError(errno.EBUSY, "it has just been changed")
        at += sent


def _copy_attributes(source: int, fd: int, original: os.stat_result) -> None:
    mode = stat.S_IMODE(original.st_mode)
    try:
        os.fchown(fd, original.st_uid, original.st_gid)
    except OSError:
        if original.st_uid != os.geteuid():
            raise
        # The user is not in the file's group. The copy's group gets what everyone has.
        mode = mode & ~0o2070 | (mode & 0o7) << 3
    names = _attribute_names(source)
    if _ACL in _attribute_names(fd):
        os.removexattr(fd, _ACL)  # It is the folder's default.
    # The ACL comes after `user.*`, since it can take away the right to set those.
    for name in sorted(names, reverse=True):
        try:
            os.setxattr(fd, name, os.getxattr(source, name))
        except PermissionError:
            if name != "security.selinux":
                raise
    os.fchmod(fd, mode)
    os.utime(fd, ns=(original.st_atime_ns, original.st_mtime_ns))


def _attribute_names(fd: int) -> list[str]:
    try:
        return os.listxattr(fd)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return []
