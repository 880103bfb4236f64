"""A repository's config on its way into the sandbox, and the few settings that may come out."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from flar.domain.gitconfig import Entry, is_true, without_tokens

Values = dict[str, list[str]]
"""By key. An empty list says that the key is not set."""

MASKING: Values = {
    "core.sparsecheckout": ["true"],
    "core.sparsecheckoutcone": ["false"],
    "index.sparse": ["false"],
    "sparse.expectfilesoutsideofpatterns": ["true"],
}
"""In force inside while a tracked file is hidden or read-only there."""

_NOT_FOR_THE_SANDBOX = r"""(?xs)
    http\.(.+\.)?(extraheader|cookiefile)|credential\.(.+\.)?helper
    |extensions\.(refstorage|relativeworktrees)|worktree\.userelativepaths
    |maintenance\.repo|safe\.directory|.*\.[^.]*(token|password|passwd|secret|api-?key)[^.]*
    |.*\.[^.]*pass
"""
_SWITCH = "(?i)true|false"
_REF = r"(?!-)[^\0- ~^:?\[\\]+"
# A path would make `git push` run that repository's hooks, and `helper::address` names a program.
_NETWORK_URL = r"(https?|ssh|git)://\w[^\0- ]*|(\w[\w.-]*@)?\w[\w.-]*:(?!:|//)[^\0- ]+"
_REMOTE = r"remote\.(\w[\w.-]*)\."
_PUBLISHED = {
    r"branch\..+\.(merge|vscode-merge-base|gh-merge-base)": _REF,
    r"branch\..+\.rebase": f"{_SWITCH}|merges|interactive",
    r"branch\..+\.description": r"[^\0-\x08\x0b-\x1f\x7f]*",
    _REMOTE + "fetch": rf"\+?refs/{_REF}:refs/remotes/{_REF}|\^refs/{_REF}",
    _REMOTE + "tagopt": "--tags|--no-tags",
    _REMOTE + "gh-resolved": r"[\w./-]+",
    _REMOTE + "prune": _SWITCH,
    r"submodule\..+\.active": _SWITCH,
    r"core\.sparsecheckout(cone)?|index\.sparse|extensions\.worktreeconfig": _SWITCH,
}
_NAMES_A_REMOTE = r"branch\..+\.(remote|pushremote)"
_URL = rf"{_REMOTE}url|submodule\..+\.url"
_STRUCTURE = {
    r"core\.(filemode|logallrefupdates|symlinks|ignorecase)": "true|false",
    r"remote\.\w[\w.-]*\.promisor": "true",
    r"remote\.\w[\w.-]*\.partialclonefilter": r"[\w:=+]+",
    r"extensions\.objectformat": "sha256",
}
# git and git-lfs write these for their own use, so nobody misses them on the host.
_BOOKKEEPING = r"lfs\.(repositoryformatversion|.+\.(access|locksverify))|core\.worktree"


def by_key(entries: Iterable[Entry]) -> Values:
    values: Values = {}
    for key, value in entries:
        values.setdefault(key, []).append(value)
    return values


def changed(before: Values, after: Values) -> set[str]:
    return {key for key in {*before, *after} if before.get(key, []) != after.get(key, [])}


def for_the_sandbox(entries: Iterable[Entry], is_visible: Callable[[str], bool]) -> list[Entry]:
    """Without credentials. `is_visible` says whether an included file is there inside."""
    kept = []
    for key, value in entries:
        if re.fullmatch(_NOT_FOR_THE_SANDBOX, key) or without_tokens(key) != key:
            continue
        if re.fullmatch(r"(?s)include(if\..*)?\.path", key) and not is_visible(value):
            continue
        if key.endswith(".proxy"):
            value = re.sub(r"\A[^/]*@", "", value)
        if not re.search(r"(?i)authorization:|private-token:|password=", value):
            kept.append((key, without_tokens(value)))
    return kept


def overlaid(entries: Iterable[Entry], own: Values) -> list[Entry]:
    """`entries` with the values of `own` in place of theirs."""
    pending, result = dict(own), []
    for key, value in entries:
        if key in own:
            result += [(key, each) for each in pending.pop(key, ())]
        else:
            result.append((key, value))
    return result + [(key, each) for key, values in pending.items() for each in values]


class Merged(NamedTuple):
    own: Values
    """The settings in which the sandbox differs from the host."""
    fresh: set[str]
    """The keys that it has changed since the last comparison."""
    lost: list[str]
    """The keys that both have changed. The host's value stays."""


def merge(base: tuple[Values, Values], host: Values, private: Values, own: Values) -> Merged:
    """`base` holds the host's and the private values when they were last compared."""
    theirs, ours = changed(base[0], host), changed(base[1], private)
    own = own | {key: private.get(key, []) for key in ours}
    return Merged(
        {key: each for key, each in own.items() if key not in theirs and each != host.get(key, [])},
        ours - theirs,
        sorted(key for key in ours & theirs if host.get(key) != private.get(key)),
    )


def for_a_new_submodule(settings: Mapping[str, str]) -> dict[str, str]:
    """What the host's git directory starts with: only what says how to read it."""
    kept = {
        key: value
        for key, value in settings.items()
        if any(re.fullmatch(k, key) and re.fullmatch(v, value) for k, v in _STRUCTURE.items())
    }
    version = "0" if all(key.startswith("core.") for key in kept) else "1"
    return {"core.repositoryformatversion": version, "core.bare": "false", **kept}


class HostConfig(NamedTuple):
    values: Values
    """Of the file in question, as it is on the host."""
    urls: Mapping[str, list[str]]
    """Each URL setting that the host has, in any file, or that flar has removed there."""


def publishable(wanted: Values, host: HostConfig) -> Values:
    """The part of the sandbox's settings that the host gets."""
    allowed = {
        key: values
        for key, values in wanted.items()
        if re.fullmatch(_URL, key) and _may_set_url(key, values, host)
    }
    after = {**host.urls, **allowed}
    remotes = {key[7:-4] for key, urls in after.items() if urls and key.startswith("remote.")}
    for key, values in wanted.items():
        if re.fullmatch(_NAMES_A_REMOTE, key):
            # git takes any other word for a path.
            is_allowed = all(value == "." or value in remotes for value in values)
        else:
            patterns = [each for keys, each in _PUBLISHED.items() if re.fullmatch(keys, key)]
            is_allowed = bool(patterns) and all(re.fullmatch(patterns[0], v) for v in values)
        remote = re.fullmatch(_REMOTE + r"[^.]+", key)
        if remote and f"remote.{remote[1]}.url" in wanted.keys() - allowed.keys():
            is_allowed = False
        if key == "extensions.worktreeconfig":
            # Without it the user's own config.worktree would stop counting.
            is_bare = is_true(host.values.get("core.bare", [""])[-1])
            is_allowed = values == ["true"] and not is_bare
        if is_allowed:
            allowed[key] = values
    return allowed


def _may_set_url(key: str, values: list[str], host: HostConfig) -> bool:
    if not values:
        # A token in it could not be put back from inside.
        return all(without_tokens(url) == url for url in host.values.get(key, ()))
    if key in host.urls:
        return values == host.urls[key] and key not in host.values
    return len(values) == 1 and bool(re.fullmatch(_NETWORK_URL, values[0]))


def url_settings(values: Values) -> Values:
    return {key: urls for key, urls in values.items() if re.fullmatch(_URL, key)}


def removes_a_remote(key: str, values: list[str]) -> bool:
    """After that, `git push NAME` takes the name for a folder, which a live sandbox can make."""
    return not values and bool(re.fullmatch(_REMOTE + "url", key))


def is_worth_naming(key: str) -> bool:
    return not re.fullmatch(_BOOKKEEPING, key)


def is_sparse(*configs: Iterable[Entry]) -> bool:
    """Whether git clears `skip-worktree` by itself once a file is there."""
    merged = dict(entry for config in configs for entry in config)
    expects_files = is_true(merged.get("sparse.expectfilesoutsideofpatterns"))
    return is_true(merged.get("core.sparsecheckout")) and not expects_files
