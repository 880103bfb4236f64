"""Finds the one account that the GitHub CLI on the host would use."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from flar.adapters.credentials.tool_settings import (
    GITHUB,
    MAX_FILE,
    Read,
    hosts_file,
    token_variables,
)
from flar.domain.errors import NoSuchItemError, UsageError
from flar.domain.plan import Secret
from flar.domain.workspace import Host

PREFIX = r"gh[a-z]_|github_pat_"


class Account(NamedTuple):
    host: str
    user: str
    token: str
    git_protocol: str = ""


def find_account(
    host: Host,
    wanted: str,
    read: Read,
    keyring: Callable[[list[dict[str, str]]], Sequence[Secret]],
) -> Account | None:
    """`wanted` is a host, or empty for gh's default. Raises KeyringError if that is locked."""
    hosts = _hosts(hosts_file(host), read)
    only = next(iter(hosts)) if len(hosts) == 1 else GITHUB
    name = re.sub(r"^https?://|/$", "", wanted or host.environ.get("GH_HOST") or only).lower()
    entry = {key: value for key, value in hosts.get(name, {}).items() if isinstance(value, str)}
    user = entry.get("user", "")
    tokens = (*map(host.environ.get, token_variables(name)), entry.get("oauth_token"))
    token = next(filter(None, tokens), "")
    if not token and name in hosts:
        try:
            items = [{"service": f"gh:{name}", "username": each} for each in ("", user)]
            token = keyring(items[: 1 + bool(user)])[0].value.decode(errors="surrogateescape")
        except NoSuchItemError:
            return None
    return Account(name, user, token, entry.get("git_protocol", "")) if token else None


def _hosts(path: str, read: Read) -> Mapping[str, Mapping[str, object]]:
    if not (raw := read(path, MAX_FILE)):
        return {}
    import yaml

    try:
        hosts = yaml.load(raw, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError):
        hosts = None
    if not isinstance(hosts, dict):
        raise UsageError(f"{path} is not valid. Run `gh auth login` on the host.")
    return {name.lower(): each if isinstance(each, dict) else {} for name, each in hosts.items()}
