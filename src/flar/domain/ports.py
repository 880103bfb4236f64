"""What the use cases need from the outside."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from flar.domain.agent import Profile
from flar.domain.autorun import Finding
from flar.domain.connections import ConnectionLog, RunLog
from flar.domain.history import SeedPlan, SeedRecord, Transcripts
from flar.domain.plan import Plan, PlanFragment, Secret
from flar.domain.policy import Settings
from flar.domain.run import Report, Run
from flar.domain.seeding import State
from flar.domain.workspace import Workspace

Inside = TypeVar("Inside", contravariant=True)
Loop = TypeVar("Loop", contravariant=True)


class Planner(Protocol):
    def plan(self, run: Run) -> PlanFragment:
        """Changes nothing. What must be prepared is among the fragment's steps."""


class Service(Protocol[Inside, Loop]):
    """Something that flar serves while a run lasts, such as the proxy."""

    def open(self, sandbox: Inside) -> None:
        """When the sandbox stands, before the agent starts."""

    async def serve(self, loop: Loop) -> None:
        """Cancelled when the run ends, and never called for a very short run."""

    def close(self, report: Report) -> None:
        """When the sandbox has ended. If flar was killed, the recovery process calls it."""


class Watcher(Protocol[Inside]):
    """Work in a process of its own while a run lasts. If it fails, the sandbox ends."""

    @property
    def name(self) -> str: ...
    def is_needed(self, run: Run, plan: Plan) -> bool: ...
    def watch(self, run: Run, plan: Plan, sandbox: Inside, report: Report) -> None:
        """Returns when the sandbox has ended."""


class Finisher(Protocol):
    def finish(self, run: Run, report: Report) -> None:
        """When the sandbox has ended, perhaps in a later command. If it fails, it is repeated."""


class Runs(Protocol):
    def all(self, workspace: Workspace) -> list[Run]:
        """Newest first."""

    def is_live(self, run: Run) -> bool: ...


class Profiles(Protocol):
    @property
    def all(self) -> Mapping[str, Profile]: ...
    @property
    def private(self) -> Mapping[str, str]: ...
    def named(self, name: str) -> Profile: ...


class Workspaces(Protocol):
    def open(self, path: str | None, must_exist: bool = True) -> Workspace: ...
    def whole_repository(self, workspace: Workspace) -> Workspace: ...


class Configs(Protocol):
    def user(self, base: str) -> Settings: ...
    def project(self, workspace: Workspace) -> Settings: ...
    def is_approved(self, workspace: Workspace, widening: Settings) -> bool: ...
    def approve(self, workspace: Workspace, widening: Settings) -> None: ...
    def revoke(self, workspace: Workspace) -> None: ...
    def held(self, workspace: Workspace) -> Settings: ...
    def hold(self, workspace: Workspace, restrictions: Settings) -> None: ...


class Installs(Protocol):
    def find(self, profile: Profile, workspace: Workspace) -> str | None: ...
    def is_configured(self, profile: Profile) -> bool: ...
    def part(
        self, program: str, profile: Profile, workspace: Workspace, live: bool
    ) -> PlanFragment: ...


class Machine(Protocol):
    """The host's own files, as parts of a plan."""

    def parts(
        self, workspace: Workspace, policy: Settings, others: Sequence[PlanFragment]
    ) -> list[PlanFragment]: ...
    def prefetch(self, workspace: Workspace) -> None: ...
    def caches(self, folder: str, offline: bool) -> PlanFragment: ...
    def private_folders(self) -> Mapping[str, str]: ...


class Store(Protocol):
    """flar's state for one agent and project."""

    path: str
    owner: str
    project: str
    caches: str

    def exists(self) -> bool: ...
    def state(self) -> State: ...
    def covers(self, wanted: set[str]) -> bool: ...
    def record(self) -> SeedRecord | None: ...
    def size(self) -> int: ...
    def cache_size(self) -> int: ...
    def in_use(self) -> AbstractContextManager[None]: ...
    def has_one_user(self) -> bool: ...
    def alone(self) -> AbstractContextManager[None]: ...
    def changing(self) -> AbstractContextManager[None]: ...
    def erase(self) -> None: ...


class Stores(Protocol):
    def of(self, profile: Profile | None, workspace: Workspace) -> Store: ...
    def all(self) -> Iterator[Store]: ...


class Sharing(Protocol):
    def decide(self, profile: Profile, workspace: Workspace, mode: str) -> Transcripts | None: ...
    def part(
        self, profile: Profile, workspace: Workspace, how: Transcripts | None
    ) -> PlanFragment: ...
    def prepare(self, profile: Profile, workspace: Workspace, how: Transcripts | None) -> None: ...
    def host_folder(self, profile: Profile, how: Transcripts | None) -> str: ...


class History(Protocol):
    def ready(self, profile: Profile) -> AbstractContextManager[None]:
        """Held around a `plan` and its `fork`."""

    def plan(
        self, profile: Profile, workspace: Workspace, how: Transcripts | None, detailed: bool
    ) -> SeedPlan: ...
    def fork(
        self, profile: Profile, workspace: Workspace, plan: SeedPlan, advance: Callable[[int], None]
    ) -> list[str]: ...
    def count(self, profile: Profile, workspace: Workspace, how: Transcripts | None) -> int: ...


class Keyring(Protocol):
    def read(self, items: Sequence[Mapping[str, str]], unlock: bool) -> tuple[Secret, ...]:
        """Raises KeyringError if none of the items can be had."""


class Loan(Protocol):
    """An agent's login and settings, for one run."""

    part: PlanFragment
    login: str
    losses: list[str]
    """After `settle`: what the user should know did not last."""
    closed_ports: list[int]
    """Ports of the agent's base URLs that are on this machine, and not allowed."""

    def prepare(self) -> None: ...
    def attach(self, home_fd: int) -> None: ...
    def follow(self) -> tuple[int, bool]:
        """Takes in what has changed. Returns a descriptor that becomes readable at the next
        change, and whether that can be relied on.
        """

    def refreshed(self, problem: str) -> None: ...
    def settle(self) -> None: ...


class Homes(Protocol):
    def lend(
        self, profile: Profile, workspace: Workspace, policy: Settings, live: bool
    ) -> Loan: ...


Relock = Callable[[str, bool], bool]
"""Mounts a path read-only again in the running sandbox or, if told to, hides it."""


class Watch(Protocol):
    """The guard's work during one run."""

    def begin(self, relock: Relock) -> int: ...
    def check(self, woken: bool) -> None: ...
    def may_sleep(self) -> bool:
        """Whether nothing can change before the descriptor of `begin` is readable again."""

    def finish(self) -> None: ...


class Guarded(Protocol):
    part: PlanFragment

    def watching(self) -> AbstractContextManager[Watch]: ...


class Guard(Protocol):
    def survey(
        self, workspace: Workspace, policy: Settings, transcripts: str, gate: bool, live: bool
    ) -> Guarded: ...
    def collect(self, workspace: Workspace) -> list[Finding]: ...


class Sandbox(Protocol):
    def check(self, workspace: Workspace) -> str:
        """The path of bubblewrap. Raises SandboxError if there is none."""

    def run(
        self,
        plan: Plan,
        workspace: Workspace,
        guarded: Guarded,
        loan: Loan | None,
        connections: ConnectionLog,
    ) -> int: ...
    def can_publish(self, port: int) -> bool: ...
    def run_bare(self, command: Sequence[str], workspace: Workspace) -> int: ...


class Logs(Protocol):
    def keep(self, workspace: Workspace, log: RunLog) -> None: ...
    def last(self, workspace: Workspace) -> RunLog | None: ...


class SelfTest(Protocol):
    def breaches(self, user: Settings, workspace: Workspace) -> Mapping[str, Sequence[str]]:
        """What got through, by guarantee. Raises SandboxError if no sandbox starts."""


class Terminal(Protocol):
    def say(self, message: str) -> None: ...
    def can_ask(self) -> bool: ...
    def confirm(self, question: str) -> bool: ...
