"""Logins for remote servers, of an agent that looks in the keyring first and then in a file.

Inside, the host's are all in the keyring. So its files stay the sandbox's own, for logins that are
made there, and need no link, which Codex would refuse to write through.
"""

import hashlib
import json
from collections.abc import Iterator

from flar.adapters.credentials.keyring.reader import KeyringReader
from flar.adapters.home.host_file import HostFile
from flar.adapters.home.settings import AgentFiles
from flar.adapters.host.view import expand
from flar.adapters.parsing import formats
from flar.domain import documents
from flar.domain.agent import HomeFile, ServerItems
from flar.domain.documents import Document
from flar.domain.errors import KeyringError, NoKeyringError, NoSuchItemError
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
        self.clients: list[HomeFile] = []
        """The registrations that go with the logins. An agent needs one to refresh by itself."""
        self._names: dict[str, str] = {}
        """By label, the user name of each source that is one whole item."""
        store = files.strings(rules.store)
        self._wanted = dict(self._registered() if rules.clients else self._digested())
        """The user names whose login is not found yet, each with what is known beside it."""
        if self._wanted and "file" not in store:
            self._add_from_keyring(keyring, steps)
        if "keyring" not in store:
            self._add_from_files()
        if self.sources and rules.store:
            files.force({rules.store: "auto"})

    def secrets(self, masking: Masking) -> Iterator[Secret]:
        for source in self.sources:
            document = masking.applied(source.label, source.document)
            own = self._names.get(source.label)
            for name, login in ({own: document} if own else document).items():
                value = formats.dump(self._as_item(login, is_item=bool(own)), "json")
                yield Secret({**self._rules.item, "username": name}, value, name)

    def _add_from_keyring(self, keyring: KeyringReader, steps: list[Step]) -> None:
        items = [{**self._rules.item, "username": name} for name in self._wanted]
        try:
            found = keyring.read_or_unlock(steps, items)
        except (NoKeyringError, NoSuchItemError):
            return  # The agent then reads the file too.
        except KeyringError as error:
            self.notices.append(f"{error}, so MCP servers may lack their logins.")
            return
        for secret in found:
            name, path = secret.attributes["username"], self._path(self._rules.file)
            if login := formats.parse_untrusted(secret.value, "json"):
                label = f"keyring item {name}"
                self._add(name, Source(label, login, _ITEM, "", path, secret.attributes))

    def _add_from_files(self) -> None:
        file = self._rules.file
        if "*" in file:
            for name in list(self._wanted):
                label = file.replace("*", name)
                if login := self._read(self._path(label)):
                    self._add(name, Source(label, login, _ITEM, path=self._path(label)))
            return
        entries = HostFile(HomeFile(file, "json"), self._path(file), self._files.context).document
        if ours := {n: entries[n] for n in self._wanted if isinstance(entries.get(n), dict)}:
            self.sources.append(Source(file, ours, path=self._path(file)))

    def _add(self, name: str, source: Source) -> None:
        if (beside := self._wanted.pop(name, None)) is not None:
            self._names[source.label] = name
            if self._rules.clients:
                path = self._rules.clients.partition(":")[0].replace("*", name)
                self.clients.append(
                    HomeFile(path, "json", is_in_own_folder=True, is_for_servers=True)
                )
            self.sources.append(source._replace(document=source.document | beside, beside=beside))

    def _path(self, file: str) -> str:
        return f"{self._files.context.home}/{file}"

    def _read(self, path: str) -> Document:
        """Empty if it is damaged, which costs the agent only that one login."""
        raw = HostFile(HomeFile(path), path, self._files.context).raw
        return formats.parse_untrusted(raw, "json") or {}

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

    def _registered(self) -> Iterator[tuple[str, Document]]:
        pattern, _, field = self._rules.clients.partition(":")
        start, _, end = pattern.partition("*")
        context, urls = self._files.context, self._files.strings(self._rules.urls)
        for path in expand(pattern, context.home, context.host.home):
            client = self._read(path)
            if any(url in urls for url in documents.strings(client, field)):
                yield path.removeprefix(self._path(start)).removesuffix(end), {"client": client}

    def _digested(self) -> Iterator[tuple[str, Document]]:
        for copy, path in self._files.named(self._rules.urls):
            for keys in documents.keys_of(copy.on_host.document, path):
                url = json.dumps(
                    documents.at(copy.on_host.document, keys), ensure_ascii=False, default=str
                )
                digest = hashlib.sha256(self._rules.digest.replace("{url}", url).encode())
                yield f"{keys[-2]}|{digest.hexdigest()[:16]}", {}
