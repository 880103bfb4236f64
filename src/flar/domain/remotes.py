"""The remotes that a grant reaches: those in the host's config that no sandbox put there."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple
from urllib.parse import unquote

from flar.domain.gitconfig import Entry

Direction = Literal["fetch", "push"]
Scheme = Literal["ssh", "https", "http"]

SERVICES: dict[str, Direction] = {"git-upload-pack": "fetch", "git-receive-pack": "push"}
LFS_LOGINS: dict[str, Direction] = {
    "git-lfs-authenticate download": "fetch",
    "git-lfs-authenticate upload": "push",
}
ALL_URLS = "*"
"""The mark that stands in for a record which cannot be read."""
_DEFAULT_PORTS = {"ssh": 22, "https": 443, "http": 80}
_HOST = r"(?P<host>\[[0-9A-Fa-f:.]+\]|\w[\w.-]*)"
_URL = (
    r"(?P<scheme>https?|ssh|git\+ssh|ssh\+git)://(?:(?P<user>[^/]*)@)?"
    rf"{_HOST}(?::(?P<port>[0-9]{{1,5}})?)?(?P<path>/.*)"
)
_SCP_LIKE = rf"(?:(?P<user>[^/:@]+)@)?{_HOST}:(?!//|:)(?P<path>.+)"
_URL_SETTING = r"(?s)remote\..+\.(url|pushurl)|submodule\..+\.url"


class Address(NamedTuple):
    scheme: Scheme
    user: str
    """For ssh only. In an http URL it may be a token."""
    host: str
    port: int | None
    path: str

    @property
    def destination(self) -> tuple[str, int]:
        return self.host.lower(), self.port or _DEFAULT_PORTS[self.scheme]

    def identity(self) -> str:
        """Without credentials, and the same however git or git-lfs spells the address."""
        host, port = self.destination
        return f"{self.scheme}://{self.user}@{host}:{port}/{self.path.strip('/')}"


def parse_url(url: str) -> Address | None:
    """None for a path, and for a transport other than ssh and http."""
    found = re.fullmatch(_URL, url) or re.fullmatch(_SCP_LIKE, url)
    if not found:
        return None
    parts = found.groupdict("")
    host, path = parts["host"].strip("[]"), parts["path"]
    port = int(parts["port"]) if parts.get("port") else None
    if parts.get("scheme", "").startswith("http"):
        scheme: Scheme = "https" if parts["scheme"] == "https" else "http"
        return Address(scheme, "", host, port, path.partition("?")[0])
    user = parts["user"].partition(":")[0]
    if "scheme" in parts:
        user, path = unquote(user), unquote(path).removeprefix("/" if path[1:2] == "~" else "")
    is_option = user.startswith("-") or path.startswith("-")
    return None if is_option else Address("ssh", user, host, port, path)


def parse_ssh_call(arguments: Sequence[str]) -> tuple[Address, str] | None:
    """From what git or git-lfs passes to ssh: the repository, and what is to run there."""
    if len(arguments) < 2:
        return None
    *options, destination, command = arguments
    found = re.fullmatch(r"(git-lfs-[a-z]+) (.+) (download|upload)|(git-[a-z-]+) (.+)", command)
    if not found:
        return None
    path = found[2] or found[5]
    if path.startswith("'"):
        path = re.sub(r"'\\(['!])'", r"\1", path[1:-1])
    ports = [port for flag, port in pairwise(options) if flag == "-p"]
    port = int(ports[-1]) if ports and re.fullmatch("[0-9]{1,5}", ports[-1]) else None
    user, _, host = destination.rpartition("@")
    program = found[4] or f"{found[1]} {found[3]}"
    return Address("ssh", user, host.strip("[]"), port, path), program


class Remote(NamedTuple):
    """One URL of a remote, for one direction."""

    gitdir: str
    name: str
    direction: Direction
    url: str
    """As the host's git would use it. It may hold a token."""
    address: Address
    spellings: tuple[Address, ...]
    """How git may name it inside, where the user's own `insteadOf` rules may not all apply."""
    is_submodule: bool = False
    """Whether it is only the URL from which a submodule is to be cloned."""
    is_from_sandbox: bool = False


def remotes_of(gitdir: str, config: Sequence[Entry], marks: Collection[str]) -> list[Remote]:
    """`marks` are the lines that `marks_for` has made for this repository."""
    values: dict[str, list[str]] = {}
    for key, value in config:
        # An empty URL clears the earlier ones.
        values[key] = [*values.get(key, ()), value] if value else []
    remotes = []
    for key in filter(is_url_setting, values):
        section, name = key.partition(".")[0], key.partition(".")[2].rpartition(".")[0]
        if f"remote.{name}.vcs" in values and section == "remote":
            continue
        for direction, raw, url in _uses(key, values, config):
            if address := parse_url(url):
                forms = dict.fromkeys((raw, _rewritten(raw, "insteadof", config), url))
                spellings = tuple(filter(None, map(parse_url, forms)))
                remote = Remote(gitdir, name, direction, url, address, spellings)
                is_marked = any(
                    m in marks for m in (_escaped(raw), _escaped(f"{key} {raw}"), ALL_URLS)
                )
                remotes.append(
                    remote._replace(is_submodule=section == "submodule", is_from_sandbox=is_marked)
                )
    return remotes


def _uses(
    key: str, values: dict[str, list[str]], config: Sequence[Entry]
) -> Iterator[tuple[Direction, str, str]]:
    """Each with the URL as it is written, and as git rewrites it."""
    urls = [(raw, _rewritten(raw, "insteadof", config) or raw) for raw in values[key]]
    if key.endswith(".url"):
        yield from (("fetch", *each) for each in urls[:1])
        if key.startswith("submodule.") or values.get(f"{key.removesuffix('url')}pushurl"):
            return
        aliases = [(raw, _rewritten(raw, "pushinsteadof", config)) for raw, _ in urls]
        urls = [(raw, url) for raw, url in aliases if url] or urls
    yield from (("push", *each) for each in urls)


def _rewritten(url: str, rule: str, config: Sequence[Entry]) -> str:
    """Empty if no rule applies."""
    matching = [
        (key[len("url.") : -len(rule) - 1], prefix)
        for key, prefix in config
        if key.startswith("url.") and key.endswith(f".{rule}") and url.startswith(prefix)
    ]
    if not matching:
        return ""
    base, prefix = max(matching, key=lambda each: len(each[1]))
    return base + url[len(prefix) :]


def matching(remotes: Iterable[Remote], address: Address) -> list[Remote]:
    """The best first: the user's own before a sandbox's, then by how closely the path agrees."""
    wanted = address.identity()
    found = [r for r in remotes if any(each.identity() == wanted for each in r.spellings)]
    return sorted(
        found, key=lambda r: (r.is_from_sandbox, r.is_submodule, address not in r.spellings)
    )


def is_url_setting(key: str) -> bool:
    return bool(re.fullmatch(_URL_SETTING, key))


def marks_for(added: Iterable[Entry], present: Iterable[Entry]) -> list[str]:
    """Lines that record the URLs which a sandbox adds to a config.

    The mark is on the URL, so that it outlasts a renaming of the remote. For a URL that the user
    has too, it is on that one setting: a second name must neither take the grant from the first
    nor get around its `pushurl`.
    """
    existing = {(key, url) for key, url in present if is_url_setting(key)}
    known = {url for _, url in existing}
    new = [(key, url) for key, url in added if is_url_setting(key) and (key, url) not in existing]
    return [_escaped(f"{key} {url}" if url in known else url) for key, url in new if url]


def _escaped(text: str) -> str:
    """One line that an editor leaves as it is."""
    return re.sub(r"[^ -~]|\A[ #]| \Z", lambda found: f"%{ord(found[0]):02X}", text)
