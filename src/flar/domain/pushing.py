"""The rules of the grant `push`: which changes to a remote's refs a sandbox may make."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

MAX_UPDATES = 1000
_BRANCHES = "refs/heads/"
_ID = "[0-9a-f]{40}|[0-9a-f]{64}"
_NOT_IN_A_REF = r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|\Z)|[/.]\Z"
# git reads such a name as something other than the branch, for everyone who fetches it.
_AMBIGUOUS = rf"(?is)(refs|heads|tags|remotes)/.*|HEAD|@|-.*|{_ID}"
_USUAL_DEFAULTS = ("refs/heads/main", "refs/heads/master")

Change = Literal["create", "fast-forward", "force", "delete"]


class Update(NamedTuple):
    ref: str
    old: str
    """Empty if the ref is new."""
    new: str
    """Empty to delete the ref."""


class RemoteRefs(NamedTuple):
    ids: Mapping[str, str]
    symbolic: Mapping[str, str]
    """What HEAD, and any other symbolic ref that the remote shows, points to."""

    @classmethod
    def parse(cls, listing: str) -> "RemoteRefs":
        """From `git ls-remote --symref`."""
        ids, symbolic = {}, {}
        for line in listing.split("\n"):
            value, _, name = line.partition("\t")
            if value.startswith("ref: "):
                symbolic[name] = value.removeprefix("ref: ")
            elif name and not name.endswith("^{}"):
                ids[name] = value
        return cls(ids, symbolic)

    def default_branches(self) -> set[str]:
        """Each ref that is, or may be, the default branch or another name for it."""
        if "HEAD" not in self.symbolic:
            head = self.ids.get("HEAD")
            return {*_USUAL_DEFAULTS, *(ref for ref, id in self.ids.items() if id == head)}
        default = self.symbolic["HEAD"]
        names = {default, *(ref for ref, target in self.symbolic.items() if target == default)}
        # Where HEAD names a branch that was never made, people work on one of these.
        return names if default in self.ids else names | set(_USUAL_DEFAULTS)


def parse_update(line: str) -> Update:
    """A command of git's push protocol. Raises ValueError."""
    found = re.fullmatch(rf"({_ID}) ({_ID}) (refs/.+)", line)
    if not found or re.search(_NOT_IN_A_REF, found[3]):
        raise ValueError("that is not an update of a ref")
    old, new = (id if id.strip("0") else "" for id in (found[1], found[2]))
    return Update(found[3], old, new)


def is_id(text: str) -> bool:
    return bool(re.fullmatch(_ID, text))


def ref_refusals(updates: Iterable[Update], remote: RemoteRefs) -> dict[str, str]:
    """By ref, what is refused whatever the commits are."""
    # A server's file system may not tell `Main` from `main`.
    defaults = {ref.casefold() for ref in remote.default_branches()}
    existing = {ref.casefold() for ref in remote.ids}
    refusals, seen = {}, set()
    for ref, old, new in updates:
        if not ref.startswith(_BRANCHES):
            refusals[ref] = "only branches can be pushed from a sandbox; push this from the host"
        elif ref.casefold() in defaults:
            refusals[ref] = "this is the remote's default branch; push to another branch"
        elif ref in remote.symbolic:
            refusals[ref] = "this is another name for a branch; push to that branch"
        elif ref.casefold() in seen:
            refusals[ref] = "this branch is named twice"
        elif old != remote.ids.get(ref, ""):
            refusals[ref] = "the branch has changed on the remote; fetch first"
        elif not old and not new:
            refusals[ref] = "the remote has no such branch"
        elif not old and (ref.casefold() in existing or _is_ambiguous(ref)):
            refusals[ref] = "git could take this name for another ref; choose another name"
        seen.add(ref.casefold())
    return refusals


def _is_ambiguous(ref: str) -> bool:
    return bool(re.fullmatch(_AMBIGUOUS, ref.removeprefix(_BRANCHES)))


def change_of(update: Update, is_descendant: bool) -> Change:
    if not update.old:
        return "create"
    if not update.new:
        return "delete"
    return "fast-forward" if is_descendant else "force"


def is_own(update: Update, tips: Collection[str]) -> bool:
    """Whether runs made the branch, and all that it holds. `tips` are where they last left it.

    The name alone proves nothing: someone may have deleted that branch and made another.
    """
    return not update.old or update.old in tips


def change_refusal(update: Update, change: Change, tips: Collection[str]) -> str:
    """Empty to allow."""
    if change in ("create", "fast-forward") or is_own(update, tips):
        return ""
    cause = "someone else has pushed to this branch" if tips else "no run created this branch"
    return f"{cause}, so a sandbox cannot {change} it; do that from the host"
