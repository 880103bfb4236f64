"""Single-use refresh tokens: what the sandbox sees of them, and what a refresh may say and save."""

import json
import re
import time
from binascii import a2b_base64
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from flar.domain import documents
from flar.domain.agent import RefreshRules
from flar.domain.documents import Document

# An access token with less time left is not worth handing out.
_MARGIN_SECONDS = 60
_LONGEST = 1e10
_ERROR_CODE = r"[a-z]+(_[a-z]+){0,7}"


class RefreshPlan(NamedTuple):
    """One run's right to have the host's login refreshed."""

    rules: RefreshRules
    placeholder: str
    access_token: str
    """The last one that the sandbox is known to have."""
    file: str
    """The host's login file. The locks lie beside it, also if the login is in the keyring."""
    item: Mapping[str, str] | None
    """The attributes of the keyring's item, if the login is there."""
    certificate: bytes
    """The key and chain with which flar answers for the token host."""


def token(login: Document, rules: RefreshRules, name: str) -> str:
    return next(iter(documents.strings(login, rules.tokens[name])), "")


def masked(login: Document, rules: RefreshRules, placeholder: str) -> Document:
    login = deepcopy(login)
    if token(login, rules, rules.field):
        documents.assign(login, rules.tokens[rules.field], placeholder)
    for path in rules.also_held:
        for table, key in documents.slots(login, path):
            table[key] = table[key] and "held-by-flar"
    return login


def vetted(body: bytes, renewal: RefreshPlan) -> Document | None:
    """The known fields of a request that asks for a refresh with this run's placeholder.

    An unknown field could make the server answer for another account, as `Refresh_Token` would.
    """
    rules = renewal.rules
    with suppress(ValueError, RecursionError):
        from urllib.parse import parse_qsl

        request = dict(parse_qsl(body.decode())) if rules.encoding == "form" else json.loads(body)
        if documents.strings(request, rules.field) == [renewal.placeholder]:
            if request.get("grant_type") == "refresh_token":
                known = ("grant_type", rules.field, *rules.passes)
                return {k: v for k, v in request.items() if k in known and isinstance(v, str)}
    return None


def completed(fields: Document, login: Document, rules: RefreshRules) -> Document:
    """The request as it goes out. It can ask for no less than the host's login has."""
    fields = {**fields, rules.field: token(login, rules, rules.field)}
    if "scope" in fields:
        granted = (str(each) for scopes in documents.select(login, rules.scopes) for each in scopes)
        fields["scope"] = " ".join(dict.fromkeys((*fields["scope"].split(), *granted)))
    return fields


def encoded(fields: Document, rules: RefreshRules) -> tuple[bytes, bytes]:
    """A request's content type and body."""
    from urllib.parse import urlencode

    if rules.encoding == "form":
        return b"application/x-www-form-urlencoded", urlencode(fields).encode()
    return b"application/json", json.dumps(fields).encode()


def standing_answer(login: Document, renewal: RefreshPlan, now: float) -> Document | None:
    """An answer from the host's login, if someone else has refreshed it and it still holds."""
    rules = renewal.rules
    expiry = _expiry(login, rules)
    is_new = token(login, rules, "access_token") not in ("", renewal.access_token)
    if not is_new or (expiry is not None and expiry < now + _MARGIN_SECONDS):
        return None
    answer: Document = {name: text for name in rules.tokens if (text := token(login, rules, name))}
    for scopes in documents.select(login, rules.scopes):
        answer["scope"] = " ".join(map(str, scopes))
    lifetime = {} if expiry is None else {"expires_in": int(min(_LONGEST, expiry - now))}
    return {**answer, **lifetime, "token_type": "Bearer", rules.field: renewal.placeholder}


def renewed(login: Document, answer: Document, rules: RefreshRules, now: float) -> Document:
    """The host's login with the server's new tokens. All else in it stays as it was."""
    login = deepcopy(login)
    for name, path in rules.tokens.items():
        for value in documents.strings(answer, name):
            documents.assign(login, path, value)
    for name, path in rules.lifetimes.items():
        if isinstance(seconds := answer.get(name), int | float) and abs(seconds) < _LONGEST:
            documents.assign(login, path, int((now + seconds) * 1000))
    if rules.stamp:
        documents.assign(login, rules.stamp, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now)))
    return login


def cleaned(answer: Document, renewal: RefreshPlan, spent: str) -> Document:
    """The server's answer without any field that holds a real refresh token."""
    field = renewal.rules.field
    secrets = [json.dumps(each)[1:-1] for each in (spent, *documents.strings(answer, field))]
    safe = {k: v for k, v in answer.items() if not any(s in json.dumps([k, v]) for s in secrets)}
    return {**safe, field: renewal.placeholder}


def error_codes(answer: Any, spent: str) -> Document:
    """Of a server's error only the codes go back: its text may quote the token, in any form."""
    codes: Document = {}
    for path in ("error", "code", "type", "error.code", "error.type"):
        for code in documents.strings(answer, path):
            if re.fullmatch(_ERROR_CODE, code) and code not in spent and spent not in code:
                documents.assign(codes, path, code)
    return codes


def _expiry(login: Document, rules: RefreshRules) -> float | None:
    for stated in documents.select(login, rules.lifetimes.get("expires_in", "")):
        if isinstance(stated, int | float):
            return stated / 1000
    with suppress(ValueError, LookupError, TypeError):
        claims = token(login, rules, "access_token").split(".")[1]
        return float(
            json.loads(a2b_base64(claims.replace("-", "+").replace("_", "/") + "=="))["exp"]
        )
    return None
