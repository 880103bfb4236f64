"""An agent's files, and what the host's own copies of them say."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from flar.adapters.home.copies import PrivateCopy, SettingsFile
from flar.adapters.home.host_file import HomeContext
from flar.adapters.home.kept import KeptFiles
from flar.adapters.host.view import expand
from flar.adapters.linux.safefs import resolve_links
from flar.adapters.state.writable import was_ever_writable
from flar.domain import documents
from flar.domain.agent import HomeFile, Profile
from flar.domain.paths import absolute, within_any
from flar.domain.workspace import Host, Workspace

C = TypeVar("C", bound=PrivateCopy)


class AgentFiles:
    """A *setting* is `FILE:dotted.path`, or the name of a variable.

    Values come from the host's files only: a sandbox must not choose what a later run is given.
    """

    def __init__(
        self,
        host: Host,
        profile: Profile,
        workspace: Workspace,
        home: str,
        kept: KeptFiles,
        granted: tuple[str, ...],
    ) -> None:
        self._profile, self.kept = profile, kept
        outside = [each for each in profile.extensions if each.startswith(("~/", "/"))]
        extensions = tuple(path for each in outside for path in expand(each, home, host.home))
        self.context = HomeContext(
            host, workspace, home, extensions, granted, self.values, self._with_variables
        )
        self.untrusted: list[str] = []
        """Files that a sandbox could have written. They must not say where a key goes."""
        self.settings = self.copies(SettingsFile, tuple(filter(self._is_users, profile.settings)))

    def _is_users(self, file: HomeFile) -> bool:
        """A variable can name any file. In the project or an added path, it is there as it is."""
        if not file.path.startswith("/"):
            return True
        context, (links, real) = self.context, resolve_links(file.path)
        if within_any(real, (context.workspace.root, *context.granted)):
            return False
        if was_ever_writable(context.host, [real, *dict(links)]):
            self.untrusted.append(file.path)
            return False
        return True

    def copies(self, kind: type[C], files: tuple[HomeFile, ...]) -> list[C]:
        copies: dict[str, C] = {}
        for file in files:
            for path in dict.fromkeys(self._paths(file)):
                copies.setdefault(path, kind(file, path, self.context, self.kept))
        return list(copies.values())

    def _paths(self, file: HomeFile) -> list[str]:
        host, home, workspace = self.context.host, self.context.home, self.context.workspace
        if file.is_in_own_folder:
            digests = map(_digest, (workspace.start, workspace.root))
            patterns = (file.path.replace("{folder_digest}", each) for each in digests)
            paths = (path for each in patterns for path in expand(each, home, host.home))
            return list(filter(os.path.isfile, paths))
        plain = self._profile.locate(file._replace(path=file.path.lstrip("*")), host, home)
        return [plain, *(expand(file.path, home, host.home) if "*" in file.path else ())]

    def values(self, setting: str) -> list[Any]:
        if ":" not in setting:
            return [self.context.host.environ.get(setting)]
        found = ((copy.on_host.document, path) for copy, path in self.named(setting))
        return [documents.at(d, keys) for d, path in found for keys in documents.keys_of(d, path)]

    def strings(self, setting: str) -> list[str]:
        lists = (each if isinstance(each, list) else [each] for each in self.values(setting))
        return [value for values in lists for value in values if value and isinstance(value, str)]

    def references(self, setting: str) -> list[str]:
        """Like `strings`, but of one such as `{env:NAME}` only the name."""
        pattern = self._profile.variable_reference
        found = ((text, pattern and re.search(pattern, text)) for text in self.strings(setting))
        return [inner[1] if inner else text for text, inner in found]

    def _with_variables(self, text: str) -> str:
        pattern, environ = self._profile.variable_reference, self.context.host.environ

        def value(found: re.Match[str]) -> str:
            """As in `${NAME:-default}`."""
            return environ.get(found[1]) or found[0].partition(":-")[2].removesuffix("}")

        return re.sub(pattern, value, text) if pattern else text

    def referred_files(self) -> Iterator[str]:
        if not self._profile.file_reference:
            return
        for copy in self.settings:
            text = json.dumps(copy.on_host.document, ensure_ascii=False)
            for path in re.findall(self._profile.file_reference, text):
                yield absolute(path, os.path.dirname(copy.on_host.path), self.context.host.home)

    def filled(self, template: str) -> str | None:
        """With `{SETTING}` and `{home_digest}` filled in. None if a setting has no value."""

        def value(found: re.Match[str]) -> str:
            if found[1] == "home_digest":
                return _digest(self.context.home)
            return self.strings(found[1])[0]

        try:
            return re.sub(r"\{(.+?)\}", value, template) if "{" in template else template
        except IndexError:
            return None

    def is_set_inside(self, setting: str) -> bool:
        """Unlike the rest, this counts what was kept from inside too."""
        return any(
            any(documents.select(document, path))
            for copy, path in self.named(setting)
            for document in (copy.on_host.document, copy.kept_document())
        )

    def force(self, settings: Mapping[str, object]) -> None:
        for setting, value in settings.items():
            for copy, path in self.named(setting):
                copy.forced[path] = value

    def named(self, setting: str) -> list[tuple[SettingsFile, str]]:
        pattern, _, path = setting.partition(":")
        return [(copy, path) for copy in self.settings if documents.matches(copy.called, pattern)]


def _digest(folder: str) -> str:
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
