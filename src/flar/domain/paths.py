"""Arithmetic on absolute, normalised paths."""

import posixpath
from collections.abc import Iterable, Iterator


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def parents(path: str) -> Iterator[str]:
    """The folders above `path`, nearest first, ending with `/`."""
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def from_home(path: str, home: str) -> str:
    """`path` with a leading `~` filled in, and nothing else changed."""
    return home + path[1:] if path == "~" or path.startswith("~/") else path


def absolute(path: str, base: str, home: str) -> str:
    """`path` as a user writes it: absolute, from `~`, or relative to `base`."""
    return "/" + posixpath.normpath(posixpath.join(base, from_home(path, home))).lstrip("/")
