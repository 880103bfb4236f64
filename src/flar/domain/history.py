"""The seed plan: which sessions are forked for a project, and why the others are not."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from flar.domain.workspace import Workspace

Reason = Literal[
    "other_project", "also_elsewhere", "foreign_parent", "unattributed", "damaged", "too_large"
]
Withheld = Counter[Reason]
_ID = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"


class Source(NamedTuple):
    """An agent's home to fork from. An untrusted one was once writable by a sandbox."""

    path: str
    trusted: bool


class Session(NamedTuple):
    id: str
    source: Source
    entries: tuple[str, ...]
    """Its files and folders, relative to the source."""
    size: int
    modified: float
    title: str = ""
    parent: str = ""


class Transcripts(NamedTuple):
    """For an agent that keeps one folder of transcripts per project."""

    slug: str
    memory_slug: str
    shared: bool
    collides: bool
    is_mixed: bool = False
    """Whether the folder holds, or may come to hold, words of another project."""


class SeedPlan(NamedTuple):
    sources: tuple[Source, ...]
    sessions: tuple[Session, ...]
    withheld: Mapping[Reason, int]
    extras: tuple[str, ...]
    """Entries of the host's home that belong to the project but to no one session."""
    transcripts: Transcripts | None


class SeedRecord(NamedTuple):
    """What is stored about a fork, outside what the sandbox can reach."""

    seeded_at: float
    sessions: tuple[str, ...]
    """Every session that was ever forked. One that was deleted inside does not come back."""
    shared: tuple[str, ...] = ()
    """Sessions of which all but the transcript was forked."""


def coverage(workspace: Workspace, how: Transcripts | None) -> set[str]:
    """What a seeding takes care of. A run that needs more than its fork covers tops it up."""
    if how is None:
        return {workspace.root, workspace.start}
    # An earlier `--history fork` does not cover the sessions that were shared since.
    return set() if how.shared else {f"{how.slug}/{'for good' if how.is_mixed else 'asked'}"}


def is_id(text: object) -> bool:
    """Whether a value from an index is safe as part of a file name."""
    return isinstance(text, str) and re.fullmatch(_ID, text) is not None


def choose(
    found: Iterable[Session], present: frozenset[str], withheld: Withheld
) -> tuple[Session, ...]:
    """One copy of each new session, newest first, without forks that would lack their parent.

    Transcripts only grow, so of two copies the larger has gone further.
    """
    best: dict[str, Session] = {}
    for session in found:
        rival = best.get(session.id)
        if session.id not in present and (rival is None or session.size > rival.size):
            best[session.id] = session
    children = defaultdict(list)
    for session in best.values():
        children["" if session.parent in present else session.parent].append(session)
    chosen = children.pop("", [])
    for session in chosen:
        chosen += children.pop(session.id, [])
    if orphans := len(best) - len(chosen):
        withheld["foreign_parent"] += orphans
    return tuple(sorted(chosen, key=lambda session: -session.modified))
