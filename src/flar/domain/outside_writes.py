"""What becomes of files that a run writes outside the project, into the sandbox's memory."""

from typing import Literal

from flar.domain.mounts import Mount, fresh
from flar.domain.paths import parents, within

Outcome = Literal["kept", "named", "temporary"]

MAX_BYTES = 256 << 20
MAX_FILES = 20_000
TEMPORARY = ("/tmp", "/var/tmp")
_REPOSITORY_MARKS = ("HEAD", ".hg", ".jj")


def beside_project(root: str, home: str) -> tuple[Mount, ...]:
    """Makes `../w` fail at once. Programs must be able to write in home and its dot folders."""
    parent = root.rpartition("/")[0]
    if parent == home or not within(parent, home) or "/." in parent.removeprefix(home):
        return ()
    return (fresh("empty", parent, "nothing beside the project would last"),)


def outcome(path: str, root: str, home: str) -> Outcome:
    """Dot folders in home hold programs' state, and logins that must not be put on a disk."""
    parent = root.rpartition("/")[0]
    if within(path, home):
        is_beside = within(parent, home) and parent != home and within(path, parent)
        return "named" if path.startswith(f"{home}/.") and not is_beside else "kept"
    if parent not in TEMPORARY and within(path, parent):
        return "kept"
    return "temporary" if within(path, "/tmp") else "named"


def harmless_name(path: str) -> str:
    """A kept folder must not be a repository, whose settings a shell's prompt would run."""
    return "/".join(
        f"{name}.kept" if name in _REPOSITORY_MARKS else name for name in path.split("/")
    )


def short_name(path: str, root: str, home: str) -> str:
    """The part of a path that is worth naming: up to the first folder that the run has made."""
    shared = ("/var/tmp", home, f"{home}/.config", f"{home}/.local/share", f"{home}/.local/state")
    existing = {*parents(root), *shared, f"{home}/.local"}
    while (parent := path.rpartition("/")[0] or "/") not in existing:
        path = parent
    return "~" + path.removeprefix(home) if within(path, home) else path
