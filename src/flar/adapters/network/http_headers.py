"""Reads and rewrites HTTP heads. No I/O."""

from typing import NamedTuple
from urllib.parse import urlsplit

import h11

from flar.domain.egress import normal_name

_HOP_BY_HOP = b"connection keep-alive proxy-connection proxy-authorization upgrade".split()
_FRAMING = (b"content-length", b"transfer-encoding")

Headers = list[tuple[bytes, bytes]]


class Target(NamedTuple):
    name: str
    port: int
    authority: bytes
    """Host and port as the client wrote them."""
    path: bytes


def target_of(request: h11.Request) -> Target:
    """Raises ValueError unless it is `CONNECT host:port` or has an `http://` or `ws://` URL."""
    is_tunnel = request.method == b"CONNECT"
    target = request.target.decode("ascii")
    url = urlsplit(f"//{target}" if is_tunnel else target)
    port = url.port if is_tunnel or url.port is not None else 80
    if not port or (url.netloc != target if is_tunnel else url.scheme not in ("http", "ws")):
        raise ValueError(target)
    path = target.partition("//")[2].removeprefix(url.netloc).partition("#")[0]
    path = path if path.startswith("/") else f"/{path}"
    authority = url.netloc.rpartition("@")[2]
    return Target(normal_name(url.hostname or ""), port, authority.encode(), path.encode())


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
