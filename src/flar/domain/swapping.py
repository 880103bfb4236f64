"""Decides whether a request gets a real credential, goes on as it is, or is refused."""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from flar.domain.credentials import LOGIN, MARK, SECRET, Credential, Destination
from flar.domain.documents import matches
from flar.domain.egress import Address
from flar.domain.vault import Vault

Headers = list[tuple[bytes, bytes]]

_VALUE = re.compile(r"((?:[A-Za-z][\w-]{0,19} +)?(?:(?:token|key)=\"?)?)([^\s\"]+)(\"?)")
# By these a server may take the request for another than the one that was checked.
_OVERRIDES = (b"x-http-method", b"x-method-override", b"x-original-", b"x-rewrite-url")
_OTHER_HOST = (b"x-forwarded-", b"forwarded", b"x-host")
# These would let an answer come in a form, or in pieces, in which a value cannot be found.
_HIDING = (b"accept-encoding", b"te", b"range", b"if-range", b"sec-websocket-extensions")


class Request(NamedTuple):
    name: str
    """The host that flar dials and verifies."""
    port: int
    is_tls: bool
    method: str
    target: str
    headers: Headers


class Swap(NamedTuple):
    headers: Headers
    used: list[Credential]
    encoded: list[bytes]
    """The Basic credentials that go out with a real value in them."""


class SwapRefusedError(Exception):
    def __init__(self, reason: str, flag: str, is_expected: bool = False) -> None:
        """`flag` would allow the request. An expected refusal is logged, but not told at exit."""
        super().__init__(reason)
        self.reason, self.flag, self.is_expected = reason, flag, is_expected


def swapped(vault: Vault, request: Request) -> Swap:
    """A placeholder anywhere else, or for another host, stays what it is."""
    swap = Swap([], [], [])
    for name, value in request.headers:
        header = name.lower().decode()
        if MARK.encode() in value or value[:6].lower() == b"basic ":
            value = _swapped_value(vault, request, header, value, swap)
        swap.headers.append((name, value))
    if swap.used:
        dropped = (*_OVERRIDES, *_OTHER_HOST)
        swap.headers[:] = [h for h in swap.headers if not plain_name(h[0]).startswith(dropped)]
    return swap


def may_reach_the_sandbox(
    server: Sequence[Address], proxy: Sequence[Address] | None, is_own: Callable[[Address], bool]
) -> bool:
    """For plain HTTP on the host's network, where a program inside can listen on any of this
    machine's addresses. `proxy` has those of the host's proxy, if the request goes through one.
    """
    is_unknown = not (server if proxy is None else proxy)
    addresses = (*server, *(proxy or ()))
    return is_unknown or any(a.is_loopback or a.is_unspecified or is_own(a) for a in addresses)


def plain_name(name: bytes) -> bytes:
    return name.lower().replace(b"_", b"-")


def _swapped_value(vault: Vault, request: Request, header: str, raw: bytes, swap: Swap) -> bytes:
    start, tokens, end = parts_of(raw)
    real = [_real(vault, request, header, token, swap) for token in tokens]
    if real == tokens:
        return raw
    text = ":".join(real).encode(errors="surrogateescape")
    if len(tokens) == 2:
        swap.encoded.append(text := b2a_base64(text, newline=False))
    return start.encode() + text + end.encode()


def parts_of(raw: bytes) -> tuple[str, list[str], str]:
    """What leads up to the token, the token or Basic's user and password, and what follows."""
    text = raw.decode(errors="surrogateescape")
    if not (found := _VALUE.fullmatch(text)):
        return "", [text], ""
    if found[1].lower().startswith("basic "):
        with suppress(ValueError):
            pair = a2b_base64(found[2], strict_mode=True).decode(errors="surrogateescape")
            if ":" in pair:
                return found[1], pair.split(":", 1), found[3]
    return found[1], [found[2]], found[3]


def _real(vault: Vault, request: Request, header: str, token: str, swap: Swap) -> str:
    refused, is_expected = None, False
    for credential in vault.behind(token):
        for target in credential.destinations:
            is_own = target.covers(request.name, request.port) and target.is_tls == request.is_tls
            if is_own and any(matches(header, pattern) for pattern in target.headers):
                if allows(target, request.method, request.target):
                    swap.used.append(credential)
                    return credential.value
                refused = credential
                is_expected |= _is_named_as_refused(target, request.method, request.target)
    if refused is None:
        return token
    if refused.flag == LOGIN:
        reason = f"{refused.name} goes only to the paths in the profile"
        raise SwapRefusedError(reason, LOGIN, is_expected)
    if refused.flag == SECRET or not any(each.paths for each in refused.destinations):
        raise SwapRefusedError(f"{refused.name} is not sent with {request.method[:10]}", "")
    raise SwapRefusedError(f"{refused.flag} does not cover this request; make it on the host", "")


def allows(target: Destination, method: str, url: str) -> bool:
    """A path that a server could read as another one is refused."""
    if method.upper() in ("TRACE", "TRACK", "CONNECT"):
        return False
    if not target.paths:
        return True
    path, _, query = url.partition("?")
    decoded = unquote(unquote(path))
    is_ambiguous = re.search(r"/[. ]+(/|$)|//|[\\;#?\0-\x1f]", decoded)
    if is_ambiguous or re.search(r"(^|&)_method=", unquote(query)):
        return False
    allowed = [each for each in target.paths if each[0] != "!"]
    if _is_named_as_refused(target, method, url):
        return False
    return not allowed or any(_matches(each, method, path) for each in allowed)


def _is_named_as_refused(target: Destination, method: str, url: str) -> bool:
    path = unquote(unquote(url.partition("?")[0])).lower().rstrip("/")
    refused = (each[1:].lower() for each in target.paths if each[0] == "!")
    return any(_matches(each, method.lower(), path) for each in refused)


def _matches(rule: str, method: str, path: str) -> bool:
    only, _, pattern = rule.rpartition(" ")
    is_method = only in ("", method) or (only, method) == ("GET", "HEAD")
    return is_method and matches(path, pattern)


def for_a_readable_answer(method: str, headers: Sequence[tuple[bytes, bytes]]) -> Headers:
    """Of compressions only gzip stays, and of upgrades only WebSocket."""
    values = {name.lower(): value.lower() for name, value in headers}
    dropped: tuple[bytes, ...] = _HIDING
    if {value.lower() for name, value in headers if name.lower() == b"upgrade"} != {b"websocket"}:
        dropped += (b"upgrade", b"connection", b"http2-settings")
    kept = [(name, value) for name, value in headers if name.lower() not in dropped]
    takes_gzip = b"gzip" in values.get(b"accept-encoding", b"")
    kept.append((b"Accept-Encoding", b"gzip" if takes_gzip else b"identity"))
    has_body = b"transfer-encoding" in values or values.get(b"content-length", b"0") != b"0"
    if has_body and method not in ("POST", "PUT", "PATCH"):
        # A server that ignores such a body would read it as the start of the next request.
        kept.append((b"Connection", b"close"))
    return kept
