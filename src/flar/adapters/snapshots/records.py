"""Manifests and other records on disk, where no sandbox can reach them.

They are plain tuples in version 4 of `marshal`, which loads 300,000 entries in milliseconds and
needs no import. A checksum finds a file that a power cut has left short.
"""

import marshal
import os
import zlib
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from flar.adapters.linux.safefs import ABSENT, ROOT
from flar.domain.errors import FlarError
from flar.domain.manifest import Folder, Manifest

_MAGIC = b"flar snapshot record 1\n"
_BATCH = 1000


class DamagedRecordError(FlarError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is damaged, as a power cut can leave a new file.")


def save(path: str, head: Any, rows: Iterable[Any] = (), count: int = 0) -> None:
    """The `count` rows are written and read in batches, so that they are never all in memory."""
    rest = iter(rows)
    with ROOT.replacing(path) as file:
        file.write(_MAGIC)
        file.write(_framed((head, count)))
        while batch := list(islice(rest, _BATCH)):
            file.write(_framed(batch))


def load(path: str, take: Callable[[list[Any]], object] | None = None) -> tuple[Any, int] | None:
    """The head and the number of rows. `take` gets each batch of them."""
    try:
        file = ROOT.open(path)
    except ABSENT:
        return None

    def frame() -> Any:
        size, checksum = (int.from_bytes(file.read(4), "little") for _ in range(2))
        content = file.read(size)
        if not content or zlib.crc32(content) != checksum:
            raise DamagedRecordError(path)
        return marshal.loads(content)

    with file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise DamagedRecordError(path)
        (head, count), taken = frame(), 0
        while take and taken < count:
            take(batch := frame())
            taken += len(batch)
    return head, count


def load_cache(path: str) -> Any:
    """The head of a record that can be made again. None if it is missing or damaged."""
    try:
        return (load(path) or (None,))[0]
    except DamagedRecordError:
        return None


def save_manifest(path: str, manifest: Manifest) -> None:
    rows = ((name, *folder) for name, folder in manifest.folders.items())
    save(path, manifest[1:], rows, len(manifest.folders))


def load_manifest(path: str) -> Manifest | None:
    folders: dict[str, Folder] = {}
    record = load(path, lambda rows: folders.update({r[0]: Folder._make(r[1:]) for r in rows}))
    return Manifest(folders, *record[0]) if record else None


def share(path: str, dest: str) -> None:
    """Give a record a second name. Records are replaced and never changed, so a link will do."""
    ROOT.unlink(dest)
    try:
        os.link(path, dest)
    except PermissionError:
        # The filesystem has no hard links.
        ROOT.copy(path, ROOT, dest)


def _framed(value: Any) -> bytes:
    content = marshal.dumps(value, 4)
    return len(content).to_bytes(4, "little") + zlib.crc32(content).to_bytes(4, "little") + content
