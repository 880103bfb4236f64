"""Lends an agent its login, settings and extensions for one run."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from flar.adapters import formats
from flar.adapters.history.store import FolderStore, FolderStores
from flar.adapters.home.copies import Copy
from flar.adapters.home.extensions import drop_stale_mount_points, show_extensions
from flar.adapters.host.view import View, expand
from flar.adapters.safefs import ROOT, Tree
from flar.domain import documents, environment
from flar.domain.agent import HomeFile, Login, Profile
from flar.domain.egress import is_localhost
from flar.domain.errors import FlarError
from flar.domain.mounts import fresh
from flar.domain.plan import Part, Secret, private_folder
from flar.domain.policy import Settings
from flar.domain.ports import Keyring, Profiles
from flar.domain.workspace import Host, Workspace


class AgentHomes:
    def __init__(
        self, host: Host, profiles: Profiles, stores: FolderStores, keyring: Callable[[], Keyring]
    ) -> None:
        self._host, self._profiles, self._stores, self._keyring = host, profiles, stores, keyring

    def lend(
        self, profile: Profile, workspace: Workspace, policy: Settings, live: bool
    ) -> "HomeLoan":
        """Unless `live`, nothing is written and no keyring prompt is shown."""
        view = View(self._host, workspace, self._profiles.private)
        store = self._stores.of(profile, workspace)
        loan = HomeLoan(self._host, profile, workspace, store, view, self._keyring, live)
        loan.assemble(policy)
        return loan


class HomeLoan:
    part: Part
    login = ""
    """Where the login comes from, in words; empty if there is none."""

    def __init__(
        self,
        host: Host,
        profile: Profile,
        workspace: Workspace,
        store: FolderStore,
        view: View,
        keyring: Callable[[], Keyring],
        live: bool,
    ) -> None:
        self._host, self._profile, self._workspace, self._store = host, profile, workspace, store
        self._view, self._keyring, self._live = view, keyring, live
        self._home = view.lead_to(profile.home_on(host), f"leads to {profile.name}'s home")
        self._settings = self._copies(profile.settings)
        self._logins: list[Copy] = []
        self._variables: list[environment.Variable] = []
        self._secrets: tuple[Secret, ...] = ()
        self._parsed: dict[str, documents.Document] = {}
        self._sandbox_home: Tree | None = None
        self._notices: list[str] = []

    def assemble(self, policy: Settings) -> None:
        host, profile = self._host, self._profile
        problem = self._take(profile.login)
        if not self.login:
            fallback_problem = self._take(profile.fallback_login)
            problem = problem or fallback_problem
        if problem and not self.login:
            self._notices.append(f"{problem}, so {profile.name} will ask you to log in.")
        self._force({} if policy.ask else profile.bypass.settings)
        files = [file for copy in self._settings for file in copy.lend("settings")]
        files += [file for copy in self._logins for file in copy.lend("login")]

        named = [name for ref in profile.variable_settings for name in self._strings(ref)]
        named = [name for name in named if host.environ.get(name) and "*" not in name]
        self.login = self.login or (f"the variable {named[0]}" if named else "")
        own = (*profile.variables, *named)
        self._variables += environment.passed(host.environ, own, f"{profile.name}'s provider")
        private = private_folder(host.home)
        fixed = {k: v.replace("{private}", private) for k, v in profile.environment.items()}
        fixed |= {} if policy.ask else profile.bypass.environment
        if profile.is_moved(host):
            fixed[profile.home_variable] = profile.home_on(host)
        self._variables += environment.given(fixed, f"{profile.name}'s profile")

        show_extensions(self._view, profile, self._home, host.home)
        scratch = [
            fresh("tmpfs", f"{self._home}/{n}", "for this run only") for n in profile.scratch
        ]
        self._hint(policy)
        hosts = (*profile.hosts, *self._endpoint_hosts(policy))
        self.part = Part(
            mounts=(*self._view.mounts, *scratch),
            variables=tuple(self._variables),
            files=tuple(files),
            secrets=self._secrets,
            hosts=hosts,
            notices=tuple(self._notices),
        )

    def prepare(self) -> None:
        copies = (*self._settings, *self._logins)
        self._store.write_names("lent", {c.name for c in copies if c.original is not None})
        for copy in copies:
            copy.relink()
        with ROOT.sub(self._store.home) as home:
            drop_stale_mount_points(home, self._profile, self._home)

    def attach(self, home_fd: int) -> None:
        self._sandbox_home = Tree(home_fd, pry=True)

    def sync(self) -> None:
        for copy in self._logins:
            if self._sandbox_home:
                # A host file in mid-write, or a full disk: the next round tries again.
                with suppress(OSError, FlarError):
                    copy.sync(self._sandbox_home)

    def settle(self) -> None:
        if self._sandbox_home is None:
            return
        with self._store.changing():
            try:
                self.sync()
                for copy in self._settings:
                    copy.settle(self._sandbox_home)
            finally:
                for copy in (*self._settings, *self._logins):
                    copy.relink()

    def _copies(self, files: tuple[HomeFile, ...]) -> list[Copy]:
        host, copies = self._host, []
        for file in files:
            plain = self._profile.locate(
                file._replace(path=file.path.lstrip("*")), host, self._home
            )
            others = expand(file.path, self._home, host.home) if "*" in file.path else []
            for path in dict.fromkeys((plain, *others)):
                copies.append(Copy(file, path, self._home, self._store, host, self._workspace))
                if self._live:
                    copies[-1].recover(was_lent=copies[-1].name in self._store.names("lent"))
        return copies

    def _take(self, login: Login) -> str:
        """Adds one kind of login to the loan. Returns why its keyring item is missing, if it is."""
        why = f"{self._profile.name}'s login"
        variables = environment.passed(self._host.environ, login.variables, why)
        copies = self._copies(login.files)
        self._variables += variables
        self._logins += copies
        found = [f"the variable {variable.name}" for variable in variables if variable.value]
        found += [f"the file {copy.name}" for copy in copies if copy.is_present()]
        found += [f"the setting {ref}" for ref in login.settings if self._holds_token(ref)]
        self.login = found[0] if found else ""
        if not (items := self._keyring_items(login)):
            return ""
        try:
            unlock = self._live and (not self.login or bool(login.keyring.beside))
            self._secrets = self._keyring().read(items, unlock)
        except LookupError as error:
            self._force(login.keyring.otherwise)
            return str(error)
        self.login = "the keyring"
        return ""

    def _keyring_items(self, login: Login) -> list[dict[str, str]]:
        """Named by the host's own settings only: a sandbox must not choose the item."""
        keyring = login.keyring
        if keyring.beside and not os.path.exists(expand(keyring.beside, "", self._host.home)[0]):
            return []
        if not all(set(self._strings(ref)) & set(values) for ref, values in keyring.when.items()):
            return []

        def value(found: re.Match[str]) -> str:
            if found[1] == "home_digest":
                return hashlib.sha256(os.fsencode(self._home)).hexdigest()[:16]
            return self._strings(found[1])[0]

        try:
            return [
                {key: re.sub(r"\{(.+?)\}", value, text) for key, text in item.items()}
                for item in keyring.items
            ]
        except IndexError:
            return []

    def _force(self, settings: dict[str, str]) -> None:
        for ref, value in settings.items():
            for copy, path in self._named(ref):
                copy.forced[path] = value

    def _holds_token(self, ref: str) -> bool:
        for copy, path in self._named(ref):
            copy.lend("")
            if any(documents.select(formats.parse_or_none(copy.given, copy.file.format), path)):
                return True
        return False

    def _named(self, ref: str) -> list[tuple[Copy, str]]:
        pattern, _, path = ref.partition(":")
        return [(copy, path) for copy in self._settings if documents.matches(copy.name, pattern)]

    def _values(self, ref: str) -> list[Any]:
        """A variable, or a setting, as the host has it."""
        if ":" not in ref:
            return [self._host.environ.get(ref)]
        values = []
        for copy, path in self._named(ref):
            if copy.name not in self._parsed:
                self._parsed[copy.name] = copy.host_document()
            values += documents.select(self._parsed[copy.name], path)
        return values

    def _strings(self, ref: str) -> list[str]:
        return [value for value in self._values(ref) if value and isinstance(value, str)]

    def _hint(self, policy: Settings) -> None:
        passed = (*policy.env, *policy.ro, *policy.rw)
        for hint in self._profile.hints:
            values = [
                str(value).lower() for ref in hint.when for value in self._values(ref) if value
            ]
            is_passed = any(
                documents.matches(item.partition("=")[0], pattern)
                for pattern in hint.unless
                for item in passed
            )
            if set(values) - {"0", "false"} and not is_passed:
                self._notices.append(hint.say)

    def _endpoint_hosts(self, policy: Settings) -> list[str]:
        hosts, closed = [], []
        for url in (url for ref in self._profile.endpoints for url in self._strings(ref)):
            with suppress(ValueError):
                parts = urlsplit(url)
                port = parts.port or (443 if parts.scheme == "https" else 80)
                if is_localhost(parts.hostname or "") and port not in policy.allow_ports:
                    closed.append(port)
                else:
                    hosts.append(parts.hostname or "")
        # With several providers, one on loopback need not be the one in use.
        if closed and not hosts and policy.network != "host":
            self._notices.append(
                f"{self._profile.name}'s base URL is on this machine. "
                f"To reach it, add -allow-port {closed[0]}."
            )
        return hosts
