"""Finds an agent's login: in variables, files, settings or the keyring."""

import os
from collections.abc import Callable
from functools import partial

from flar.adapters.home.copies import LoginFile
from flar.adapters.home.settings import AgentFiles
from flar.adapters.host.view import expand
from flar.domain import environment
from flar.domain.agent import Login, Profile
from flar.domain.environment import Variable
from flar.domain.errors import KeyringError, KeyringLockedError, NoSuchItemError
from flar.domain.plan import Secret, Step
from flar.domain.ports import Keyring

Items = list[dict[str, str]]


class KeyringReader:
    """Reads without a prompt. Only `unlock` prompts, and its outcome stands for this process."""

    def __init__(self, keyring: Callable[[], Keyring]) -> None:
        self._keyring = keyring
        self._outcomes: dict[str, tuple[Secret, ...] | KeyringError] = {}

    def read(self, items: Items) -> tuple[Secret, ...]:
        outcome = self._outcomes.get(repr(items))
        if isinstance(outcome, KeyringError):
            raise outcome
        return outcome or self._keyring().read(items, unlock=False)

    def has_prompted(self, items: Items) -> bool:
        return repr(items) in self._outcomes

    def unlock(self, items: Items) -> None:
        try:
            self._outcomes[repr(items)] = self._keyring().read(items, unlock=True)
        except KeyringError as error:
            self._outcomes[repr(items)] = error


class Logins:
    def __init__(self, profile: Profile, home: AgentFiles, keyring: KeyringReader) -> None:
        self._profile, self._home, self._keyring = profile, home, keyring
        self._host = home.context.host
        self.files: list[LoginFile] = []
        self.variables: list[Variable] = []
        self.secrets: tuple[Secret, ...] = ()
        self.steps: list[Step] = []
        self.source = ""
        """Where the login comes from, in words; empty if there is none."""
        self.problem: KeyringError | None = None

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

    def _add(self, login: Login) -> None:
        why = f"{self._profile.name}'s login"
        variables = environment.passed(self._host.environ, login.variables, why)
        files = self._home.copies(LoginFile, login.files)
        self.variables += variables
        self.files += files
        sources = [f"the variable {variable.name}" for variable in variables if variable.value]
        sources += [f"the file {file.name}" for file in files if file.content() is not None]
        if any(map(self._home.is_set_inside, login.settings)):
            sources.append("its settings")
        self.source = sources[0] if sources else ""
        if items := self._keyring_items(login):
            self._add_from_keyring(login, items)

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
