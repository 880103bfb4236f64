"""Single-use refresh tokens: what the sandbox sees of them, and what a refresh may say and save."""

import hashlib
import json
import re
import time
from binascii import a2b_base64
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from flar.domain import documents
from flar.domain.agent import Lock, RefreshRules
from flar.domain.documents import Document, Keys
from flar.domain.upstream import basic

# An access token with less time left is not worth handing out.
_MARGIN_SECONDS = 60
# For an answer that does not say how long its token lasts.
_USUAL_SECONDS = 3600
_LONGEST = 1e10
_ERROR_CODE = r"[a-z]+(_[a-z]+){0,7}"


class RefreshPlan(NamedTuple):
    """One run's right to have a login of the host's refreshed."""

    rules: RefreshRules
    access_token: str
    """The one that was current when the sandbox got this right."""
    file: str
    """The host's login file. The locks lie beside it, also if the login is in the keyring."""
    item: Mapping[str, str] | None
    """The attributes of the keyring's item, if the login is there."""
    names: Mapping[str, str]
    """For each token that stays outside, the name of its credential."""
    table: Keys = ()
    """Where in the file this login is, if the file holds one for each server."""
    expiry: float | None = None
    gives_access_token: bool = False
    """Whether the sandbox gets the real one, as with `--login token`."""
    fields: Mapping[str, str] = {}
    """Those of flar's own request that come from the host's settings."""
    beside: Mapping[str, Any] = {}
    """What belongs to the login, but is in another of the host's files."""
    keyed_by: str = ""
    """If the file is a list, the field that names each entry."""


def is_expired(plan: RefreshPlan, now: float) -> bool:
    return plan.expiry is not None and plan.expiry < now + _MARGIN_SECONDS


def filled(locks: Iterable[Lock], plan: RefreshPlan, home: str) -> list[Lock]:
    """With their whole paths."""
    name = str(plan.table[-1]) if plan.table else (plan.item or {}).get("username", "")
    values = {"{name}": name, "{key}": re.sub(r"[^a-zA-Z0-9]", "_", name)}
    values |= {"{folder}": plan.file.rpartition("/")[0], "~/": f"{home}/"}

    def value(found: re.Match[str]) -> str:
        if not found[1]:
            return values[found[0]]
        return hashlib.new(found[1], fill(found[2]).encode(errors="surrogateescape")).hexdigest()

    def fill(text: str) -> str:
        return re.sub(r"\{(sha1|sha256):(.*)\}|\{(?:name|key|folder)\}|(?<![^:])~/", value, text)

    return [lock._replace(path=fill(lock.path)) for lock in locks]


def own_lock(plan: RefreshPlan, real_file: str, state_dir: str) -> Lock:
    """Keeps flar's runs apart, whatever locks the agent has. Where no lock guards the saving,
    it stands for all the logins in a file.
    """
    names = (plan.item.get("service"), plan.item.get("username")) if plan.item else (real_file,)
    text = ascii((*names, *(plan.table if plan.rules.save_locks else ())))
    return Lock(f"{state_dir}/.renewals/{hashlib.sha256(text.encode()).hexdigest()[:32]}")


def token(login: Document, rules: RefreshRules, name: str) -> str:
    return next(iter(documents.strings(login, rules.tokens[name])), "")


def vetted(body: bytes, rules: RefreshRules, placeholder: str) -> Document | None:
    """The known fields of a request that asks for a refresh with this run's placeholder.

    An unknown field could make the server answer for another account, as `Refresh_Token` would.
    """
    with suppress(ValueError, RecursionError):
        from urllib.parse import parse_qsl

        request = dict(parse_qsl(body.decode())) if rules.encoding == "form" else json.loads(body)
        if documents.strings(request, rules.field) == [placeholder]:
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


def metadata_urls(issuer: str) -> list[str]:
    """Where an authorisation server may describe itself, by RFC 8414 and OpenID Connect."""
    found = re.fullmatch(r"(https?://[^/?#]+)([^?#]*?)/?", issuer)
    if not found:
        return []
    origin, path = found.groups()
    names = ("oauth-authorization-server", "openid-configuration")
    urls = [f"{origin}/.well-known/{name}{path}" for name in names]
    return list(dict.fromkeys((*urls, f"{origin}{path}/.well-known/{names[1]}")))


def resource_urls(resource: str) -> list[str]:
    """Where a server may name its authorisation server, by RFC 9728."""
    if not (found := re.fullmatch(r"(https?://[^/?#]+)([^?#]*?)/?(?:[?#].*)?", resource)):
        return []
    start = f"{found[1]}/.well-known/oauth-protected-resource"
    return list(dict.fromkeys((start + found[2], start)))


def stored_metadata(login: Document, rules: RefreshRules) -> Document:
    """What a server would say of itself, from a login that has its token endpoint."""
    urls = [url for path in rules.issuer for url in documents.strings(login, path)]
    methods = documents.strings(login, rules.auth_method) or ["client_secret_post"]
    return {"token_endpoint": "".join(urls[:1]), "token_endpoint_auth_methods_supported": methods}


def own_request(
    login: Document, plan: RefreshPlan, metadata: Document
) -> tuple[Document, list[tuple[bytes, bytes]]]:
    """The fields and headers of a refresh that flar makes in the agent's place."""
    from urllib.parse import quote_plus

    rules, fields = plan.rules, {"grant_type": "refresh_token", **plan.fields}
    fields |= {k: v for k, path in rules.sends.items() for v in documents.strings(login, path)}
    for resource in documents.strings(metadata, "resource"):
        fields["resource"] = resource
    methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
    if "client_secret" in fields and isinstance(methods, list) and "client_secret_basic" in methods:
        pair = ":".join(quote_plus(fields.pop(k, "")) for k in ("client_id", "client_secret"))
        return fields, [(b"Authorization", basic(pair.encode()).encode())]
    return fields, []


def encoded(fields: Document, rules: RefreshRules) -> tuple[bytes, bytes]:
    """A request's content type and body."""
    from urllib.parse import urlencode

    if rules.encoding == "form":
        return b"application/x-www-form-urlencoded", urlencode(fields).encode()
    return b"application/json", json.dumps(fields).encode()


def is_renewed(login: Document, plan: RefreshPlan, now: float) -> bool:
    """Whether someone else has refreshed the host's login, and it still holds."""
    is_new = token(login, plan.rules, "access_token") not in ("", plan.access_token)
    return is_new and not is_expired(plan._replace(expiry=expiry(login, plan.rules)), now)


def as_answer(login: Document, rules: RefreshRules, now: float) -> Document:
    """A login's real tokens, as a server would give them. Nothing else of a server's goes on."""
    answer: Document = {name: text for name in rules.tokens if (text := token(login, rules, name))}
    for scopes in documents.select(login, rules.scopes):
        answer["scope"] = " ".join(map(str, scopes)) if isinstance(scopes, list) else str(scopes)
    if (end := expiry(login, rules)) is not None:
        answer["expires_in"] = int(min(_LONGEST, end - now))
    return {**answer, "token_type": "Bearer"}


def renewed(login: Document, answer: Document, rules: RefreshRules, now: float) -> Document:
    """The host's login with the server's new tokens. All else in it stays as it was."""
    login = deepcopy(login)
    for name, path in rules.tokens.items():
        for value in documents.strings(answer, name):
            documents.assign(login, path, value)
    for name, path in rules.lifetimes.items():
        if isinstance(seconds := answer.get(name), int | float) and abs(seconds) < _LONGEST:
            documents.assign(login, path, as_stored(now + seconds, rules))
        elif name == "expires_in":
            documents.assign(login, path, as_stored(now + _USUAL_SECONDS, rules))
    for scope in documents.strings(answer, "scope") if rules.scopes else ():
        stored = next(iter(documents.select(login, rules.scopes)), None)
        # Of a server's login that has none yet, the type is unknown, and a wrong one can void it.
        if isinstance(stored, str):
            documents.assign(login, rules.scopes, scope)
        elif isinstance(stored, list) or not rules.issuer:
            documents.assign(login, rules.scopes, scope.split())
    if rules.stamp:
        documents.assign(login, rules.stamp, _as_text(now))
    return login


def error_codes(answer: Any, spent: str) -> Document:
    """Of a server's error only the codes go back: its text may quote the token, in any form."""
    codes: Document = {}
    for path in ("error", "code", "type", "error.code", "error.type"):
        for code in documents.strings(answer, path):
            if re.fullmatch(_ERROR_CODE, code) and code not in spent and spent not in code:
                documents.assign(codes, path, code)
    return codes


def expiry(login: Document, rules: RefreshRules) -> float | None:
    for stated in documents.select(login, rules.lifetimes.get("expires_in", "")):
        if isinstance(stated, int | float):
            return stated / 1000 if rules.times == "milliseconds" else stated
        if rules.times == "text" and (end := _from_text(stated)):
            return end
    end = (claims_of(token(login, rules, "access_token")) or {}).get("exp")
    return end if isinstance(end, int | float) else None


def as_stored(moment: float, rules: RefreshRules) -> int | str:
    if rules.times == "text":
        return _as_text(moment)
    return int(moment * 1000 if rules.times == "milliseconds" else moment)


def _as_text(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def _from_text(text: Any) -> float | None:
    """None also for the year 1, by which Go says that there is no such time."""
    from datetime import datetime

    with suppress(ValueError, TypeError):
        moment = datetime.fromisoformat(text)
        return moment.timestamp() if moment.year > 1 else None
    return None


def claims_of(token: str) -> Document | None:
    """None unless it is a JWT."""
    with suppress(ValueError, RecursionError):
        _, payload, _ = token.split(".")
        claims = json.loads(a2b_base64(payload.replace("-", "+").replace("_", "/") + "=="))
        return claims if isinstance(claims, dict) else None
    return None
