"""Asks the host's git to read config files, in ways that make it run nothing."""

import os
import subprocess
import threading
from functools import cached_property
from typing import NamedTuple

from flar.adapters.git.checkouts import Checkout, enclosing_checkout
from flar.adapters.host.programs import for_the_host
from flar.adapters.linux.safefs import ROOT, RefusedFileError, Tree, resolve_links
from flar.domain.errors import UsageError
from flar.domain.gitconfig import Entry, is_include, parse_plain, path_in
from flar.domain.paths import absolute, from_home
from flar.domain.workspace import Host, Workspace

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
        self._asked: subprocess.Popen[bytes] | None = None
        self.held: dict[tuple[str, str], Tree] = {}
        """By path and identity, the host's git directories that this launch has opened."""
        self._parsed: dict[bytes, list[Entry] | None] = {}

    @cached_property
    def checkout(self) -> Checkout | None:
        return enclosing_checkout(self._workspace.root)

    def prefetch(self) -> None:
        """Has git work out `user_config` while flar does other things."""
        self._asked = self._asked or self._ask_for_config()

    def _ask_for_config(self) -> "subprocess.Popen[bytes] | None":
        gitdir = self.checkout.gitdir if self.checkout else "/dev/null"
        return self._start([f"--git-dir={gitdir}", *_LIST_CONFIG])

    @cached_property
    def user_config(self) -> UserConfig:
        """The system's and the user's config, with the includes that apply to this project."""
        listing = _listing(self._asked or self._ask_for_config())
        if listing is None and self.checkout:
            listing = self._run(["--git-dir=/dev/null", *_LIST_CONFIG])
        if listing is None and self.program:
            raise UsageError("git cannot read its own config. Run `git config --list` and fix it.")
        entries, files = [], []
        fields = iter(listing or ())
        for scope, origin, entry in zip(fields, fields, fields, strict=False):
            if scope in ("system", "global"):
                entries.append(_entry(entry))
                files.append(file := origin.removeprefix("file:"))
                if is_include(entries[-1][0]):
                    included = path_in(entries[-1][1])
                    files.append(absolute(included, os.path.dirname(file), self.host.home))
        config_home = self.host.base_folder("XDG_CONFIG_HOME")
        defaults = (f"{self.host.home}/.gitconfig", f"{config_home}/git/config")
        return UserConfig(tuple(entries), tuple(dict.fromkeys((*files, *defaults))))

    def entries(self, config: bytes) -> list[Entry] | None:
        """A config file's own entries, includes not followed. None if git rejects it."""
        if (plain := parse_plain(config)) is not None:
            return plain
        if config not in self._parsed:
            arguments = ["--git-dir=/dev/null", "config", "--file=-", "--no-includes", "-lz"]
            listing = self._run(arguments, stdin=config)
            if len(self._parsed) > 1000:
                self._parsed.clear()
            self._parsed[config] = None if listing is None else list(map(_entry, listing))
        return self._parsed[config]

    def entries_in(self, path: str) -> list[Entry]:
        """Of a file, links followed. Nothing if git would get nothing from it either."""
        try:
            return self.entries(ROOT.read_or_none(resolve_links(path)[1], MAX_CONFIG) or b"") or []
        except (RefusedFileError, PermissionError):
            return []

    def place(self, folder: str, value: str) -> str:
        """Where a path in a setting leads from `folder`, links unresolved."""
        return os.path.join(folder, from_home(path_in(value), self.host.home))

    def _run(self, arguments: list[str], stdin: bytes = b"") -> list[str] | None:
        return _listing(self._start(arguments), stdin)

    def _start(self, arguments: list[str]) -> "subprocess.Popen[bytes] | None":
        if not self.program:
            return None
        environ = self.host.environ
        env = {name: environ[name] for name in _OWN_VARIABLES if name in environ}
        return subprocess.Popen(
            [self.program, "-c", "core.fsmonitor=false", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={**env, "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"},
        )


def _listing(git: "subprocess.Popen[bytes] | None", stdin: bytes = b"") -> list[str] | None:
    """None if git failed, or took too long."""
    if git is None:
        return None
    with git:
        # With a timeout, `communicate` would poll for the exit, and oversleep it.
        timer = threading.Timer(_TIMEOUT_SECONDS, git.kill)
        timer.start()
        try:
            output = git.communicate(stdin)[0]
        finally:
            timer.cancel()
            timer.join()
    return None if git.returncode else os.fsdecode(output).split("\0")[:-1]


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
