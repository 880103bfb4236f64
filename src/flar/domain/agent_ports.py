"""What the use cases need of an agent's home and history."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from flar.domain.agent import Profile
from flar.domain.history import SeedPlan, Session
from flar.domain.workspace import Workspace

if TYPE_CHECKING:
    from flar.domain.transfer import Placement


class LoginSource(NamedTuple):
    source: str
    """Where the login comes from, in words; empty if there is none."""
    notices: tuple[str, ...]


class LoginFinder(Protocol):
    def login(self, profile: Profile, workspace: Workspace) -> LoginSource:
        """Changes nothing, and shows no keyring prompt."""


class HostChanges(Protocol):
    def has_changed(self, profile: Profile, workspace: Workspace) -> bool:
        """Whether the host's sessions or memory differ from those that were last taken in."""


class HistoryReader(Protocol):
    def plan(self, profile: Profile, workspace: Workspace, detailed: bool) -> SeedPlan:
        """What a first seeding would fork or, for a seeded store, what a refresh would add."""

    def count(self, profile: Profile, workspace: Workspace) -> int:
        """The sessions that a run would find."""


class HistoryWriter(Protocol):
    def prefetch(self, profile: Profile) -> None: ...
    def ready(self, profile: Profile) -> AbstractContextManager[None]:
        """Held around a `plan` and its `fork`."""

    def plan(self, profile: Profile, workspace: Workspace, detailed: bool) -> SeedPlan: ...
    def fork(
        self, profile: Profile, workspace: Workspace, plan: SeedPlan, advance: Callable[[int], None]
    ) -> list[str]:
        """Returns what the user should be told."""


class SharedSessions(Protocol):
    """For `--history shared`. Each returns what the user should be told."""

    def pull(self, profile: Profile, workspace: Workspace) -> list[str]: ...
    def push(self, profile: Profile, workspace: Workspace) -> list[str]: ...


class Exports(Protocol):
    def candidates(
        self, profile: Profile, workspace: Workspace, prefix: str
    ) -> Iterator[tuple[Session, bool]]:
        """The store's sessions whose id starts so, newest first; and whether the host has each."""

    def export(self, profile: Profile, workspace: Workspace, session: Session) -> "Placement": ...


class LastSession(Protocol):
    def find(self, profile: Profile, workspace: Workspace, since: float, shared: bool) -> str:
        """The id of the session that was written last; empty if none was since that time."""


class Layers(Protocol):
    """What was changed inside in an agent's settings and extensions."""

    def names(self, profile: Profile, workspace: Workspace) -> list[str]: ...
    def erase(self, profile: Profile, workspace: Workspace) -> None: ...
