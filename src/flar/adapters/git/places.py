"""The places outside a git directory from which the host's git takes something to run."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from flar.adapters.git.checkouts import Checkout
from flar.adapters.git.client import Git
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.gitconfig import Entry, is_include, scripts_named

Role = Literal["link", "hooks", "config", "script", "argument", "gitfile"]
"""An `argument` may be a script, and counts only if it is a file."""
_MAX_INCLUDE_DEPTH = 10
# Mercurial and Jujutsu run what these name, or follow them to other config.
_OTHER_SYSTEMS = {
    ".hg": ("hgrc", "requires"),
    ".jj": ("repo/config.toml", "workspace-config.toml"),
}
_IF_PRESENT = (".hg/hgrc-not-shared", ".hg/sharedpath", ".jj/repo", ".jj/repo/store/git_target")


class Place(NamedTuple):
    path: str
    role: Role


def leading_to(path: str, role: Role) -> list[Place]:
    """The links on the way, and last the real path."""
    links, real = resolve_links(path)
    return [*(Place(link, "link") for link, _ in links), Place(real, role)]


def places_of(git: Git, checkout: Checkout) -> Iterator[Place]:
    """Every include counts, since its condition may hold later."""
    settings = list(git.user_config.entries)
    for config in (f"{checkout.common}/config", f"{checkout.gitdir}/config.worktree"):
        if ROOT.kind(config):
            yield from _config(git, config, settings, _MAX_INCLUDE_DEPTH)
    base = checkout.top or checkout.gitdir
    yield from _hooks(f"{checkout.common}/hooks")
    for key, value in settings:
        if key == "core.hookspath" and value:
            yield from _hooks(git.place(base, value))
        for word, is_sure in scripts_named(key, value):
            yield from leading_to(git.place(base, word), "script" if is_sure else "argument")


def other_systems(top: str) -> Iterator[Place]:
    for folder, names in _OTHER_SYSTEMS.items():
        if os.path.isdir(f"{top}/{folder}"):
            for name in names:
                yield from leading_to(f"{top}/{folder}/{name}", "config")
            for name in (name for name in _IF_PRESENT if name.startswith(folder)):
                yield from leading_to(f"{top}/{name}", "argument")


def _config(git: Git, path: str, settings: list[Entry], depth: int) -> Iterator[Place]:
    yield from leading_to(path, "config")
    for key, value in git.entries_in(path) if depth else ():
        settings.append((key, value))
        if is_include(key) and value:
            yield from _config(git, git.place(os.path.dirname(path), value), settings, depth - 1)


def _hooks(path: str) -> Iterator[Place]:
    *_, folder = places = leading_to(path, "hooks")
    yield from places
    try:
        links = [name for name, kind in ROOT.entries(folder.path) if kind == "link"]
    except PermissionError:
        return
    for name in links:
        yield from leading_to(f"{folder.path}/{name}", "script")
