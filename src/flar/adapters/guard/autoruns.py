"""Project files that editors, shells and unsandboxed agents run: what changed, what to disarm."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from flar.adapters.git.client import Git
from flar.adapters.guard.reading import small_file
from flar.adapters.linux.safefs import ASIDE, ROOT, resolve_links
from flar.adapters.parsing import formats
from flar.domain import autorun
from flar.domain.autorun import Finding
from flar.domain.documents import matches
from flar.domain.paths import within

_MAX_SETTINGS = 1 << 20
_MAX_PER_FOLDER = 500
_DEPTH = 3


class Seen(NamedTuple):
    name: str
    """Relative to the project, as a program would open it."""
    real: str
    stamp: str
    content: str | None
    """For an agent's settings, the bytes as Latin-1."""
    mode: int = 0o600


def snapshot(root: str, agent_files: Iterable[str]) -> list[Seen]:
    present = {name for name, _ in ROOT.entries(root)}
    found: dict[str, Seen] = {}
    for patterns, is_agents in ((autorun.WATCHED, False), (agent_files, True)):
        for pattern in patterns:
            if pattern.partition("/")[0] in present:
                found |= {name: _seen(root, name, is_agents) for name in _names(root, pattern)}
    return [seen for seen in found.values() if seen.stamp]


def review(
    root: str, agent_files: Iterable[str], before: Iterable[Seen], git: Git
) -> Iterator[Finding]:
    earlier = {seen.name: seen for seen in before}
    for seen in snapshot(root, agent_files):
        old = earlier.get(seen.name)
        if old and (old.real, old.stamp) == (seen.real, seen.stamp):
            continue
        if old and old.real == seen.real and old.content and old.content == seen.content:
            continue
        path = f"{root}/{seen.name}"
        if seen.content is None or not _adds_command(seen, old):
            yield Finding(path, "changed")
            continue
        links = [link for link, _ in resolve_links(path)[0] if within(link, root)]
        culprit = (
            links[0] if links and (not old or not seen.real or old.real != seen.real) else seen.real
        )
        if not within(culprit, root) or git.would_show(culprit):
            yield Finding(path, "changed")
            continue
        aside = ROOT.set_aside(culprit)
        if old and old.content and within(old.real, root) and not ROOT.kind(old.real):
            ROOT.write(old.real, old.content.encode("latin-1"), old.mode)
        yield Finding(path, "gained a command that git would not have shown you", aside)


def _names(root: str, pattern: str) -> Iterator[str]:
    """Links are looked through here, as the programs that run these files do. Nothing is opened."""
    folder, wanted = os.path.split(pattern)
    if "*" in wanted:
        entries = ROOT.entries(resolve_links(f"{root}/{folder}")[1])
        yield from (f"{folder}/{n}" for n, _ in entries if matches(n, wanted) and ASIDE not in n)
    elif ROOT.kind(real := resolve_links(f"{root}/{pattern}")[1]) == "dir" and within(real, root):
        below = (
            path for path, kind in ROOT.walk(real, _DEPTH) if kind != "dir" and ASIDE not in path
        )
        yield from (pattern + path.removeprefix(real) for path in islice(below, _MAX_PER_FOLDER))
    else:
        yield pattern


def _seen(root: str, name: str, is_agents: bool) -> Seen:
    links, real = resolve_links(f"{root}/{name}")
    status = ROOT.stat(real)
    if links and not (status and all(within(step, root) for step in (real, *dict(links)))):
        return Seen(name, "", repr(links), "" if is_agents else None)
    stamp = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}" if status else ""
    content = (small_file(real, _MAX_SETTINGS) or b"") if is_agents and status else None
    text = None if content is None else content.decode("latin-1")
    return Seen(name, real, stamp, text, status.st_mode & 0o777 if status else 0)


def _adds_command(seen: Seen, old: Seen | None) -> bool:
    """What flar cannot read or parse, the agent still might, so that counts as a command."""
    now, before = _commands(seen), _commands(old) if old else set()
    is_empty = seen.stamp.split()[1:2] == ["0"]
    return not is_empty and (now is None or not now <= (before or set()))


def _commands(seen: Seen) -> set[str] | None:
    format = "toml" if seen.name.endswith(".toml") else "json"
    document = (
        formats.parse_untrusted(seen.content.encode("latin-1"), format) if seen.content else None
    )
    return None if document is None else set(autorun.commands(document))
