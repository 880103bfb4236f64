"""To which runs a private version of a project file applies, and with what content."""

import json
from typing import NamedTuple

from flar.domain import documents
from flar.domain.paths import within
from flar.domain.policy import CHOICES
from flar.domain.run import Run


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
        elif value is True and key != "ask":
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
        if not all(isinstance(each, dict) for each in (own, old, new)):
            return None
        added = documents.beyond(own, old)
        combined = documents.fill(new, added) | _switched_off(new)
        return json.dumps(combined, indent=2).encode() + b"\n"
    except (ValueError, RecursionError):
        return None


def _switched_off(document: documents.Document) -> documents.Document:
    """`fill` takes `false` for no answer."""
    return {key: value for key, value in document.items() if value is False}
