"""What `seed`, `status`, `diff`, `log` and `doctor` report. These are the schema of `--json`.

They are dataclasses, so that a table for people does not wait for pydantic to load.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from flar.domain.changes import Status
from flar.domain.connections import Verdict
from flar.domain.history import Reason


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(max(int(seconds), 0), 2**35), UTC)


def as_json(report: object) -> str:
    from pydantic import TypeAdapter

    return TypeAdapter(type(report)).dump_json(report, ensure_ascii=True).decode()


class _Encodable:
    """A path need not be UTF-8, but JSON must."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import PlainSerializer

        escaped = PlainSerializer(lambda text: text.encode(errors="backslashreplace").decode(), str)
        return escaped.__get_pydantic_core_schema__(source, handler)


Text = Annotated[str, _Encodable()]


@dataclass(slots=True)
class SessionReport:
    id: str
    date: datetime
    title: Text
    size: int
    source: Literal["host", "go-flar"]


@dataclass
class SeedReport:
    agent: Text
    project: Text
    action: Literal["seed", "refresh", "none"]
    dry_run: bool
    shared: bool
    sessions: list[SessionReport]
    withheld: dict[Reason, int]


@dataclass
class StoreReport:
    agent: Text
    project: Text
    gone: bool
    state: Literal["unseeded", "seeded"]
    seeded_at: datetime | None
    shared: bool
    sessions: int
    newer_on_host: int
    size: int
    path: Text
    layer: list[Text]


@dataclass
class CacheReport:
    project: Text
    gone: bool
    size: int
    path: Text


@dataclass
class StatusReport:
    stores: list[StoreReport]
    caches: list[CacheReport]
    snapshots: list[CacheReport] = field(default_factory=list)


@dataclass(slots=True)
class FileReport:
    path: Text
    status: Status
    kind: str
    old_mode: str | None
    new_mode: str | None
    old_size: int | None
    new_size: int | None
    private: bool
    added: int = 0
    removed: int = 0
    not_shown: Literal["binary", "too large", "no copy"] | None = None
    patch: Text | None = None


@dataclass
class FolderReport:
    path: Text
    kind: Literal["rebuildable", "repository"]
    added: int
    modified: int
    deleted: int
    programs: list[Text]


@dataclass
class CommitReport:
    id: str
    subject: Text


@dataclass
class RefReport:
    name: Text
    old: str | None
    new: str | None
    added: list[CommitReport]
    removed: list[CommitReport]


@dataclass
class RepositoryReport:
    path: Text
    old_head: Text
    new_head: Text
    refs: list[RefReport]
    stashed: list[CommitReport]
    unstashed: list[CommitReport]
    index_changed: bool
    operation_changed: bool


@dataclass
class DiffReport:
    project: Text
    run: str | None = None
    agent: Text | None = None
    started: datetime | None = None
    live: bool = False
    overlapped: list[str] = field(default_factory=list)
    files: list[FileReport] = field(default_factory=list)
    folders: list[FolderReport] = field(default_factory=list)
    repositories: list[RepositoryReport] = field(default_factory=list)


@dataclass
class HostReport:
    host: str
    port: int
    verdict: Verdict
    reason: Text
    flag: str
    connections: int
    sent: int
    received: int


@dataclass
class ConnectionReport:
    time: datetime
    host: str
    port: int
    verdict: Verdict
    reason: Text
    flag: str
    sent: int
    received: int


@dataclass
class Check:
    name: str
    status: Literal["ok", "note", "failed"]
    detail: Text


@dataclass
class Guarantee:
    name: str
    status: Literal["held", "broken", "untested"]
    detail: Text


@dataclass
class DoctorReport:
    ok: bool
    checks: list[Check]
    guarantees: list[Guarantee]
