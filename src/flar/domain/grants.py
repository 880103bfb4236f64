"""What the grants `fetch`, `push` and `sign` allow, and what git is told where they do not."""

from collections.abc import Sequence
from typing import NamedTuple

from flar.domain.policy import Settings
from flar.domain.remotes import Direction, Remote

SANDBOX_URLS = "flar-sandbox-urls"
"""In the host's git directory: the URLs that a sandbox added to its config."""


class Denial(NamedTuple):
    reason: str
    """For the log."""
    remedy: str
    flag: str = ""

    def __str__(self) -> str:
        return f"{self.reason}. {self.remedy}"


NOT_BY_NAME = Denial(
    "over https, a grant reaches a remote only by the name that it has on the host",
    "Use that name, as in `git push origin`. Other repositories get no credentials.",
)
NOT_SIGNED = Denial(
    "the sign grant signs only commits and tags of up to 4 MiB", "Sign this on the host."
)
OTHER_KEY = Denial(
    "the sign grant uses only the key that git uses on the host", "Do not name a key or a format."
)


def missing(grant: str) -> Denial:
    return Denial(
        f"this run has no {grant} grant",
        f"Start flar with --grant {grant}, or run `flar allow --grant {grant}` on the host.",
        f"--grant {grant}",
    )


def reaches_remotes(policy: Settings) -> bool:
    return policy.network != "none" and bool({"fetch", "push"} & set(policy.grants))


def choose(policy: Settings, candidates: Sequence[Remote], direction: Direction) -> Remote | Denial:
    """`candidates` are the remotes with the address that git asked for, the best first."""
    if not candidates:
        return Denial(
            "that is not a remote of this project on the host",
            "The grants fetch and push reach no others. Add it on the host, and start a new run.",
        )
    own = [each for each in candidates if not each.is_from_sandbox]
    if not own:
        return Denial(
            f"a sandbox added the remote {candidates[0].name}, so no grant reaches it",
            f"To approve it, delete its line from {candidates[0].gitdir}/{SANDBOX_URLS} "
            "on the host, and start a new run.",
        )
    # git-lfs reads from a push URL before it pushes.
    usable = [each for each in own if each.direction == direction]
    if direction == "fetch" and "push" in policy.grants:
        usable = usable or own
    if not usable:
        return Denial(
            f"the host's config does not {direction} with this URL of {own[0].name}",
            "Change that on the host, and start a new run.",
        )
    if policy.network == "none":
        return Denial(
            "no grant reaches a remote with -network none",
            f"Use -network restricted with --grant {direction}.",
        )
    return usable[0] if {direction, "push"} & set(policy.grants) else missing(direction)
