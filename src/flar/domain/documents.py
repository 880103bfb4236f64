"""Dotted paths into parsed JSON and TOML. A step may hold `*`, as in `projects.*.trusted`."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

Document = dict[str, Any]
Keys = tuple[str | int, ...]
"""The way to one value. Unlike a dotted path, it can hold any key."""


def matches(name: str, pattern: str) -> bool:
    start, star, rest = pattern.partition("*")
    if not star or "*" in rest:
        return fnmatchcase(name, pattern) if star else name == pattern
    # Compiling a pattern takes longer than all the rest of loading a profile.
    return name.startswith(start) and name[len(start) :].endswith(rest)


def matching(names: list[str], pattern: str) -> list[str]:
    """As a shell would choose them: a name that starts with a dot is skipped."""
    if pattern.startswith("*") and "*" not in pattern[1:]:
        suffix = pattern[1:]
        return [name for name in names if name.endswith(suffix) and name[0] != "."]
    return [name for name in names if matches(name, pattern) and name[0] != "."]


def slots(node: Any, path: str) -> Iterator[tuple[Document, str]]:
    """Each table and key that `path` names."""
    step, _, rest = path.partition(".")
    if isinstance(node, list) and step == "*" and rest:
        for item in node:
            yield from slots(item, rest)
    if not isinstance(node, dict):
        return
    keys = [key for key in node if matches(key, step)] if "*" in step else [step]
    for key in keys:
        if key in node:
            yield from slots(node[key], rest) if rest else [(node, key)]


def keys_of(node: Any, path: str) -> Iterator[Keys]:
    """The way to each value that `path` names."""
    step, _, rest = path.partition(".")
    if not path:
        yield ()
    elif isinstance(node, list) and step == "*":
        yield from ((n, *keys) for n, item in enumerate(node) for keys in keys_of(item, rest))
    elif isinstance(node, dict):
        for key in [k for k in node if matches(k, step)] if "*" in step else [step]:
            if key in node:
                yield from ((key, *keys) for keys in keys_of(node[key], rest))


def at(node: Any, keys: Keys) -> Any:
    for key in keys:
        node = node[key]
    return node


def select(node: Any, path: str) -> list[Any]:
    return [table[key] for table, key in slots(node, path)]


def strings(node: Any, path: str) -> list[str]:
    if "." not in path and "*" not in path:
        value = node.get(path) if isinstance(node, dict) else None
        return [value] if value and isinstance(value, str) else []
    return [value for value in select(node, path) if value and isinstance(value, str)]


def pick(node: Document, paths: Iterable[str]) -> Document:
    """A copy that holds only what `paths` name."""
    steps = [path.partition(".") for path in paths]
    picked = {}
    for key, value in node.items():
        below = [rest for step, _, rest in steps if matches(key, step)]
        if "" in below:
            picked[key] = value
        elif below and isinstance(value, dict) and (part := pick(value, below)):
            picked[key] = part
    return picked


def drop(node: Document, paths: Iterable[str]) -> None:
    for path in paths:
        for table, key in list(slots(node, path)):
            del table[key]


def assign(node: Document, path: str, value: Any) -> None:
    step, _, rest = path.partition(".")
    if not rest:
        node[step] = value
        return
    if not isinstance(node.get(step), dict):
        node[step] = {}
    assign(node[step], rest, value)


def fill(base: Document, extra: Document) -> Document:
    """`base`, with `extra` where it says nothing. Lists add up."""
    filled = dict(base)
    for key, value in extra.items():
        have = base.get(key)
        if isinstance(have, dict) and isinstance(value, dict):
            filled[key] = fill(have, value)
        elif isinstance(have, list) and isinstance(value, list):
            filled[key] = have + [item for item in value if item not in have]
        elif not have:
            filled[key] = value
    return filled


def beyond(node: Document, base: Document) -> Document:
    """The part of `node` that `fill` would add to `base`."""
    extra: Document = {}
    for key, value in node.items():
        have = base.get(key)
        if isinstance(have, dict) and isinstance(value, dict):
            value = beyond(value, have)
        elif isinstance(have, list) and isinstance(value, list):
            value = [item for item in value if item not in have]
        elif have:
            continue
        if value:
            extra[key] = value
    return extra
