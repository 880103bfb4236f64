"""Runs the host's git in a repository of flar's own, on copies.

That repository has no hooks and reads none of the user's or the project's config, so git runs
nothing else. It can read the host's objects, and never sees the private directory.
"""

import errno
import os
import re
import subprocess
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from typing import BinaryIO

from flar.adapters.git.client import Git, communicate
from flar.adapters.linux.safefs import ROOT

_TIMEOUT_SECONDS = 1800.0
_NO_ROOM = rb"(?i)no space left|out of disk ?space|quota exceeded|file too large"
_NOT_THE_INPUT = rb"(?i)input/output error|out of memory|too many open|cannot allocate|cannot fork"
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_AUTHOR_NAME": "flar",
    "GIT_AUTHOR_EMAIL": "flar@localhost",
    "GIT_COMMITTER_NAME": "flar",
    "GIT_COMMITTER_EMAIL": "flar@localhost",
}


class RejectedError(Exception):
    """git refuses the input. A failure of the machine is an OSError instead."""


class Scratch:
    def __init__(self, program: str | None, parent: str, objects: str, is_sha256: bool) -> None:
        self._program, self._objects, self._is_sha256 = program, objects, is_sha256
        self._path = f"{parent}/flar-{os.urandom(8).hex()}"
        self._numbers = count()
        self.id_length = 64 if is_sha256 else 40

    @cached_property
    def gitdir(self) -> str:
        return self.repository()

    def close(self) -> None:
        ROOT.remove(self._path)

    def folder(self) -> str:
        if not (number := next(self._numbers)):
            os.makedirs(self._path, 0o700)
        path = f"{self._path}/{number}"
        os.mkdir(path)
        return path

    def repository(self, reftable: bool = False) -> str:
        path = self.folder()
        os.mkdir(f"{path}/refs")
        os.makedirs(f"{path}/objects/info")
        config = "[core]\nrepositoryformatversion = 1\n[extensions]\n"
        config += "objectformat = sha256\n" if self._is_sha256 else ""
        config += "refstorage = reftable\n" if reftable else ""
        quoted = re.sub(r'["\\]', r"\\\g<0>", self._objects).replace("\n", "\\n")
        files = {"HEAD": "ref: refs/heads/.invalid", "config": config}
        files["objects/info/alternates"] = f'"{quoted}"'
        for name, text in files.items():
            with open(f"{path}/{name}", "wb") as file:
                file.write(os.fsencode(f"{text}\n"))
        return path

    def git(
        self,
        *arguments: str,
        stdin: bytes | BinaryIO = b"",
        stdout: BinaryIO | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        timeout: float = _TIMEOUT_SECONDS,
    ) -> bytes:
        if not self._program:
            raise OSError(errno.ENOENT, "git is not installed")
        git = subprocess.Popen(
            [self._program, *arguments],
            stdin=subprocess.PIPE if isinstance(stdin, bytes) else stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd or self.gitdir,
            env={**_ENVIRONMENT, "GIT_DIR": self.gitdir, **(env or {})},
            # Ctrl-C is for the agent.
            start_new_session=True,
        )
        output, errors = communicate(git, stdin if isinstance(stdin, bytes) else None, timeout)
        if git.returncode == 0:
            return output or b""
        reason = os.fsdecode(errors.strip().rpartition(b"\n")[2])
        if re.search(_NO_ROOM, errors):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # A crash is the input's doing; the other signals are not.
        if git.returncode in (-1, -2, -9, -15, -25) or re.search(_NOT_THE_INPUT, errors):
            raise OSError(errno.EIO, f"git failed: {reason or 'it was killed'}")
        raise RejectedError(reason)


def scratch_for(git: Git, common: str, parent: str = "") -> Scratch:
    """Without a `parent` it lies in memory, so that planning leaves nothing behind."""
    settings = dict(git.entries_in(f"{common}/config"))
    if not parent:
        parent = os.path.realpath("/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp")
    is_sha256 = settings.get("extensions.objectformat") == "sha256"
    return Scratch(git.program, parent, f"{common}/objects", is_sha256)


def lines(items: "list[str] | set[str]", end: str = "\n") -> bytes:
    return os.fsencode("".join(f"{item}{end}" for item in items))
