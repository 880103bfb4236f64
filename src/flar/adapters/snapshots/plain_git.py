"""Runs git on a repository's refs, index and objects, with none of its config or hooks.

git takes those two from the common directory, so it is given a scratch one.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flar.adapters.git.checkouts import Checkout
from flar.adapters.git.client import Gits
from flar.adapters.linux.polling import readable
from flar.adapters.linux.safefs import ROOT, RefusedFileError
from flar.domain.errors import FlarError
from flar.domain.workspace import Host, Workspace

if TYPE_CHECKING:
    from subprocess import Popen

_SHARED = ("objects", "refs", "packed-refs", "logs", "reftable", "shallow", "info")
_KEPT_SETTINGS = {"objectformat": "extensions", "refstorage": "extensions", "excludesfile": "core"}
_USERS_CONFIG = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
_TIMEOUT_SECONDS = 300


class GitFailedError(FlarError):
    pass


class PlainGit:
    def __init__(self, program: str, environ: Mapping[str, str], scratch: str, gitdir: str) -> None:
        self._program, self._environ = program, environ
        self.scratch, self.gitdir = scratch, gitdir

    def __call__(
        self,
        *arguments: str,
        stdin: str = "",
        work_tree: str = "",
        allow: int = 0,
        timeout: float = _TIMEOUT_SECONDS,
    ) -> str:
        """`allow` is an exit status that is no failure. With a work tree, the user's config is
        read for its ignore rules, so only pass one to commands that run no hook or filter.
        """
        from subprocess import TimeoutExpired

        with self._start(arguments, work_tree) as git:
            try:
                output, errors = git.communicate(os.fsencode(stdin), timeout)
            except TimeoutExpired:
                git.kill()
                raise GitFailedError(f"git {arguments[0]} took over {timeout} seconds") from None
        if git.returncode not in (0, allow):
            reason = os.fsdecode(errors).strip().partition("\n")[0]
            raise GitFailedError(f"git {arguments[0]} failed: {reason}")
        return os.fsdecode(output)

    def records(self, *arguments: str) -> Iterator[bytes]:
        """A long output, split at each NUL as it comes. It ends early if git fails or stalls."""
        with self._start(arguments, "", is_quiet=True) as git:
            assert git.stdout
            fd, rest = git.stdout.fileno(), b""
            try:
                while readable([fd], _TIMEOUT_SECONDS) and (chunk := os.read(fd, 1 << 16)):
                    *whole, rest = (rest + chunk).split(b"\0")
                    yield from whole
            finally:
                git.kill()

    def _start(
        self, arguments: Sequence[str], work_tree: str, is_quiet: bool = False
    ) -> "Popen[bytes]":
        from subprocess import DEVNULL, PIPE, Popen

        environ = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        if work_tree:
            environ = {name: self._environ[name] for name in _USERS_CONFIG if name in self._environ}
        environ |= {
            "GIT_DIR": self.gitdir,
            "GIT_COMMON_DIR": self.scratch,
            "GIT_WORK_TREE": work_tree or f"{self.scratch}/empty",
            "GIT_ALLOW_PROTOCOL": "",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_OPTIONAL_LOCKS": "0",
        }
        command = [self._program, "-c", "core.fsmonitor=false", *arguments]
        errors = DEVNULL if is_quiet else PIPE
        return Popen(
            command, stdin=PIPE, stdout=PIPE, stderr=errors, cwd=work_tree or "/", env=environ
        )


class PlainGits:
    def __init__(self, host: Host, gits: Gits) -> None:
        self._environ, self._gits = host.environ, gits

    @contextmanager
    def open(
        self, workspace: Workspace, checkout: Checkout, is_copy: bool = False
    ) -> Iterator[PlainGit]:
        """With `is_copy`, only the objects are the repository's. The caller puts refs and
        an index into `scratch`, which is then the git directory.
        """
        if not (program := self._gits.of(workspace).program):
            raise GitFailedError("git is not installed")
        scratch = f"{os.path.realpath('/dev/shm')}/flar-{os.urandom(8).hex()}"
        os.mkdir(scratch, 0o700)
        try:
            os.mkdir(f"{scratch}/empty")
            with open(f"{scratch}/config", "wb") as config:
                config.write(_config(checkout.common))
            for name in ("objects", "shallow") if is_copy else _SHARED:
                os.symlink(f"{checkout.common}/{name}", f"{scratch}/{name}")
            if is_copy:
                os.mkdir(f"{scratch}/refs")
                ROOT.write(f"{scratch}/HEAD", b"ref: refs/heads/none\n")
            yield PlainGit(program, self._environ, scratch, scratch if is_copy else checkout.gitdir)
        finally:
            ROOT.remove(scratch)


def _config(common: str) -> bytes:
    """The settings without which git would misread the repository."""
    try:
        own = ROOT.read_or_none(f"{common}/config", 64 << 20) or b""
    except RefusedFileError:
        own = b""  # If git needs one of the settings, it fails and says so.
    lines = [b"[core]\nrepositoryformatversion = 1\nlogAllRefUpdates = true"]
    for key, section in _KEPT_SETTINGS.items():
        for value in re.findall(rb"(?mi)^[ \t]*%s[ \t]*=([^\n\\]*)$" % key.encode(), own):
            lines.append(b"[%s]\n%s =%s" % (section.encode(), key.encode(), value))
    return b"\n".join((*lines, b""))
