"""Which addresses a sandbox may have opened in the host's browser."""

import re
from collections.abc import Iterable
from typing import NamedTuple

MAX_ADDRESS = 4000
"""A pipe takes a line of this length in one piece."""
_PARAMETER = re.compile(r"[A-Za-z0-9_]+=(?:[A-Za-z0-9._~*+:/,-]|%[0-9A-Fa-f]{2})*")
_CALLBACK = re.compile(r"http://(?:localhost|127\.0\.0\.1):([1-9][0-9]{3,4})(?:/[A-Za-z0-9_/-]*)?")


class LoginPage(NamedTuple):
    address: str
    callback_port: int


def login_page(address: str, pages: Iterable[str]) -> LoginPage | None:
    """One of the profile's `pages`, whose result goes to an unprivileged port of this machine.

    A parameter that the profile names is added if it is missing, and may have no other value.
    """
    from urllib.parse import parse_qsl, urlencode

    place, _, query = address.partition("?")
    if len(address) > MAX_ADDRESS or not all(map(_PARAMETER.fullmatch, query.split("&"))):
        return None
    given = dict(pairs := parse_qsl(query, keep_blank_values=True))
    callback = _CALLBACK.fullmatch(given.get("redirect_uri", ""))
    if len(given) != len(pairs) or not (callback and 1024 <= int(callback[1]) < 65536):
        return None
    for known, _, fixed in (page.partition("?") for page in pages):
        required = dict(parse_qsl(fixed))
        if place == known and given | required == required | given:
            return LoginPage(f"{place}?{urlencode(given | required)}", int(callback[1]))
    return None
