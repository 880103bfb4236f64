"""The host's git, set up to reach one remote from an empty repository of flar's own.

That repository has no hooks and no work tree. Of the user's config it gets only what a connection
needs, so git runs the user's ssh and credential helpers and nothing else.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from urllib.parse import unquote

from flar.adapters.grants import processes
from flar.adapters.grants.processes import Process, Result
from flar.adapters.grants.programs import HostError
from flar.adapters.grants.project import Project
from flar.adapters.linux.safefs import ROOT
from flar.domain.gitconfig import Entry, without_tokens
from flar.domain.remotes import Remote

_MAX_SHALLOW = 64 << 20
_SHORTEST_TOKEN = 20
_FOR_A_CONNECTION = r"""(?xs)
    (credential|http|ssh)\..+|core\.(sshcommand|askpass)|protocol\.(https?\.|ssh\.)?allow
    |lfs\.(?!fetch|storage|extension\.|skipdownloaderrors|allowincompletepush).+
"""
_OF_A_REMOTE = ("proxy", "proxyauthmethod", "uploadpack", "receivepack", "lfsurl", "lfspushurl")
_NAMES_A_PROGRAM = r"(?s).*\.(helper|sshcommand|askpass|path|args)"
_FIXED = {
    "protocol.version": "2",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "uploadpack.allowfilter": "true",
    "uploadpack.allowanysha1inwant": "true",
}


class HostGit:
    def __init__(self, project: Project, remote: Remote, folder: str) -> None:
        self.remote, self.path, self._programs = remote, folder, project.programs
        config = project.config_of(remote.gitdir)
        self.config = dict(config)
        self.object_format = self.config.get("extensions.objectformat", "sha1").lower()
        entries = [*self._carried(config), *_FIXED.items(), ("remote.origin.url", remote.url)]
        # In variables, so that no token is written to the disk.
        self._environ = {
            **self._programs.environ,
            "GIT_DIR": folder,
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "ssh:https:http",
            "GIT_CONFIG_COUNT": str(len(entries)),
        }
        for number, (key, value) in enumerate(entries):
            self._environ |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        if remote.address.scheme == "ssh":
            self._programs.check_ssh(self.ssh_command)
        self._git = self._programs.find("git")
        self._create()

    @property
    def ssh_command(self) -> str:
        """For the shell."""
        environ = self._programs.environ
        plain = quoted(environ["GIT_SSH"]) if environ.get("GIT_SSH") else "ssh"
        return environ.get("GIT_SSH_COMMAND") or self.config.get("core.sshcommand") or plain

    def start(
        self, *arguments: str, protocol: str = "", program: str = ""
    ) -> AbstractAsyncContextManager[Process]:
        environ = self._environ | ({"GIT_PROTOCOL": protocol} if protocol else {})
        return processes.started([program or self._git, *arguments], self.path, environ)

    async def attempt(self, *arguments: str, stdin: bytes = b"") -> Result:
        if arguments[0] == "lfs":
            self._programs.find("git-lfs")
        return await processes.run([self._git, *arguments], self.path, self._environ, stdin)

    async def run(self, *arguments: str, stdin: bytes = b"") -> str:
        result = await self.attempt(*arguments, stdin=stdin)
        if result.status:
            raise self.failure(result)
        return os.fsdecode(result.output)

    def failure(self, result: Result) -> HostError:
        return HostError(
            f"on the host, git failed with the remote {self.remote.name}. Check that it works "
            f"there without a prompt.\n{self.scrubbed(result.errors)}".rstrip()
        )

    def scrubbed(self, text: str) -> str:
        """A message of the host's programs, without the tokens that a URL can hold."""
        found = re.match(r"https?://(?:([^/:]*)(?::([^/]*))?@)?[^?]*\??(.*)", self.remote.url)
        user, password, query = found.groups("") if found else ("", "", "")
        # A user name is a token if it is as long as one.
        for secret in (password, query, user if len(user) >= _SHORTEST_TOKEN else ""):
            for spelling in filter(None, (secret, unquote(secret))):
                text = text.replace(spelling, "***")
        # The server's own lines keep their links whole, such as the one for a merge request.
        text = re.sub(r"(?m)^(?!remote:).+", lambda line: without_tokens(line[0]), text)
        return text.replace(f"{self.path}/", "")

    def borrow_objects(self) -> None:
        """Those of the host's repository, so that they need not be fetched."""
        if self.remote.is_submodule:
            return
        objects = re.sub(r'["\\]', r"\\\g<0>", f"{self.remote.gitdir}/objects").replace("\n", "\\n")
        ROOT.write(f"{self.path}/objects/info/alternates", os.fsencode(f'"{objects}"\n'))
        shallow = ROOT.read_or_none(f"{self.remote.gitdir}/shallow", _MAX_SHALLOW) or b""
        self.add_shallow(shallow.decode().split())

    def add_shallow(self, ids: Sequence[str]) -> None:
        if ids:
            with open(f"{self.path}/shallow", "a") as file:
                file.writelines(f"{id}\n" for id in ids)

    def _carried(self, config: Sequence[Entry]) -> Iterator[Entry]:
        own = {f"remote.{self.remote.name}.{name}": name for name in _OF_A_REMOTE}
        for key, value in config:
            if key in own and not self.remote.is_submodule:
                yield f"remote.origin.{own[key]}", value
            elif re.fullmatch(_FOR_A_CONNECTION, key):
                if re.fullmatch(_NAMES_A_PROGRAM, key) or value.startswith(("/", "~")):
                    self._programs.check(f"the setting {without_tokens(key)}", value)
                # The submodule's LFS server is not its parent's.
                if not (self.remote.is_submodule and key in ("lfs.url", "lfs.pushurl")):
                    yield key, value

    def _create(self) -> None:
        config = "[core]\nrepositoryformatversion = 1\nbare = true\n"
        if self.object_format == "sha256":
            config += "[extensions]\nobjectformat = sha256\n"
        ROOT.write(f"{self.path}/config", config.encode())
        # HEAD stays unborn: git-lfs would read the .lfsconfig of its commit.
        ROOT.write(f"{self.path}/HEAD", b"ref: refs/heads/unborn\n")
        for folder in ("refs", "objects/pack"):
            ROOT.make_folder(f"{self.path}/{folder}")


@contextmanager
def host_git(project: Project, remote: Remote) -> Iterator[HostGit]:
    with processes.work_folder(project.work) as folder:
        yield HostGit(project, remote, folder)


def quoted(word: str) -> str:
    """As git quotes for a shell. Servers that are no shell expect just this form."""
    return "'" + re.sub(r"['!]", r"'\\\g<0>'", word) + "'"
