"""The user's machine and the one project that a run may see."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flar.domain.errors import UsageError
from flar.domain.paths import within

CACHE = "cache"
_BASE_FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}
# These hold the host's sockets and programs, so none of them can be a project as a whole.
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/run/user", "/usr/local", "/etc", "/opt")
_LIVE = r"(?s)/(proc|sys)(/.*)?|/dev(/shm)?|/dev/(?!shm/).*|/run/user/\d+"


class Host(NamedTuple):
    """All paths are real paths; `environ` has the user's own spellings."""

    home: str
    config_dir: str
    state_dir: str
    cwd: str
    uid: int
    environ: Mapping[str, str]

    def base_folder(self, variable: str) -> str:
        """`XDG_DATA_HOME` and its like. A relative value does not count."""
        folder = self.environ.get(variable, "")
        return (
            folder.rstrip("/")
            if folder.startswith("/")
            else f"{self.home}/{_BASE_FOLDERS[variable]}"
        )

    def with_base_folders(self, toml: bytes) -> bytes:
        """With `$XDG_DATA_HOME/` and its like filled in."""
        for variable, default in _BASE_FOLDERS.items():
            folder = self.base_folder(variable)
            is_default = folder == f"{self.home}/{default}" or not folder.isprintable()
            quoted = f"~/{default}" if is_default else json.dumps(folder, ensure_ascii=False)[1:-1]
            toml = toml.replace(f"${variable}/".encode(), f"{quoted}/".encode())
        return toml

    @property
    def cache_dir(self) -> str:
        """What flar can make again, and no sandbox can write."""
        return f"{self.state_dir}/{CACHE}"


class Workspace(NamedTuple):
    root: str
    """The real path of the writable folder."""
    start: str
    """The real path where the agent starts: `root`, or below it with --repo."""
    spelled: str
    """`start` as the user reached it, links unresolved."""
    repository: str
    """The main checkout of the same repository: `root`, unless that is a linked worktree."""
    former: tuple[str, ...] = ()
    """Its paths before it was moved. Only the sessions in its own stores are found by these."""

    @property
    def names(self) -> frozenset[str]:
        """What an agent may have recorded as this project's folder."""
        return frozenset((self.root, self.start, self.spelled, *self.former))

    @property
    def key(self) -> str:
        """A folder name for flar's state. Agents' slugs collide; this does not."""
        readable = re.sub(r"[^\w.-]+", "-", self.root.rpartition("/")[2], flags=re.ASCII)
        digest = hashlib.sha256(self.root.encode(errors="surrogateescape")).hexdigest()
        return f"{readable.strip('.-')[:40] or 'project'}-{digest[:16]}"

    def chooses(self, links: Iterable[tuple[str, str]], real: str) -> bool:
        """Whether a path leaves the project by a link that the sandbox could have written."""
        return not within(real, self.root) and any(within(link, self.root) for link, _ in links)

    @classmethod
    def at(cls, root: str) -> "Workspace":
        return cls(root, root, root, root)


def check_readable(path: str, real: str, host: Host) -> None:
    """Refuse a path for --ro. `real` is where it leads."""
    if within(host.home, real) or within(real, host.state_dir):
        raise UsageError(f"--ro {path} would show other projects' history. Name a narrower folder.")


def may_show(real: str, by_link: bool, host: Host) -> bool:
    """Whether flar may mount a path that it has found by itself, such as a toolchain's."""
    if within(real, host.state_dir):
        return False
    # A system folder may hold home; the plan covers it up. A link may not lead to such a place.
    return not within(host.home, real) or not (by_link or real in ("/", host.home))


def check_writable(path: str, home: str, private: Mapping[str, str], remedy: str) -> None:
    """Refuse a folder that must never be writable inside. `private` maps paths to their owners."""
    reason = None
    if within(home, path):
        reason = "is your home folder" if path == home else "holds your home folder"
    elif any(within(shared, path) for shared in _SHARED_FOLDERS) or re.fullmatch(_LIVE, path):
        reason = "is a system folder"
    for secret, owner in private.items():
        if reason is None and within(path, secret):
            reason = f"lies in {owner} ({secret})"
        elif reason is None and within(secret, path):
            reason = f"holds {owner} ({secret})"
    if reason:
        raise UsageError(f"{path} {reason}, so it cannot be writable in the sandbox. {remedy}")
