"""One file of an agent's login or settings, from the host into a run and back.

The copy lives in the sandbox's memory. In the agent's home, which is the store, there is only a
link to it. An agent that saves by rename replaces that link; `settle` puts it back.
"""

import os
import time
from contextlib import suppress
from typing import Any

from flar.adapters import formats
from flar.adapters.history.store import FolderStore
from flar.adapters.safefs import ROOT, Tree, trace
from flar.domain import documents, homefiles
from flar.domain.agent import HomeFile
from flar.domain.documents import Document
from flar.domain.errors import UsageError
from flar.domain.paths import within
from flar.domain.plan import PrivateFile, private_folder
from flar.domain.workspace import Host, Workspace


class Copy:
    def __init__(
        self,
        file: HomeFile,
        path: str,
        home: str,
        store: FolderStore,
        host: Host,
        workspace: Workspace,
    ) -> None:
        """`path` is where the agent looks; `home` is the real path of the agent's home."""
        self.file, self._path, self._home = file, path, home
        self._store, self._host, self._workspace = store, host, workspace
        self._in_store = within(path, home)
        self.name = os.path.relpath(path, home if self._in_store else host.home)
        self.private = f"{private_folder(host.home)}/{self.name}" if self._in_store else path
        self.forced: dict[str, Any] = dict(file.force)
        self.original = self._read_original()
        self._is_lent = self.original is not None
        self.given: bytes | None = None
        self._kept = f"kept/{self.name}"

    def host_document(self) -> Document:
        """What the user wrote. Nothing that a sandbox wrote is in it."""
        if self.original is None or self.file.format == "raw":
            return {}
        try:
            return formats.parse(self.original, self.file.format)
        except ValueError as error:
            raise UsageError(f"{self._path}: {error}. Fix or remove the file.") from None

    def is_present(self) -> bool:
        return self.original is not None or self._store.read(self._kept) is not None

    def lend(self, why: str) -> list[PrivateFile]:
        self.given = self._content()
        return [] if self.given is None else [PrivateFile(self.private, self.given, why)]

    def recover(self, was_lent: bool) -> None:
        """Take in what a run that is still live, or was killed, saved over the link."""
        saved = self._saved_in_store()
        if saved is not None and (self.original is not None or not was_lent):
            self._keep(saved)

    def relink(self) -> None:
        if not self._in_store:
            return
        with ROOT.sub(self._store.home) as home:
            if home.kind(self.name) != "link" or home.link_text(self.name) != self.private:
                if home.kind(self.name) != "file":
                    home.clear(self.name, "link")
                home.link(self.name, self.private)
            folder, name = os.path.split(self.name)
            for backup in list(home.glob(f"{name}*.ba[ck]*", folder)):
                home.remove(backup)

    def sync(self, sandbox_home: Tree) -> None:
        """For a login. Refresh tokens are single-use, so both sides need the newest at once."""
        current, inside = self._read_original(), self._inside(sandbox_home)
        if current != self.original:
            self.original = current
            if current is not None:
                self._is_lent = True
                self._give(sandbox_home, current)
        elif inside == self.given:
            if not self._is_lent and (kept := self._store.read(self._kept)) not in (None, inside):
                self._give(sandbox_home, kept or b"")
        elif not self._is_lent:
            self._store.write(self._kept, inside)
            self.given = inside
        elif self.file.rotates:
            self._hand_back(inside)

    def settle(self, sandbox_home: Tree) -> None:
        inside = self._inside(sandbox_home)
        if inside is not None and inside != self.given:
            self._keep(inside)

    def _read_original(self) -> bytes | None:
        links, real = trace(self._path)
        if self._workspace.chooses(links, real) or not os.path.isfile(real):
            return None
        try:
            return ROOT.read(real, formats.MAX_DOCUMENT)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UsageError(f"cannot read {self._path}: {error.strerror}.") from None

    def _content(self) -> bytes | None:
        file, kept = self.file, self._store.read(self._kept)
        has_rules = file.only or file.drop or file.by_project or file.answers or self.forced
        if file.format == "raw" or not has_rules or (self.original is None and not self.forced):
            return kept if self.original is None else self.original
        document = formats.parse_or_none(kept, file.format) or {}
        if self.original is not None:
            host = homefiles.scoped(self.host_document(), file, self._workspace, self._home)
            document = documents.fill(host, documents.pick(document, file.answers))
        for path, value in self.forced.items():
            documents.assign(document, path, value)
        return formats.dump(document, file.format)

    def _saved_in_store(self) -> bytes | None:
        path = f"{self._store.home}/{self.name}"
        return ROOT.read_or_none(path, formats.MAX_DOCUMENT) if self._in_store else None

    def _inside(self, sandbox_home: Tree) -> bytes | None:
        if self._in_store and ROOT.kind(f"{self._store.home}/{self.name}") != "link":
            return self._saved_in_store()
        path = os.path.relpath(self.private, self._host.home)
        return sandbox_home.read_or_none(path, formats.MAX_DOCUMENT)

    def _give(self, sandbox_home: Tree, content: bytes) -> None:
        with suppress(OSError):
            sandbox_home.write(os.path.relpath(self.private, self._host.home), content)
            self.relink()
            self.given = content

    def _keep(self, inside: bytes) -> None:
        """A file that the host lacks is kept whole; of one that it has, only the answers."""
        if self.original is None:
            if self.forced and (whole := formats.parse_or_none(inside, self.file.format)):
                # What one run forces must not carry over into a run that does not.
                documents.drop(whole, self.forced)
                inside = formats.dump(whole, self.file.format)
            self._store.write(self._kept, inside)
        elif self.file.answers and (document := formats.parse_or_none(inside, self.file.format)):
            earlier = formats.parse_or_none(self._store.read(self._kept), self.file.format) or {}
            answers = homefiles.answered(document, self.host_document(), self.file)
            answers = documents.fill(answers, documents.pick(earlier, self.file.answers))
            self._store.write(
                self._kept, formats.dump(answers, self.file.format) if answers else None
            )

    def _hand_back(self, inside: bytes | None) -> None:
        document = formats.parse_or_none(inside, self.file.format)
        original = formats.parse_or_none(self.original, self.file.format)
        if document and original:
            if updated := homefiles.rotated(document, original, self.file, time.time()):
                content = formats.dump(updated, self.file.format)
                ROOT.write(trace(self._path)[1], content)
                self.original, self.given = content, inside
