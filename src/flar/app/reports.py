"""What `seed`, `status` and `doctor` report. These models are the schema of `--json`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, PlainSerializer

from flar.domain.history import Reason


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


Text = Annotated[str, PlainSerializer(_encodable)]


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(max(int(seconds), 0), 2**35), UTC)


# Not a model: there can be tens of thousands, and a model takes five times the memory.
@dataclass(frozen=True, slots=True)
class SessionReport:
    id: str
    date: datetime
    title: Text
    size: int
    source: Literal["host", "go-flar"]


class SeedReport(BaseModel):
    agent: Text
    project: Text
    action: Literal["seed", "refresh", "none"]
    dry_run: bool
    shared: bool
    sessions: list[SessionReport]
    withheld: dict[Reason, int]


class StoreReport(BaseModel):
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


class StatusReport(BaseModel):
    stores: list[StoreReport]


class Check(BaseModel):
    name: Text
    status: Literal["ok", "note", "failed"]
    detail: Text


class Guarantee(BaseModel):
    name: str
    status: Literal["held", "broken", "untested"]
    detail: Text


class DoctorReport(BaseModel):
    ok: bool
    checks: list[Check]
    guarantees: list[Guarantee]
