"""What differs between two snapshots, and the record that is kept of it."""

import marshal
import stat
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Literal, NamedTuple, TypeVar, get_args

from flar.domain.manifest import Area, Entry, Folder, Manifest, join

Key = TypeVar("Key")
Status = Literal["added", "deleted", "modified"]
Stash = tuple[tuple[str, str], ...]
"""Each entry's commit and message, newest first."""

TOP = "."
_AREAS: tuple[Area, ...] = get_args(Area)
_SIDE = struct.Struct("<IqQqq32sB")
_BLOCK = 1000
_NOT_ENTERED = ("host git", "unread")


class Change(NamedTuple):
    path: str
    before: Entry | None
    after: Entry | None

    @property
    def status(self) -> Status:
        return "added" if not self.before else "modified" if self.after else "deleted"

    @property
    def area(self) -> Area:
        return self.sides[0].area

    @property
    def sides(self) -> list[Entry]:
        return [side for side in (self.before, self.after) if side]

    @property
    def rests_on_link(self) -> bool:
        """Whether only a hard link can bring the file back. A write in place changes that too."""
        before, after = self.before, self.after
        return bool(before and before.is_linked and not (after and after.inode == before.inode))

    @property
    def is_folder(self) -> bool:
        return all(side.is_folder for side in self.sides)


class Changes:
    """A list of changes. A folder comes before what is in it.

    Each is a packed row, and long lists are compressed in blocks: 300,000 take 15 MB.
    """

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self._blocks: list[bytes] = []
        self._last: list[bytes] = []
        self._length = 0
        self.extend(_pack(change) for change in changes)

    @classmethod
    def of_rows(cls, rows: Iterable[bytes]) -> "Changes":
        changes = cls()
        changes.extend(rows)
        return changes

    def rows(self) -> Iterator[bytes]:
        return (row for _, rows in self._in_blocks() for row in rows)

    def append(self, change: Change) -> None:
        self.extend((_pack(change),))

    def extend(self, rows: Iterable[bytes]) -> None:
        for row in rows:
            self._last.append(row)
            self._length += 1
            if len(self._last) == _BLOCK:
                self._end_block()

    def where(self, is_wanted: Callable[[Change], object]) -> "Changes":
        return self.grouped(lambda change: bool(is_wanted(change)))[True]

    def grouped(self, key: Callable[[Change], Key]) -> dict[Key, "Changes"]:
        groups: dict[Key, Changes] = defaultdict(Changes)
        for block, rows in self._in_blocks():
            keys = [key(_unpack(row)) for row in rows]
            if block and len(set(keys)) == 1:
                groups[keys[0]]._share(block, len(rows))
            else:
                for each, row in zip(keys, rows, strict=True):
                    groups[each].extend((row,))
        return groups

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Change]:
        return map(_unpack, self.rows())

    def __reversed__(self) -> Iterator[Change]:
        for rows in chain((self._last,), map(_rows_in, reversed(self._blocks))):
            yield from map(_unpack, reversed(rows))

    def _in_blocks(self) -> Iterator[tuple[bytes, list[bytes]]]:
        yield from ((block, _rows_in(block)) for block in self._blocks)
        yield b"", self._last

    def _share(self, block: bytes, length: int) -> None:
        self._end_block()
        self._blocks.append(block)
        self._length += length

    def _end_block(self) -> None:
        if self._last:
            self._blocks.append(zlib.compress(marshal.dumps(self._last), 1))
            self._last = []


def _rows_in(block: bytes) -> list[bytes]:
    rows: list[bytes] = marshal.loads(zlib.decompress(block))
    return rows


class RepositoryChange(NamedTuple):
    """Each pair is before and after. An empty id stands for a ref that does not exist."""

    path: str
    """Of the checkout, from the top of the project."""
    gitdir: str
    common: str
    head: tuple[str, str]
    """A ref's name, or an id if it is detached."""
    tip: tuple[str, str]
    """The commit that HEAD leads to."""
    refs: dict[str, tuple[str, str]]
    stash: tuple[Stash, Stash]
    staged: tuple[str, str]
    """A digest of the index's entries. The file itself changes with every `git status`."""
    index_files: tuple[bytes, bytes]
    """The file's digest in the store, if `staged` differs. Empty if there is no index."""
    files: Changes
    """In `gitdir`: the state of an unfinished merge or rebase."""

    @property
    def is_empty(self) -> bool:
        pairs = (self.head, self.stash, self.staged)
        return not (self.refs or self.files) and all(old == new for old, new in pairs)


class ChangeSet(NamedTuple):
    """What one run, or one undo, changed."""

    id: str
    files: Changes
    units: dict[str, Area] = {}
    """The tops of the rebuildable folders and new git directories that have changes."""
    repositories: tuple[RepositoryChange, ...] = ()
    private: Changes = Changes()
    """In the project's private files."""
    overlapped: tuple[str, ...] = ()
    """The runs that were live at the same time. Their changes cannot be told from this one's."""
    undoes: str = ""
    is_complete: bool = True
    """False for a live run, and for an undo that was cut short."""

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.repositories or self.private)

    def unit_of(self, path: str) -> str:
        """The top of the unit that holds `path`, or is it. Empty if there is none."""
        while path and path not in self.units:
            path = path.rpartition("/")[0]
        return path


def private_path(path: str) -> str:
    """For which project file an entry among the private files stands. Empty for none."""
    owner, part, rest = (*path.split("/", 2), "", "")[:3]
    return rest if part in ("files", "bases") or owner == "set-aside" else ""


def is_same(one: Entry | None, other: Entry | None) -> bool:
    """Without a copy of both, only the ctime can prove it: the other stamps can be forged."""
    if one is None or other is None:
        return one is other
    if one.mode != other.mode:
        return False
    if one.is_folder and "host git" in (one.area, other.area):
        return (one.area, one.inode) == (other.area, other.inode)
    if not one.has_content:
        return True
    return one.digest == other.digest if one.is_copied and other.is_copied else one[:5] == other[:5]


def compare(before: Manifest, after: Manifest) -> Iterator[Change]:
    if before.top_mode != after.top_mode:
        yield Change(TOP, Entry(before.top_mode, 0, 0, 0, 0), Entry(after.top_mode, 0, 0, 0, 0))
    changed_area = {
        path.rpartition("/")[0]
        for path, folder in after.folders.items()
        if (old := before.folders.get(path)) and old.area != folder.area
    }
    unknown: set[str] = set()
    for path in sorted(before.folders.keys() | after.folders.keys()):
        old, new = before.folders.get(path), after.folders.get(path)
        is_unread = old and new and "unread" in (old.area, new.area)
        if is_unread or path.rpartition("/")[0] in unknown:
            # What could not be listed was neither added nor deleted.
            unknown.add(path)
        elif not (old and new and old[1:4] == new[1:4]) or path in changed_area:
            yield from _compare_folder(path, before, after)


def _compare_folder(path: str, before: Manifest, after: Manifest) -> Iterator[Change]:
    old, new = _entries(path, before.folders), _entries(path, after.folders)
    left, right = next(old, None), next(new, None)
    while left or right:
        name = min(side[0] for side in (left, right) if side)
        was = now = None
        if left and left[0] == name:
            was, left = left[1], next(old, None)
        if right and right[0] == name:
            now, right = right[1], next(new, None)
        if not is_same(was, now):
            yield Change(join(path, name), was, now)


def _entries(path: str, folders: Mapping[str, Folder]) -> Iterator[tuple[str, Entry]]:
    """A subfolder's entry gets that folder's own area."""
    for name, entry in folders[path].entries() if path in folders else ():
        own = folders.get(join(path, name)) if stat.S_ISDIR(entry.mode) else None
        yield name, entry._replace(area=own.area) if own else entry


def units(changes: Iterable[Change], *manifests: Manifest) -> dict[str, Area]:
    found: dict[str, Area] = {}
    seen = set()
    for change in changes:
        area = change.area
        path = change.path if change.is_folder else change.path.rpartition("/")[0]
        if area == "host git" and change.after:
            area = change.after.area
        if area in ("work", *_NOT_ENTERED) or path in seen:
            continue
        seen.add(path)
        while (parent := path.rpartition("/")[0]) and any(
            parent in each.folders and each.folders[parent].area == area for each in manifests
        ):
            path = parent
        found[path] = area
    return found


def _pack(change: Change) -> bytes:
    sides = (_SIDE.pack(*side[:6], _AREAS.index(side.area)) for side in change.sides)
    present = bool(change.before) | bool(change.after) << 1
    return b"".join((bytes((present,)), *sides, change.path.encode(errors="surrogatepass")))


def _unpack(row: bytes) -> Change:
    sides: list[Entry | None] = [None, None]
    offset = 1
    for number in (0, 1):
        if row[0] >> number & 1:
            *fields, area = _SIDE.unpack_from(row, offset)
            sides[number] = Entry._make((*fields, _AREAS[area]))
            offset += _SIDE.size
    return Change(row[offset:].decode(errors="surrogatepass"), sides[0], sides[1])
