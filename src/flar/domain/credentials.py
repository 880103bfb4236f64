"""A credential that stays outside: its placeholder, and the requests that may carry it."""

import hashlib
import json
import re
from binascii import b2a_base64
from typing import NamedTuple

from flar.domain import documents
from flar.domain.egress import is_localhost, normal_name
from flar.domain.refresh import RefreshPlan, claims_of

MARK = "flar-placeholder-"
LOGIN, SECRET, REGISTRIES = "--login token", "--secret", "--grant registries"
UNCHECKED = "--login copy"
"""The mode in which flar sees none of the agent's requests, even on a restricted network."""
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
# For --secret. A server may store or show any other header, such as User-Agent.
SECRET_HEADERS = (
    *("authorization", "*api-key", "*apikey", "*api_key", "*-token", "*-secret", "token"),
    *("*auth-key", "*access-key", "*application-key", "*subscription-key"),
)
_URL = r"(?i)(https?|wss?)://(?:[^/?#]*@)?(?:\[([^]/]+)\]|([^:/?#]+))(?::([0-9]{1,5}))?(/[^?#]*)?([?#].*)?"
# Between small letters, capitals and digits. A name has few.
_RANDOM_CHANGES = 4
_SECRET = r"(?a)([A-Za-z_]\w*)@(.+)"


class Destination(NamedTuple):
    host: str
    """A name, `*.name` or an address."""
    port: int
    is_tls: bool = True
    paths: tuple[str, ...] = ()
    """`[!][METHOD ]/pattern`. One with `!` refuses. If there are others, one must match."""
    headers: tuple[str, ...] = KEY_HEADERS
    """Patterns, in lower case."""

    def covers(self, name: str, port: int) -> bool:
        is_below = self.host.startswith("*.") and name.endswith(self.host[1:])
        return port == self.port and (is_below or name == self.host)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Shape(NamedTuple):
    """What a program needs to see in a token. None of it is secret."""

    prefix: str = ""
    """A pattern for the start of the real value, which the placeholder repeats."""
    claims: tuple[str, ...] = ()
    """If the real value is a JWT, the placeholder is one too, with only these claims."""


class Credential(NamedTuple):
    name: str
    """Where it comes from, in words. A later value with the same name replaces it."""
    placeholder: str
    value: str
    destinations: tuple[Destination, ...] = ()
    flag: str = LOGIN
    """`LOGIN` for an agent's login, or else the flag that brought it into the run."""
    shape: Shape = Shape()
    refresh: RefreshPlan | None = None

    def __repr__(self) -> str:
        return f"Credential({self.name!r})"

    @classmethod
    def of(
        cls,
        name: str,
        value: str,
        key: bytes,
        destinations: tuple[Destination, ...],
        flag: str = LOGIN,
        shape: Shape = Shape(),  # noqa: B008
    ) -> "Credential":
        """A value that no header can hold is sent nowhere."""
        value = value.strip()
        sent_to = destinations if value.isprintable() else ()
        return cls(name, placeholder(value, shape, key), value, sent_to, flag, shape)


def placeholder(value: str, shape: Shape, key: bytes) -> str:
    """The same in every run, since agents remember keys. Without `key` it reveals nothing."""
    raw = value.encode(errors="surrogateescape")
    core = MARK + hashlib.blake2b(raw, key=key, digest_size=16).hexdigest()
    if shape.claims and (claims := claims_of(value)) is not None:
        kept = {name: claims[name] for name in shape.claims if name in claims}
        return f"{_encoded({'alg': 'none', 'typ': 'JWT'})}.{_encoded(kept)}.{core}abc"
    start = re.match(shape.prefix, value) if shape.prefix else None
    return (start[0] if start else "") + core


def without_tokens(url: str) -> str:
    """With `***` for each step of its path, and value in its query, that looks random."""

    def shown(found: re.Match[str]) -> str:
        words = re.split("[-_]", found[0])
        changes = sum(len(re.findall(r"[a-z][A-Z]|[a-zA-Z][0-9]|[0-9][a-zA-Z]", w)) for w in words)
        return "***" if changes >= _RANDOM_CHANGES else found[0]

    return re.sub(r"(?<=[^/]/|.=)[\w-]{16,}+(?![^/?&#=:\s])", shown, url)


def without_scheme(header_value: str) -> str:
    return re.sub(r"(?i)^(?:bearer|token|basic|apikey|api-key) +", "", header_value.strip())


def _encoded(document: documents.Document) -> str:
    text = b2a_base64(json.dumps(document).encode(), newline=False).decode()
    return text.rstrip("=").replace("+", "-").replace("/", "_")


def destination(
    url: str, paths: tuple[str, ...] = (), headers: tuple[str, ...] = KEY_HEADERS
) -> Destination | None:
    """None if `url` is none. Each of `paths` that starts with `/` is below the URL's own.

    With no `paths`, all beside and below the URL counts: the rest may be another tenant's.
    """
    if not (found := re.fullmatch(_URL, url.strip())):
        return None
    scheme, address, name, number, base, _ = found.groups("")
    is_tls, star = scheme.lower() in ("https", "wss"), "*." if name.startswith("*.") else ""
    port = int(number or (443 if is_tls else 80))
    try:
        host = star + _host(address or name.removeprefix(star))
    except ValueError:
        return None
    base = base.rstrip("/")
    below = tuple(_below(base, path) for path in paths) if base else paths
    if not paths and (parent := base.rpartition("/")[0]):
        below = (f"{parent}/*",)
    return Destination(host, port, is_tls, below, headers) if 0 < port < 65536 else None


def _below(base: str, rule: str) -> str:
    return re.sub(r"^(!?(\w+ )?)(?=/)", lambda found: found[0] + base, rule)


def _host(text: str) -> str:
    # Most are plain names, for which neither idna nor ipaddress need be loaded.
    if re.fullmatch(r"([a-z0-9-]{1,63}\.)+[a-z]{1,63}", text):
        return text
    return normal_name(text if text.isascii() else text.encode("idna").decode())


def is_local(target: Destination) -> bool:
    """Whether it leads to loopback. ipaddress is not loaded for a plain name."""
    if target.host[-1].isalpha() and ":" not in target.host:
        return target.host.rpartition(".")[2] == "localhost"
    return target.host == "0.0.0.0" or is_localhost(target.host)


def parse_secret(text: str) -> tuple[str, tuple[Destination, ...]]:
    """`NAME@HOST[:PORT]`. Only on loopback, or with `http://`, does it travel without TLS."""
    found = re.fullmatch(_SECRET, text.strip())
    host = found[2] if found else ""
    url = host if "://" in host else f"https://{host}"
    target = destination(url, headers=SECRET_HEADERS)
    if not found or not target or re.search(r"[/@?#]", url.partition("//")[2].removesuffix("/")):
        name = re.split(r"\W", text)[0][:40] if re.search("[=@]", text) else "NAME"
        raise ValueError(f"a secret is written NAME@HOST[:PORT], as in {name}@api.example.com")
    if is_local(target) and "://" not in host:
        return found[1], (target, target._replace(is_tls=False))
    return found[1], (target,)
