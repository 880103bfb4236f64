"""Whether the host may be given a name for some objects."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple

from flar.adapters.git.scratch import RejectedError, lines
from flar.adapters.git.sync.context import Context
from flar.adapters.linux.safefs import ROOT
from flar.domain.gitindex import GITLINK
from flar.domain.gitrefs import OBJECT_ID

Verdict = Literal["whole", "held", "broken"]
"""`held`: it has a gitlink to where a sandbox can write, which the host's git would enter."""
_MAX_BOUNDARY = 50


class Claim(NamedTuple):
    ids: frozenset[str]
    are_commits: bool = False
    replaces: str = ""
    """The commit that the host has in that place now."""
    may_be_checked_out: bool = True


def judge(context: Context, claims: Mapping[str, Claim]) -> dict[str, Verdict]:
    """Delivers the objects first. The claims must have been read before."""
    verdicts: dict[str, Verdict] = dict.fromkeys(claims, "whole")
    if keys := [key for key, claim in claims.items() if claim.ids]:
        context.deliver_objects()
        verdicts |= _bisect(context, claims, keys)
    if broken := [key for key, verdict in verdicts.items() if verdict == "broken"]:
        context.objects.forget()
        context.deliver_objects()
        verdicts |= _bisect(context, claims, broken)
    return verdicts


def types_of(context: Context, ids: list[str]) -> dict[str, str]:
    """`missing` for an object that the host lacks."""
    listing = context.scratch.git("cat-file", "--batch-check=%(objecttype)", stdin=lines(ids))
    kinds = (line.rpartition(" ")[2] for line in listing.decode().split("\n"))
    return dict(zip(ids, kinds, strict=False))


def may_link(context: Context, top: str, path: str) -> bool:
    """Whether the host may have a gitlink there. With no sandbox left, it is made so."""
    folder = f"{top}/{path}"
    if not top or not context.conditions.is_reachable(folder):
        return True
    if context.disarm:
        context.disarm(folder)
    return context.disarm is not None


def use_shallow(context: Context, content: bytes | None) -> None:
    ROOT.unlink(f"{context.scratch.gitdir}/shallow")
    if content:
        ROOT.write(f"{context.scratch.gitdir}/shallow", content)


def _bisect(context: Context, claims: Mapping[str, Claim], keys: list[str]) -> dict[str, Verdict]:
    verdict = _verdict(context, [claims[key] for key in keys])
    if verdict == "whole" or len(keys) == 1:
        return dict.fromkeys(keys, verdict)
    half = len(keys) // 2
    return _bisect(context, claims, keys[:half]) | _bisect(context, claims, keys[half:])


def _verdict(context: Context, claims: list[Claim]) -> Verdict:
    ids = sorted({id for claim in claims for id in claim.ids})
    boundary = sorted({*_known_commits(context), *(c.replaces for c in claims if c.replaces)})
    use_shallow(context, context.host.read("shallow"))
    with suppress(RejectedError):
        types = types_of(context, ids + boundary)
        tips = {id for claim in claims if claim.are_commits for id in claim.ids}
        if any(types[id] == "missing" for id in ids) or any(types[id] != "commit" for id in tips):
            return "broken"
        excluded = [f"^{id}" for id in boundary if types[id] == "commit"]
        walk = ["rev-list", "--objects", "--stdin"]
        walk += ["--missing=allow-any"] if context.is_partial else []
        listing = context.scratch.git(*walk, stdin=lines(ids + excluded))
        if not any(claim.may_be_checked_out for claim in claims):
            return "whole"
        commits = re.findall(rf"(?m)^{OBJECT_ID}$", listing.decode("latin-1"))
        moves = [c for c in claims if c.are_commits and types.get(c.replaces) == "commit"]
        commits += [f"{id} {claim.replaces}" for claim in moves for id in claim.ids]
        return "whole" if _has_safe_links(context, commits) else "held"
    return "broken"


def _known_commits(context: Context) -> list[str]:
    """Some commits whose history the host has. Naming all would cost time for each ref."""
    refs = context.journal["refs.host"]
    head = refs.get("HEAD", "")
    values = [refs.get(head[5:], head), *islice(reversed(refs.values()), _MAX_BOUNDARY)]
    return [value for value in values if re.fullmatch(OBJECT_ID, value)]


def _has_safe_links(context: Context, commits: list[str]) -> bool:
    # A checkout that was made during the run is in the sandbox's reach as a whole.
    tops = [top for top in context.areas.values() if top in context.conditions.protected]
    if not tops or not commits:
        return True
    options = ("-r", "-c", "--root", "--raw", "-z", "--no-commit-id", "--ignore-submodules=none")
    try:
        listing = context.scratch.git("diff-tree", "--stdin", *options, stdin=lines(commits))
    except RejectedError:
        # A partial clone may lack trees. At the end the review finds each new repository.
        return context.disarm is not None
    fields, paths = iter(listing.split(b"\0")), set()
    for record, path in zip(fields, fields, strict=False):
        if record.lstrip(b":").split(b" ")[record.count(b":")] == GITLINK.encode():
            paths.add(os.fsdecode(path))
    return all(may_link(context, top, path) for top in tops for path in sorted(paths))
