"""A run's private copies of an agent's login and settings files.

A copy lives in the sandbox's memory. The agent's home, which is on disk in the store, holds only a
symlink to it. An agent that saves by rename replaces that link, and `relink` puts it back.
These classes observe and apply; `domain.reconcile` decides.
"""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from flar.adapters.home.host_file import HomeContext, HostFile, as_table
from flar.adapters.home.kept import KeptFiles
from flar.adapters.linux.safefs import ROOT, RefusedFileError, Tree, resolve_links
from flar.adapters.parsing import formats
from flar.domain import documents, reconcile
from flar.domain.agent import HomeFile, Profile, RefreshRules
from flar.domain.documents import Document
from flar.domain.homefiles import LOGIN_FILE, SETTINGS_FILE
from flar.domain.paths import within
from flar.domain.plan import PrivateFile, private_folder

if TYPE_CHECKING:
    from flar.domain.layers import Layer

_TEXT = "text"
_BACKUPS = (".bak", ".bac", ".orig")
Changes = dict[str, bytes | None]
"""New contents for the store's records, by name."""


class Masking(Protocol):
    def document(self, copy: "PrivateCopy") -> Document: ...

    def text(self, copy: "PrivateCopy") -> bytes: ...

    def update(self) -> None: ...


class PrivateCopy:
    """What a login file and a settings file have in common."""

    why = ""

    def __init__(self, rules: HomeFile, path: str, context: HomeContext, kept: KeptFiles) -> None:
        """`path` is where the agent looks inside."""
        host = context.host
        self.rules, self._kept, self._store = rules, kept, kept.store
        self._in_store = within(path, context.home) and not rules.is_in_own_folder
        self.name = os.path.relpath(path, context.home if self._in_store else host.home)
        self.called = rules.called or self.name
        self._private = f"{private_folder(host.home)}/{self.name}" if self._in_store else path
        self.folder_inside = (
            host.home if within(self._private, host.home) else os.path.dirname(path)
        )
        self.path_inside = os.path.relpath(self._private, self.folder_inside)
        self.link = f"{self._store.home}/{self.name}" if self._in_store else self._store.home
        """Where the symlink is. A file outside the store has none."""
        folder = host.environ.get(rules.folder_variable)
        source = os.path.join(host.cwd, folder, self.name) if folder else path
        self.on_host = HostFile(rules, source, context)
        self.forced: dict[str, Any] = dict(rules.force)
        self.masks: Masking
        """Set before the copy is planned. All that the host's file gives passes through it."""
        self.mask_kept: Callable[[bytes], bytes] = bytes
        """The same, for what the store gives. Until then, that is only asked whether it exists."""
        self.given: bytes | None = None
        self.handed_in: bytes | None = None
        """What flar itself has last put in. `given` also follows what was kept from inside."""
        self.is_scrubbed = False
        self._is_linked = False

    @property
    def is_by_access(self) -> bool:
        """Whether the file can make the agent run a command."""
        return True

    def is_saved_in_home(self, profile: Profile) -> bool:
        """Whether the agent, saving by rename, would put it where the project's other runs look."""
        return self._in_store and self.rules.folder_variable not in profile.environment

    def planned(self) -> PrivateFile | None:
        self.given = self.handed_in = self.content()
        if self.given is None:
            return None
        return PrivateFile(self._private, self.given, self.why, keyed_by=self.rules.keyed_by)

    def exists(self) -> bool:
        return self.on_host.raw is not None or self.content() is not None

    def content(self) -> bytes | None:
        """What the agent gets, with what `recover` will keep. Changes nothing."""
        rules, pending = self.rules, self._leftover()
        if self.on_host.raw is not None:
            masked = self._with_layer(self._host_document())
            if rules.format == "raw":
                return str(masked[_TEXT]).encode(errors="surrogateescape")
            is_changed = rules.is_filtered or self.forced or self.is_scrubbed
            if masked is self.on_host.document and not is_changed:
                return self.on_host.raw
        answers = documents.pick(self._parse(self._read(self._shared, pending)), rules.answers)
        if self.on_host.raw is not None:
            document = documents.fill(masked, answers)
        else:
            name = self._kept.to_read(self.name) if self.is_by_access else self._shared
            whole = self._read(name, pending)
            document = self._parse(whole)
            if documents.pick(document, rules.answers) != answers:
                document = documents.fill(reconcile.without(document, rules.answers), answers)
            elif not self.forced:
                return whole
        return self._dump(reconcile.with_forced(document, self.forced))

    def kept_document(self) -> Document:
        """What was kept from inside: the whole file or, if the host has it, the answers."""
        if self.on_host.raw is None:
            return self._parse(self.content())
        return documents.pick(self._parse(self._store.read(self._shared)), self.rules.answers)

    def recover(self) -> None:
        """Keeps what a run that is still live, or was killed, saved over the link."""
        self._write(self._leftover())

    def relink(self, home: Tree, is_alone: bool = True) -> None:
        """Some agents fail on a dangling link, so there is none where there is no file.

        But a live run with other access may have a file behind the same link.
        """
        if not self._in_store:
            return
        self._is_linked = self.given is not None or self._is_kept()
        kind = home.kind(self.name)
        self._is_linked |= self.is_by_access and not is_alone and kind == "link"
        if not (kind or self._is_linked):
            return
        if kind not in ("file", "link"):
            home.clear(self.name, "link")
        if not self._is_linked:
            home.unlink(self.name)
        elif kind != "link" or home.link_text(self.name) != self._private:
            home.link(self.name, self._private)

    def mirror(self, sandbox_home: Tree) -> None:
        """Another run may put the link back at any time. It must then lead to the newest state."""
        saved, private = self._saved_over_link(), _read(sandbox_home, self.path_inside)
        if saved is None and self.given is None and private is None:
            saved = self.given = self.handed_in = self.content()
        if saved is not None and saved != private:
            self._write_inside(sandbox_home, saved)

    def _host_document(self) -> Document:
        """A file of no known format counts as one value."""
        if self.rules.format == "raw":
            return {_TEXT: self.masks.text(self).decode(errors="surrogateescape")}
        return self.masks.document(self)

    def _with_layer(self, document: Document) -> Document:
        return document

    @property
    def _shared(self) -> str:
        return self._kept.shared(self.name)

    @property
    def _whole(self) -> str:
        return self._kept.to_write(self.name) if self.is_by_access else self._shared

    def _is_kept(self) -> bool:
        return self._store.read(self._whole) is not None

    def _parse(self, raw: bytes | None) -> Document:
        if raw is None or self.rules.format == "raw":
            return {}
        try:
            return formats.parse_untrusted(as_table(raw, self.rules), self.rules.format) or {}
        except ValueError:
            return {}

    def _dump(self, document: Document) -> bytes:
        if not self.rules.keyed_by:
            return formats.dump(document, self.rules.format)
        from flar.adapters.credentials.keyed_lists import to_list

        return to_list(document, self.rules.keyed_by)

    def _read(self, name: str, pending: Changes) -> bytes | None:
        content = pending[name] if name in pending else self._store.read(name)
        return content and self.mask_kept(content)

    def _write(self, changes: Changes) -> None:
        for name, content in changes.items():
            self._store.write(name, content)

    def _write_inside(self, sandbox_home: Tree, content: bytes) -> None:
        sandbox_home.clear(self.path_inside, "file")
        sandbox_home.write(self.path_inside, content)

    def _saved_over_link(self) -> bytes | None:
        return _read(ROOT, self.link) if self._in_store else None

    def _inside(self, sandbox_home: Tree) -> bytes | None:
        """What the agent has now. It may have replaced or removed the link."""
        kind = ROOT.kind(self.link) if self._in_store else "link"
        if kind == "file":
            self._is_linked = True
            return self._saved_over_link()
        if kind == "link" or not self._is_linked:
            return _read(sandbox_home, self.path_inside)
        return None

    def _leftover(self) -> Changes:
        saved = self._saved_over_link()
        if saved is None:
            return {}
        came_from_host = self.name in self._kept.from_host()
        on_host = self.on_host.raw is not None
        action = reconcile.for_leftover(on_host, came_from_host, self.rules.is_for_servers)
        return self._changes(action, saved)

    def _changes(self, action: reconcile.Action, inside: bytes | None) -> Changes:
        rules = self.rules
        if action == "keep_whole":
            return self._whole_file_changes(inside)
        if action in ("keep_answers", "keep_project_answers") and rules.answers:
            kept, host = self._parse(self._store.read(self._shared)), self.masks.document(self)
            answers = reconcile.with_new_answers(kept, self._parse(inside), host, rules, action)
            if answers:
                return {self._shared: self._dump(answers)}
        return {}

    def _whole_file_changes(self, inside: bytes | None) -> Changes:
        rules, changes = self.rules, Changes()
        document = self._parse(inside) if self.forced or rules.answers else {}
        if document and self.forced:
            # What one run forces must not carry over into a run that does not.
            inside = self._dump(reconcile.without(document, tuple(self.forced)))
        if rules.answers:
            answers = documents.pick(document, rules.answers)
            changes[self._shared] = self._dump(answers) if answers else None
        return changes | {self._whole: inside}


class SettingsFile(PrivateCopy):
    """Copied at the launch, and looked at again when the run has ended."""

    why = SETTINGS_FILE

    def save(self, sandbox_home: Tree) -> None:
        inside = self._inside(sandbox_home)
        action = reconcile.for_settings(
            on_host=self.on_host.raw is not None,
            exists_inside=inside is not None,
            changed_inside=inside != self.given,
        )
        self._write(self._changes(action, inside))
        has_changed = inside != self.given
        document = self._as_document(inside) if has_changed else None
        for path in self.rules.common_answers:
            if document and documents.select(document, path) == [True]:
                self._kept.answer_everywhere(path)
        if self.on_host.raw is not None and (document is not None or self._layer(self._whole)):
            self._save_layer(document)

    def _save_layer(self, inside: Document | None) -> None:
        """Also without a change inside, to drop what the host has overruled."""
        from flar.domain import layers

        stored, given = self._layer(self._whole), self._as_document(self.given) or {}
        versions = (self._host_document(), given, given if inside is None else inside)
        host, before, after = map(self._lasting, versions)
        self._kept.write_layer(self._whole, layers.updated(stored, host, before, after))

    def _with_layer(self, document: Document) -> Document:
        if not (layer := self._layer(self._kept.to_read(self.name))):
            return document
        from flar.domain import layers

        return layers.over(document, layer, self.rules)

    def _layer(self, record: str) -> "Layer":
        """A file that was made inside before the host had one becomes the layer."""
        whole = self._as_document(self._store.read(record)) if record != self._shared else None
        if whole:
            from flar.domain import layers

            return layers.between({}, self._lasting(whole))
        return self._kept.layer(record)

    def _lasting(self, document: Document) -> Document:
        from flar.domain import layers

        return layers.lasting(document, self.rules, tuple(self.forced))

    def _as_document(self, raw: bytes | None) -> Document | None:
        if raw is not None and self.rules.format == "raw":
            return {_TEXT: raw.decode(errors="surrogateescape")}
        # The parser for comments is slow, and most such files have none.
        is_plain = self.rules.format == "jsonc" and formats.parse_untrusted(raw, "json")
        return is_plain or formats.parse_untrusted(raw, self.rules.format)


class LoginFile(PrivateCopy):
    """Follows the host's login while the run lasts. Nothing ever goes the other way."""

    why = LOGIN_FILE

    def __init__(self, rules: HomeFile, path: str, context: HomeContext, kept: KeptFiles) -> None:
        super().__init__(rules, path, context, kept)
        self._came_from_host = self.on_host.raw is not None

    @property
    def is_by_access(self) -> bool:
        return bool(self.rules.environment)

    @property
    def watched_paths(self) -> list[str]:
        """Where it may change outside the sandbox's memory."""
        links, real = resolve_links(self.on_host.path)
        return [*(link for link, _ in links), real, self.link, f"{self._store.path}/{self._whole}"]

    def sync(self, sandbox_home: Tree) -> None:
        inside, changed_on_host = self._inside(sandbox_home), self.on_host.reload()
        if changed_on_host:
            self.masks.update()
        if self.on_host.raw is not None and not self._came_from_host:
            # What a crash leaves of it must not be taken for a login that was made inside.
            self._kept.record_from_host({*self._kept.from_host(), self.name})
            self._came_from_host = True
        name = self._kept.to_read(self.name) if self.is_by_access else self._shared
        state = reconcile.LoginState(
            on_host=self.on_host.raw is not None,
            changed_on_host=changed_on_host,
            came_from_host=self._came_from_host,
            exists_inside=inside is not None,
            changed_inside=inside != self.given,
            changed_in_store=self._read(name, {}) not in (None, inside),
        )
        action = reconcile.for_login(state)
        if action == "copy_in":
            content = self.content() or b""
            self._write_inside(sandbox_home, content)
            self.given = self.handed_in = content
            relink_all([self], self._store.home)
            return
        is_partial = action == "keep_answers"
        if changes := self._changed_logins(inside) if is_partial else self._changes(action, inside):
            self._write(changes)
            self.given = inside

    def _changed_logins(self, inside: bytes | None) -> Changes:
        if not self.rules.answers:
            return {}
        kept, before, now = map(self._parse, (self._store.read(self._shared), self.given, inside))
        host = self.masks.document(self)
        logins = reconcile.with_changed_logins(kept, before, now, host, self.rules)
        return {} if logins is None else {self._shared: self._dump(logins) if logins else None}

    def has_unsaved_change(self, sandbox_home: Tree, rotation: RefreshRules | None) -> bool:
        inside = self._inside(sandbox_home)
        if inside is None or inside == self.given:
            return False
        if self.rules.format == "raw":
            return True
        before, now = self._parse(self.given), self._parse(inside)
        if rotation and rotation.file == self.rules.path:
            return reconcile.differs_beyond_refresh(before, now, rotation)
        return before != now


def relink_all(copies: Sequence[PrivateCopy], path: str, is_alone: bool = True) -> None:
    """In the agent's home. The backups that agents make of these files go too: they hold keys."""
    names: dict[str, tuple[str, ...]] = {}
    with ROOT.sub(path) as home:
        for copy in copies:
            copy.relink(home, is_alone)
            if copy.link != path:
                folder, name = os.path.split(copy.name)
                names[folder] = (*names.get(folder, ()), name)
        for folder, starts in names.items():
            for entry, _ in home.entries(folder):
                rests = (entry[len(start) :] for start in starts if entry.startswith(start))
                if any(mark in rest for rest in rests for mark in _BACKUPS):
                    home.remove(os.path.join(folder, entry))


def _read(tree: Tree, path: str) -> bytes | None:
    """None also for what the sandbox made a link, a FIFO, huge or unreadable: that is no file
    which the agent could use, so there is nothing to keep.
    """
    try:
        return tree.read_or_none(path, formats.MAX_DOCUMENT)
    except (RefusedFileError, PermissionError):
        return None
