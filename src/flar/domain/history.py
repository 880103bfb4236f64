"""The seed plan: which sessions are forked for a project, and why the others are not."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from flar.domain import slugs
from flar.domain.agent import Profile
from flar.domain.workspace import Workspace

Reason = Literal[
    "other_project", "also_elsewhere", "foreign_parent", "unattributed", "damaged", "too_large"
]
Withheld = Counter[Reason]
SHARED_COPY = "fork/shared"
"""Where a store has the transcripts of runs with `--history shared`."""
_ID = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"


class Source(NamedTuple):
    """An agent's home to fork from. An untrusted one was once writable by a sandbox."""

    path: str
    trusted: bool
    databases: str = ""
    """The folder of its databases, if that is another."""


class Session(NamedTuple):
    id: str
    source: Source
    entries: tuple[str, ...]
    """Its files and folders, relative to the source."""
    size: int
    modified: float
    title: str = ""
    parent: str = ""
    folder: str = ""
    """The project that it names, if any."""
    log: str = ""
    """The file that grows with each turn."""


class ProjectFolder(NamedTuple):
    """For an agent that keeps one folder of transcripts per project."""

    slug: str
    memory_slug: str


class SeedPlan(NamedTuple):
    sources: tuple[Source, ...]
    sessions: tuple[Session, ...]
    withheld: Mapping[Reason, int]
    extras: tuple[str, ...] = ()
    """Entries of the host's home that belong to the project but to no one session."""
    memory: str = ""
    """The folder of memory files to take in."""
    collides: bool = False
    """Whether another folder has the same slug."""
    host_stamps: Mapping[str, int] = {}
    """The state of the host's files that this plan is for."""


class SeedRecord(NamedTuple):
    """What is stored about a fork, outside what the sandbox can reach."""

    seeded_at: float
    sessions: tuple[str, ...]
    """Every session that was ever forked, so that one deleted inside does not come back."""
    shared: tuple[str, ...] = ()
    """Only format 1 has these: sessions of which all but the transcript was forked."""


def project_folder(profile: Profile, workspace: Workspace) -> ProjectFolder | None:
    rules = profile.history.sharing
    if not rules.folder:
        return None
    folder = workspace.start if slugs.resolves_links(rules.slug) else workspace.spelled
    slug = slugs.slug(folder, rules.slug)
    # Memory is filed under the repository's main checkout.
    is_main = workspace.repository == workspace.start
    memory_slug = slug if is_main else slugs.slug(workspace.repository, rules.slug)
    return ProjectFolder(slug, memory_slug)


def follows_host(profile: Profile) -> bool:
    """Whether the sessions and memory that the host gains come in at each launch."""
    rules = profile.history.sharing
    return bool(rules.folder) and not rules.always_forked


def is_shared(profile: Profile, mode: str | None) -> bool:
    return mode == "shared" and follows_host(profile)


def coverage(profile: Profile, workspace: Workspace) -> set[str]:
    """What a seeding takes care of. A run that needs more than its fork covers tops it up."""
    folder = project_folder(profile, workspace)
    return {f"{folder.slug}/asked"} if folder else {workspace.root, workspace.start}


def attributed(
    found: Iterable[Session], workspace: Workspace, collides: bool, withheld: Withheld
) -> list[Session]:
    """In a folder that another project uses too, a session must name this project itself."""
    sessions = list(found)
    ours = [each for each in sessions if not collides or each.folder in workspace.names]
    withheld["unattributed"] += len(sessions) - len(ours)
    return ours


def filled(template: str, **values: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda found: values[found[1]], template)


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
        other = best.get(session.id)
        if session.id not in present and (other is None or session.size > other.size):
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
