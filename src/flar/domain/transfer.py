"""Decides where a session or a memory file goes when both sides may have a version of it.

A transcript only grows. So a copy is new, or adds to the end of one that is there, or stands beside
it under another id. None replaces or shortens anything.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Literal, NamedTuple

Relation = Literal["contains", "behind", "diverged"]
"""How the destination's transcript stands to the source's: it has all of it, or only its start."""

_MARK = "f1a4"
_MARKED = re.compile(rf".*{_MARK}[0-9a-f]{{4}}")
_LONG_ID = 24


class Placement(NamedTuple):
    action: Literal["nothing", "create", "extend"]
    id: str
    """The session's id at the destination."""


class Versions:
    """The ids at a destination. A second version keeps all but the end of the first one's id."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._by_stem: defaultdict[str, set[str]] = defaultdict(set)
        for id in ids:
            self.add(id)

    @staticmethod
    def start(id: str) -> str:
        """What the ids of all versions of this session start with."""
        return _stem(id).removesuffix("-")

    def add(self, id: str) -> None:
        self._by_stem[_stem(id)].add(id)

    def of(self, id: str) -> list[str]:
        """The ids that may be versions of this session, its own first."""
        related = self._by_stem.get(_stem(id), set())
        others = [each for each in related - {id} if _is_marked(id) or _is_marked(each)]
        return [*(related & {id}), *sorted(others)]

    def unused(self, id: str) -> str:
        """Of the same length and form for a UUID, since agents check that."""
        stem = _stem(id)
        ids = (id if number == 0 else f"{stem}{_MARK}{number:04x}" for number in count())
        return next(each for each in ids if each not in self._by_stem.get(stem, ()))


def place(relations: dict[str, Relation], unused_id: str, may_extend: bool) -> Placement:
    """`relations` has each version at the destination, by id."""
    for id, relation in relations.items():
        if relation == "contains":
            return Placement("nothing", id)
    for id, relation in relations.items():
        if relation == "behind" and may_extend:
            return Placement("extend", id)
    return Placement("create", unused_id)


def merged_memory(base: bytes | None, host: bytes, inside: bytes | None) -> bytes | None:
    """A memory file as it should be inside. `base` is the host's as it was last taken in.

    If both sides changed it, the lines that the host gained are added to the end.
    """
    if host == base:
        return inside
    if inside is None or inside == base:
        return host
    known = {line.rstrip() for line in (*(base or b"").splitlines(), *inside.splitlines())}
    gained = [line for line in host.splitlines() if line.rstrip() not in known]
    if not gained:
        return inside
    start = inside if inside.endswith(b"\n") or not inside else inside + b"\n"
    return start + b"\n".join(gained) + b"\n"


def _is_marked(id: str) -> bool:
    return _MARKED.fullmatch(id) is not None


def _stem(id: str) -> str:
    return id[:-8] if len(id) >= _LONG_ID or _is_marked(id) else f"{id}-"
