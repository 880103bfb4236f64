"""Whose a settings, hook or MCP file is, if git shows it and so it stays in the work tree.

A version that a run wrote applies only to the agent that wrote it, until the user adopts it.
Staging or committing it adopts nothing, since a run can do that too.
"""

import hashlib
import re
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from flar.domain import summaries
from flar.domain.paths import parents


class Version(NamedTuple):
    authors: frozenset[str]
    """Agents, `exec` or `gate`. None for a version that the user has adopted."""
    users: bytes | None = None
    """The last version before it that was the user's. None if there was no such file."""
    run: str = ""


Versions = Mapping[bytes, Version]
"""Of one file, by `key_of` the content. A content that is not among them is the user's."""
ADOPTED = Version(frozenset())


def key_of(content: bytes | None) -> bytes:
    """None is a file that is too large or cannot be read."""
    return b"" if content is None else hashlib.sha256(content).digest()


def after_change(
    known: Versions,
    was: bytes | None,
    now: bytes | None,
    author: str,
    run: str,
    overlapping: Container[str],
) -> Versions:
    """The versions once `run` has seen the file go from `was`, or from nothing, to `now`."""
    earlier = ADOPTED if was is None else known.get(key_of(was), ADOPTED)
    users = earlier.users if earlier.authors else was
    same = known.get(key_of(now))
    if same == ADOPTED or (now is not None and now in (was, users)):
        return known
    # What another run wrote meanwhile may have been built on.
    others = [each.authors for each in known.values() if each.run in overlapping]
    authors = earlier.authors.union({author}, *others)
    if same:
        return {**known, key_of(now): same._replace(authors=same.authors | authors)}
    return {**known, key_of(now): Version(authors, users, run)}


def is_withheld(version: Version, agents: Iterable[str]) -> bool:
    """From any of these agents."""
    return any(version.authors - {agent} for agent in agents)


def ignore_pattern(path: str, tops: Container[str]) -> str:
    """For `path` alone, in the innermost of the checkouts at `tops`."""
    top = next((each for each in parents(f"/{path}") if each[1:] in tops), "/")
    literal = re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{path}"[len(top.rstrip("/")) :])
    return literal.replace("\n", "?")


def describe(name: str, version: Version) -> str:
    authors = (f"`flar {a}`" if a in ("exec", "gate") else a for a in sorted(version.authors))
    return f"{name} (written under {' or '.join(authors)} in run {version.run})"


def notice(agent: str, withheld: Mapping[str, Version], command: str) -> str:
    names = summaries.names(describe(*each) for each in withheld.items())
    return f"{agent} does not get the change to {names}. Read it, and then run `{command}`."
