"""A project that was moved: how the paths in its stores change."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

from flar.domain.hiding import EXCEPT
from flar.domain.paths import within
from flar.domain.policy import Settings
from flar.domain.workspace import Workspace

FORMER = "former-names"
"""In an agent's store: the project's earlier paths, which its older sessions still name."""


class Move(NamedTuple):
    old: str
    new: Workspace

    def path(self, path: str) -> str:
        return self.new.root + path[len(self.old) :] if within(path, self.old) else path

    def settings(self, settings: Settings) -> Settings:
        hide = tuple(EXCEPT.join(map(self.path, rule.split(EXCEPT))) for rule in settings.hide)
        ro, rw = (tuple(map(self.path, paths)) for paths in (settings.ro, settings.rw))
        return settings._replace(ro=ro, rw=rw, hide=hide)

    def workspace(self, used: Workspace) -> Workspace:
        """`used` is one that an earlier run had."""
        start = self.path(used.start)
        spelled = self.new.spelled if start == self.new.start else start
        return Workspace(self.new.root, start, spelled, self.new.repository)

    def names(self, used: Sequence[Workspace]) -> dict[str, str]:
        """The new name for each that an agent may have recorded."""
        names = {each.spelled: self.workspace(each).spelled for each in used}
        return (
            names | {each.start: self.path(each.start) for each in used} | {self.old: self.new.root}
        )


class Renamer:
    """Replaces a folder's name where it is a whole value in JSON, TOML or YAML, not in prose."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self.values: dict[str, str] = {}
        for old, new in names.items():
            quoted = json.dumps(new, ensure_ascii=False)
            self.values |= {
                json.dumps(old): json.dumps(new),
                json.dumps(old, ensure_ascii=False): quoted,
                f'"file://{quote(_bytes(old))}"': f'"file://{quote(_bytes(new))}"',
            }
        self._raw = {_bytes(old): _bytes(new) for old, new in self.values.items()}
        self._pattern = re.compile(b"|".join(map(re.escape, self._raw)))
        self._in_yaml = {
            _bytes(spelled): json.dumps(new, ensure_ascii=False)
            for old, new in names.items()
            for spelled in (old, "'" + old.replace("'", "''") + "'")
        }

    def line(self, line: bytes, is_yaml: bool = False) -> bytes:
        key, _, value = line.rstrip(b"\n").partition(b": ")
        if is_yaml and value in self._in_yaml:
            return b"%s: %s\n" % (key, _bytes(self._in_yaml[value]))
        return self._pattern.sub(lambda found: self._raw[found[0]], line)


def _bytes(path: str) -> bytes:
    return path.encode(errors="surrogateescape")
