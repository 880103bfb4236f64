"""Expected failures. Each message names the cause and the remedy."""

import errno

_STATE_REMEDY = " Make room, or set XDG_STATE_HOME to a folder that you can write."


class FlarError(Exception):
    status = 1


class UsageError(FlarError):
    """The command line or a config file is wrong."""

    status = 2


class SandboxError(FlarError):
    """A guarantee cannot be set up, so nothing starts."""

    status = 125


class LiveRunError(FlarError):
    def __init__(self, project: str) -> None:
        super().__init__(f"a run is live in {project}. End it first.")


class AgentMissingError(FlarError):
    status = 127

    @classmethod
    def of(cls, command: str, install: str) -> "AgentMissingError":
        return cls(
            f"{command} is not on PATH, outside the project. "
            f"Install it ({install or 'see its manual'}), or choose another with -m."
        )


class NoSandboxError(SandboxError):
    """bubblewrap is missing, or does not work here."""


class KeyringError(Exception):
    """Why the host's keyring gave no login. The run goes on without it."""


class KeyringLockedError(KeyringError):
    pass


class NoKeyringError(KeyringError):
    """There is no bus, or no such service on it. One that fails to answer is another matter."""


class NoSuchItemError(KeyringError):
    pass


class UnusableError(ValueError):
    """A database is corrupt, or not of a shape that flar knows."""


def describe(error: BaseException) -> str:
    """A sentence for the user."""
    if isinstance(error, FlarError):
        return str(error)
    if not isinstance(error, OSError):
        return f"{type(error).__name__}: {error}. That is a fault in flar."
    place = f"{error.filename}: " if error.filename else ""
    remedy = _STATE_REMEDY if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS) else ""
    return f"{place}{error.strerror or error}.{remedy}"
