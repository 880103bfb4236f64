"""Config files. The private one is the host's without credentials, plus the sandbox's settings."""

import hashlib
import os

from flar.adapters.git.client import MAX_CONFIG
from flar.adapters.git.configfile import edited
from flar.adapters.git.gitdir import UNREADABLE, BusyError
from flar.adapters.git.scratch import RejectedError
from flar.adapters.git.sync.context import Context
from flar.adapters.grants.provenance import mark_urls
from flar.domain import gitsettings
from flar.domain.gitconfig import Entry, is_include, is_personal, render
from flar.domain.gitlayout import named
from flar.domain.gitsettings import MASKING, HostConfig, Values, by_key
from flar.domain.paths import within, within_any

_VERSION = "core.repositoryformatversion"


class ConfigSync:
    def __init__(self, context: Context, name: str, is_masking: bool) -> None:
        self._context, self._journal, self._name = context, context.journal, name
        self._is_masking = is_masking
        self._is_lifted = f"{context.repository.gitdir}/{name}" in context.conditions.lifted
        self._own: Values = dict(self._journal["own settings"].get(name, {}))

    def run(self) -> None:
        context, name = self._context, self._name
        made_for = [self._is_masking, *context.conditions.writable]
        if not (name in context.changes.all or context.has_new(name, made_for)):
            return
        if context.is_withheld(name) and context.private.tree.kind(name):
            return
        try:
            on_host = context.host.read(name, MAX_CONFIG)
        except UNREADABLE:
            on_host = None
        entries = context.mirror.git.entries(on_host or b"")
        if entries is None and name in self._journal["config"]:
            # The user is in the middle of editing it.
            context.changes.postpone(name)
            return
        host, (inside, private) = entries or [], self._read_private()
        visible = by_key(self._for_the_sandbox(host))
        base = self._journal["config"].get(name, {"host": visible, "private": {}})
        own, fresh, lost = gitsettings.merge(
            (base["host"], base["private"]),
            visible,
            base["private"] if private is None else private,
            self._own,
        )
        if lost:
            context.tell(
                f"{named(lost)} was set both in the sandbox and on the host. The host's stays."
            )
        try:
            if own and context.conditions.publishes:
                host = self._publish(on_host, host, own, fresh)
        except BusyError as error:
            context.changes.postpone(name, locked=str(error))
            return
        shown = self._for_the_sandbox(host)
        self._record(own, by_key(shown), private or {})
        if self._bring_in(inside, private, shown, own):
            self._journal.set("made for", name, made_for)

    def _read_private(self) -> tuple[bytes | None, Values | None]:
        """No values if the file is damaged."""
        private = self._context.private
        try:
            raw = private.read(self._name, MAX_CONFIG)
        except UNREADABLE:
            private.tree.remove(self._name)
            return None, None
        entries = None if raw is None else self._context.mirror.git.entries(raw)
        if entries is None or (self._name == "config" and _VERSION not in dict(entries)):
            return raw, None
        return raw, by_key(entries)

    def _for_the_sandbox(self, entries: list[Entry]) -> list[Entry]:
        context = self._context
        folder = os.path.dirname(f"{context.repository.gitdir}/{self._name}")

        def place(value: str) -> str:
            return os.path.normpath(context.mirror.git.place(folder, value))

        def is_visible(value: str) -> bool:
            is_in_gitdir = within(place(value), context.repository.gitdir)
            return within_any(place(value), context.conditions.writable) and not is_in_gitdir

        flat = []
        for key, value in entries:
            flat.append((key, value))
            # A file beside the config is not there inside, so its settings take its place.
            if key == "include.path" and within(place(value), context.repository.gitdir):
                included = context.host_config(place(value)[len(context.repository.gitdir) :])
                flat += [entry for entry in included if not is_include(entry[0])]
            elif key == "include.path" and not is_visible(value):
                outside = context.mirror.git.entries_in(place(value))
                flat += [entry for entry in outside if is_personal(*entry)]
        shown = gitsettings.for_the_sandbox(flat, is_visible)
        is_complete = self._name != "config" or _VERSION in dict(shown)
        return shown if is_complete else [(_VERSION, "0"), *shown]

    def _publish(
        self, raw: bytes | None, host: list[Entry], own: Values, fresh: set[str]
    ) -> list[Entry]:
        """Takes what the host gets out of `own`."""
        context, values = self._context, by_key(host)
        urls = gitsettings.url_settings(by_key(context.mirror.git.user_config.entries))
        urls |= self._journal["removed urls"]
        urls |= gitsettings.url_settings(by_key(context.host_config()) | values)
        for folder in ("remotes", "branches"):
            urls |= {f"remote.{name}.url": ["?"] for name, _ in context.host.tree.entries(folder)}
        allowed = gitsettings.publishable(own, HostConfig(values, urls))
        if self._is_lifted:
            allowed |= {key: own[key] for key in own if key in fresh}
        elif not context.conditions.is_final:
            for key in [k for k, each in allowed.items() if gitsettings.removes_a_remote(k, each)]:
                del allowed[key]
                context.changes.postpone(self._name)
        if not allowed:
            return host
        try:
            content = edited(context.scratch, raw or b"", allowed)
        except RejectedError:
            return host
        context.require_intact()
        for key in gitsettings.url_settings(allowed).keys() & values.keys():
            self._journal.set("removed urls", key, None if allowed[key] else values[key])
        self._journal.save()
        added = [(key, value) for key, each in allowed.items() for value in each]
        mark_urls(context.host.tree, added, host)
        context.host.swap(self._name, raw, content)
        for key in allowed:
            del own[key]
        return context.mirror.git.entries(content) or []

    def _bring_in(
        self, raw: bytes | None, private: Values | None, shown: list[Entry], own: Values
    ) -> bool:
        wanted = gitsettings.overlaid(shown, own)
        if self._is_masking:
            keys = (
                MASKING.keys() if self._name == "config" else dict(wanted).keys() & MASKING.keys()
            )
            wanted = gitsettings.overlaid(wanted, {key: MASKING[key] for key in keys})
        if by_key(wanted) != (private or {}) or (private is None and raw is not None):
            try:
                self._context.private.tree.clear(self._name, "file")
                self._context.private.swap(self._name, raw, render(wanted))
            except BusyError:
                self._journal.set("made for", self._name, None)
                self._context.changes.postpone(self._name)
                return False
        self._record(own, by_key(shown), by_key(wanted))
        return True

    def _record(self, own: Values, host: Values, private: Values) -> None:
        self._journal.set("config", self._name, {"host": host, "private": private})
        self._journal.set("own settings", self._name, own or None)
        for key in self._own.keys() | own.keys():
            is_lacking = key in own and gitsettings.is_worth_naming(key)
            digest = hashlib.sha256(repr(own.get(key)).encode()).hexdigest()[:8]
            self._journal.set("lacking", f"the setting {key}", digest if is_lacking else None)
