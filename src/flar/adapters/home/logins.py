"""Finds an agent's login: in variables, files, settings or the keyring."""

import os
from functools import partial
from typing import TYPE_CHECKING

from flar.adapters.credentials.keyring.reader import Items, KeyringReader
from flar.adapters.home.copies import LoginFile
from flar.adapters.home.settings import AgentFiles
from flar.adapters.host.view import View, expand
from flar.domain import environment
from flar.domain.agent import Login, Profile
from flar.domain.environment import Variable
from flar.domain.errors import KeyringError, KeyringLockedError, NoSuchItemError
from flar.domain.plan import Secret, Step

if TYPE_CHECKING:
    from flar.adapters.home.server_logins import ServerLogins


class Logins:
    def __init__(
        self, profile: Profile, home: AgentFiles, keyring: KeyringReader, view: View, mode: object
    ) -> None:
        """With `mode` copy, a login file passes whole."""
        self._view, self._is_whole = view, mode == "copy"
        self._profile, self._home, self._keyring = profile, home, keyring
        self._host = home.context.host
        self.files: list[LoginFile] = []
        self.variables: list[Variable] = []
        self.secrets: tuple[Secret, ...] = ()
        self.steps: list[Step] = []
        self.source = ""
        """Where the login comes from, in words; empty if there is none."""
        self.problem: KeyringError | None = None
        self.servers: ServerLogins | None = None

    def gather(self, other_agents_keys: set[str]) -> None:
        """`other_agents_keys` are names of variables."""
        profile, home = self._profile, self._home
        self._add(profile.login)
        named = {name for each in profile.variable_settings for name in home.references(each)}
        named -= other_agents_keys
        named.update(home.references(home.filled(profile.chosen_variable) or ""))
        names = sorted(name for name in named if self._host.environ.get(name) and "*" not in name)
        self.variables += environment.passed(
            self._host.environ, names, f"{profile.name}'s provider"
        )
        if names and not self.source:
            self.source = f"the variable {names[0]}"
        # A locked keyring may well hold a login of the agent's own.
        if not self.source and (self.problem is None or isinstance(self.problem, NoSuchItemError)):
            self._add(profile.fallback_login)
        if home.strings(profile.login.servers.urls):
            from flar.adapters.home.server_logins import ServerLogins

            self.servers = ServerLogins(profile.login.servers, home, self._keyring, self.steps)
            if self._is_whole:
                self.files += home.copies(LoginFile, tuple(self.servers.clients))

    def _add(self, login: Login) -> None:
        why = f"{self._profile.name}'s login"
        variables = environment.passed(self._host.environ, login.variables, why)
        if login.github_cli and not any(variable.value for variable in variables):
            variables += self._from_github_cli(login, why)
        rules = tuple(file._replace(only=()) if self._is_whole else file for file in login.files)
        files = self._home.copies(LoginFile, rules)
        self.variables += variables
        self.files += files
        own = (file for file in files if not file.rules.is_for_servers)
        sources = [f"the variable {variable.name}" for variable in variables if variable.value]
        sources += [f"the file {file.name}" for file in own if file.exists()]
        if any(map(self._home.is_set_inside, login.settings)):
            sources.append("its settings")
        self.source = sources[0] if sources else ""
        if any(variable.name == login.github_cli for variable in variables):
            self.source = "the GitHub CLI"
        if items := self._keyring_items(login):
            self._add_from_keyring(login, items)

    def _from_github_cli(self, login: Login, why: str) -> list[Variable]:
        from flar.adapters.credentials.github_cli import find_account
        from flar.adapters.credentials.tool_settings import GITHUB

        wanted = next(filter(None, map(self._host.environ.get, login.github_host)), GITHUB)
        try:
            read = partial(self._keyring.read_or_unlock, self.steps)
            account = find_account(self._host, wanted, self._view.read, read)
        except KeyringError as error:
            self.problem = error
            return []
        return [Variable(login.github_cli, account.token, why)] if account else []

    def _add_from_keyring(self, login: Login, items: Items) -> None:
        try:
            self.secrets, self.source = self._keyring.read(items), "the keyring"
        except KeyringError as error:
            self._home.force(login.keyring.otherwise)
            self.problem = self.problem or error
            is_needed = not self.source or bool(login.keyring.beside)
            is_locked = isinstance(error, KeyringLockedError)
            if is_locked and is_needed and not self._keyring.has_prompted(items):
                unlock = partial(self._keyring.unlock, items)
                self.steps.append(Step("ask to unlock the keyring", unlock, "plan"))

    def _keyring_items(self, login: Login) -> Items:
        keyring, home = login.keyring, self._home
        if keyring.beside and not os.path.exists(expand(keyring.beside, "", self._host.home)[0]):
            return []
        if not all(set(home.strings(each)) & set(values) for each, values in keyring.when.items()):
            return []
        items = [{key: home.filled(text) for key, text in item.items()} for item in keyring.items]
        return [
            {k: v or "" for k, v in item.items()} for item in items if None not in item.values()
        ]
