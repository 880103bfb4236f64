"""What `--hide` takes: paths, and patterns as in a .gitignore.

Each becomes one absolute rule, so that layers can be added up and compared like other lists. A
line with `!` becomes part of the rules before it in the same list, and so never opens what another
layer hides.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from flar.domain.manifest import DEPENDENCIES, Folder, join
from flar.domain.paths import absolute, within

EXCEPT = "//!"
"""No normalised path holds this."""
_ANY_DEPTH = "**"
_SYSTEM = frozenset(
    ("bin", "dev", "etc", "home", "lib", "nix", "opt", "proc", "sbin", "sys", "usr", "var")
)


def normalise(values: Iterable[str], base: str, home: str) -> tuple[str, ...]:
    """Raises ValueError for an exception that follows no pattern."""
    rules: list[str] = []
    for value in values:
        if EXCEPT in value:
            rules.append(value)
        elif not value.startswith("!"):
            rules += _readings(value, base, home)
        elif value[1:] and any(map(is_pattern, rules)):
            exceptions = "".join(EXCEPT + each for each in _readings(value[1:], base, home))
            rules = [rule + exceptions if is_pattern(rule) else rule for rule in rules]
        else:
            raise ValueError(
                f"{value!r} makes an exception, but no pattern comes before it. "
                f"For a file of that name, write ./{value}"
            )
    return tuple(dict.fromkeys(rules))


def is_pattern(rule: str) -> bool:
    """False for a rule that is one plain path."""
    return re.search(r"[*?[\\]", rule) is not None


def plain_paths(value: str, base: str, home: str) -> list[str]:
    """The paths that a value can mean. There are none for a pattern, which may match nothing."""
    if is_pattern(value) or value.startswith("!"):
        return []
    return [path for path in _readings(value, base, home) if f"/{_ANY_DEPTH}/" not in path]


def _readings(value: str, base: str, home: str) -> list[str]:
    path = absolute(value, base, home)
    name = value.rstrip("/")
    if "/" not in name and name not in ("", ".", "..", "~"):
        anywhere = f"{base.rstrip('/')}/{_ANY_DEPTH}/{name}" + "/" * (name != value)
        return [anywhere] if is_pattern(name) else [path, anywhere]
    if not value.startswith("/") or within(path, base) or within(path, home):
        return [path]
    if path == "/" or path.split("/")[1] in _SYSTEM:
        return [path]
    # In a .gitignore a leading slash means the top of the project. Hiding both is safe.
    anchored = base.rstrip("/") + path
    return [anchored] if path.count("/") == 1 else [anchored, path]


def start_of(rule: str) -> str:
    """The folder up to a rule's first pattern."""
    return re.split(r"[*?[\\]", rule, maxsplit=1)[0].rpartition("/")[0] or "/"


def matching(rule: str, root: str, folders: Mapping[str, Folder]) -> list[str]:
    """The paths in the tree at `root` that a rule names, from its top."""
    pattern, *exceptions = rule.split(EXCEPT)
    spared = {path for each in exceptions for path in _expand(each, root, folders)}
    return [path for path in _expand(pattern, root, folders) if path not in spared]


def _steps_below(pattern: str, root: str) -> list[str]:
    steps = pattern.strip("/").split("/")
    if not within(pattern, root) and steps[-2:-1] == [_ANY_DEPTH]:
        # A bare name, given in another folder than the project's.
        return steps[-2:]
    for name in root.strip("/").split("/"):
        if steps[:1] == [_ANY_DEPTH]:
            break
        if not steps or not _names(steps.pop(0), Folder("work", name)):
            return []
    return steps


def _expand(pattern: str, root: str, folders: Mapping[str, Folder]) -> list[str]:
    if not (steps := _steps_below(pattern, root)):
        return []
    if steps[-1] == _ANY_DEPTH:
        steps[-1] = "*"
    found = [""]
    for step in steps:
        if step == _ANY_DEPTH:
            found = _at_any_depth(found, folders, steps)
        else:
            found = [
                join(path, name)
                for path in found
                if path in folders
                for name in _names(step, folders[path])
            ]
    return [path for path in found if path in folders or not pattern.endswith("/")]


def _at_any_depth(
    tops: Sequence[str], folders: Mapping[str, Folder], steps: Sequence[str]
) -> list[str]:
    """`*.pem` must not empty a package's CA bundle, so `**` stops at installed packages."""
    found = dict.fromkeys(tops)
    closed = DEPENDENCIES.difference(steps)
    for path in folders:
        parent, _, name = path.rpartition("/")
        if parent in found and name not in closed:
            found[path] = None
    return list(found)


def _names(step: str, folder: Folder) -> list[str]:
    """A name also matches itself, so `app/[id]` needs no escapes."""
    if not is_pattern(step):
        return [step] if f"/{step}/" in f"/{folder.names}/" else []
    glob = re.sub(r"\\(.)|\[\^", _for_fnmatch, step)
    return [name for name in folder.listing() if name == step or fnmatchcase(name, glob)]


def _for_fnmatch(found: re.Match[str]) -> str:
    if found[1] is None:
        return "[!"
    return f"[{found[1]}]" if found[1] in "*?[" else found[1]
