"""The files that all projects share, and their entries for one project."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from flar.adapters.history.metadata import MAX_LINE, json_lines, json_value
from flar.adapters.history.sources import UNREADABLE
from flar.adapters.linux.safefs import Tree
from flar.adapters.parsing import formats
from flar.domain import documents
from flar.domain.agent import Index
from flar.domain.history import Source, Withheld, is_id
from flar.domain.workspace import Workspace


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
    wanted = workspace.names if index.folder else ids
    # Parsing is the cost. A line of this project has the last plain word of its path as it is.
    words = [re.findall("[A-Za-z0-9_-]+", name) or [""] for name in workspace.names]
    hint = re.compile("|".join(each[-1] for each in words).encode() if index.folder else b"")
    # The plan has counted such a file as damaged.
    with suppress(*UNREADABLE):
        for raw in filter(hint.search, filter(None, tree.lines(index.path, MAX_LINE))):
            line = raw.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n") + b"\n"
            if hash(line) not in known:
                value = json_value(line)
                if any(key in wanted for key in documents.strings(value, index.folder or index.id)):
                    yield line, value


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
