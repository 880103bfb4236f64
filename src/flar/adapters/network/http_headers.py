"""Reads and rewrites HTTP heads. No I/O."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

import h11

from flar.domain.egress import normal_name

_HOP_BY_HOP = b"connection keep-alive proxy-connection proxy-authorization upgrade".split()
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_FRAMING = (b"content-length", b"transfer-encoding")

Headers = list[tuple[bytes, bytes]]


class Target(NamedTuple):
    name: str
    port: int
    authority: bytes
    """Host and port as the client wrote them."""
    path: bytes
    is_tls: bool = False


def target_of(request: h11.Request) -> Target:
    """Raises ValueError unless it is `CONNECT host:port` or has an HTTP or WebSocket URL."""
    return target_of_url(request.target.decode("ascii"), request.method == b"CONNECT")


def target_of_url(target: str, is_tunnel: bool = False) -> Target:
    url = urlsplit(f"//{target}" if is_tunnel else target)
    port = url.port if is_tunnel or url.port is not None else _PORTS.get(url.scheme)
    if not port or (url.netloc != target if is_tunnel else url.scheme not in _PORTS):
        raise ValueError(target)
    path = target.partition("//")[2].removeprefix(url.netloc).partition("#")[0]
    path = path if path.startswith("/") else f"/{path}"
    authority = url.netloc.rpartition("@")[2]
    name, is_tls = normal_name(url.hostname or ""), url.scheme in ("https", "wss")
    return Target(name, port, authority.encode(), path.encode(), is_tls)


def direct_target(request: h11.Request, is_tls: bool) -> Target:
    """What a request says that it is for, if it was not written for a proxy. Raises ValueError."""
    host = next((value for name, value in request.headers if name == b"host"), b"")
    if not request.target.startswith(b"/"):
        raise ValueError("it has a whole URL")
    name, port = _name_and_port(host)
    return Target(name, port or (443 if is_tls else 80), host, request.target, is_tls)


@lru_cache(64)
def _name_and_port(host: bytes) -> tuple[str, int | None]:
    url = urlsplit(f"//{host.decode('ascii')}")
    if url.netloc.encode() != host or "@" in url.netloc:
        raise ValueError("that is no host")
    return normal_name(url.hostname or ""), url.port


def authority(name: str, port: int) -> str:
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def forwarded(
    head: h11.Request | h11.Response | h11.InformationalResponse, drop: bytes = b""
) -> Headers:
    """The headers for the next hop."""
    named = {
        token.strip().lower()
        for name, value in head.headers
        if name == b"connection"
        for token in value.split(b",")
    }
    dropped = {*_HOP_BY_HOP, drop, *named.difference(_FRAMING)}
    if any(name == b"transfer-encoding" for name, _ in head.headers):
        dropped.add(b"content-length")
    headers = [item for item in head.headers.raw_items() if item[0].lower() not in dropped]
    upgrade = [(b"Upgrade", value) for name, value in head.headers if name == b"upgrade"]
    if upgrade and not isinstance(head, h11.Response):
        kept = [item for item in head.headers.raw_items() if item[0].lower() == b"http2-settings"]
        headers += [(b"Connection", b"Upgrade, HTTP2-Settings" if kept else b"Upgrade"), *upgrade]
        headers += [item for item in kept if item not in headers]
    return headers
