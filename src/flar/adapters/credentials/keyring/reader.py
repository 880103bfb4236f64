"""Reads the host's keyring for a plan, which may prompt only in a step."""

from collections.abc import Callable
from functools import partial

from flar.domain.errors import KeyringError, KeyringLockedError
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

    def read_or_unlock(self, steps: list[Step], items: Items) -> tuple[Secret, ...]:
        """If the keyring is locked, adds the step that asks to unlock it, and raises."""
        try:
            return self.read(items)
        except KeyringLockedError:
            if not self.has_prompted(items):
                steps.append(Step("ask to unlock the keyring", partial(self.unlock, items), "plan"))
            raise

    def has_prompted(self, items: Items) -> bool:
        return repr(items) in self._outcomes

    def unlock(self, items: Items) -> None:
        try:
            self._outcomes[repr(items)] = self._keyring().read(items, unlock=True)
        except KeyringError as error:
            self._outcomes[repr(items)] = error
