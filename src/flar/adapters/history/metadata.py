"""Reads what a session says of itself: its id, its folder, and where else it was continued."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from flar.adapters.linux.safefs import Tree, check_size
from flar.domain import documents
from flar.domain.agent import Finder
from flar.domain.history import filled
from flar.domain.paths import within_any
from flar.domain.workspace import Workspace

MAX_LINE = 8 << 20
_MAX_HEAD_LINES = 200
_PEEK = 2048
_CHUNK = 1 << 20
_OVERLAP = 16 * 1024


class Metadata(NamedTuple):
    """`folder` is empty if the session does not say."""

    id: str
    folder: str
    parent: str = ""


def json_lines(tree: Tree, path: str) -> Iterator[tuple[bytes, Any]]:
    """Each line that is not blank with its value; the value is None if it is damaged or huge."""
    for line in tree.lines(path, MAX_LINE):
        if line is None:
            yield b"", None
        elif not line.isspace():
            yield line, json_value(line)


def json_value(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def read_metadata(tree: Tree, finder: Finder, path: str, slug: str) -> Metadata:
    """Raises ValueError, or one of `sources.UNREADABLE`, for a session that cannot be read."""
    name = os.path.splitext(os.path.basename(path))[0]
    head = filled(finder.head, path=path, id=name, slug=slug)
    if finder.format == "text":
        found = re.search(finder.folder.encode(), tree.read_or_none(head, MAX_LINE) or b"")
        # A quoted path, within a JSON string.
        return Metadata(name, _unquoted(json.loads(b'"%s"' % found[1])) if found else "")
    document = _yaml(tree, head) if finder.format == "yaml" else _first_line(tree, head, finder)

    def field(dotted: str) -> str:
        return next(iter(documents.strings(document, dotted)), "")

    return Metadata(
        field(finder.id) if finder.id else name, field(finder.folder), field(finder.parent)
    )


def by_folder(
    tree: Tree, finder: Finder, paths: list[str], is_trusted: bool = False
) -> dict[str, list[str]]:
    """Sessions by the folder named at their very start; under "" those that name no single one.

    That is enough to rule most of them out.
    """
    name = re.escape(finder.folder.rpartition(".")[2]).encode()
    patterns = {"jsonl": rb'"%s":\s*"(/[^"\\]*)"', "yaml": rb'(?m)^%s: "?(/[\w/.-]*)"?\n(?![ \n])'}
    if finder.format not in patterns:
        return {"": paths}
    pattern, groups = re.compile(patterns[finder.format] % name), defaultdict(list)
    files = [finder.head.replace("{path}", path) for path in paths]
    starts = (_start(tree, file) for file in files) if is_trusted else tree.starts(files, _PEEK)
    for path, start in zip(paths, starts, strict=True):
        folders = pattern.findall(start.partition(b"\n")[0] if finder.format == "jsonl" else start)
        groups[folders[0] if len(folders) == 1 else b""].append(path)
    return {os.fsdecode(folder): group for folder, group in groups.items()}


def _start(tree: Tree, path: str) -> bytes:
    """`Tree.starts` in three calls, for a tree that no sandbox can write."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=tree.fd)
        try:
            return os.pread(fd, _PEEK, 0)
        finally:
            os.close(fd)
    except OSError:
        return b""  # That rules nothing out: the session is read in full, and the error met again.


def went_elsewhere(
    tree: Tree, finder: Finder, log: str, workspace: Workspace, began_in: str
) -> bool:
    """Whether a session was continued in another project.

    `began_in` differs from the project if the user moved the transcripts along with it.
    """
    if not finder.visits or tree.kind(log) != "file":
        return False
    visits = set(captured(tree, log, finder.visits))
    ours = {*workspace.names, began_in} - {""}
    foreign = {folder for folder in visits if not within_any(folder, ours)}
    if not (foreign and finder.excursion):
        return bool(foreign)
    for line in filter(None, tree.lines(log, MAX_LINE)):
        found = re.findall(finder.visits.encode(), line)
        if entered := foreign.intersection(
            _unquoted(raw.decode(errors="replace")) for raw in found
        ):
            if finder.excursion.encode() not in line:
                break
            foreign -= entered
    return bool(foreign)


def captured(tree: Tree, path: str, pattern: str, chunks: int = -1) -> Iterator[str]:
    """The JSON strings that `pattern` captures in a file, read in bounded pieces."""
    compiled, tail = re.compile(pattern.encode()), b""
    with tree.open(path) as file:
        check_size(os.fstat(file.fileno()), path)
        while chunks and (chunk := file.read(_CHUNK)):
            for found in compiled.finditer(tail + chunk):
                yield _unquoted(found[1].decode(errors="replace"))
            tail, chunks = chunk[-_OVERLAP:], chunks - 1


def _unquoted(text: str) -> str:
    try:
        return str(json.loads(text))
    except ValueError:
        return text


def _first_line(tree: Tree, path: str, finder: Finder) -> Any:
    """A line that holds the id must be the first; else the first line that names a folder."""
    with closing(json_lines(tree, path)) as lines:  # type: ignore[type-var]
        for _, (_, value) in zip(range(_MAX_HEAD_LINES), lines, strict=False):
            if documents.strings(value, finder.folder):
                return value
            if finder.id:
                break
    if finder.id:
        raise ValueError("no readable first line")
    return None


def _yaml(tree: Tree, path: str) -> Any:
    """The top-level scalars. Read as events, since nesting overflows the C loader's stack."""
    import yaml

    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    scalars = []
    depth = 0
    try:
        for event in yaml.parse(tree.read(path, _CHUNK), Loader=loader):
            if isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            elif isinstance(event, yaml.NodeEvent):
                if depth == 1:
                    scalars.append(getattr(event, "value", None))
                depth += isinstance(event, yaml.CollectionStartEvent)
            if depth > 20:
                raise ValueError("nested too deeply")
    except yaml.YAMLError as error:
        raise ValueError(error) from None
    return dict(zip(scalars[::2], scalars[1::2], strict=False))
