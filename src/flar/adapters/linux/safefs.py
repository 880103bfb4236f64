"""The only code that touches trees which a sandbox can write.

Every path is walked from a directory descriptor, and no link is followed.
Only regular files are opened, and every read has a bound.

An answer is found or absent. An entry is absent if the kernel says that it, or a folder on the way,
does not exist; a link in place of such a folder counts as that. Every other failure is raised.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby, islice
from typing import BinaryIO, TypeVar

from flar.adapters.linux import libc
from flar.domain.documents import matches

T = TypeVar("T")

MAX_DEPTH = 40
MAX_ENTRIES = 1_000_000
ASIDE = ".flar-aside-"
_HANDLE = os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC
_FOLDER = _HANDLE | os.O_DIRECTORY
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC
_MAX_LINKS = 40
_MAX_HELD = 64
_NO_LINK = (errno.EINVAL, errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG)
ABSENT = (FileNotFoundError, NotADirectoryError)


class RefusedFileError(OSError):
    """The entry exists, but is not one that flar reads."""


class NotRegularError(RefusedFileError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.EINVAL, "not a regular file", path)


class TooLargeError(RefusedFileError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.EFBIG, "too large or too deep", path)


def resolve_links(path: str, unlock_in: str = "") -> tuple[list[tuple[str, str]], str]:
    """The links that resolving `path` passes, as (link, its text), and where it ends.

    Nothing is opened. The caller decides whether those links can be trusted. Below `unlock_in`,
    a link is read even if chmod has locked its folder.
    """
    links: list[tuple[str, str]] = []
    real, pending = "", path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            here = f"{real}/{name}"
            target = _link_text(here, unlock_in) if len(links) < _MAX_LINKS else ""
            if target:
                links.append((here, target))
                pending += target.split("/")[::-1]
                real = "" if target.startswith("/") else real
            else:
                real = here
    return links, real or "/"


def _link_text(path: str, unlock_in: str, read: Callable[[str], str] = os.readlink) -> str:
    """Empty where the kernel would follow no link: there is none, or it cannot be reached."""
    try:
        return read(path)
    except ValueError:
        return ""
    except OSError as error:
        if error.errno == errno.EACCES and unlock_in and path.startswith(f"{unlock_in}/"):
            return _link_text(path, "", ROOT.link_text)
        if error.errno not in (*_NO_LINK, errno.ELOOP):
            raise
        return ""


def by_descriptor(fd: int) -> str:
    return f"/proc/self/fd/{fd}"


class Tree:
    """A folder, held open. Paths are relative to it; a leading `/` is ignored."""

    def __init__(self, fd: int, *, force_access: bool = False, linked_depth: int = 0) -> None:
        """With `force_access`, a folder that the sandbox locked with chmod is opened anyway.

        Down to `linked_depth`, entries are the user's own, and links among them are followed.
        """
        self.fd, self._force_access, self._linked_depth = fd, force_access, linked_depth
        self._held: dict[str, int] | None = None

    def for_bulk_work(self) -> Tree:
        """Keep the last folders open instead of walking to them for every file."""
        self._held = {}
        return self

    @classmethod
    def at(cls, path: str, *, force_access: bool = False, linked_depth: int = 0) -> Tree:
        """`path` itself must be out of every sandbox's reach, since its links are followed."""
        fd = os.open(path, _FOLDER & ~os.O_NOFOLLOW)
        return cls(fd, force_access=force_access, linked_depth=linked_depth)

    def sub(self, path: str, *, create: bool = False) -> Tree:
        return Tree(self._descend(_names(path), create), force_access=self._force_access)

    def close(self) -> None:
        self._close_held()
        os.close(self.fd)

    def __enter__(self) -> Tree:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Looking

    def handle(self, path: str) -> int:
        """An `O_PATH` descriptor of the entry itself, whatever its kind."""
        flags = self._flags(_HANDLE, path.count("/"))
        return self._in_parent(path, lambda fd, name: os.open(name, flags, dir_fd=fd))

    def stat(self, path: str) -> os.stat_result | None:
        """None if the entry is missing, or lies behind a link."""
        follow = path.count("/") < self._linked_depth
        try:
            return self._in_parent(
                path, lambda fd, name: os.stat(name, dir_fd=fd, follow_symlinks=follow)
            )
        except ABSENT:
            return None

    def kind(self, path: str) -> str:
        """`file`, `dir`, `link`, `other`, or empty if there is no such entry."""
        status = self.stat(path)
        return kind_of(status) if status else ""

    def link_text(self, path: str) -> str:
        return self._in_parent(path, lambda fd, name: os.readlink(name, dir_fd=fd))

    def entries(self, path: str = "") -> list[tuple[str, str]]:
        """(name, kind) for each entry of a folder; none if it is no folder."""
        try:
            fd = self._descend(_names(path), create=False)
        except ABSENT:
            return []
        try:
            return self._attempt(fd, lambda: _scan(fd, path))
        except FileNotFoundError:
            return []
        except OSError as error:
            error.filename = path
            raise
        finally:
            os.close(fd)

    def glob(self, pattern: str, base: str = "") -> Iterator[str]:
        """Paths below `base` that match, where `*` stays within one name and skips dot names."""
        step, _, rest = pattern.partition("/")
        if "*" in step:
            hidden = step.startswith(".")
            names = [
                name
                for name, _ in self.entries(base)
                if matches(name, step) and (hidden or not name.startswith("."))
            ]
        else:
            names = [step] if rest or self.stat(_join(base, step)) else []
        paths = [_join(base, name) for name in names]
        yield from (found for path in paths for found in self.glob(rest, path)) if rest else paths

    def walk(
        self, path: str, depth: int = MAX_DEPTH, files: bool = True
    ) -> Iterator[tuple[str, str]]:
        """(path, kind) for all below a folder, parents first. Folders at `depth` are `deep`."""
        for name, kind in self.entries(path):
            if kind == "file" and not files:
                continue
            child = _join(path, name)
            yield child, "deep" if kind == "dir" and depth <= 1 else kind
            if kind == "dir" and depth > 1:
                yield from self.walk(child, depth - 1, files)

    def disk_usage(self, path: str, depth: int = MAX_DEPTH) -> int:
        """The bytes that the files below a folder take."""
        total = 0
        with suppress(*ABSENT), self.sub(path) as folder:
            for name, kind in folder.entries():
                if kind == "dir" and depth > 1:
                    total += folder.disk_usage(name, depth - 1)
                elif kind == "file":
                    with suppress(FileNotFoundError):
                        status = self._attempt(folder.fd, partial(os.lstat, name, dir_fd=folder.fd))
                        total += status.st_blocks * 512
        return total

    # Reading

    def open(self, path: str) -> BinaryIO:
        return open(self._open(path), "rb", buffering=32 * 1024)

    def peek(self, path: str, size: int) -> bytes:
        """The start of a file."""
        fd = self._open(path)
        try:
            return os.read(fd, size)
        finally:
            os.close(fd)

    def starts(self, paths: Iterable[str], size: int) -> Iterator[bytes]:
        """`peek` for thousands of files. Nothing for one that is absent, or that `open` would
        refuse: the caller learns why when it opens that file.
        """
        for folder, group in groupby(paths, lambda path: path.rpartition("/")[0]):
            names = [path.rpartition("/")[2] for path in group]
            try:
                fd = self._descend(_names(folder), create=False)
            except (*ABSENT, PermissionError):
                yield from [b""] * len(names)
                continue
            try:
                files = {name for name, kind in _scan(fd, folder) if kind == "file"}
                found = [_start(fd, name, size) if name in files else b"" for name in names]
            except (FileNotFoundError, PermissionError):
                found = [b""] * len(names)
            finally:
                os.close(fd)
            yield from found

    def stamps(self, path: str) -> dict[str, int]:
        """For each entry in a folder, a number that changes when it does."""
        stamps = {}
        with suppress(*ABSENT), self.sub(path) as folder:
            fd = os.open(by_descriptor(folder.fd), os.O_RDONLY | os.O_CLOEXEC)
            try:
                with os.scandir(fd) as entries:
                    for each in islice(entries, MAX_ENTRIES):
                        try:
                            status = each.stat(follow_symlinks=False)
                        except FileNotFoundError:
                            continue
                        stamps[each.name] = status.st_ctime_ns + status.st_size
            finally:
                os.close(fd)
        return stamps

    def read(self, path: str, limit: int) -> bytes:
        with self.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise TooLargeError(path)
            return file.read(size)

    def read_or_none(self, path: str, limit: int) -> bytes | None:
        """None only if the file is absent. A link, a FIFO or a huge file is a RefusedFileError."""
        try:
            return self.read(path, limit)
        except ABSENT:
            return None

    def lines(self, path: str, limit: int) -> Iterator[bytes | None]:
        """Each line, or None in place of one that is longer than `limit`."""
        with self.open(path) as file:
            check_size(os.fstat(file.fileno()), path)
            while line := file.readline(limit + 1):
                if len(line) <= limit:
                    yield line
                    continue
                while line and not line.endswith(b"\n"):
                    line = file.readline(limit)
                yield None

    # Changing

    @contextmanager
    def replacing(self, path: str, mode: int = 0o600) -> Iterator[BinaryIO]:
        """A new file that takes the place of `path`, whole, when the block ends well."""
        draft = _sibling(path, ".flar-draft-")
        fd = self._create(draft, mode)
        try:
            with open(fd, "wb") as file:
                yield file
            self.move(draft, self, path)
        except BaseException:
            self.unlink(draft)
            raise

    def write(self, path: str, content: bytes, mode: int = 0o600) -> None:
        with self.replacing(path, mode) as file:
            file.write(content)

    def copy(self, path: str, into: Tree, dest: str) -> None:
        """Copy a regular file, with its times, to a name that is still free."""
        with self.open(path) as source:
            status = os.fstat(source.fileno())
            check_size(status, path)
            fd = into._create(dest, 0o600 | (status.st_mode & 0o100))
            try:
                left = status.st_size
                while left and (sent := os.sendfile(fd, source.fileno(), None, left)):
                    left -= sent
                os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))
            finally:
                os.close(fd)

    def set_times(self, path: str, like: os.stat_result) -> None:
        times = (like.st_atime_ns, like.st_mtime_ns)
        self._in_parent(path, lambda fd, n: os.utime(n, ns=times, dir_fd=fd, follow_symlinks=False))

    def touch(self, path: str) -> None:
        """An empty file, unless another process has just made one."""
        with suppress(FileExistsError):
            os.close(self._create(path, 0o600))

    def make_folder(self, path: str) -> None:
        self.sub(path, create=True).close()

    def link(self, path: str, text: str) -> None:
        """Make `path` a symbolic link, in place of any file or link that is there."""
        draft = _sibling(path, ".flar-draft-")
        self._in_parent(draft, lambda fd, name: os.symlink(text, name, dir_fd=fd), create=True)
        self.move(draft, self, path)

    def move(self, path: str, into: Tree, dest: str) -> None:
        def rename(fd: int, name: str) -> None:
            into._in_parent(
                dest,
                lambda to, new: os.rename(name, new, src_dir_fd=fd, dst_dir_fd=to),
                create=True,
            )

        self._in_parent(path, rename)

    def set_aside(self, path: str) -> str:
        """Rename an entry so that nothing finds it. The sandbox cannot guess the new name."""
        aside = _sibling(path, ASIDE)
        self.move(path, self, aside)
        return aside

    def unlink(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._in_parent(path, lambda fd, name: os.unlink(name, dir_fd=fd))

    def clear(self, path: str, wanted: str) -> None:
        """Make sure that `path` is of the `wanted` kind or free, and reached by real folders.

        What is in the way is removed if it holds nothing, else set aside.
        """
        names = _names(path)
        for depth in range(1, len(names) + 1):
            here = "/".join(names[:depth])
            status = self.stat(here)
            if status is None:
                return
            kind = kind_of(status)
            if kind == (wanted if depth == len(names) else "dir"):
                continue
            if (kind == "dir" and self.entries(here)) or (kind == "file" and status.st_size):
                self.set_aside(here)
            else:
                self.remove(here)

    def remove(self, path: str) -> None:
        """Delete an entry and all below it, however deep."""
        if self.kind(path) != "dir":
            self.unlink(path)
            return
        with self.sub(path).for_bulk_work() as top:
            # Subfolders are moved up before they are emptied, so the depth never exceeds one.
            folders = [""]
            for folder in folders:
                for name, kind in top.entries(folder):
                    if kind != "dir":
                        top.unlink(_join(folder, name))
                        continue
                    folders.append(os.urandom(8).hex())
                    top._unlock(_join(folder, name))
                    top.move(_join(folder, name), top, folders[-1])
                if folder:
                    top._in_parent(folder, lambda fd, name: os.rmdir(name, dir_fd=fd))
        self._in_parent(path, lambda fd, name: os.rmdir(name, dir_fd=fd))

    # Walking

    def _flags(self, flags: int, depth: int) -> int:
        return flags & ~os.O_NOFOLLOW if depth < self._linked_depth else flags

    def _descend(self, names: list[str], create: bool) -> int:
        if names and not self._linked_depth:
            # The kernel can do the whole walk. Name by name is for what must be made or unlocked.
            fd = libc.open_without_links(self.fd, os.fsencode("/".join(names)), _FOLDER)
            if fd >= 0:
                return fd
            if fd == -errno.ENOENT and not create:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        fd = self.fd
        try:
            for depth, name in enumerate(names):
                child = self._enter(fd, name, self._flags(_FOLDER, depth), create)
                if fd != self.fd:
                    os.close(fd)
                fd = child
        except BaseException:
            if fd != self.fd:
                os.close(fd)
            raise
        return fd if names else os.dup(fd)

    def _enter(self, fd: int, name: str, flags: int, create: bool) -> int:
        try:
            return os.open(name, flags, dir_fd=fd)
        except PermissionError:
            return self._attempt(fd, lambda: os.open(name, flags, dir_fd=fd))
        except FileNotFoundError:
            if not create:
                raise
        with suppress(FileExistsError):
            self._attempt(fd, lambda: os.mkdir(name, 0o700, dir_fd=fd))
        return os.open(name, flags, dir_fd=fd)

    def _in_parent(self, path: str, act: Callable[[int, str], T], create: bool = False) -> T:
        folder, _, name = path.rpartition("/")
        try:
            if name in ("", ".", "..") or "\0" in name:
                *folders, name = _names(path) or ["."]
                folder = "/".join(folders)
            if self._held is not None:
                if folder not in self._held:
                    if len(self._held) >= _MAX_HELD:
                        self._close_held()
                    self._held[folder] = self._descend(_names(folder), create)
                fd = self._held[folder]
                return self._attempt(fd, lambda: act(fd, name))
            fd = self._descend(_names(folder), create)
            try:
                return self._attempt(fd, lambda: act(fd, name))
            finally:
                os.close(fd)
        except OSError as error:
            error.filename = path
            raise

    def _close_held(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])

    def _open(self, path: str) -> int:
        """A regular file. Checked before it is opened, since opening a FIFO or device acts."""
        handle = self.handle(path)
        try:
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise NotRegularError(path)
            return os.open(by_descriptor(handle), os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
        finally:
            os.close(handle)

    def _create(self, path: str, mode: int) -> int:
        return self._in_parent(
            path, lambda fd, n: os.open(n, _CREATE, mode, dir_fd=fd), create=True
        )

    def _attempt(self, folder: int, act: Callable[[], T]) -> T:
        try:
            return act()
        except PermissionError:
            if not self._force_access or os.fstat(folder).st_uid != os.geteuid():
                raise
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        _add_owner_rights(folder)
        try:
            return act()
        finally:
            if mode & 0o700 != 0o700:
                os.chmod(by_descriptor(folder), mode)

    def _unlock(self, path: str) -> None:
        with self.sub(path) as folder:
            _add_owner_rights(folder.fd)


def kind_of(status: os.stat_result) -> str:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}
    return kinds.get(stat.S_IFMT(status.st_mode), "other")


def check_size(status: os.stat_result, path: str) -> None:
    """Refuse a file past 4 GiB, or one past 16 MiB that is nearly all holes."""
    size = status.st_size
    if size > 4 << 30 or (size > 16 << 20 and size > status.st_blocks * 512 * 1000):
        raise TooLargeError(path)


def _add_owner_rights(fd: int) -> None:
    mode = stat.S_IMODE(os.fstat(fd).st_mode)
    if mode & 0o700 != 0o700:
        os.chmod(by_descriptor(fd), mode | 0o700)


def _scan(fd: int, path: str) -> list[tuple[str, str]]:
    found = []
    with os.scandir(by_descriptor(fd)) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                kind = "file"
            else:
                kind = "link" if entry.is_symlink() else "dir" if entry.is_dir() else "other"
            found.append((entry.name, kind))
            if len(found) > MAX_ENTRIES:
                raise TooLargeError(path)
    return sorted(found)


def _start(folder: int, name: str, size: int) -> bytes:
    """Of what was just listed as a file. If a FIFO has taken its place since, `pread` fails."""
    try:
        fd = os.open(
            name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_CLOEXEC, dir_fd=folder
        )
        try:
            return os.pread(fd, size, 0)
        finally:
            os.close(fd)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EACCES, errno.ELOOP, errno.ESPIPE, errno.EISDIR):
            raise
        return b""


def _names(path: str) -> list[str]:
    names = [name for name in path.split("/") if name not in ("", ".")]
    if ".." in names or "\0" in path:
        raise OSError(errno.EINVAL, "not a plain path", path)
    return names


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _sibling(path: str, marker: str) -> str:
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}{name[:50]}{marker}{os.urandom(4).hex()}"


ROOT = Tree.at("/", force_access=True)
"""For absolute real paths: a link anywhere on the way is an error.

A folder of the user's that is locked with chmod is unlocked for each call, also during planning.
"""
