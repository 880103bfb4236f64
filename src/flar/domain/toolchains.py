"""The schema of `toolchains.toml`: what flar knows of version and package managers."""

from typing import NamedTuple

from flar.domain.agent import HomeFile
from flar.domain.plan import private_folder

TOOLS = "tools"
"""Among a project's caches, the folder where its runs install tools."""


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
    manager: str = ""
    """One that installs into it. If the host has that, the cache lies below the host's entries."""

    @property
    def name(self) -> str:
        return self.path.strip(".").replace("/", "-")


class Installers(NamedTuple):
    """What makes them install for one project. `{home}` and `{tools}` are filled in."""

    environment: dict[str, str]
    files: dict[str, str]
    """By their paths from home."""
    links: tuple[str, ...]
    """Where scripts look for installed programs. Each leads to them, unless the host has it."""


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
    installers: Installers


def caches_folder(home: str) -> str:
    return f"{private_folder(home)}/caches"


def tools_folder(home: str) -> str:
    """Its `bin` is last on PATH, so that nothing installed inside stands in for the host's."""
    return f"{caches_folder(home)}/{TOOLS}"
