"""What a run's sandbox has of git: the record that its watcher and its finisher work from."""

import re
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from flar.domain.paths import within, within_any

HOST_OBJECTS = "objects/flar-host"
"""Where the host's objects are mounted in a private git directory. A copy of that is complete."""
HOST_LFS = "flar-lfs"
GITS_FOLDERS = frozenset(
    """objects refs logs hooks info lfs modules worktrees reftable branches remotes rr-cache
    rebase-merge rebase-apply sequencer""".split()  # noqa: SIM905
)
_AREA_FOLDERS = ("refs", "logs", "info", "reftable", "rebase-merge", "rebase-apply", "sequencer")
_INWARD_ONLY = ("info/exclude", "info/attributes", "info/grafts")
HOOK_NAME = r"""(?x)
    (pre|post)-[a-z-]+|applypatch-msg|(prepare-)?commit-msg|update|proc-receive|push-to-checkout
    |reference-transaction|sendemail-validate|fsmonitor-watchman|p4-[a-z-]+
"""


class Repository(NamedTuple):
    gitdir: str
    """The host's git directory; for a linked worktree, the common one."""
    top: str = ""
    """Its main checkout, if the sandbox can write that."""
    owns_head: bool = True
    """False if the main checkout lies outside the sandbox."""
    borrowed: int = 0
    """How many object folders of other repositories it uses."""
    has_lfs: bool = False
    identity: str = ""
    """Of the git directory. It survives a move."""
    is_successor: bool = False
    """Whether another repository had this path, and its private directory is still in use."""

    @property
    def name(self) -> str:
        """What its private directory is kept under."""
        return f"{self.gitdir}/{self.identity}" if self.is_successor else self.gitdir

    def beside(self, others: Sequence["Repository"]) -> "Repository":
        """`others` had this path in runs that are live, or have something left to deliver."""
        for other in others:
            if other.identity in ("", self.identity):
                return self._replace(is_successor=other.is_successor)
        return self._replace(is_successor=bool(others))

    def after_move(self, path: str, gitdir: str) -> str:
        """Where `path` lies, now that the git directory is at `gitdir`."""
        old, new = self.gitdir.split("/"), gitdir.split("/")
        while len(old) > 1 and len(new) > 1 and old[-1] == new[-1]:
            del old[-1], new[-1]
        moved = "/".join(old)
        return "/".join(new) + path[len(moved) :] if within(path, moved) else path

    def object_folders(self) -> list[str]:
        return [HOST_OBJECTS, *(f"{HOST_OBJECTS}-{n + 1}" for n in range(self.borrowed))]

    def alternates(self) -> bytes:
        lines = [folder.removeprefix("objects/") for folder in self.object_folders()]
        # git-lfs cannot follow a relative path.
        if "\n" not in self.gitdir:
            lines += [f"{self.gitdir}/{folder}" for folder in self.object_folders()]
        if self.has_lfs:
            # It looks for `lfs/objects` beside each alternate.
            lines.append(f"{self.gitdir}/{HOST_LFS}/objects")
        return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


class GitLayout(NamedTuple):
    """All paths are absolute."""

    writable: Sequence[str] = ()
    repositories: Sequence[Repository] = ()
    protected: Sequence[str] = ()
    """Folders in which the sandbox can neither change nor make a `.git`."""
    known: Sequence[str] = ()
    """The identities of the git directories that were there at launch."""
    lifted: Sequence[str] = ()
    """Paths that --rw names in the project or in a git directory."""
    masks: Sequence[str] = ()
    """Tracked files and folders that are hidden or read-only inside."""
    withheld: Sequence[str] = ()
    """Paths in a git directory that --hide or --ro names. They cross in neither direction."""
    hook_folders: Sequence[str] = ()
    """In the work tree. The sandbox has a copy of each."""
    empty_submodules: Sequence[str] = ()
    """The sandbox has a folder of its own for each, which is moved in at the end."""
    placeholders: Sequence[str] = ()
    """Missing paths that flar has made, so that it could mount on them."""
    top_hooks: Sequence[tuple[str, Sequence[str]]] = ()
    """A checkout's top that is its hooks folder too, with the hooks that it had."""

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "GitLayout":
        repositories = [Repository(*each) for each in record["repositories"]]
        return cls(**{**record, "repositories": repositories})

    def only(self, names: Container[str]) -> "GitLayout":
        """What is left when all is done but the delivery to these repositories."""
        left = [each for each in self.repositories if each.name in names]
        return GitLayout(self.writable, left, self.protected, self.known, self.lifted)

    def for_a_gate(self) -> "GitLayout":
        """A gate has copies of its own, so the project's need not be kept in step for it."""
        return self._replace(
            repositories=(), masks=(), withheld=(), hook_folders=(), empty_submodules=()
        )


class Conditions(NamedTuple):
    """What holds for all sandboxes that may have written a private git directory."""

    writable: tuple[str, ...] = ()
    protected: frozenset[str] = frozenset()
    lifted: frozenset[str] = frozenset()
    masks: frozenset[str] = frozenset()
    withheld: frozenset[str] = frozenset()
    publishes: bool = True
    is_idle: bool = False
    """No sandbox uses the private directory."""
    is_final: bool = False
    """No sandbox can write the work tree either."""

    @classmethod
    def of(cls, live: Sequence[GitLayout], ended: Sequence[GitLayout] = ()) -> "Conditions":
        """A restriction holds if any run has it, and a permission only if all have it."""
        layouts = [*live, *ended]
        return cls(
            writable=tuple(sorted({path for each in layouts for path in each.writable})),
            protected=frozenset.intersection(*(frozenset(e.protected) for e in live or ended)),
            lifted=frozenset.intersection(*(frozenset(each.lifted) for each in layouts)),
            masks=frozenset(path for each in layouts for path in each.masks),
            withheld=frozenset(path for each in layouts for path in each.withheld),
        )

    def is_reachable(self, folder: str) -> bool:
        """Whether a sandbox could put a repository of its own there."""
        is_lifted = within_any(folder, self.lifted)
        return within_any(folder, self.writable) and folder not in self.protected and not is_lifted


def is_carried(folder: str) -> bool:
    """Whether flar looks into this folder of a git directory."""
    first, *rest = folder.split("/")
    if first == "worktrees":
        return len(rest) < 2 or rest[1] in _AREA_FOLDERS
    return first == "hooks" or first in _AREA_FOLDERS


def is_inward_only(path: str) -> bool:
    return path in _INWARD_ONLY or path.partition("/")[0] == "hooks"


def nearest(path: str, folders: Container[str]) -> str | None:
    """The one of `folders` that is `path`, or is closest above it."""
    while path not in folders:
        if path == "/" or not folders:
            return None
        path = path.rpartition("/")[0] or "/"
    return path


def is_hook(name: str) -> bool:
    return bool(re.fullmatch(HOOK_NAME, name))


def named(items: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
