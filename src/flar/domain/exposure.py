"""Names the real secrets that a sandbox would hold. Values are never shown."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from flar.domain.access import BY_RO, BY_RW
from flar.domain.credentials import MARK, REGISTRIES, without_tokens
from flar.domain.documents import strings
from flar.domain.environment import PROXY
from flar.domain.homefiles import LOGIN_FILE, SETTINGS_FILE, assignments
from flar.domain.plan import Plan, PrivateFile, private_folder

_SECRET_NAME = (
    r"(?i)(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie|headers"
    r"|[-_](pat|auth|pass|pwd|dsn))s?$"
)
_SECRET_VALUE = (
    r"://[^/\s:@]*:[^/\s@]+@|(?i:[-?&_](key|token|secret|password)=)[^$\s{]"
    r"|\b(sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA)[\w-]{16}|Bearer [^$\s{]"
)
_URL = r"""//(?:[^/\s]*@)?([^/?\s"']+)([^\s"':]*)"""
_KEY_FOLDERS = (
    *(".aws", "gcloud", ".azure", ".ssh", ".gnupg", ".kube", ".docker", "gh"),
    *(".netrc", ".npmrc", ".pypirc", ".git-credentials", "credentials.toml"),
)
_SHORTEST = 4
_MAX_JSONC, _MAX_DEPTH = 256 * 1024, 50
# Names of variables, and feature flags that an agent has fetched.
_NEVER_SECRET = ("env_http_headers", "cached")


def real_secrets(plan: Plan) -> list[str]:
    """Every login that is not a placeholder, and what else looks like a secret."""
    names = list(plan.real_secrets)
    for name, value, why in plan.variables:
        if why != PROXY and looks_secret(name, value):
            names.append(f"the variable {name}")
    for file in plan.files:
        name = file.path.removeprefix(f"{private_folder(plan.home)}/")
        name = name.removeprefix(f"{plan.home}/")
        if file.why in (SETTINGS_FILE, LOGIN_FILE) and f"the file {name}" not in names:
            names += [f"{path} in {name}" for path in secrets_in(_parsed(file))]
        elif file.why == REGISTRIES and not name.endswith(".pem"):
            urls = re.findall(_URL, file.content.decode(errors="replace"))
            held = (host for host, rest in urls if _has_token(host + rest))
            names += [f"a token in the URL of {host} in {name}" for host in held]
    for mount in plan.mounts:
        is_requested = mount.why.startswith((BY_RO, BY_RW))
        if is_requested and set(_KEY_FOLDERS) & set(mount.dest.split("/")):
            names.append(mount.dest)
    return list(dict.fromkeys(names))


def _parsed(file: PrivateFile) -> Any:
    """None for what the agent could not read either."""
    import json5
    import tomli

    if file.path.endswith(".env"):
        return {name: value for name, (value, _) in assignments(file.content).items()}
    parsers: list[Callable[[str], Any]] = (
        [tomli.loads] if file.path.endswith(".toml") else [json.loads]
    )
    if ".json" in file.path and len(file.content) <= _MAX_JSONC:
        parsers.append(json5.loads)
    for parse in parsers:
        with suppress(ValueError, RecursionError):
            found = parse(file.content.decode("utf-8-sig"))
            if file.keyed_by and isinstance(found, list):
                return {"".join(strings(each, file.keyed_by)): each for each in found}
            return found
    return None


def looks_secret(name: str, value: str) -> bool:
    """A reference, such as `${NAME}` or a path, is none."""
    if MARK in value or len(value) < _SHORTEST or re.search(r"\$\{|\{env:|^[$/~]", value):
        return False
    is_variables_name = re.search(r"(?i)env_?key$", name)
    is_named = re.search(_SECRET_NAME, name) and not (is_variables_name or value.isdigit())
    is_url = re.match(r"(?i)(https?|wss?)://\S+$", value)
    return bool(is_named or re.search(_SECRET_VALUE, value) or (is_url and _has_token(value)))


def _has_token(url: str) -> bool:
    return without_tokens(url) != url or bool(re.search(_SECRET_VALUE, url))


def secrets_in(node: Any, path: str = "", name: str = "", depth: int = 0) -> Iterator[str]:
    """The dotted paths of what looks like a secret in a settings file."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(node, dict):
        for key, value in node.items():
            if not key.startswith(_NEVER_SECRET):
                yield from secrets_in(value, f"{path}.{key}".lstrip("."), key, depth + 1)
    elif isinstance(node, list):
        for before, item in zip(["", *node], node, strict=False):
            is_option = isinstance(before, str) and before.startswith("-")
            yield from secrets_in(item, path, before if is_option else "", depth + 1)
    elif isinstance(node, str) and looks_secret(name, node):
        yield path
