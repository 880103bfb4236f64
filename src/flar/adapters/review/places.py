"""Finds the places that a program on the host would obey, with the scripts that they name."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from flar.adapters.linux.safefs import ABSENT, ROOT, resolve_links
from flar.adapters.parsing import formats
from flar.adapters.snapshots import records
from flar.adapters.snapshots.walk import entered, entry_of, open_file
from flar.domain import review
from flar.domain.manifest import Entry, Manifest, in_dependencies
from flar.domain.ports import Profiles
from flar.domain.review import Place, Places, Role
from flar.domain.workspace import Host

T = TypeVar("T")

MAX_SETTINGS = 4 << 20
_MAX_NAMED = 1000
_MAX_PATH = 4096
_WITH_HOOKS = ("settings.json", "hooks.json")


class AnswerCache:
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


class PlaceFinder:
    def __init__(self, host: Host, profiles: Profiles) -> None:
        self._host, self._profiles = host, profiles

    def find(
        self, root: str, listing: Manifest, answers: AnswerCache, with_mentions: bool
    ) -> Iterator[Place]:
        places = places_in(root, listing)
        patterns = dict(review.EDITORS)
        for profile in self._profiles.all.values():
            patterns |= {pattern: review.role_of(pattern) for pattern in profile.project_files}
        pending = list(places.matching(patterns))

        def add(names: list[str], start: str, base: str, role: Role) -> None:
            for name in names[:_MAX_NAMED]:
                path = review.relative(posixpath.normpath(posixpath.join(root, start, name)), root)
                if (
                    path
                    and len(path) < _MAX_PATH
                    and max(map(len, os.fsencode(path).split(b"/"))) < 256
                ):
                    named = places.at("", path, role)._replace(base=base)
                    pending.append(_unless_rebuildable(named, listing))

        for path, entry in self._users_settings():
            add(_scripts(path, path, entry, answers), "", "", "script")
        read: set[str] = set()
        for place in pending:
            yield place
            is_text = with_mentions and place.role in ("instructions", "mentioned")
            found = listing.entry(place.real or "") if place.role == "settings" or is_text else None
            if not found or found.kind != "file":
                continue
            path = f"{root}/{place.real}"
            if not is_text:
                add(_scripts(place.name, path, found, answers), place.base, place.base, "script")
            elif path not in read:
                read.add(path)
                names = review.files_mentioned(os.fsdecode(read_file(path) or b""))
                add(names, posixpath.dirname(place.name), place.base, "mentioned")

    def _users_settings(self) -> Iterator[tuple[str, Entry]]:
        """A hook in these can name a script in whichever project is open."""
        for profile in self._profiles.all.values():
            home = profile.home_on(self._host)
            for name in _WITH_HOOKS:
                # The agent cannot read one either that is missing or closed.
                with suppress(*ABSENT, PermissionError):
                    found = os.stat(f"{home}/{name}")
                    yield os.path.realpath(f"{home}/{name}"), entry_of(found)


def places_in(root: str, listing: Manifest) -> Places:
    return Places(root, listing, partial(resolve_links, unlock_in=root))


def read_file(path: str) -> bytes | None:
    """None if it is absent, or not a regular file of at most MAX_SETTINGS that can be read."""
    parent, _, name = path.rpartition("/")
    try:
        found = ROOT.stat(path)
        if ROOT.kind(path) != "file" or not found or found.st_size > MAX_SETTINGS:
            return None
        with entered(parent) as folder, open(open_file(folder, name), "rb") as file:
            return file.read(MAX_SETTINGS)
    except (*ABSENT, PermissionError):
        # Another user's file is closed to the user's agent as well.
        return None


def _scripts(name: str, path: str, entry: Entry, answers: AnswerCache) -> list[str]:
    def parse() -> list[str]:
        content = read_file(path) or b""
        format = "toml" if name.endswith(".toml") else "json"
        document = formats.parse_untrusted(content, format)
        if document is None and format == "json":
            # The parser for JSON with comments takes a second for 50 KB.
            document = formats.parse_untrusted(review.as_plain_json(content), format)
        return review.scripts_named(document)

    is_document = name.endswith((".json", ".jsonc", ".toml"))
    return answers.get((name, entry.stamp), parse) if is_document else []


def _unless_rebuildable(place: Place, listing: Manifest) -> Place:
    """A hook may well name `.venv/bin/ruff`. Installing that must go on working."""
    entries = [listing.entry(path) for path in place.involved[:1]]
    is_built = any(each and each.area == "rebuildable" for each in entries)
    return place._replace(role="named") if is_built or in_dependencies(place.name) else place
