"""Finds an agent's login: in variables, files, settings or the keyring."""

import os
from collections.abc import Callable

from flar.adapters.home.copies import Copy
from flar.adapters.home.settings import AgentFiles
from flar.adapters.host.view import expand
from flar.domain import environment
from flar.domain.agent import Login, Profile
from flar.domain.environment import Variable
from flar.domain.errors import KeyringError, NoSuchItemError
from flar.domain.plan import Secret
from flar.domain.ports import Keyring


class Logins:
    def __init__(
        self, profile: Profile, files: AgentFiles, keyring: Callable[[], Keyring], may_prompt: bool
    ) -> None:
        self._profile, self._files, self._keyring = profile, files, keyring
        self._may_prompt, self._host = may_prompt, files.place.host
        self.copies: list[Copy] = []
        self.variables: list[Variable] = []
        self.secrets: tuple[Secret, ...] = ()
        self.found = ""
        """Where the login comes from, in words; empty if there is none."""
        self.problem: KeyringError | None = None

    def gather(self, rivals: set[str]) -> None:
        """`rivals` are the variables that hold other agents' keys."""
        profile, files = self._profile, self._files
        self._take(profile.login)
        named = {
            name for each in profile.variable_settings for name in files.references(each)
        } - rivals
        named.update(files.references(files.filled(profile.chosen_variable) or ""))
        names = sorted(name for name in named if self._host.environ.get(name) and "*" not in name)
        self.variables += environment.passed(
            self._host.environ, names, f"{profile.name}'s provider"
        )
        self.found = self.found or (f"the variable {names[0]}" if names else "")
        # Behind a locked keyring there may well be a login of the agent's own.
        if not self.found and (self.problem is None or isinstance(self.problem, NoSuchItemError)):
            self._take(profile.fallback_login)

    def _take(self, login: Login) -> None:
        why = f"{self._profile.name}'s login"
        variables = environment.passed(self._host.environ, login.variables, why)
        copies = self._files.copies(login.files)
        self._files.recover(copies)
        self.variables += variables
        self.copies += copies
        found = [f"the variable {variable.name}" for variable in variables if variable.value]
        found += [f"the file {copy.name}" for copy in copies if copy.content() is not None]
        found += ["its settings"] if any(map(self._files.is_set_inside, login.settings)) else []
        self.found = found[0] if found else ""
        if items := self._keyring_items(login):
            try:
                unlock = self._may_prompt and (not self.found or bool(login.keyring.beside))
                self.secrets, self.found = self._keyring().read(items, unlock), "the keyring"
            except KeyringError as error:
                self._files.force(login.keyring.otherwise)
                self.problem = self.problem or error

    def _keyring_items(self, login: Login) -> list[dict[str, str]]:
        keyring, files = login.keyring, self._files
        if keyring.beside and not os.path.exists(expand(keyring.beside, "", self._host.home)[0]):
            return []
        if not all(set(files.strings(each)) & set(values) for each, values in keyring.when.items()):
            return []
        items = [{key: files.filled(text) for key, text in item.items()} for item in keyring.items]
        return [
            {k: v or "" for k, v in item.items()} for item in items if None not in item.values()
        ]
