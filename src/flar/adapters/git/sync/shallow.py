"""The list of commits at which a shallow clone's history ends."""

import re

from flar.adapters.git.gitdir import UNREADABLE, BusyError, GitDir
from flar.adapters.git.scratch import RejectedError, lines
from flar.adapters.git.sync.checks import types_of, use_shallow
from flar.adapters.git.sync.context import Context
from flar.domain.gitrefs import OBJECT_ID

NAME = "shallow"


def sync_shallow(context: Context) -> None:
    """The host's list follows the objects that it has, so the sandbox cannot cut its history."""
    journal, on_host = context.journal, context.host.read(NAME)
    if NAME not in context.changes.all and NAME not in context.private.stamps:
        return
    try:
        inside = context.private.read(NAME)
    except UNREADABLE:
        context.private.tree.remove(NAME)
        inside = None
    host, private = _ids(on_host), _ids(inside)
    host_base, private_base = (set(journal[NAME].get(side, ())) for side in ("host", "private"))
    if (host, private) == (host_base, private_base):
        return
    try:
        if private != private_base and context.conditions.publishes:
            wanted = _checked(context, host, private - private_base - host, private_base - private)
            if wanted != host:
                context.require_intact()
                _write(context.host, on_host, wanted)
            host_base = (host_base | (wanted - host)) - (host - wanted)
            host = wanted
    except BusyError as error:
        context.changes.postpone(NAME, locked=str(error))
        return
    merged = (private | (host - host_base)) - (host_base - host)
    try:
        if merged != private:
            _write(context.private, inside, merged)
    except BusyError:
        context.changes.postpone(NAME)
        return
    journal.set(NAME, "host", sorted(host) or None)
    journal.set(NAME, "private", sorted(merged) or None)


def _checked(context: Context, host: set[str], added: set[str], removed: set[str]) -> set[str]:
    context.deliver_objects()
    use_shallow(context, None)
    types = types_of(context, [name for id in added for name in (id, f"{id}^1^0")])
    ends = {id for id in added if types[id] == "commit" and types[f"{id}^1^0"] == "missing"}
    # A merge may have one parent here and not the other.
    ends |= {id for id in added - ends if types[id] == "commit" and _lacks_a_parent(context, id)}
    wanted = (host | ends) - removed
    use_shallow(context, lines(wanted))
    missing = ["--missing=allow-any"] if context.is_partial else []
    try:
        walk = ("rev-list", "--objects", "--quiet", *missing, "--stdin")
        context.scratch.git(*walk, stdin=lines(removed & host))
    except RejectedError:
        return host | ends
    return wanted


def _lacks_a_parent(context: Context, id: str) -> bool:
    parents = context.scratch.git("rev-parse", f"{id}^@").decode().split()
    return "missing" in types_of(context, parents).values()


def _ids(content: bytes | None) -> set[str]:
    return set(re.findall(rf"(?m)^{OBJECT_ID}$", (content or b"").decode("latin-1")))


def _write(gitdir: GitDir, old: bytes | None, ids: set[str]) -> None:
    if ids:
        gitdir.swap(NAME, old, lines(sorted(ids)))
        return
    with gitdir.lock(NAME):
        if gitdir.read(NAME) != old:
            raise BusyError(NAME)
        gitdir.tree.unlink(NAME)
