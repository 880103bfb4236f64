"""File contents by SHA-256, each stored once.

Contents are appended to pack files, since creating a file for each would take most of a first
snapshot's time. A pack counts only once its index has been written.

A launch does not wait for the disk, so a power cut can leave anything in a new pack. A pack gets a
mark once it has been synced. After a reboot, those without one are checked before they are used.
"""

import errno
import fcntl
import hashlib
import os
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from flar.adapters.linux.safefs import ROOT
from flar.adapters.snapshots import records
from flar.adapters.snapshots.links import HardLinks
from flar.domain.errors import FlarError
from flar.domain.manifest import DIGEST_SIZE, is_same_boot

CHUNK = 1 << 20
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_PACK_SIZE = 64 << 20
_PACK_ENTRIES = 20_000
_SMALL_PACK = 4 << 20
_WASTE = 0.2
"""The share of a pack that must be unused before it is written anew."""
_LOCATION = struct.Struct("<32sQQQ")
"""Digest, pack, offset, size."""


class MissingContentError(FlarError):
    def __init__(self, folder: str) -> None:
        super().__init__(f"a copy in {folder} is missing or damaged. Check that disk.")


def booted() -> int:
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)


class DigestTable:
    """Records that start with a digest. A third of the memory that a dict would take."""

    def __init__(self, record_size: int) -> None:
        self._size = record_size
        self._buckets: dict[int, bytearray] = {}

    def add(self, record: bytes) -> None:
        self._buckets.setdefault(record[0] << 4 | record[1] >> 4, bytearray()).extend(record)

    def find(self, digest: bytes) -> bytes | None:
        bucket = self._buckets.get(digest[0] << 4 | digest[1] >> 4, b"")
        at = bucket.find(digest)
        return None if at < 0 else bytes(bucket[at : at + self._size])


class Contents:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._packs, self.links = f"{folder}/packs", HardLinks(folder)
        self._table: DigestTable | None = None
        self._is_locked = False
        self._pack, self._fd, self._written, self._added = 0, -1, 0, bytearray()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One writer at a time. What it has not committed when the block ends is dropped."""
        ROOT.make_folder(self._packs)
        lock = os.open(self._packs, os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._table, self._is_locked = None, True
            yield
        finally:
            self._is_locked = False
            self.roll_back()
            os.close(lock)

    def free_space(self) -> int:
        found = os.statvfs(self._packs)
        return found.f_bavail * found.f_frsize

    def size(self) -> int:
        return ROOT.disk_usage(self._packs) + self.links.size()

    # Reading

    def has(self, digest: bytes) -> bool:
        return self._locations().find(digest) is not None

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        """Raises MissingContentError, at the latest after the last chunk."""
        fd, offset, size = self._open(digest)
        try:
            check = hashlib.sha256()
            for chunk in _read(fd, offset, size):
                check.update(chunk)
                yield chunk
        finally:
            os.close(fd)
        if check.digest() != digest:
            raise MissingContentError(self.folder)

    def read(self, digest: bytes) -> bytes:
        return b"".join(self.chunks(digest))

    def _open(self, digest: bytes) -> tuple[int, int, int]:
        # A reader holds no lock, so the pack may have been written anew under another name.
        for _ in range(2):
            if record := self._locations().find(digest):
                _, pack, offset, size = _LOCATION.unpack(record)
                with suppress(FileNotFoundError):
                    return os.open(self._path(pack), os.O_RDONLY | os.O_CLOEXEC), offset, size
            self._table = None
        raise MissingContentError(self.folder)

    def _locations(self) -> DigestTable:
        if self._table is None:
            self._table = DigestTable(_LOCATION.size)
            for _, locations in self._indexes():
                for location in locations:
                    self._table.add(location)
        return self._table

    def _indexes(self) -> Iterator[tuple[int, list[bytes]]]:
        if self._is_locked and not self._is_checked():
            self._check_packs()
        return ((pack, self._index(pack)) for pack in self._with("index"))

    def _index(self, pack: int) -> list[bytes]:
        """Without what lies past the end of the pack."""
        index = ROOT.read_or_none(self._path(pack, "index"), 1 << 32) or b""
        found, size = ROOT.stat(self._path(pack)), _LOCATION.size
        locations = [index[at - size : at] for at in range(size, len(index) + 1, size)]
        while locations and not _is_within(locations[-1], pack, found):
            locations.pop()
        return locations

    def _with(self, suffix: str) -> list[int]:
        """The packs that have a file with that suffix."""
        names = (name.partition(".") for name, _ in ROOT.entries(self._packs))
        return [int(number, 16) for number, _, rest in names if rest == suffix]

    def _path(self, pack: int, suffix: str = "pack") -> str:
        return f"{self._packs}/{pack:016x}.{suffix}"

    # Writing

    def add(self, content: bytes) -> bytes:
        digest = hashlib.sha256(content).digest()
        if not self.has(digest):
            start = self._begin()
            self._append(content)
            self._record(digest, start)
        return digest

    def add_stream(self, chunks: Iterable[bytes]) -> bytes:
        start, check = self._begin(), hashlib.sha256()
        try:
            for chunk in chunks:
                check.update(chunk)
                self._append(chunk)
            if not self.has(check.digest()):
                self._record(check.digest(), start)
                start = self._written
        finally:
            if self._fd >= 0 and start != self._written:
                os.ftruncate(self._fd, start)
                self._written = start
        return check.digest()

    def commit(self) -> None:
        if self._added:
            ROOT.write(self._path(self._pack, "index"), bytes(self._added))
            os.close(self._fd)
            self._fd, self._added = -1, bytearray()

    def roll_back(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            ROOT.unlink(self._path(self._pack))
            self._fd, self._added, self._table = -1, bytearray(), None

    def _is_full(self) -> bool:
        return self._written >= _PACK_SIZE or len(self._added) >= _PACK_ENTRIES * _LOCATION.size

    def _begin(self) -> int:
        if self._fd >= 0 and self._is_full():
            self.commit()
        if self._fd < 0:
            self._pack, self._written = int.from_bytes(os.urandom(8)), 0
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC
            self._fd = os.open(self._path(self._pack), flags, 0o600)
        return self._written

    def _append(self, content: bytes) -> None:
        while content:
            sent = os.pwrite(self._fd, content, self._written)
            self._written += sent
            content = content[sent:]

    def _record(self, digest: bytes, start: int) -> None:
        record = _LOCATION.pack(digest, self._pack, start, self._written - start)
        self._added += record
        self._locations().add(record)

    # Power cuts

    def sync(self, paths: Iterable[str] = ()) -> None:
        """Writes the packs, and then `paths`, through to the disk. It needs no lock."""
        # Before the check, an unmarked pack may be one that a power cut has damaged.
        for pack in self._unsynced() if self._is_checked() else ():
            with suppress(FileNotFoundError):  # It has been pruned.
                self._sync_pack(pack)
        _fsync(self._packs, *paths)

    def _unsynced(self) -> set[int]:
        return set(self._with("index")).difference(self._with("synced"))

    def _sync_pack(self, pack: int) -> None:
        _fsync(self._path(pack), self._path(pack, "index"))
        with _unless_full():
            ROOT.touch(self._path(pack, "synced"))

    def _is_checked(self) -> bool:
        return is_same_boot(records.load_cache(f"{self.folder}/checked") or 0, booted())

    def _check_packs(self) -> None:
        """Forgets each damaged copy, so that the next snapshot makes it anew."""
        for pack in self._unsynced():
            locations = self._index(pack)
            if intact := [each for each in locations if self._is_intact(pack, each)]:
                if intact != locations:
                    ROOT.write(self._path(pack, "index"), b"".join(intact))
                self._sync_pack(pack)
            else:
                ROOT.unlink(self._path(pack, "index"))
                ROOT.unlink(self._path(pack))
        with _unless_full():
            records.save(f"{self.folder}/checked", booted())

    def _is_intact(self, pack: int, location: bytes) -> bool:
        digest, owner, offset, size = _LOCATION.unpack(location)
        check = hashlib.sha256()
        with open(self._path(pack), "rb", buffering=0) as file:
            if owner != pack or offset + size > os.fstat(file.fileno()).st_size:
                return False
            for chunk in _read(file.fileno(), offset, size):
                check.update(chunk)
        return bool(check.digest() == digest)

    # Pruning

    def keep_only(self, digests: Iterable[bytes]) -> None:
        """Deletes what no record needs. A pack goes only when its successor is on the disk."""
        needed = DigestTable(DIGEST_SIZE)
        for digest in digests:
            if not needed.find(digest):
                needed.add(digest)
        self.links.keep_only(lambda marker: needed.find(marker) is not None)
        replaced: list[int] = []
        for pack, index in self._indexes():
            live = [_LOCATION.unpack(each) for each in index if needed.find(each[:DIGEST_SIZE])]
            size = sum(each[3] for each in live)
            is_small = size < _SMALL_PACK and len(live) < _PACK_ENTRIES // 2
            if is_small or size < (1 - _WASTE) * os.stat(self._path(pack)).st_size:
                self._take_over(pack, live)
                replaced.append(pack)
            if self._is_full() or not self._added:
                self._retire(replaced)
        self._retire(replaced)
        names = {name for name, _ in ROOT.entries(self._packs)}
        for name in names:
            if f"{name.partition('.')[0]}.index" not in names or ".flar-" in name:
                ROOT.unlink(f"{self._packs}/{name}")
        self._table = None

    def count_packs(self) -> int:
        return len(self._with("index"))

    def _take_over(self, pack: int, live: list[tuple[bytes, int, int, int]]) -> None:
        if not live:
            return
        self._begin()
        with open(self._path(pack), "rb") as source:
            for digest, _, offset, size in live:
                self._added += _LOCATION.pack(digest, self._pack, self._written, size)
                for at in range(0, size, CHUNK):
                    self._append(os.pread(source.fileno(), min(CHUNK, size - at), offset + at))

    def _retire(self, packs: list[int]) -> None:
        if self._added:
            self.commit()
            self._sync_pack(self._pack)
            _fsync(self._packs)
        while packs:
            pack = packs.pop()
            ROOT.unlink(self._path(pack, "index"))
            ROOT.unlink(self._path(pack))


@contextmanager
def _unless_full() -> Iterator[None]:
    """Pruning must work on a full disk. Without a mark, a pack is only checked again."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise


def _read(fd: int, offset: int, size: int) -> Iterator[bytes]:
    while size and (chunk := os.pread(fd, min(size, CHUNK), offset)):
        offset, size = offset + len(chunk), size - len(chunk)
        yield chunk


def _fsync(*paths: str) -> None:
    for path in paths:
        fd = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def _is_within(record: bytes, pack: int, found: os.stat_result | None) -> bool:
    _, owner, offset, size = _LOCATION.unpack(record)
    return found is not None and owner == pack and offset + size <= found.st_size
