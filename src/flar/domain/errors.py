"""Expected failures. Each message names the cause and the remedy."""


class FlarError(Exception):
    status = 1


class UsageError(FlarError):
    """The command line or a config file is wrong."""

    status = 2


class SandboxError(FlarError):
    """A guarantee cannot be set up, so nothing starts."""

    status = 125


class AgentMissingError(FlarError):
    status = 127


class NoSandboxError(SandboxError):
    """bubblewrap is missing, or does not work here."""


class KeyringError(Exception):
    """Why the host's keyring gave no login. The run goes on without it."""


class NoSuchItemError(KeyringError):
    pass


class UnusableError(ValueError):
    """A database is corrupt, or not of a shape that flar knows."""
