"""Logins for remote servers, of an agent that looks in the keyring first and then in a file.

Inside, the host's are all in the keyring. So that file stays the sandbox's own, for logins that are
made there, and needs no link, which Codex would refuse to write through.
"""

import hashlib
import json
from collections.abc import Iterator

from flar.adapters.credentials.keyring.reader import KeyringReader
from flar.adapters.home.host_file import HostFile
from flar.adapters.home.settings import AgentFiles
from flar.adapters.parsing import formats
from flar.domain import documents
from flar.domain.agent import HomeFile, ServerItems
from flar.domain.documents import Document
from flar.domain.errors import KeyringError, KeyringLockedError
from flar.domain.masking import Masking, Source
from flar.domain.plan import Secret, Step

_ITEM = "server item"


class ServerLogins:
    def __init__(
        self, rules: ServerItems, files: AgentFiles, keyring: KeyringReader, steps: list[Step]
    ) -> None:
        self._rules, self._files = rules, files
        self.sources: list[Source] = []
        self.notices: list[str] = []
        store, names = files.strings(rules.store), list(dict.fromkeys(self._user_names()))
        path = f"{files.context.home}/{rules.file}"
        items = [{**rules.item, "username": name} for name in names]
        try:
            found = keyring.read_or_unlock(steps, items) if items and "file" not in store else ()
        except KeyringLockedError:
            self.notices.append("the keyring is locked, so MCP servers lack their logins.")
            found = ()
        except KeyringError:
            found = ()  # There is no keyring, or no such item. The agent then reads the file too.
        for secret in found:
            if login := formats.parse_untrusted(secret.value, "json"):
                name = secret.attributes["username"]
                label = f"keyring item {name}"
                self.sources.append(Source(label, login, _ITEM, "", path, secret.attributes))
                names.remove(name)
        if "keyring" not in store:
            entries = HostFile(HomeFile(rules.file, "json"), path, files.context).document
            if ours := {n: entries[n] for n in names if isinstance(entries.get(n), dict)}:
                self.sources.append(Source(rules.file, ours, path=path))
        if self.sources:
            files.force({rules.store: "auto"})

    def secrets(self, masking: Masking) -> Iterator[Secret]:
        for source in self.sources:
            document = masking.applied(source.label, source.document)
            logins = {source.item["username"]: document} if source.item else document
            for name, login in logins.items():
                value = formats.dump(self._as_item(login, is_item=bool(source.item)), "json")
                yield Secret({**self._rules.item, "username": name}, value, name)

    def _as_item(self, login: Document, is_item: bool) -> Document:
        item: Document = {}
        for path, fixed in self._rules.fixed.items():
            documents.assign(item, path, fixed)
        for path, in_file in self._rules.fields.items():
            for value in documents.select(login, path if is_item else in_file):
                documents.assign(
                    item, path, " ".join(map(str, value)) if isinstance(value, list) else value
                )
        return item

    def _user_names(self) -> Iterator[str]:
        for copy, path in self._files.named(self._rules.urls):
            for keys in documents.keys_of(copy.on_host.document, path):
                url = json.dumps(
                    documents.at(copy.on_host.document, keys), ensure_ascii=False, default=str
                )
                digest = hashlib.sha256(self._rules.digest.replace("{url}", url).encode())
                yield f"{keys[-2]}|{digest.hexdigest()[:16]}"
