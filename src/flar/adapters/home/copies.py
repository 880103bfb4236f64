"""One file of an agent's login or settings, from the host into a run and back.

The copy lives in the sandbox's memory. In the agent's home, which is the store, there is only a
link to it. An agent that saves by rename replaces that link; `relink` puts it back.
"""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

from flar.adapters.linux.safefs import ROOT, Tree, resolve_links
from flar.adapters.parsing import formats
from flar.adapters.state.store import FolderStore
from flar.domain import documents, homefiles, refresh
from flar.domain.agent import HomeFile, RefreshRules
from flar.domain.documents import Document
from flar.domain.errors import UsageError
from flar.domain.paths import within
from flar.domain.plan import PrivateFile, private_folder
from flar.domain.workspace import Host, Workspace


class Place(NamedTuple):
    """What all the files of one loan share."""

    host: Host
    workspace: Workspace
    store: FolderStore
    home: str
    """The real path of the agent's home."""
    extensions: tuple[str, ...]
    """The user's own folders. A setting may name these without naming another project."""
    look_up: Callable[[str], list[Any]]


class Copy:
    def __init__(self, file: HomeFile, path: str, place: Place) -> None:
        """`path` is where the agent looks inside."""
        self.file, self._place, self._store = file, place, place.store
        host = place.host
        self._in_store = within(path, place.home)
        self.name = os.path.relpath(path, place.home if self._in_store else host.home)
        self._private = f"{private_folder(host.home)}/{self.name}" if self._in_store else path
        folder = host.environ.get(file.folder_variable)
        self.source = os.path.join(host.cwd, folder, self.name) if folder else path
        self._kept = f"kept/{self.name}"
        self.forced: dict[str, Any] = dict(file.force)
        self._environ: dict[str, str] = {}
        self._held_back: tuple[RefreshRules, str] | None = None
        self.original = self._read_original(waits=True)
        self._is_lent = self.original is not None
        self._is_linked = False
        self.given: bytes | None = None

    @cached_property
    def host_document(self) -> Document:
        """What the user wrote, less other projects' entries. Nothing in it is a sandbox's."""
        file, place = self.file, self._place
        if self.original is None or file.format == "raw":
            return {}
        try:
            document = formats.parse(self.original, file.format)
        except ValueError as error:
            raise UsageError(f"{self.source}: {error}. Fix or remove the file.") from None
        if file.environment:
            self._environ = homefiles.take_network_variables(document, file.environment)
        document = homefiles.scoped(
            document, file, place.workspace, (place.home, *place.extensions), place.host.home
        )
        if file.listed.by:
            lists = [value for setting in file.listed.by for value in place.look_up(setting)]
            homefiles.keep_listed(document, file.listed, lists)
        return document

    @property
    def environ(self) -> dict[str, str]:
        """The proxies and authorities that the host's file sets."""
        if self.file.environment == "*":
            return homefiles.split_network_lines(self.original or b"")[1]
        return self._environ if self.file.environment and self.host_document is not None else {}

    def hold_back(self, rules: RefreshRules, placeholder: str) -> None:
        self._held_back = rules, placeholder

    def lend(self, why: str) -> list[PrivateFile]:
        self.given = self.content()
        return [] if self.given is None else [PrivateFile(self._private, self.given, why)]

    def content(self) -> bytes | None:
        file, kept = self.file, self._store.read(self._kept)
        if self.original is None and not self.forced:
            return kept
        if self.original is not None and file.format == "raw":
            text = (
                re.sub(file.drop_text.encode(), b"", self.original)
                if file.drop_text
                else self.original
            )
            return homefiles.split_network_lines(text)[0] if file.environment else text
        if self.original is not None and not (file.is_filtered or self.forced or self._held_back):
            return self.original
        document = formats.parse_untrusted(kept, file.format) or {}
        if self.original is not None:
            own = self.host_document
            own = refresh.masked(own, *self._held_back) if self._held_back else own
            document = documents.fill(own, documents.pick(document, file.answers))
        if self.forced:
            document = deepcopy(document)
        for path, value in self.forced.items():
            documents.assign(document, path, value)
        return formats.dump(document, file.format)

    def recover(self, was_lent: bool) -> None:
        """Take in what a run that is still live, or was killed, saved over the link."""
        saved = self._saved_in_store()
        if saved is not None and not was_lent and self.original is None:
            self._keep(saved)
        elif saved is not None and self.original is not None:
            # That run may have been lent a token which the host has dropped since.
            per_project = [a for a in self.file.answers if a.startswith(self.file.by_project)]
            self._keep_answers(saved, per_project)

    def relink(self) -> None:
        """Some agents fail on a link that leads nowhere, so with nothing to lend there is none."""
        if not self._in_store:
            return
        self._is_linked = self.given is not None or self._store.read(self._kept) is not None
        with ROOT.sub(self._store.home) as home:
            if home.kind(self.name) not in ("file", "link"):
                home.clear(self.name, "link")
            if not self._is_linked:
                home.unlink(self.name)
            elif home.kind(self.name) != "link" or home.link_text(self.name) != self._private:
                home.link(self.name, self._private)
            folder, name = os.path.split(self.name)
            for backup in list(home.glob(f"{name}*.ba[ck]*", folder)):
                home.remove(backup)

    def mirror(self, sandbox_home: Tree) -> None:
        """Another run may put the link back at any time. It must then lead to the newest state."""
        saved = self._saved_in_store()
        if saved is None and self.given is None and self._read_private(sandbox_home) is None:
            saved = self.given = self.content()
        if saved is not None and saved != self._read_private(sandbox_home):
            sandbox_home.write(self.place_inside, saved)

    def sync_login(self, sandbox_home: Tree) -> None:
        """A new login on the host goes in at once. Nothing ever goes the other way."""
        current, inside = self._read_original(), self._inside(sandbox_home)
        if current != self.original:
            self._set_original(current)
            if current is not None:
                self._is_lent = True
                self._give(sandbox_home)
        elif inside == self.given:
            if not self._is_lent and self._store.read(self._kept) not in (None, inside):
                self._give(sandbox_home)
        elif not self._is_lent:
            self._store.write(self._kept, inside)
            self.given = inside
        elif inside is not None and current is not None and self.file.format != "raw":
            if self._keep_answers(inside, self.file.answers):
                self.given = inside

    def has_unsaved_change(self, sandbox_home: Tree) -> bool:
        inside = self._inside(sandbox_home)
        if inside is None or inside == self.given or self.file.format == "raw":
            return inside not in (None, self.given)
        before, now = (
            formats.parse_untrusted(raw, self.file.format) for raw in (self.given, inside)
        )
        if self._held_back and before and now:
            rules, placeholder = self._held_back
            if refresh.token(now, rules, rules.field) == placeholder:
                # That is a refresh, and the host has it already.
                renewed = [path.partition(".")[0] for path in (*rules.tokens.values(), rules.stamp)]
                before, now = (
                    {k: v for k, v in d.items() if k not in renewed} for d in (before, now)
                )
        return bool(before != now and (before or now))

    @property
    def places(self) -> list[str]:
        """Where it may change on the host's side: the original, the link, and what is kept."""
        links, real = resolve_links(self.source)
        ours = [f"{self._store.home}/{self.name}", f"{self._store.path}/{self._kept}"]
        return [*(link for link, _ in links), real, *ours]

    @property
    def place_inside(self) -> str:
        return os.path.relpath(self._private, self._place.host.home)

    def settle_settings(self, sandbox_home: Tree) -> None:
        inside = self._inside(sandbox_home)
        if inside is not None and inside != self.given:
            self._keep(inside)

    def _set_original(self, content: bytes | None) -> None:
        self.original = content
        vars(self).pop("host_document", None)

    def _read_original(self, waits: bool = False) -> bytes | None:
        links, real = resolve_links(self.source)
        if self._place.workspace.chooses(links, real) or not os.path.isfile(real):
            return None
        try:
            while waits:
                # Another run's refresh holds a lease, which the kernel ends within 45 seconds.
                with suppress(BlockingIOError):
                    return ROOT.read(real, formats.MAX_DOCUMENT)
                time.sleep(0.02)
            return ROOT.read(real, formats.MAX_DOCUMENT)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UsageError(f"cannot read {self.source}: {error.strerror}.") from None

    def _saved_in_store(self) -> bytes | None:
        path = f"{self._store.home}/{self.name}"
        return ROOT.read_or_none(path, formats.MAX_DOCUMENT) if self._in_store else None

    def _read_private(self, sandbox_home: Tree) -> bytes | None:
        return sandbox_home.read_or_none(self.place_inside, formats.MAX_DOCUMENT)

    def _inside(self, sandbox_home: Tree) -> bytes | None:
        """What the agent has now. It may have replaced or removed the link."""
        kind = ROOT.kind(f"{self._store.home}/{self.name}") if self._in_store else "link"
        if kind == "file":
            self._is_linked = True
            return self._saved_in_store()
        return self._read_private(sandbox_home) if kind == "link" or not self._is_linked else None

    def _give(self, sandbox_home: Tree) -> None:
        content = self.content() or b""
        sandbox_home.write(self.place_inside, content)
        self.given = content
        self.relink()

    def _keep(self, inside: bytes) -> None:
        """A file that the host lacks is kept whole; of one that it has, only the answers."""
        if self.original is not None:
            self._keep_answers(inside, self.file.answers)
            return
        if self.forced and (whole := formats.parse_untrusted(inside, self.file.format)):
            # What one run forces must not carry over into a run that does not.
            documents.drop(whole, self.forced)
            inside = formats.dump(whole, self.file.format)
        self._store.write(self._kept, inside)

    def _keep_answers(self, inside: bytes, wanted: Sequence[str]) -> bool:
        format = self.file.format
        document = formats.parse_untrusted(inside, format) if wanted else None
        answers = documents.beyond(documents.pick(document or {}, wanted), self.host_document)
        if answers:
            earlier = formats.parse_untrusted(self._store.read(self._kept), format) or {}
            merged = documents.fill(answers, documents.pick(earlier, self.file.answers))
            self._store.write(self._kept, formats.dump(merged, format))
        return bool(answers)
