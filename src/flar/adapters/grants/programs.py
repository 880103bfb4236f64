"""What the host's git, ssh and gpg run with: the user's environment, less all of the project's."""

import getpass
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from glob import glob

from flar.adapters.host.programs import for_the_host, trusted_path
from flar.adapters.linux.safefs import ROOT, RefusedFileError, resolve_links
from flar.adapters.state.writable import was_ever_writable, writable_roots
from flar.domain.errors import FlarError
from flar.domain.paths import absolute, within_any
from flar.domain.run import Run
from flar.domain.workspace import Host

_MAX_CONFIG = 4 << 20
# The others choose a repository, or trace what is sent, tokens included.
_GIT_VARIABLES = (
    r"GIT_(SSH.*|ASKPASS|(PROXY_)?SSL_.*|HTTP_.*|EXEC_PATH|CONFIG_(GLOBAL|(NO)?SYSTEM))"
)
_NOT_PASSED = r"(?s)GIT_.*|GCM_TRACE.*|PWD|OLDPWD"
# The agent is reading the terminal, so a passphrase typed there would go to the sandbox.
# pinentry fails at once on a path that cannot exist, but would read /dev/null for ever.
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GPG_TTY": f"{os.devnull}/none"}
_GNUPG_FILES = ("gpg.conf", "gpgsm.conf", "common.conf", "gpg-agent.conf")


class HostError(FlarError):
    """The host could not do what a grant allows. The text goes to the sandbox."""


class HostPrograms:
    def __init__(self, host: Host, run: Run, gitdirs: Sequence[str]) -> None:
        self._host, self._workspace, self._gitdirs = host, run.workspace, gitdirs
        self._root, *self._added = writable_roots(run.workspace, run.policy)
        self._path = trusted_path(host, run.workspace)
        kept = {
            name: value
            for name, value in host.environ.items()
            if re.fullmatch(_GIT_VARIABLES, name) or not re.fullmatch(_NOT_PASSED, name)
            if not self._names_writable_path(value)
        }
        self.environ = {**kept, "PATH": self._path, **_NO_PROMPTS}

    def find(self, name: str) -> str:
        """`name` is a path, or is looked for on PATH."""
        self.check(name, name)
        if "/" in name:
            return absolute(name, "/", self._host.home)
        search = self._host._replace(environ={"PATH": f"{self._path}:/usr/local/bin:{os.defpath}"})
        if not for_the_host(name, search, self._workspace):
            raise HostError(f"{name} is not installed on the host. Install it there.")
        # Not the end of its links, since some programs go by the name that they are called by.
        return next(self._on_path(name, search.environ["PATH"]))

    def is_writable(self, path: str) -> bool:
        """Whether the sandbox can change what is at this absolute path."""
        links, real = resolve_links(path)
        return any(
            within_any(step, self._added)
            or (within_any(step, [self._root]) and not within_any(step, self._gitdirs))
            for step in (real, *dict(links))
        )

    def check(self, what: str, text: str) -> None:
        """Raises if a command or a setting names anything that the sandbox can change."""
        words = [word for word in _words(text) if "/" not in word]
        names = [*words, *(f"git-credential-{word}" for word in words)]
        programs = [path for name in names for path in self._on_path(name, self._path)]
        if self._names_writable_path(text) or any(map(self.is_writable, programs)):
            raise HostError(
                f"on the host, {what} leads to a file that the sandbox can change, so flar does "
                "not use it. Move that file out of the project."
            )
        for program in (*programs, *filter(_is_program, self._paths_in(text))):
            links, real = resolve_links(program)
            steps = [step for step in (real, *dict(links)) if not within_any(step, self._gitdirs)]
            if was_ever_writable(self._host, steps):
                raise HostError(
                    f"on the host, {what} leads to a program that a sandbox could have written, "
                    "so flar does not run it. Install it outside every project."
                )

    def check_ssh(self, command: str) -> None:
        self.check("the ssh command", command)
        chosen = re.findall(r"""\s-F\s*["']?([^\s"']+)""", command)
        # ssh takes home from the account, not from $HOME.
        homes = (self._host.home, os.path.expanduser(f"~{getpass.getuser()}"))
        pending = list(map(self._expanded, chosen)) or [f"{home}/.ssh/config" for home in homes]
        seen = set()
        while pending:
            seen.add(path := pending.pop())
            for line in self._checked_lines(path):
                if included := re.match(r"(?i)include[\s=]+(.*)", line):
                    for word in _words(included[1]):
                        found = glob(os.path.join(self._host.home, ".ssh", self._expanded(word)))
                        pending += {os.path.normpath(each) for each in found} - seen

    def check_gnupg(self) -> None:
        folder = self.environ.get("GNUPGHOME") or f"{self._host.home}/.gnupg"
        for name in _GNUPG_FILES:
            self._checked_lines(f"{folder}/{name}")

    def _checked_lines(self, path: str) -> list[str]:
        if not path.startswith("/"):
            return []
        self.check(path, path)
        try:
            content = ROOT.read_or_none(resolve_links(path)[1], _MAX_CONFIG) or b""
        except RefusedFileError:
            if os.path.isfile(path):
                raise
            return []  # Such as /dev/null.
        lines = [line.strip() for line in os.fsdecode(content).split("\n")]
        lines = [line for line in lines if not line.startswith("#")]
        for line in lines:
            if re.match(r"(?i)\w*command|match|include|\w*provider|\S*-program|options", line):
                self.check(f"a line of {path}", line)
        return lines

    def _names_writable_path(self, text: str) -> bool:
        return any(map(self.is_writable, self._paths_in(text)))

    def _paths_in(self, text: str) -> Iterable[str]:
        text = re.sub(r"\$\{?HOME\b\}?|%d(?=/)", lambda _: self._host.home, text)
        # A path with a space in it may be quoted, escaped, or the whole text.
        quoted = re.findall(r'"([^"]*)"', text) + re.findall("'([^']*)'", text)
        paths = map(self._expanded, (text, *text.split(":"), *quoted, *_words(text)))
        return filter(_is_path, set(paths))

    def _expanded(self, word: str) -> str:
        return re.sub(r"\A(~|\$\{?HOME\}?)(?=/)", lambda _: self._host.home, word)

    @staticmethod
    def _on_path(name: str, search: str) -> Iterator[str]:
        paths = (f"{folder}/{name}" for folder in search.split(":"))
        return filter(_is_program, paths)


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _words(text: str) -> Iterable[str]:
    words = re.findall(r"(?:\\.|[^\s=;|&()<>,:!`\\])+", text)
    return [re.sub(r"""\\(.)|["']|\A-\w(?=[/~])""", r"\1", word) for word in words]


def _is_path(text: str) -> bool:
    names = os.fsencode(text).split(b"/")
    return text.startswith("/") and len(text) < 4096 and max(map(len, names)) < 256
