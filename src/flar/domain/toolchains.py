"""The schema of `toolchains.toml`: what flar knows of version and package managers."""

from typing import NamedTuple

from flar.domain.agent import HomeFile


class Manager(NamedTuple):
    """Paths are relative to the first of `homes` that exists."""

    homes: tuple[str, ...]
    variable: str = ""
    """Moves its home. It is set inside too."""
    show: tuple[str, ...] = (".",)
    interpreters: tuple[str, ...] = ()
    """Each is shown only if PATH, or the project's virtualenv, leads into it."""
    environments: tuple[str, ...] = ()
    """These belong to single projects, so only PATH can select one."""
    choice_file: str = ""
    """Where a project names the environment that it wants. That earns a hint, no more."""
    token_files: tuple[str, ...] = ()
    settings: tuple[HomeFile, ...] = ()
    environment: dict[str, str] = {}
    """`{project}` is filled in."""


class Cache(NamedTuple):
    path: str
    """Relative to home."""
    offline: bool = False
    """Whether its tool can build from it read-only, as it must in a gate without overlays."""


class Toolchains(NamedTuple):
    managers: dict[str, Manager]
    markers: tuple[str, ...]
    """Each shows that the folder above a `bin` on PATH is a toolchain that was unpacked by hand."""
    token_files: tuple[str, ...]
    """Relative to the folder above each `bin` on PATH."""
    variables: tuple[str, ...]
    """These name a folder or program, and are passed if it is visible."""
    choices: tuple[str, ...]
    """These choose a version, and are passed as they are."""
    caches: tuple[Cache, ...]
