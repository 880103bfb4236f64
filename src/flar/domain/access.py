"""What a run was given of the user's beyond the project and the internet, or denied of those.

Settings, hooks and MCP servers made in a sandbox apply only to runs with the same access.
Otherwise a run with none could leave a command behind for a later run that holds a secret.
"""

import hashlib
from collections.abc import Iterable

from flar.domain.paths import within
from flar.domain.policy import Settings

BY_RO, BY_RW = "--ro", "--rw"
"""Why a plan has a mount that the user has asked for."""
Access = frozenset[str]
_LIMIT = "limit "
_EXPOSING = "-exposing"


def access_of(policy: Settings, root: str) -> Access:
    items = [f"env {variable.partition('=')[0]}" for variable in policy.env]
    items += [f"ro {path}" for path in policy.ro if not within(path, root)]
    items += [f"rw {path}" for path in policy.rw]
    items += [f"port {port}" for port in policy.allow_ports]
    items += [f"host {rule}" for rule in policy.allow_hosts]
    items += [f"grant {grant}" for grant in policy.grants]
    items += [f"device {device}" for device in policy.devices]
    if policy.ask:
        # Its approvals stand between the agent and the project, and settings can turn them off.
        items.append("ask")
    if policy.network == "host":
        items.append("network host")
    items += [f"secret {secret}" for secret in policy.secrets]
    if policy.login in ("token", "copy"):
        items.append(f"login {policy.login}")
    limits = [f"hide {rule}" for rule in policy.hide]
    limits += [f"ro {path}" for path in policy.ro if within(path, root)]
    limits += {"restricted": ["internet"], "none": ["internet", "vendor"]}.get(
        policy.network or "", []
    )
    # Without the root, these stay the same when the project moves.
    return frozenset((*items, *(_LIMIT + each.replace(f"{root}/", "") for each in limits)))


def of_writers(recorded: Access | None, own: Access, is_alone: bool) -> Access:
    """The access to file new settings under. Runs that overlap share the agent's home, so what
    is written there counts as written by the one with the least.
    """
    if is_alone or recorded is None:
        return own
    return recorded & own | {each for each in recorded | own if each.startswith(_LIMIT)}


def without_limits(access: Access) -> Access:
    return frozenset(each for each in access if not each.startswith(_LIMIT))


def to_start_from(access: Access, known: Iterable[Access]) -> Access:
    """The one with the same grants and the most of these limits; of equals, the first.

    What was made with it is no danger to a run that has further limits.
    """
    grants = without_limits(access)
    return max((each for each in known if grants <= each < access), key=len, default=grants)


def folder_name(access: Access) -> str:
    if not access:
        return "default"
    text = "\0".join(sorted(access))
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def presence(mode: str, is_exposing: bool) -> str:
    """The name of the lock that a live run holds. `is_exposing` says whether its agent could save
    a real login of the host's in its home, which it can do at any time.
    """
    return mode + _EXPOSING if is_exposing else mode


def conflicting_mode(live: Iterable[str], own: str) -> str | None:
    """Of the live runs' presences, a login mode with which this run cannot share a home."""
    for other in live:
        mode = other.removesuffix(_EXPOSING)
        if mode != own.removesuffix(_EXPOSING) and (mode != other or own.endswith(_EXPOSING)):
            return mode
    return None
