"""Lists a tree that a sandbox can write: by directory descriptor, following no link."""

import errno
import fcntl
import os
import stat
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from flar.adapters.linux.safefs import ABSENT, ROOT, Tree, by_descriptor
from flar.domain import manifest
from flar.domain.manifest import LINK, STAMP, Area, Entry, Folder, Manifest, join

Identity = tuple[int, int]
"""An inode's number and generation. The number alone is used again after a deletion."""

_HANDLE = os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC
_LIST = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
_FS_IOC_GETVERSION = 0x80007601 | struct.calcsize("l") << 16
_NO_GENERATION = (errno.ENOTTY, errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)
_FOLDERS_PER_PROCESS, _MAX_PROCESSES = 400, 8
_LAST_TIME = 2**63 - 1


class Walked(NamedTuple):
    manifest: Manifest
    """Without digests."""
    repositories: list[tuple[str, bool]]
    """The path of each from the top, and whether it is bare."""
    git_directories: dict[str, Identity]
    """Those of the host, which were not entered."""
    linked: dict[str, bytes] = {}
    """By folder, a `LINK` for each file that has several names."""


def walk(root: str, previous: Manifest, host_git: Collection[Identity] | None = None) -> Walked:
    """`host_git` has the git directories that existed at launch. At launch, None says: all.

    A folder whose files `previous` has copied never becomes rebuildable, whatever is put in it.
    """
    top = ROOT.stat(root)
    if top is None or not stat.S_ISDIR(top.st_mode):
        return Walked(Manifest({}), [], {})
    parent, _, name = root.rpartition("/")
    walker = _Walker(root, previous.folders, host_git)
    with ROOT.sub(parent) as above:
        walker.enter(above.fd, name, "", "work", ())
    listing = Manifest(walker.folders, top.st_mode)
    return Walked(listing, walker.repositories, walker.identities, walker.linked)


def walk_some(root: str, wanted: Callable[[str], bool]) -> dict[str, Folder]:
    """The entries whose path from `root` is `wanted`. The folders are keyed by absolute path."""
    folders: dict[str, Folder] = {}

    def enter(parent: int, name: str, path: str) -> None:
        with _open_folder(parent, name) as fd:
            if fd is not None and path.count("/") < manifest.MAX_DEPTH:
                names = [each for each in sorted(os.listdir(fd)) if wanted(join(path, each))]
                folders[join(root, path).rstrip("/")], below, _ = _list(fd, names, "work")
                for each in below:
                    enter(fd, each, join(path, each))

    parent, _, name = root.rpartition("/")
    with suppress(*ABSENT), ROOT.sub(parent) as above:
        enter(above.fd, name, "")
    return folders


class _Walker:
    def __init__(
        self, root: str, previous: Mapping[str, Folder], host_git: Collection[Identity] | None
    ) -> None:
        self.folders: dict[str, Folder] = {}
        self.repositories: list[tuple[str, bool]] = []
        self.identities: dict[str, Identity] = {}
        self.linked: dict[str, bytes] = {}
        self._root, self._previous, self._host_git = root, previous, host_git
        self._unchanged: dict[str, tuple[list[str], bytes]] = {}
        processes = min(len(previous) // _FOLDERS_PER_PROCESS, _MAX_PROCESSES)
        if processes > 1 and (cores := len(os.sched_getaffinity(0))) > 1:
            from flar.adapters.snapshots.unchanged import unchanged_folders

            with ROOT.sub(root) as top:
                self._unchanged = unchanged_folders(top.fd, previous, _list, min(processes, cores))

    def enter(
        self, parent: int | None, name: str, path: str, area: Area, siblings: Collection[str]
    ) -> None:
        """`parent` is None if that folder was known to be unchanged, and so is not open."""
        if path.count("/") >= manifest.MAX_DEPTH:
            self.folders[path] = Folder("unread")
            return
        if path in self._unchanged:
            self._reuse(path, area, siblings)
            return
        if parent is None:
            with suppress(*ABSENT), entered(f"{self._root}/{path}".rpartition("/")[0]) as fd:
                self.enter(fd, name, path, area, siblings)
            return
        # Nearly every folder is open, and for those `_open_folder` would add a fifth to the walk.
        found = len(self.repositories)
        try:
            fd = os.open(name, _LIST, dir_fd=parent)
            try:
                self._read(fd, path, area, siblings)
            finally:
                os.close(fd)
            return
        except ABSENT:
            return  # It went since its parent was listed.
        except PermissionError:
            del self.repositories[found:]
        try:
            with _open_folder(parent, name) as unlocked:
                if unlocked is not None:
                    self._read(unlocked, path, area, siblings)
        except PermissionError:
            # It is another user's, so the sandbox cannot read it either. The caller names it.
            self.folders[path] = Folder("unread")

    def _read(self, fd: int, path: str, outer: Area, siblings: Collection[str]) -> None:
        names = sorted(os.listdir(fd))
        present = set(names)
        area = self._git_area(fd, path, present) or self._area(path, present, outer, siblings)
        if area == "host git":
            self.folders[path] = Folder(area)
            return
        folder, below, linked = _list(fd, names, area)
        if linked:
            self.linked[path] = linked
        known = self._previous.get(path)
        if known and (known.names, known.stamps) == (folder.names, folder.stamps):
            # Sharing the unchanged ones halves the memory.
            folder = Folder(area, known.names, known.stamps)
        self.folders[path] = folder
        for name in below:
            self.enter(fd, name, join(path, name), area, present)

    def _reuse(self, path: str, outer: Area, siblings: Collection[str]) -> None:
        known, (below, linked) = self._previous[path], self._unchanged.pop(path)
        present = set(known.listing())
        if ".git" in present:
            self.repositories.append((path, False))
        area = self._area(path, present, outer, siblings)
        self.folders[path] = Folder(area, known.names, known.stamps)
        if linked:
            self.linked[path] = linked
        for name in below:
            self.enter(None, name, f"{path}/{name}", area, present)

    def _git_area(self, fd: int, path: str, names: set[str]) -> Area | None:
        """None unless it is a git directory. Notes each repository."""
        name = path.rpartition("/")[2]
        is_git = manifest.is_git_directory(names)
        if ".git" in names:
            self.repositories.append((path, False))
        if is_git and name != ".git":
            self.repositories.append((path, True))
        if is_git and path and (name == ".git" or manifest.holds_only_git(names)):
            identity = identity_of(fd)
            if self._host_git is None or identity in self._host_git:
                self.identities[path] = identity
                return "host git"
            return "new git" if not self._was_copied(path) else "work"
        return None

    def _area(self, path: str, names: set[str], outer: Area, siblings: Collection[str]) -> Area:
        if outer == "new git":
            return outer
        if not path or ".git" in names or self._was_copied(path):
            return "work"
        if outer == "rebuildable" or manifest.is_rebuildable(path, names, siblings):
            return "rebuildable"
        return "work"

    def _was_copied(self, path: str) -> bool:
        known = self._previous.get(path)
        return known is not None and known.area == "work" and bool(known.names)


def _list(fd: int, names: list[str], area: Area) -> tuple[Folder, list[str], bytes]:
    """The folder's record, subfolders and hard links. This loop is most of what a launch costs."""
    stamps: list[bytes] = []
    below, linked, gone = [], [], set()
    lstat, pack, is_folder = os.lstat, STAMP.pack, stat.S_ISDIR
    for name in names:
        try:
            found = lstat(name, dir_fd=fd)
        except FileNotFoundError:
            gone.add(name)
            continue
        mode = found.st_mode
        if is_folder(mode):
            below.append(name)
            stamps.append(pack(mode, 0, found.st_ino, 0, 0))
            continue
        if found.st_nlink > 1:
            linked.append(LINK.pack(len(stamps), found.st_dev, found.st_nlink, found.st_uid))
        try:
            stamps.append(
                pack(mode, found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)
            )
        except struct.error:
            stamps.append(entry_of(found).stamp)
    if gone:
        names = [name for name in names if name not in gone]
    return Folder(area, "/".join(names), b"".join(stamps)), below, b"".join(linked)


def entry_of(found: os.stat_result, area: Area = "work") -> Entry:
    if stat.S_ISDIR(found.st_mode):
        return Entry(found.st_mode, 0, found.st_ino, 0, 0, area=area)
    mtime = max(-_LAST_TIME, min(found.st_mtime_ns, _LAST_TIME))
    return Entry(found.st_mode, found.st_size, found.st_ino, mtime, found.st_ctime_ns, area=area)


def identity_of(fd: int) -> Identity:
    """The generation is 0 on a filesystem that does not tell it."""
    try:
        generation = int.from_bytes(fcntl.ioctl(fd, _FS_IOC_GETVERSION, bytes(8)), "little")
    except OSError as error:
        if error.errno not in _NO_GENERATION:
            raise
        generation = 0
    return os.fstat(fd).st_ino, generation


@contextmanager
def _open_folder(parent: int, name: str) -> Iterator[int | None]:
    """A folder that can be listed and entered even if chmod has locked it. None if it is gone."""
    try:
        fd = os.open(name, _LIST, dir_fd=parent)
    except ABSENT:
        fd = None
    except PermissionError:
        with (
            _unlocked(parent, name, 0o500) as path,
            _closing(os.open(path, _LIST & ~os.O_NOFOLLOW)) as unlocked,
        ):
            yield unlocked
        return
    if fd is None:
        yield None
        return
    with _closing(fd):
        if os.fstat(fd).st_mode & 0o100 or os.access(".", os.X_OK, dir_fd=fd):
            yield fd
        else:
            with _unlocked(parent, name, 0o500):
                yield fd


@contextmanager
def entered(path: str, rights: int = 0o100, top: Tree = ROOT) -> Iterator[int]:
    """A folder's descriptor, with its owner's `rights` for the time being. It cannot be listed."""
    with top.sub(path) as folder:
        found = os.fstat(folder.fd)
        if found.st_mode & rights == rights or found.st_uid != os.geteuid():
            yield folder.fd
        else:
            with _with_rights(folder.fd, rights):
                yield folder.fd


def open_file(folder: int, name: str) -> int:
    """For reading, even if chmod has locked it. The caller checks that it is a regular file.

    The sandbox cannot make a device, and a FIFO that is opened this way does not block.
    """
    try:
        return os.open(name, _READ, dir_fd=folder)
    except PermissionError:
        with _unlocked(folder, name, 0o400) as path:
            return os.open(path, _READ & ~os.O_NOFOLLOW)


@contextmanager
def _unlocked(parent: int, name: str, rights: int) -> Iterator[str]:
    """Raises PermissionError for another user's entry."""
    with _closing(os.open(name, _HANDLE, dir_fd=parent)) as handle:
        found = os.fstat(handle)
        if stat.S_ISLNK(found.st_mode) or found.st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
        with _with_rights(handle, rights):
            yield by_descriptor(handle)


@contextmanager
def _with_rights(fd: int, rights: int) -> Iterator[None]:
    mode = stat.S_IMODE(os.fstat(fd).st_mode)
    os.chmod(by_descriptor(fd), mode | rights)
    try:
        yield
    finally:
        os.chmod(by_descriptor(fd), mode)


@contextmanager
def _closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)
