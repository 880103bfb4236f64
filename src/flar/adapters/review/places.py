"""Finds the places that a program on the host would obey, with the scripts that they name."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from flar.adapters.linux.safefs import ABSENT, ROOT, resolve_links
from flar.adapters.parsing import formats
from flar.adapters.snapshots import records
from flar.adapters.snapshots.walk import open_file
from flar.domain import review
from flar.domain.agent import Profile
from flar.domain.manifest import Entry, Manifest, in_dependencies
from flar.domain.review import Place, Places, Role

T = TypeVar("T")

MAX_SETTINGS = 4 << 20
_MAX_NAMED = 1000


class Memo:
    """Answers that cost a parser or a git process, kept for as long as their inputs stay."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._known: dict[Any, Any] = records.load_cache(path) or {}
        self._used: dict[Any, Any] = {}

    def get(self, key: Any, work_out: Callable[[], T]) -> T:
        if key not in self._used:
            self._used[key] = self._known[key] if key in self._known else work_out()
        answer: T = self._used[key]
        return answer

    def save(self) -> None:
        if self._used != self._known:
            records.save(self._path, self._used)


def patterns(profiles: Mapping[str, Profile]) -> dict[str, Role]:
    found = dict(review.EDITORS)
    for profile in profiles.values():
        found |= {pattern: review.role_of(pattern) for pattern in profile.project_files}
    return found


def find_places(
    root: str, listing: Manifest, wanted: Mapping[str, Role], memo: Memo, with_mentions: bool
) -> Iterator[Place]:
    places = Places(root, listing, resolve_links)
    read: set[str] = set()
    pending = list(places.matching(wanted))
    for place in pending:
        yield place
        real = place.real or ""
        is_text = with_mentions and place.role in ("instructions", "mentioned") and real not in read
        entry = listing.entry(real) if place.role == "settings" or is_text else None
        if not entry or entry.kind != "file" or entry.size > MAX_SETTINGS:
            continue
        if is_text:
            read.add(real)
            text = os.fsdecode(read_file(f"{root}/{real}") or b"")
            start, names = posixpath.dirname(place.name), review.files_mentioned(text)
        else:
            start, names = place.base, _scripts(root, place, entry, memo)
        for name in names[:_MAX_NAMED]:
            path = review.relative(posixpath.normpath(posixpath.join(root, start, name)), root)
            if path and max(map(len, os.fsencode(path).split(b"/"))) < 256:
                named = places.at("", path, "mentioned" if is_text else "script")
                pending.append(_unless_rebuildable(named._replace(base=place.base), listing))


def read_file(path: str) -> bytes | None:
    """None if it is absent, or not a regular file of at most MAX_SETTINGS that can be read."""
    parent, _, name = path.rpartition("/")
    try:
        found = ROOT.stat(path)
        if ROOT.kind(path) != "file" or not found or found.st_size > MAX_SETTINGS:
            return None
        with ROOT.sub(parent) as folder, open(open_file(folder.fd, name), "rb") as file:
            return file.read(MAX_SETTINGS)
    except (*ABSENT, PermissionError):
        # Another user's file is closed to the user's agent as well.
        return None


def _scripts(root: str, place: Place, entry: Entry, memo: Memo) -> list[str]:
    def parse() -> list[str]:
        content = read_file(f"{root}/{place.real}")
        for format in ("toml",) if place.name.endswith(".toml") else ("json", "jsonc"):
            if (document := formats.parse_untrusted(content, format)) is not None:
                return review.scripts_named(document)
        return []

    is_document = place.name.endswith((".json", ".jsonc", ".toml"))
    return memo.get((place.name, entry.stamp), parse) if is_document else []


def _unless_rebuildable(place: Place, listing: Manifest) -> Place:
    """A hook may well name `.venv/bin/ruff`. Installing that must go on working."""
    entries = [listing.entry(path) for path in place.involved[:1]]
    is_built = any(each and each.area == "rebuildable" for each in entries)
    return place._replace(role="named") if is_built or in_dependencies(place.name) else place
