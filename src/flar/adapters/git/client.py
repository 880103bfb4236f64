"""Asks the host's git to read config and index files, in ways that make it run nothing."""

import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from flar.adapters.git.checkouts import Checkout, enclosing_checkout
from flar.adapters.host.programs import for_the_host
from flar.adapters.linux.safefs import ROOT, by_descriptor
from flar.domain.errors import UsageError
from flar.domain.gitconfig import Entry, is_include
from flar.domain.paths import absolute
from flar.domain.workspace import Host, Workspace

S_IFMT, S_IFGITLINK = 0o170000, 0o160000
_TIMEOUT_SECONDS = 20
_LIST_CONFIG = ("config", "--list", "-z", "--show-scope", "--show-origin")
_OWN_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")


class UserConfig(NamedTuple):
    entries: tuple[Entry, ...]
    files: tuple[str, ...]


class Git:
    def __init__(self, host: Host, workspace: Workspace) -> None:
        self._host, self._workspace = host, workspace
        # The sandbox has the system's git whatever PATH says, so the guard must have it too.
        path = f"{host.environ.get('PATH', '')}:/usr/local/bin:{os.defpath}"
        self._program = for_the_host("git", host._replace(environ={"PATH": path}), workspace)
        self._asked: subprocess.Popen[bytes] | None = None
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
        if listing is None and self._program:
            raise UsageError("git cannot read its own config. Run `git config --list` and fix it.")
        entries, files = [], []
        fields = iter(listing or ())
        for scope, origin, entry in zip(fields, fields, fields, strict=False):
            if scope in ("system", "global"):
                entries.append(_entry(entry))
                files.append(file := origin.removeprefix("file:"))
                if is_include(entries[-1][0]):
                    files.append(absolute(entries[-1][1], os.path.dirname(file), self._host.home))
        config_home = self._host.base_folder("XDG_CONFIG_HOME")
        defaults = (f"{self._host.home}/.gitconfig", f"{config_home}/git/config")
        return UserConfig(tuple(entries), tuple(dict.fromkeys((*files, *defaults))))

    def entries(self, config: bytes) -> list[Entry] | None:
        """A config file's own entries, includes not followed. None if git rejects it."""
        if config not in self._parsed:
            arguments = ["--git-dir=/dev/null", "config", "--file=-", "--no-includes", "-lz"]
            listing = self._run(arguments, stdin=config)
            if len(self._parsed) > 1000:
                self._parsed.clear()
            self._parsed[config] = None if listing is None else list(map(_entry, listing))
        return self._parsed[config]

    def gitlinks(self, gitdir: str, common: str) -> list[tuple[str, str]] | None:
        """The mode and path of each nested repository in an index. None if git cannot read it."""
        with self._neutral_gitdir(gitdir, common) as (neutral, fds):
            listing = self._run([f"--git-dir={neutral}", "ls-files", "-z", "--stage"], fds=fds)
        if listing is None:
            return None
        unusual = (line for line in listing if not line.startswith(("100644 ", "100755 ")))
        entries = ((line.split()[0], line.partition("\t")[2]) for line in unusual)
        return [(mode, path) for mode, path in entries if int(mode, 8) & S_IFMT == S_IFGITLINK]

    def untracked(self, folder: str) -> list[str]:
        """What `git add -A` would take in below `folder`. Ignored folders are not entered."""
        top, listing = self._list(folder, "--others")
        return [f"{top}/{name}" for name in listing]

    def would_show(self, path: str) -> bool:
        """Whether `git status` would list a change to this file."""
        listing = self._list(path, "-v", "--cached", "--others")[1]
        return bool(listing) and all(line[0] in "H?M" for line in listing)

    def _list(self, path: str, *options: str) -> tuple[str, list[str]]:
        """The top of the checkout around `path`, and what `git ls-files` says of `path`."""
        checkout = enclosing_checkout(path)
        if not checkout:
            return "", []
        with self._neutral_gitdir(checkout.gitdir, checkout.common) as (neutral, fds):
            place = [f"--git-dir={neutral}", f"--work-tree={checkout.top}", "--literal-pathspecs"]
            query = ["ls-files", "-z", *options, "--exclude-standard", "--", path]
            return checkout.top, self._run([*place, *query], fds=fds) or []

    @contextmanager
    def _neutral_gitdir(self, gitdir: str, common: str) -> Iterator[tuple[str, list[int]]]:
        """A repository with the index and excludes of `gitdir`, but none of its config or hooks."""
        neutral = f"/dev/shm/flar-{os.urandom(8).hex()}"
        names = [name for name, _ in ROOT.entries(gitdir) if name.startswith("sharedindex.")]
        sources = {name: f"{gitdir}/{name}" for name in ("index", *names[:100])}
        sources["info/exclude"] = f"{common}/info/exclude"
        settings = ROOT.read_or_none(f"{common}/config", 1 << 20) or b""
        entries = (self.entries(settings) if b"sha256" in settings else None) or ()
        is_sha256 = dict(entries).get("extensions.objectformat") == "sha256"
        os.mkdir(neutral, 0o700)
        with ExitStack() as stack:
            stack.callback(ROOT.remove, os.path.realpath(neutral))
            for folder in ("objects", "refs", "info"):
                os.mkdir(f"{neutral}/{folder}")
            with open(f"{neutral}/HEAD", "w") as head, open(f"{neutral}/config", "w") as config:
                head.write("ref: refs/heads/main\n")
                config.write("[core]\nrepositoryformatversion = 1\n")
                config.write("[extensions]\nobjectformat = sha256\n" if is_sha256 else "")
            fds = []
            for name, source in sources.items():
                with suppress(OSError):
                    fds.append(stack.enter_context(ROOT.open(source)).fileno())
                    os.symlink(by_descriptor(fds[-1]), f"{neutral}/{name}")
            yield neutral, fds

    def _run(
        self, arguments: list[str], stdin: bytes = b"", fds: Sequence[int] = ()
    ) -> list[str] | None:
        return _listing(self._start(arguments, fds), stdin)

    def _start(
        self, arguments: list[str], fds: Sequence[int] = ()
    ) -> "subprocess.Popen[bytes] | None":
        if not self._program:
            return None
        environ = self._host.environ
        env = {name: environ[name] for name in _OWN_VARIABLES if name in environ}
        return subprocess.Popen(
            [self._program, "-c", "core.fsmonitor=false", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={**env, "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"},
            pass_fds=fds,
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
