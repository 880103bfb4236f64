"""The host's own copy of one login or settings file. flar only reads it here."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.parsing import formats
from flar.domain import homefiles
from flar.domain.agent import HomeFile
from flar.domain.documents import Document
from flar.domain.errors import UsageError
from flar.domain.workspace import Host, Workspace


class HomeContext(NamedTuple):
    """What all the files of one agent share during a run."""

    host: Host
    workspace: Workspace
    home: str
    """The real path of the agent's home."""
    extensions: tuple[str, ...]
    """The user's own folders. A setting may name these without naming another project."""
    granted: tuple[str, ...]
    """What --ro and --rw add."""
    look_up: Callable[[str], list[Any]]
    with_variables: Callable[[str], str]


def as_table(raw: bytes, rules: HomeFile) -> bytes:
    """Raises ValueError for a file that should be a list, and is not."""
    if not rules.keyed_by:
        return raw
    from flar.adapters.credentials.keyed_lists import to_table

    return to_table(raw, rules.keyed_by)


class HostFile:
    def __init__(self, rules: HomeFile, path: str, context: HomeContext) -> None:
        self.path, self._rules, self._context = path, rules, context
        self.raw = self._read_when_free()
        """None if the host has no such file."""

    def reload(self) -> bool:
        """Whether it has changed. Raises BlockingIOError while a refresh rewrites it."""
        raw = self._read()
        if raw == self.raw:
            return False
        self.raw = raw
        vars(self).pop("_parsed", None)
        return True

    @property
    def document(self) -> Document:
        """What the user wrote, less other projects' entries. Nothing in it is a sandbox's."""
        return self._parsed[0]

    @property
    def text(self) -> bytes:
        """The same, for a file of no known format."""
        text, rules = self.raw or b"", self._rules
        if rules.drop_text:
            text = re.sub(rules.drop_text.encode(), b"", text)
        return homefiles.split_network_lines(text)[0] if rules.environment else text

    @property
    def network_variables(self) -> dict[str, str]:
        """The proxies and CA certificates that the file sets."""
        if self.raw and self._rules.environment == "*":
            return homefiles.split_network_lines(self.raw)[1]
        return self._parsed[1] if self._rules.environment else {}

    @cached_property
    def _parsed(self) -> tuple[Document, dict[str, str]]:
        rules, context = self._rules, self._context
        if self.raw is None or rules.format == "raw":
            return {}, {}
        try:
            document = formats.parse(as_table(self.raw, rules), rules.format)
        except ValueError as error:
            raise UsageError(f"{self.path}: {error}. Fix or remove the file.") from None
        variables = {}
        if rules.environment:
            variables = homefiles.take_network_variables(document, rules.environment)
        own_folders = (context.home, *context.extensions, *context.granted)
        document = homefiles.scoped(
            document, rules, context.workspace, own_folders, context.host.home
        )
        if rules.listed.by:
            lists = [value for setting in rules.listed.by for value in context.look_up(setting)]
            homefiles.keep_listed(document, rules.listed, lists)
            if rules.listed.url:
                homefiles.keep_same_servers(document, rules.listed, lists, context.with_variables)
        return document, variables

    def _read_when_free(self) -> bytes | None:
        while True:
            # Another run's refresh holds a lease, which the kernel ends within 45 seconds.
            with suppress(BlockingIOError):
                return self._read()
            time.sleep(0.02)

    def _read(self) -> bytes | None:
        links, real = resolve_links(self.path)
        if self._context.workspace.chooses(links, real) or not os.path.isfile(real):
            return None
        try:
            return ROOT.read_or_none(real, formats.MAX_DOCUMENT)
        except BlockingIOError:
            raise
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}.") from None
