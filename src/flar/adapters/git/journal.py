"""What both sides looked like when they were last compared: tables, saved as a log of changes."""

import json
import os
from collections import defaultdict
from typing import Any

from flar.adapters.linux.safefs import ROOT

_MIN_COMPACTED = 1 << 16


class Journal:
    """Its user holds the project's git lock from `load` to `save`."""

    def __init__(self, path: str) -> None:
        """Without a `path` it is only in memory."""
        self._path = path
        self._tables: dict[str, dict[str, Any]] = defaultdict(dict)
        self._unsaved: dict[str, dict[str, Any]] = defaultdict(dict)
        self._header = b""
        self._offset = self._compacted = 0

    def __getitem__(self, table: str) -> dict[str, Any]:
        """For reading only."""
        return self._tables[table]

    def set(self, table: str, key: str, value: Any) -> None:
        """None removes the key."""
        if self._tables[table].get(key) != value:
            self._unsaved[table][key] = value
            self._apply({table: {key: value}})

    def forget(self, prefix: str, keep: tuple[str, ...] = ()) -> None:
        for name, table in self._tables.items():
            if name not in keep:
                for key in [key for key in table if key.startswith(prefix)]:
                    self.set(name, key, None)

    def load(self) -> None:
        """Takes in what other processes have saved. A line that a kill cut short is dropped."""
        try:
            file = open(self._path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            return
        with file:
            if (header := file.readline()) != self._header:
                self._tables.clear()
                self._header, self._offset, self._compacted = header, len(header), 0
            file.seek(self._offset)
            for line in file:
                try:
                    changes = json.loads(line) if line.endswith(b"\n") else None
                except ValueError:
                    changes = None
                if changes is None:
                    break
                self._apply(changes)
                self._offset += len(line)
                self._compacted = self._compacted or self._offset
        self._apply(self._unsaved)

    def save(self) -> None:
        if not self._unsaved or not self._path:
            return
        if not self._compacted or self._offset > 2 * self._compacted + _MIN_COMPACTED:
            header, line = f"{os.urandom(8).hex()}\n".encode(), _line(self._tables)
            ROOT.write(self._path, header + line)
            self._header = header
            self._offset = self._compacted = len(header) + len(line)
        else:
            line = _line(self._unsaved)
            with open(self._path, "r+b") as file:
                file.truncate(self._offset)
                file.seek(self._offset)
                file.write(line)
            self._offset += len(line)
        self._unsaved.clear()

    def _apply(self, changes: dict[str, dict[str, Any]]) -> None:
        for name, changed in changes.items():
            table = self._tables[name]
            table.update(changed)
            for key in [key for key, value in changed.items() if value is None]:
                del table[key]


def _line(tables: dict[str, dict[str, Any]]) -> bytes:
    return json.dumps(tables, separators=(",", ":")).encode() + b"\n"
