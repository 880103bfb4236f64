"""The files that all projects share, and their entries for one project."""

import json
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from flar.adapters.history.metadata import MAX_LINE, json_lines, json_value
from flar.adapters.history.sources import UNREADABLE
from flar.adapters.linux.safefs import Tree, by_descriptor, check_size
from flar.adapters.parsing import formats
from flar.domain import documents
from flar.domain.agent import Index
from flar.domain.history import Source, Withheld, is_id
from flar.domain.workspace import Workspace

_RECENT = 1 << 16


class Mark(NamedTuple):
    """A place in an index, and a checksum of what comes before it. The default is none."""

    size: int = 0
    checksum: int = 0
    """Of 24 bits, so that both fit in a stamp."""

    @classmethod
    def of(cls, number: int) -> "Mark":
        return cls(*divmod(number, 1 << 24))

    @property
    def number(self) -> int:
        return self.size << 24 | self.checksum


class Claim(NamedTuple):
    """An index says that a session belongs to these folders."""

    id: str
    folders: tuple[str, ...]
    title: str
    modified: float


def claims(tree: Tree, source: Source, index: Index, withheld: Withheld) -> Iterator[Claim]:
    if tree.kind(index.path) != "file":
        return
    try:
        for id, folder, title, modified in _rows(tree, source, index):
            folders = _folders(folder)
            if is_id(id) and folders:
                seconds = modified / 1000 if isinstance(modified, int) else 0
                yield Claim(id, folders, title if isinstance(title, str) else "", seconds)
            elif id is not None and not is_id(id):
                withheld["damaged"] += 1
    except (*UNREADABLE, ValueError):
        withheld["damaged"] += 1


def own_lines(
    tree: Tree,
    index: Index,
    workspace: Workspace,
    ids: Collection[str],
    known: Collection[int] = (),
) -> Iterator[tuple[bytes, Any]]:
    """The project's lines with their values, less those whose `hash` is known."""
    if tree.kind(index.path) != "file":
        return
    # The plan has counted such a file as damaged.
    with suppress(*UNREADABLE):
        lines = filter(None, tree.lines(index.path, MAX_LINE))
        yield from own_among(lines, index, workspace, ids, known)


def own_among(
    lines: Iterable[bytes],
    index: Index,
    workspace: Workspace,
    ids: Collection[str],
    known: Collection[int] = (),
) -> Iterator[tuple[bytes, Any]]:
    wanted = workspace.names if index.folder else ids
    for raw in filter(_may_be_own(index, workspace, ids), lines):
        line = raw.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n") + b"\n"
        if hash(line) not in known:
            value = json_value(line)
            if any(key in wanted for key in documents.strings(value, index.folder or index.id)):
                yield line, value


def _may_be_own(index: Index, workspace: Workspace, ids: Collection[str]) -> Callable[[bytes], Any]:
    """Parsing is the cost, so most lines are ruled out by their bytes."""
    if index.folder:
        # No writer of JSON escapes the plain characters that a path ends with.
        ends = {re.split(r"[^\w-]", name, flags=re.ASCII)[-1] for name in workspace.names}
        return re.compile("|".join(f'{end}"' for end in ends).encode()).search
    values = re.compile(rb'"%s":\s*"([^"]*)"' % re.escape(index.id.rpartition(".")[2]).encode())
    own = set(map(os.fsencode, ids))
    return lambda line: not own.isdisjoint(values.findall(line))


def mark_of(tree: Tree, index: Index) -> Mark:
    """Where the file's last whole line ends now."""
    with suppress(*UNREADABLE), tree.open(index.path) as file:
        check_size(status := os.fstat(file.fileno()), index.path)
        start = file.seek(max(status.st_size - _RECENT, 0))
        if end := file.read(_RECENT).rfind(b"\n") + 1:
            return _mark_at(file, start + end)
    return Mark()


def gained(tree: Tree, index: Index, old: Mark, new: Mark) -> list[bytes] | None:
    """The lines between two marks. None unless the file has only grown, and by little."""
    if 0 < old.size <= new.size <= old.size + MAX_LINE:
        with suppress(*UNREADABLE), tree.open(index.path) as file:
            if _mark_at(file, old.size) == old:
                return file.read(new.size - old.size).split(b"\n")[:-1]
    return None


def append(tree: Tree, index: Index, lines: list[bytes]) -> None:
    """In place, since a live run may be adding too. Repeated after a kill, it doubles nothing."""
    with tree.open(index.path) as file:
        span = sum(map(len, lines)) + _RECENT
        file.seek(max(os.fstat(file.fileno()).st_size - span, 0))
        end = file.read(span)
        recent = set(end.splitlines(keepends=True))
        start = b"\n" if end and not end.endswith(b"\n") else b""
        with open(by_descriptor(file.fileno()), "ab") as out:
            out.write(start + b"".join(line for line in lines if line not in recent))


def _mark_at(file: BinaryIO, size: int) -> Mark:
    start = file.seek(max(size - _RECENT, 0))
    return Mark(size, zlib.crc32(file.read(size - start)) >> 8)


def count_damaged(tree: Tree, index: Index) -> int:
    if tree.kind(index.path) != "file":
        return 0
    try:
        return sum(value is None for _, value in json_lines(tree, index.path))
    except UNREADABLE:
        return 1


def own_map(tree: Tree, index: Index, workspace: Workspace, ids: Collection[str]) -> dict[str, str]:
    try:
        table = formats.parse_untrusted(tree.read(index.path, MAX_LINE), "json") or {}
    except UNREADABLE:
        return {}
    return {f: id for f, id in table.items() if f in workspace.names and is_id(id) and id in ids}


def _rows(tree: Tree, source: Source, index: Index) -> Iterator[tuple[Any, ...]]:
    """Id, folder, title and time."""
    if index.format == "sqlite":
        from flar.adapters.history.sqlite import read_rows

        yield from read_rows(tree, source, index)
    elif index.format == "map":
        for folder, id in formats.parse(tree.read(index.path, MAX_LINE), "json").items():
            yield id, folder, "", 0
    else:
        for _, value in json_lines(tree, index.path):
            if isinstance(value, dict):
                yield tuple(map(value.get, (index.id, index.folder, index.title, index.modified)))


def _folders(value: Any) -> tuple[str, ...]:
    """A path, or a JSON list of `file://` URIs."""
    if not isinstance(value, str) or not value:
        return ()
    if not value.startswith("["):
        return (value,)
    try:
        uris = json.loads(value)
    except (ValueError, RecursionError):
        return ()
    return tuple(unquote(str(uri).removeprefix("file://")).rstrip("/") for uri in uris)
