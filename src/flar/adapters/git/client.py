"""Reads config files: plain ones itself, and others with the host's git, which runs nothing."""

import errno
import os
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from flar.adapters.git.checkouts import Checkout, enclosing_checkout
from flar.adapters.host.programs import for_the_host
from flar.adapters.linux.safefs import ROOT, RefusedFileError, Tree, resolve_links
from flar.domain.errors import UsageError
from flar.domain.gitconfig import Entry, is_include, parse_plain, path_in
from flar.domain.paths import absolute, from_home
from flar.domain.workspace import Host, Workspace

if TYPE_CHECKING:
    from subprocess import Popen

MAX_CONFIG = 16 << 20
_TIMEOUT_SECONDS = 20
_LIST_CONFIG = ("config", "--list", "-z", "--show-scope", "--show-origin")
_OWN_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")


class UserConfig(NamedTuple):
    entries: tuple[Entry, ...]
    files: tuple[str, ...]


class Git:
    def __init__(self, host: Host, workspace: Workspace) -> None:
        self.host, self._workspace = host, workspace
        # The sandbox has the system's git whatever PATH says, so flar must have it too.
        path = f"{host.environ.get('PATH', '')}:/usr/local/bin:{os.defpath}"
        self.program = for_the_host("git", host._replace(environ={"PATH": path}), workspace)
        self._asked: Popen[bytes] | None = None
        self.held: dict[tuple[str, str], Tree] = {}
        """By path and identity, the host's git directories that this launch has opened."""
        self._parsed: dict[bytes, list[Entry] | None] = {}

    @cached_property
    def checkout(self) -> Checkout | None:
        return enclosing_checkout(self._workspace.root)

    def prefetch(self) -> None:
        """Has git work out `user_config` while flar does other things."""
        if self._plain_user_config is None:
            self._asked = self._asked or self._ask_for_config()

    def _ask_for_config(self) -> "Popen[bytes] | None":
        gitdir = self.checkout.gitdir if self.checkout else "/dev/null"
        return self._start([f"--git-dir={gitdir}", *_LIST_CONFIG])

    @cached_property
    def user_config(self) -> UserConfig:
        """The system's and the user's config, with the includes that apply to this project."""
        found = self._plain_user_config
        entries, files = [], []
        for file, (key, value) in self._listed_user_config() if found is None else found:
            entries.append((key, value))
            files.append(file)
            if is_include(key):
                files.append(absolute(path_in(value), os.path.dirname(file), self.host.home))
        config_home = self.host.base_folder("XDG_CONFIG_HOME")
        defaults = (f"{self.host.home}/.gitconfig", f"{config_home}/git/config")
        return UserConfig(tuple(entries), tuple(dict.fromkeys((*files, *defaults))))

    @cached_property
    def _plain_user_config(self) -> list[tuple[str, Entry]] | None:
        """Each entry with its file. None if only git can tell, as where another build looks."""
        environ, found = self.host.environ, []
        home = environ.get("HOME", "")
        config_home = environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
        is_moved = "GIT_CONFIG_GLOBAL" in environ or "GIT_CONFIG_SYSTEM" in environ
        if self.program != "/usr/bin/git" or is_moved or {home[:1], config_home[:1]} != {"/"}:
            return None
        for file in ("/etc/gitconfig", f"{config_home}/git/config", f"{home}/.gitconfig"):
            try:
                entries = parse_plain(_read(file))
            except (RefusedFileError, PermissionError):
                return None
            if entries is None or any(is_include(key) for key, _ in entries):
                return None
            found += [(file, entry) for entry in entries]
        return found

    def _listed_user_config(self) -> list[tuple[str, Entry]]:
        listing = _listing(self._asked or self._ask_for_config())
        if listing is None and self.checkout:
            listing = self._run(["--git-dir=/dev/null", *_LIST_CONFIG])
        if listing is None and self.program:
            raise UsageError("git cannot read its own config. Run `git config --list` and fix it.")
        fields = iter(listing or ())
        return [
            (origin.removeprefix("file:"), _entry(entry))
            for scope, origin, entry in zip(fields, fields, fields, strict=False)
            if scope in ("system", "global")
        ]

    def entries(self, config: bytes) -> list[Entry] | None:
        """A config file's own entries, includes not followed. None if git rejects it."""
        if config not in self._parsed:
            if len(self._parsed) > 1000 or len(config) > 1 << 16:
                self._parsed.clear()
            entries = parse_plain(config)
            arguments = ["--git-dir=/dev/null", "config", "--file=-", "--no-includes", "-lz"]
            if entries is None and (listing := self._run(arguments, stdin=config)) is not None:
                entries = list(map(_entry, listing))
            self._parsed[config] = entries
        return self._parsed[config]

    def entries_in(self, path: str) -> list[Entry]:
        """Of a file, links followed. Nothing if git would get nothing from it either."""
        try:
            return self.entries(_read(path)) or []
        except (RefusedFileError, PermissionError):
            return []

    def work_tree(self, gitdir: str) -> str:
        """Where its `core.worktree` leads, links unresolved. Empty if that is not set."""
        value = dict(self.entries_in(f"{gitdir}/config")).get("core.worktree")
        return os.path.join(gitdir, value) if value else ""

    def place(self, folder: str, value: str) -> str:
        """Where a path in a setting leads from `folder`, links unresolved."""
        return os.path.join(folder, from_home(path_in(value), self.host.home))

    def _run(self, arguments: list[str], stdin: bytes = b"") -> list[str] | None:
        return _listing(self._start(arguments), stdin)

    def _start(self, arguments: list[str]) -> "Popen[bytes] | None":
        if not self.program:
            return None
        from subprocess import DEVNULL, PIPE, Popen

        environ = self.host.environ
        env = {name: environ[name] for name in _OWN_VARIABLES if name in environ}
        env |= {"GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}
        command = [self.program, "-c", "core.fsmonitor=false", *arguments]
        return Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, cwd="/", env=env)


def communicate(git: "Popen[bytes]", stdin: bytes | None, timeout: float) -> tuple[bytes, bytes]:
    """`Popen.communicate` with a timeout would poll for the exit, and oversleep it."""
    from threading import Timer

    with git:
        timer = Timer(timeout, git.kill)
        timer.start()
        try:
            answer = git.communicate(stdin)
            is_late = timer.finished.is_set()
        finally:
            timer.cancel()
            timer.join()
    if is_late and git.returncode:
        raise TimeoutError(errno.ETIMEDOUT, "git took too long")
    return answer


def _listing(git: "Popen[bytes] | None", stdin: bytes = b"") -> list[str] | None:
    """None if git failed, or took too long."""
    if git is None:
        return None
    try:
        output = communicate(git, stdin, _TIMEOUT_SECONDS)[0]
    except TimeoutError:
        return None
    return None if git.returncode else os.fsdecode(output).split("\0")[:-1]


def _read(path: str) -> bytes:
    return ROOT.read_or_none(resolve_links(path)[1], MAX_CONFIG) or b""


def _entry(text: str) -> Entry:
    key, has_value, value = text.partition("\n")
    return key, value if has_value else "true"


class Gits:
    """One `Git` per workspace, so that nothing is asked twice in a launch."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._made: dict[Workspace, Git] = {}

    def of(self, workspace: Workspace) -> Git:
        if workspace not in self._made:
            self._made[workspace] = Git(self._host, workspace)
        return self._made[workspace]
