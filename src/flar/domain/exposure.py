"""Names the real secrets that a sandbox would hold. Values are never shown."""

import re
from collections.abc import Iterator
from typing import Any

from flar.domain.credentials import MARK
from flar.domain.plan import Plan

_SECRET_NAME = (
    r"(?i)(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie|headers"
    r"|[-_](pat|auth|pass|pwd|dsn))s?$"
)
_SECRET_VALUE = (
    r"://[^/\s:@]*:[^/\s@]+@|(?i:[-?&_](key|token|secret|password)=)[^$\s{]"
    r"|\b(sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA)[\w-]{16}|Bearer [^$\s{]"
)
_KEY_FOLDERS = (".aws", "gcloud", ".azure", ".ssh", ".gnupg", ".kube", ".docker", "gh", ".netrc")
_SHORTEST = 4


def real_secrets(plan: Plan) -> list[str]:
    """Every login that is not a placeholder, and what else looks like a secret."""
    names = list(plan.real_secrets)
    for name, value, why in plan.variables:
        if why != "the proxy" and looks_secret(name, value):
            names.append(f"the variable {name}")
    for mount in plan.mounts:
        if mount.why.startswith(("--ro", "--rw")) and set(_KEY_FOLDERS) & set(
            mount.dest.split("/")
        ):
            names.append(mount.dest)
    return list(dict.fromkeys(names))


def looks_secret(name: str, value: str) -> bool:
    """A reference, such as `${NAME}` or a path, is none."""
    if MARK in value or len(value) < _SHORTEST or re.search(r"\$\{|\{env:|^[$/~]", value):
        return False
    is_variables_name = re.search(r"(?i)env_?key$", name)
    is_named = re.search(_SECRET_NAME, name) and not (is_variables_name or value.isdigit())
    return bool(is_named or re.search(_SECRET_VALUE, value))


def secrets_in(node: Any, path: str = "", name: str = "") -> Iterator[str]:
    """The dotted paths of what looks like a secret in a settings file."""
    if isinstance(node, dict):
        for key, value in node.items():
            if key != "env_http_headers":
                yield from secrets_in(value, f"{path}.{key}".lstrip("."), key)
    elif isinstance(node, list):
        for before, item in zip(["", *node], node, strict=False):
            is_option = isinstance(before, str) and before.startswith("-")
            yield from secrets_in(item, path, before if is_option else "")
    elif isinstance(node, str) and looks_secret(name, node):
        yield path
