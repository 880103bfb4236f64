"""The proxy that the host itself must use, as on a company's network."""

import re
from binascii import b2a_base64
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from flar.domain.egress import is_localhost, literal, normal_name
from flar.domain.errors import UsageError

VARIABLES = tuple(
    name
    for kind in ("http", "https", "all", "no")
    for name in (f"{kind}_proxy", f"{kind}_proxy".upper())
)
# Passwords are often written unescaped, so the last `@` ends them.
_URL = r"(?is)(?:(https?)://)?(?!\w+://)(?:(.*)@)?(?:\[(.+)\]|([^:/]+))(?::([0-9]{1,5}))?/?"


class Gateway(NamedTuple):
    host: str
    port: int
    tls: bool
    authorization: str
    """The value of `Proxy-Authorization`. It never enters the sandbox."""


class Upstream(NamedTuple):
    plain: Gateway | None = None
    tunnels: Gateway | None = None
    exceptions: tuple[str, ...] = ()

    def gateway(self, name: str, port: int, is_tunnel: bool) -> Gateway | None:
        """None to dial directly."""
        gateway = self.tunnels if is_tunnel else self.plain
        if not gateway or is_localhost(name):
            return None
        return None if any(_excepts(each, name, port) for each in self.exceptions) else gateway


def upstream_of(environ: Mapping[str, str]) -> Upstream:
    """As in curl, lower case wins. As in Claude and Copilot, `HTTP_PROXY` serves HTTPS too."""

    def first(*kinds: str) -> tuple[str, str]:
        names = (name for kind in kinds for name in (f"{kind}_proxy", f"{kind}_proxy".upper()))
        return next(((n, value) for n in names if (value := environ.get(n, "").strip())), ("", ""))

    tunnels, plain = first("https", "http", "all"), first("http", "all")
    if plain[0].lower() == "all_proxy" and plain != tunnels and plain[1].startswith("socks"):
        plain = tunnels
    exceptions = first("no")[1].lower().replace(",", " ").split()
    return Upstream(_gateway(*plain), _gateway(*tunnels), tuple(exceptions))


def basic(credentials: bytes) -> str:
    return f"Basic {b2a_base64(credentials, newline=False).decode()}"


def _gateway(variable: str, url: str) -> Gateway | None:
    if not url:
        return None
    from urllib.parse import unquote_to_bytes

    with suppress(ValueError):
        if found := re.fullmatch(_URL, url):
            scheme, user, address, name, number = found.groups("")
            tls = scheme.lower() == "https"
            port = int(number or (443 if tls else 80))
            credentials = unquote_to_bytes(user if ":" in user else f"{user}:")
            if 0 < port < 65536:
                return Gateway(normal_name(address or name), port, tls, user and basic(credentials))
    raise UsageError(
        f"{variable} does not name an HTTP proxy, the only kind that flar can chain to. "
        "Set HTTPS_PROXY to http://[USER:PASSWORD@]HOST:PORT, or unset the variable for flar."
    )


def _excepts(entry: str, name: str, port: int) -> bool:
    """One entry of `NO_PROXY`: `*`, a domain with all below it, an address or a range."""
    from ipaddress import ip_network

    entry = entry if literal(entry) else entry.removesuffix(f":{port}").strip("[]")
    with suppress(ValueError):
        addresses, address = ip_network(entry, strict=False), literal(name)
        return address is not None and address in addresses
    domain = entry.lstrip("*").strip(".")
    return entry == "*" or name == domain or name.endswith(f".{domain}")
