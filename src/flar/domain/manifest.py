"""The list of a tree's entries at one moment, and the rules for what a snapshot copies.

A folder's entries are packed, so that 300,000 files fit in 30 MB and an unchanged folder is
recognised by one comparison.
"""

import stat
import struct
from bisect import bisect_right
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

Area = Literal["work", "rebuildable", "new git", "host git", "unread"]
"""`new git` is a git directory that a run made. `host git` existed at its launch, so the run could
not write it. That, and a folder that could not be read, are listed without their entries."""

STAMP = struct.Struct("<IqQqq")
"""Mode, size, inode, mtime, ctime. A program can set all of them but the last."""
LINK = struct.Struct("<IQQI")
"""Of a file with several names: its place in the folder, device, link count and owner."""
DIGEST_SIZE = 32
NO_CONTENT = bytes(DIGEST_SIZE)
LINKED = b"\xff" * 24
"""With an inode number after it, in place of a digest: the store has a hard link, not a copy."""

MAX_DEPTH = 200
MAX_FILE = 1 << 30
MAX_SNAPSHOT = 10 << 30
MAX_STORE = 20 << 30
CACHE_TAG = "CACHEDIR.TAG"
DEPENDENCIES = frozenset(("node_modules", "site-packages"))

_REBUILDABLE = DEPENDENCIES | {"__pycache__", ".tox", ".nox", ".next", ".nuxt", ".parcel-cache"}
_TAGGED = frozenset(("target", "ccache", "zig-cache", ".gradle", ".build"))
_ENVIRONMENTS = frozenset(("env", "venv", "virtualenv", "conda", "miniconda", "miniforge"))
_BUILDS_TARGET = ("Cargo.toml", "pom.xml", "build.sbt", "project.clj")
_IN_ENVIRONMENT = frozenset(
    ("bin", "etc", "include", "lib", "lib64", "man", "share", "src", "pyvenv.cfg")
) | {".gitignore", ".lock", CACHE_TAG}
_IN_GIT_DIRECTORY = frozenset(
    ("branches", "common", "commondir", "config", "config.worktree", "description", "gc.log")
) | {
    *("git-daemon-export-ok", "gitdir", "hooks", "index", "info", "lfs", "logs", "modules"),
    *("objects", "packed-refs", "refs", "reftable", "rr-cache", "shallow", "worktrees"),
}
_SEARCHED_WHOLE, _PART = 8192, 64
_NO_SOCKET = bytes(byte for byte in range(256) if not stat.S_ISSOCK(byte << 8))
_SECOND = 10**9
_CLOCK_TICK = 20 * 10**6


class Entry(NamedTuple):
    mode: int
    size: int
    inode: int
    mtime: int
    ctime: int
    digest: bytes = NO_CONTENT
    """The SHA-256 of a file's bytes or a link's text."""
    area: Area = "work"

    @property
    def kind(self) -> str:
        kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
        return kinds.get(stat.S_IFMT(self.mode), "special")

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def has_content(self) -> bool:
        return stat.S_ISREG(self.mode) or stat.S_ISLNK(self.mode)

    @property
    def is_copied(self) -> bool:
        return self.digest != NO_CONTENT and not self.is_linked

    @property
    def is_linked(self) -> bool:
        return self.digest.startswith(LINKED)

    def as_linked(self) -> "Entry":
        return self._replace(digest=LINKED + self.inode.to_bytes(8, "little"))

    @property
    def stamp(self) -> bytes:
        return STAMP.pack(*self[:5])


class Folder(NamedTuple):
    area: Area
    names: str = ""
    """Sorted, and joined by slashes."""
    stamps: bytes = b""
    digests: bytes = b""
    """Empty until the contents are stored, and in a rebuildable folder."""
    settled: int = 0
    """From this time on, a write to any file here changes that file's ctime."""
    is_complete: bool = False
    """Whether every file here has a copy."""
    size: int = 0
    """Of the files that are not too large to copy."""

    def listing(self) -> list[str]:
        return self.names.split("/") if self.names else []

    def entries(self) -> Iterator[tuple[str, Entry]]:
        digests, area = self.digests, self.area
        rows = zip(self.listing(), STAMP.iter_unpack(self.stamps), strict=True)
        for number, (name, stamp) in enumerate(rows):
            digest = digests[number * DIGEST_SIZE : (number + 1) * DIGEST_SIZE] or NO_CONTENT
            yield name, Entry._make((*stamp, digest, area))


class FoundRepository(NamedTuple):
    path: str
    """Absolute: the folder that holds a `.git` of any kind, or the git directory if it is bare."""
    bare: bool


class Manifest(NamedTuple):
    folders: dict[str, Folder]
    """By path from the top, which is the empty path. Parents come first.

    Git's state and the project's private files are listed too, by absolute path."""
    top_mode: int = stat.S_IFDIR | 0o700
    taken: int = 0
    """When the reading of contents began."""
    booted: int = 0
    """The wall clock less the uptime. It falls when the clock is set back."""

    def entry(self, path: str) -> Entry | None:
        parent, _, name = path.rpartition("/")
        folder = self.folders.get(parent)
        if folder is None or not name or (number := _place(folder.names, name)) < 0:
            return None
        digest = folder.digests[number * DIGEST_SIZE : (number + 1) * DIGEST_SIZE] or NO_CONTENT
        stamp = STAMP.unpack_from(folder.stamps, number * STAMP.size)
        return Entry._make((*stamp, digest, self.folders.get(path, folder).area))

    def locked_above(self, path: str) -> str:
        """A folder on the way to `path` that its owner cannot enter, if there is one."""
        while path := path.rpartition("/")[0]:
            if (entry := self.entry(path)) and not entry.mode & stat.S_IXUSR:
                break
        return path

    def sockets(self) -> Iterator[str]:
        for path, folder in self.folders.items():
            # The second byte of a stamp has the file's type.
            if folder.stamps[1 :: STAMP.size].translate(None, _NO_SOCKET):
                entries = folder.entries()
                yield from (join(path, name) for name, each in entries if stat.S_ISSOCK(each.mode))

    def has_true_ctimes(self) -> bool:
        """False if every ctime may be a mere copy of the mtime, as on sshfs."""
        folders = (each for path, each in self.folders.items() if not path.startswith("/"))
        stamps = (stamp for folder in folders for stamp in STAMP.iter_unpack(folder.stamps))
        return any(mtime != ctime for *_, mtime, ctime in stamps)

    def work_tree(self) -> "Manifest":
        folders = {path: each for path, each in self.folders.items() if not path.startswith("/")}
        return self._replace(folders=folders)

    def parts(self, tops: Collection[str]) -> dict[str, "Manifest"]:
        """What is listed by absolute path, as one tree for each of `tops`."""
        parts = {top: Manifest({}) for top in tops}
        for path, folder in self.folders.items():
            top = path if path.startswith("/") else ""
            while top and top not in parts:
                top = top.rpartition("/")[0]
            if top:
                parts[top].folders[path[len(top) + 1 :]] = folder
        return parts

    def trusted_until(self, booted_now: int) -> int:
        """A file that had settled by this time, and has the same stamp now, is unchanged."""
        return self.taken - max(0, self.booted - booted_now)


def _place(names: str, name: str) -> int:
    """Among a folder's names, or -1."""
    skipped = 0
    if len(names) > _SEARCHED_WHOLE:
        firsts, parts = _in_parts(names)
        part = max(bisect_right(firsts, name) - 1, 0)
        names, skipped = parts[part], part * _PART
    found = f"/{names}/".find(f"/{name}/")
    return found if found < 0 else skipped + names.count("/", 0, found)


@lru_cache(maxsize=256)
def _in_parts(names: str) -> tuple[list[str], list[str]]:
    """The first name of each part, and the parts."""
    listing = names.split("/")
    starts = range(0, len(listing), _PART)
    return listing[::_PART], ["/".join(listing[start : start + _PART]) for start in starts]


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def is_same_boot(booted: int, booted_now: int) -> bool:
    """Setting the clock counts as a reboot too."""
    return abs(booted - booted_now) < _SECOND


def settles_at(ctime: int) -> int:
    """Two writes within one tick get one ctime. On some filesystems a tick is two seconds."""
    return ctime + (_CLOCK_TICK if ctime % _SECOND else 2 * _SECOND + _CLOCK_TICK)


def is_git_directory(names: Collection[str]) -> bool:
    """Whether git could take a folder with these entries for a repository."""
    return "HEAD" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def holds_only_git(names: Collection[str]) -> bool:
    return all(name in _IN_GIT_DIRECTORY or name.endswith(("HEAD", ".lock")) for name in names)


def is_rebuildable(path: str, names: Collection[str], siblings: Collection[str]) -> bool:
    """Whether a folder's name and entries show that a tool made all that is in it.

    A run can put a marker in any folder, and the user may later work there. So a marker counts only
    under a name that people leave to tools.
    """
    above, _, name = path.rpartition("/")
    if name in _REBUILDABLE:
        return True
    if name == "target" and any(marker in siblings for marker in _BUILDS_TARGET):
        return True
    if "pyvenv.cfg" in names:
        return _names_environment(name, above) and _IN_ENVIRONMENT.issuperset(names)
    if "conda-meta" in names:
        has_files = any("." in each[1:] for each in names if each != CACHE_TAG)
        return _names_environment(name, above) and not has_files
    is_cache = name.startswith((".", "_")) and "cache" in name.lower()
    return CACHE_TAG in names and (is_cache or name in _TAGGED)


def _names_environment(name: str, above: str) -> bool:
    """Such as `.venv`, `env311`, `my-conda` and `.pixi/envs/default`."""
    words = name.lower().replace("-", ".").replace("_", ".").split(".")
    is_named = not _ENVIRONMENTS.isdisjoint(word.rstrip("0123456789") for word in words)
    return is_named or above.rpartition("/")[2].lstrip(".") in ("envs", "venvs", "direnv")


def in_dependencies(path: str) -> bool:
    """Whether a path lies in installed packages. A run cannot make that so for an existing one."""
    return not DEPENDENCIES.isdisjoint(path.split("/"))


def largest_to_copy(sizes: list[int], room: int) -> int:
    """The size up to which files are copied, if the smallest go first and `room` bytes are free."""
    if sum(sizes) <= room:
        return MAX_FILE
    for size in sorted(sizes):
        room -= size
        if room < 0:
            return min(size - 1, MAX_FILE)
    return MAX_FILE
