"""One git directory, the host's or the private one: what changed in it, and git's file locks."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from flar.adapters.linux.safefs import (
    ABSENT,
    MAX_DEPTH,
    MAX_ENTRIES,
    RefusedFileError,
    TooLargeError,
    Tree,
    by_descriptor,
)
from flar.domain.gitlayout import is_carried

FOLDER = -1
"""The stamp of every folder."""
MAX_FILE = 1 << 30
UNREADABLE = (RefusedFileError, PermissionError)
_DRAFT = "flar-draft-"
_REF_FOLDERS = ("refs/", "logs/refs/")
_TO_LIST = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
# File times come from a clock that moves in ticks, so a second write within one would not show.
_TICK_NS, _COARSE_TICK_NS = 12_000_000, 2_000_000_000
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.EXDEV)
_LOCK_ATTEMPTS, _LOCK_PAUSE = 40, 0.0005


class BusyError(Exception):
    """Somebody else holds the lock, or has changed the file since it was read."""


def stamp_of(status: os.stat_result) -> int:
    return (status.st_ctime_ns * 31 + status.st_ino) * 31 + status.st_size


def is_recent(status: os.stat_result) -> bool:
    tick = _TICK_NS if status.st_ctime_ns % 1_000_000 else _COARSE_TICK_NS
    return abs(time.time_ns() - status.st_ctime_ns) < tick


def summary(tree: Tree, is_gitdir: bool) -> list[tuple[str, int]] | None:
    """Changes whenever git changes anything. None if it might not.

    git takes a lock beside each ref or log that it writes, so their folders stand for them.
    """
    found: list[tuple[str, int]] = []

    def add(parent: int, name: str, folder: str) -> bool:
        if len(found) > MAX_ENTRIES or folder.count("/") > MAX_DEPTH:
            return False
        has_refs = is_gitdir and folder.startswith(_REF_FOLDERS)
        fd = os.open(name, _TO_LIST, dir_fd=parent)
        try:
            for entry in list(os.scandir(fd)):
                is_folder = entry.is_dir(follow_symlinks=False)
                if (has_refs and not is_folder) or entry.name.endswith(".sample"):
                    continue
                path, status = folder + entry.name, os.lstat(entry.name, dir_fd=fd)
                if is_folder and not f"{path}/".startswith(_REF_FOLDERS):
                    found.append((path, status.st_mode))
                elif is_recent(status):
                    return False
                else:
                    found.append((path, stamp_of(status)))
                is_entered = is_folder and (has_refs or not is_gitdir or is_carried(path))
                if is_entered and not add(fd, entry.name, f"{path}/"):
                    return False
        finally:
            os.close(fd)
        return True

    try:
        return sorted(found) if add(tree.fd, ".", "") else None
    except (*ABSENT, PermissionError):
        return None  # It is changing, or locked. A pass deals with both.


class GitDir:
    def __init__(self, tree: Tree, owner: str, enters: Callable[[str], bool] = is_carried) -> None:
        """`owner` tells this project's drafts from those of another that shares the repository."""
        self.tree, self._enters = tree, enters
        self._draft_prefix, self._draft_numbers = f"{_DRAFT}{owner}-", count()
        self.stamps: dict[str, int] = {}
        self.recent: set[str] = set()
        """Files whose stamp could survive another change."""
        self.locks: set[str] = set()
        self.on_folder: Callable[[str, int], None] | None = None
        """Gets each folder's path and descriptor before the folder is listed."""
        self.restores_modes = False
        """Whether to undo a chmod that locks the owner out. Never for the host's."""
        self._drafts: set[str] = set()

    @property
    def path(self) -> str:
        """Where it is now. The user may have moved it."""
        return os.readlink(by_descriptor(self.tree.fd))

    # Looking

    def scan(self) -> None:
        self.stamps, self.recent, self.locks = {}, set(), set()
        self._restore_mode("", os.fstat(self.tree.fd))
        self._scan("")

    def rescan(self, paths: Iterable[str]) -> set[str]:
        """Looks at these again. Returns them, with all that is or was below them."""
        touched = set()
        for path in paths:
            touched.add(path)
            self.recent.discard(path)
            if self.stamps.pop(path, None) == FOLDER:
                for below in self.below(path):
                    touched.add(below)
                    del self.stamps[below]
            if (status := self.tree.stat(path)) and self._note(path, status):
                self._scan(path)
                touched.update(self.below(path))
        return touched

    def below(self, folder: str) -> list[str]:
        prefix = f"{folder}/"
        return [path for path in self.stamps if path.startswith(prefix)]

    def _scan(self, folder: str) -> None:
        if folder.count("/") >= MAX_DEPTH or len(self.stamps) > MAX_ENTRIES:
            raise TooLargeError(folder)
        prefix, folders = f"{folder}/" if folder else "", []
        # git removes a folder when its last ref goes.
        with suppress(*ABSENT), self.tree.sub(folder) as tree:
            if self.on_folder:
                self.on_folder(folder, tree.fd)
            for name in os.listdir(by_descriptor(tree.fd)):
                if not name.endswith(".sample") or folder != "hooks":
                    try:
                        status = os.lstat(name, dir_fd=tree.fd)
                    except FileNotFoundError:
                        continue
                    if self._note(prefix + name, status):
                        folders.append(prefix + name)
        for each in folders:
            self._scan(each)

    def _note(self, path: str, status: os.stat_result) -> bool:
        """Whether it is a folder to look into."""
        self._restore_mode(path, status)
        if stat.S_ISDIR(status.st_mode) and self._enters(path):
            self.stamps[path] = FOLDER
            return True
        if path.endswith(".lock"):
            self.locks.add(path)
        elif path.startswith(_DRAFT):
            if path.startswith(self._draft_prefix):
                self._drafts.add(path)
        elif not stat.S_ISDIR(status.st_mode):
            self.stamps[path] = stamp_of(status)
            if is_recent(status):
                self.recent.add(path)
        return False

    def _restore_mode(self, path: str, status: os.stat_result) -> None:
        needed = 0o700 if stat.S_ISDIR(status.st_mode) else 0o400
        if self.restores_modes and status.st_mode & needed != needed:
            with suppress(*ABSENT):
                handle = self.tree.handle(path) if path else os.dup(self.tree.fd)
                try:
                    if not stat.S_ISLNK(mode := os.fstat(handle).st_mode):
                        os.chmod(by_descriptor(handle), stat.S_IMODE(mode) | needed | 0o200)
                finally:
                    os.close(handle)

    def read(self, path: str, limit: int = MAX_FILE) -> bytes | None:
        """None if no file is there. An empty folder can stand where a ref once had children."""
        try:
            return self.tree.read_or_none(path, limit)
        except RefusedFileError:
            if self.tree.kind(path) in ("dir", ""):
                return None
            raise

    def is_locked(self, path: str) -> bool:
        return bool(self.tree.kind(f"{path}.lock"))

    # Changing

    @contextmanager
    def lock(
        self, path: str, content: bytes = b"", mode: int = 0, mtime_ns: int = 0
    ) -> Iterator[Callable[[], None]]:
        """Holds `path.lock` as git does. The function that it gives puts `content` in place.

        The lock is a second name of a finished draft. So it is held for microseconds, and after a
        kill `remove_own_locks` can tell it from a lock of git's.
        """
        name = path.rpartition("/")[2]
        with self._draft(content, mode, mtime_ns) as draft, self._take(path, draft) as folder:
            is_held = True

            def commit() -> None:
                nonlocal is_held
                os.rename(f"{name}.lock", name, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
                is_held = False

            try:
                yield commit
            finally:
                if is_held:
                    folder.unlink(f"{name}.lock")

    def swap(self, path: str, old: bytes | None, new: bytes, mtime_ns: int = 0) -> None:
        """Replaces a file under its lock, if it is still as it was read."""
        status = self.tree.stat(path)
        mode = stat.S_IMODE(status.st_mode) if status and stat.S_ISREG(status.st_mode) else 0
        with self.lock(path, new, mode, mtime_ns) as commit:
            if self.read(path) != old:
                raise BusyError(path)
            commit()

    def write(self, path: str, content: bytes, mode: int = 0) -> None:
        """For a file that git has no lock for, or whose lock is held."""
        folder, _, name = path.rpartition("/")
        with self._draft(content, mode) as draft, self.folder(folder) as tree:
            self.tree.move(draft, tree, name)

    def add(self, source: Tree, name: str, path: str) -> None:
        """Moves in a file of flar's own, unless there is one already."""
        folder, _, dest = path.rpartition("/")
        with self.folder(folder) as tree:
            if tree.kind(dest):
                return
            os.chmod(name, self._mode() & 0o444, dir_fd=source.fd)
            try:
                source.move(name, tree, dest)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                with self._draft(b"", self._mode() & 0o444, copy_of=(source, name)) as draft:
                    self.tree.move(draft, tree, dest)

    def folder(self, path: str) -> Tree:
        """Made if it is missing, with the git directory's own mode: a group may share it."""
        with suppress(FileNotFoundError):
            return self.tree.sub(path)
        above, _, name = path.rpartition("/")
        with self.folder(above) as parent:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=parent.fd)
            made = parent.sub(name)
        os.chmod(by_descriptor(made.fd), self._mode())
        return made

    def remove_empty_folders(self, path: str, keep: int) -> None:
        """`path` and the folders above it, as far as they are empty, but not the first `keep`."""
        while path.count("/") >= keep and path:
            above, _, name = path.rpartition("/")
            try:
                with self.tree.sub(above) as parent:
                    os.rmdir(name, dir_fd=parent.fd)
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.ENOTDIR, errno.EBUSY):
                    return
                if error.errno != errno.ENOENT:
                    raise
            path = above

    def remove_own_locks(self) -> None:
        """Those that flar held when it was killed. Call it after a scan."""
        drafts = [status for name in self._drafts if (status := self.tree.stat(name))]
        if drafts:
            self.scan()
        for path in self.locks if drafts else ():
            status = self.tree.stat(path)
            if status and any(os.path.samestat(status, draft) for draft in drafts):
                self.tree.unlink(path)
        while self._drafts:
            self.tree.remove(self._drafts.pop())

    def _mode(self) -> int:
        return stat.S_IMODE(os.fstat(self.tree.fd).st_mode) | 0o700

    @contextmanager
    def _draft(
        self, content: bytes, mode: int, mtime_ns: int = 0, copy_of: tuple[Tree, str] | None = None
    ) -> Iterator[str]:
        name = f"{self._draft_prefix}{os.getpid()}-{next(self._draft_numbers)}"
        self.tree.remove(name)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC
        try:
            with open(os.open(name, flags, 0o600, dir_fd=self.tree.fd), "wb") as file:
                file.write(content)
                if copy_of:
                    with copy_of[0].open(copy_of[1]) as source:
                        file.writelines(iter(lambda: source.read(1 << 20), b""))
                file.flush()
                # Like git, for packs only.
                if copy_of and copy_of[1].endswith((".pack", ".idx")):
                    os.fsync(file.fileno())
                os.fchmod(file.fileno(), mode or self._mode() & 0o666)
                if mtime_ns:
                    os.utime(file.fileno(), ns=(mtime_ns, mtime_ns))
            yield name
        finally:
            self.tree.unlink(name)

    def _take(self, path: str, draft: str) -> Tree:
        above, _, name = f"{path}.lock".rpartition("/")
        for _ in range(_LOCK_ATTEMPTS):
            folder = self.folder(above)
            try:
                self._link(draft, folder, name)
            except BaseException as error:
                folder.close()
                # The lock is taken, or git has just removed the empty folder.
                if not isinstance(error, FileExistsError | FileNotFoundError):
                    raise
                time.sleep(_LOCK_PAUSE)
            else:
                return folder
        raise BusyError(f"{path}.lock")

    def _link(self, draft: str, folder: Tree, name: str) -> None:
        try:
            ends = {"src_dir_fd": self.tree.fd, "dst_dir_fd": folder.fd}
            os.link(draft, name, **ends, follow_symlinks=False)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            os.close(os.open(name, os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o600, dir_fd=folder.fd))
            self.tree.move(draft, folder, name)
