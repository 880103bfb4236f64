"""To which runs a private version of a project file applies, and with what content."""

import json
from typing import Any, NamedTuple

from flar.domain.paths import within
from flar.domain.policy import CHOICES
from flar.domain.run import Run

_ABSENT = object()


class Privileges(NamedTuple):
    """What a run holds. A file that it wrote must not get to run with more."""

    agent: str
    granted: frozenset[str]
    withheld: frozenset[str]

    def covers(self, other: "Privileges") -> bool:
        is_no_wider = other.granted <= self.granted and other.withheld >= self.withheld
        return other.agent == self.agent and is_no_wider


def privileges_of(run: Run) -> Privileges:
    granted, withheld = set[str](), set[str]()
    for key, value in run.policy.explicit.items():
        if key in CHOICES:
            scale = CHOICES[key]
            granted.update(f"{key} {level}" for level in scale[: scale.index(value) + 1])
        elif isinstance(value, tuple):
            for item in value:
                restricts = key == "hide" or (key == "ro" and within(item, run.workspace.root))
                name = item.partition("=")[0] if key == "env" else item
                (withheld if restricts else granted).add(f"{key} {name}")
        elif value is True:
            # `ask` too: allow rules from a run without it would answer its questions.
            granted.add(key)
    return Privileges(run.agent, frozenset(granted), frozenset(withheld))


def placeholder(path: str) -> bytes:
    """What stands on the host, during a run, where only a private version exists."""
    return b"{}\n" if path.endswith((".json", ".jsonc")) else b""


def combine(private: bytes, base: bytes | None, users: bytes | None) -> bytes | None:
    """The private version, brought up to date if the user's has changed since it was `base`.

    What the user has set or taken out wins. None if the two cannot be combined.
    """
    if users in (base, private):
        return private
    try:
        own, old, new = (json.loads(each or b"{}") for each in (private, base, users))
        return json.dumps(_merge(own, old, new), indent=2).encode() + b"\n"
    except (ValueError, RecursionError):
        return None


def _merge(own: Any, old: Any, users: Any) -> Any:
    if users == old:
        return own
    if isinstance(own, dict) and isinstance(users, dict):
        old = old if isinstance(old, dict) else {}
        merged = {
            key: _merge(*(each.get(key, _ABSENT) for each in (own, old, users)))
            for key in users | own
        }
        return {key: value for key, value in merged.items() if value is not _ABSENT}
    if isinstance(own, list) and isinstance(users, list):
        known = set(map(repr, [*users, *(old if isinstance(old, list) else ())]))
        return users + [item for item in own if repr(item) not in known]
    return users
