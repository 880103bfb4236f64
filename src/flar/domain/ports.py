"""What the use cases need from the outside."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from flar.domain.agent import Profile
from flar.domain.connections import RunLog
from flar.domain.history import SeedRecord
from flar.domain.mounts import Mount
from flar.domain.plan import Plan, PlanFragment, Secret
from flar.domain.policy import Settings
from flar.domain.run import Finding, Report, Run
from flar.domain.run import State as RunState
from flar.domain.seeding import State
from flar.domain.trust import ProjectState
from flar.domain.widening import AddedTree, Widening
from flar.domain.workspace import Workspace

Inside = TypeVar("Inside", contravariant=True)
AnyStore = TypeVar("AnyStore", covariant=True)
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
    """Each list is newest first."""

    def all(self, workspace: Workspace) -> list[Run]: ...
    def unfinished(self, workspace: Workspace) -> list[Run]: ...
    def is_live(self, run: Run) -> bool: ...


class Record(Protocol):
    """The record of a run that this process is in charge of."""

    run: Run

    def save_state(self, state: RunState) -> None: ...
    def report(self, finding: Finding) -> None: ...
    def unread(self) -> list[Finding]: ...
    def mark_read(self) -> None: ...
    def sync(self) -> None:
        """Makes the record outlast a power cut."""

    def refresh(self) -> None:
        """Takes in what other processes have recorded."""


class Records(Protocol):
    def create(self, run: Run) -> AbstractContextManager[Record]: ...
    def abandoned(self, workspace: Workspace) -> Iterator[Record]: ...
    def prune(self, workspace: Workspace) -> None: ...


class Logs(Protocol):
    def connections(self, run: Run) -> RunLog: ...
    def findings(self, run: Run) -> list[Finding]: ...


class Sandbox(Protocol):
    def set_up(self, take_over: Callable[[], None]) -> None:
        """Waits until it stands, and checks it. Another process calls `take_over` if flar dies."""

    def run(self) -> int:
        """Starts the command, and returns its exit status. Raises if another child dies first."""


class Sandboxes(Protocol):
    def check(self, workspace: Workspace) -> str:
        """The path of bubblewrap. Raises SandboxError if there is none."""

    def start(self, plan: Plan, record: Record) -> AbstractContextManager[Sandbox]: ...


class LiveRuns(Protocol):
    def mounts(self, run: Run) -> list[Mount]: ...
    def send(self, run: Run, request: Widening) -> list[str] | None:
        """What the run answers. None if it is suspended, and takes the request up later."""

    def add_paths(self, run: Run, settings: Settings, trees: Sequence[AddedTree]) -> None: ...


class SavedSettings(Protocol):
    """What `flar allow --save` keeps for one project, in the user's own config."""

    def path(self, workspace: Workspace) -> str: ...
    def saved(self, workspace: Workspace) -> Settings: ...
    def save(self, workspace: Workspace, settings: Settings) -> None: ...


class Proxy(Protocol):
    """The filtering proxy. It is served as a `Service`."""

    def bind(self, plan: Plan) -> Plan:
        """The plan with the proxy's address, where that depends on a free port."""


class Profiles(Protocol):
    @property
    def all(self) -> Mapping[str, Profile]: ...
    @property
    def private(self) -> Mapping[str, str]: ...
    def named(self, name: str) -> Profile: ...


class Workspaces(Protocol):
    def open(self, path: str | None, must_exist: bool = True) -> Workspace: ...
    def exists(self, path: str) -> bool: ...
    def real_folder(self, path: str) -> str | None: ...
    def whole_repository(self, workspace: Workspace) -> Workspace: ...


class Configs(Protocol):
    def user(self, base: str) -> Settings: ...
    def project(self, workspace: Workspace) -> Settings: ...


class Approvals(Protocol):
    def state(self, workspace: Workspace) -> ProjectState: ...
    def approve(self, workspace: Workspace, widening: Settings) -> None: ...
    def revoke(self, workspace: Workspace) -> None: ...


class Installs(Protocol):
    def find(self, profile: Profile, workspace: Workspace) -> str | None: ...
    def is_configured(self, profile: Profile) -> bool: ...


class HostFiles(Protocol):
    """The system, the tools, and what the user adds."""

    def prefetch(self, workspace: Workspace) -> None: ...
    def plan(self, run: Run, others: Sequence[PlanFragment]) -> list[PlanFragment]: ...
    def private_folders(self) -> Mapping[str, str]: ...


class LockableStore(Protocol):
    def in_use(self) -> AbstractContextManager[None]: ...


class ErasableStore(Protocol):
    path: str

    def exists(self) -> bool: ...
    def state(self) -> State: ...
    def alone(self) -> AbstractContextManager[None]: ...
    def erase_caches(self) -> None: ...
    def erase(self) -> None: ...


class Store(Protocol):
    """flar's state for one agent and project."""

    path: str

    def state(self) -> State: ...
    def covers(self, wanted: set[str]) -> bool: ...
    def in_use(self) -> AbstractContextManager[None]: ...
    def has_one_user(self) -> bool: ...
    def alone(self) -> AbstractContextManager[None]: ...
    def changing(self) -> AbstractContextManager[None]: ...


class StoreSummary(Protocol):
    path: str
    owner: str
    project: str
    caches: str

    def state(self) -> State: ...
    def record(self) -> SeedRecord | None: ...
    def size(self) -> int: ...
    def cache_size(self) -> int: ...


class StoresOf(Protocol[AnyStore]):
    def of(self, profile: Profile | None, workspace: Workspace) -> AnyStore: ...
    def all(self, on_error: Callable[[str], object] | None = None) -> Iterator[AnyStore]: ...


Stores = StoresOf[Store]


class Keyring(Protocol):
    def read(self, items: Sequence[Mapping[str, str]], unlock: bool) -> tuple[Secret, ...]:
        """Raises KeyringError if none of the items can be had."""


class SelfTest(Protocol):
    def breaches(self, user: Settings, workspace: Workspace) -> Mapping[str, Sequence[str]]:
        """What got through, by guarantee. Raises SandboxError if no sandbox starts."""

    def try_launch(self) -> None:
        """An empty command, with the user's own home and config. Raises FlarError if it fails."""


class Terminal(Protocol):
    def say(self, message: str) -> bool:
        """Whether the line could be written."""

    def is_watched(self) -> bool:
        """Whether what is said goes to a terminal."""

    def can_ask(self) -> bool: ...
    def confirm(self, question: str) -> bool: ...
