"""On a restricted network, an account of someone else's at the agent's vendor is a way out."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl

from flar.domain.credentials import KEY_HEADERS, LOGIN, SECRET_HEADERS, UNCHECKED
from flar.domain.documents import matches, strings
from flar.domain.scrubbing import MIN_LENGTH
from flar.domain.swapping import Headers, Request, SwapRefusedError, parts_of, plain_name
from flar.domain.vault import Vault

_KEY_PARAMETERS = ("key", "api_key", "apikey", "api-key", "access_token", "private_token")
_CLOUDFLARE_COOKIES = (b"__cf", b"_cf", b"cf_")
_LONGEST_USER_NAME = 19
_MAX_FIRST_KEYS = 100


class OwnAccount:
    """Admits placeholders, and the real keys that the sandbox was given.

    A login that is made inside is not known beforehand. There, the keys that are used up to the
    model's first answer count too: before that, the agent has run no command.
    """

    def __init__(self, vault: Vault, variables: Iterable[str]) -> None:
        self._vault, self._variables = vault, set(variables)
        self._learnt: set[str] = set()
        self._has_answered = False

    def checked(self, request: Request) -> Headers:
        """The request's headers, less the cookies that could be a login."""
        foreign = {key for key in self._keys(request) if not self._is_own(key)}
        if self._is_logging_in(request) and len(self._learnt) < _MAX_FIRST_KEYS:
            self._learnt |= foreign
            return request.headers
        if foreign:
            flag = UNCHECKED if self._vault.flag_of(request.name, request.port) == LOGIN else ""
            reason = "the network is restricted, and the key is not this run's"
            raise SwapRefusedError(reason, flag)
        headers = []
        for name, value in request.headers:
            if name.lower() == b"cookie":
                cookies = (each.strip() for each in value.split(b";"))
                value = b"; ".join(each for each in cookies if each.startswith(_CLOUDFLARE_COOKIES))
            if value or name.lower() != b"cookie":
                headers.append((name, value))
        return headers

    def answered(self, status: int, headers: Mapping[bytes, bytes]) -> None:
        """A model answers with a stream of events, or on a WebSocket."""
        is_stream = headers.get(b"content-type", b"").lower().startswith(b"text/event-stream")
        self._has_answered |= status == 101 or (status == 200 and is_stream)

    def is_for_tokens(self, request: Request) -> bool:
        """Whether a login that was made inside would get its tokens by this request."""
        rules = self._vault.login.rotation
        if not (rules and self._vault.is_login_made_inside and request.method == "POST"):
            return False
        return (rules.host, rules.port, rules.path) == (request.name, request.port, request.target)

    def may_get_tokens(self, request: Request, body: bytes) -> bool:
        """Whether the tokens in the answer to it will be this run's own."""
        rules = self._vault.login.rotation
        assert rules
        fields = _fields(body, rules.encoding)
        names, known = [name for name, _ in fields], {"grant_type", rules.field, *rules.passes}
        is_plain = len(set(names)) == len(names) and set(names) <= known
        is_own = is_plain and self._is_own(str(dict(fields).get(rules.field)))
        return is_own or self._is_logging_in(request)

    def got_tokens(self, answer: object) -> None:
        rules = self._vault.login.rotation
        assert rules
        self._learnt.update(token for name in rules.tokens for token in strings(answer, name))

    def _is_logging_in(self, request: Request) -> bool:
        is_agents = self._vault.flag_of(request.name, request.port) == LOGIN
        return is_agents and self._vault.is_login_made_inside and not self._has_answered

    def _is_own(self, key: str) -> bool:
        known = (self._variables, self._vault.real_keys, self._learnt)
        return any(key in each for each in known) or bool(self._vault.behind(key))

    def _keys(self, request: Request) -> list[str]:
        targets = self._vault.targets(request.name, request.port)
        patterns = {*KEY_HEADERS, *SECRET_HEADERS, *(p for each in targets for p in each.headers)}
        keys = []
        for name, value in request.headers:
            header = plain_name(name).decode()
            if header == "sec-websocket-protocol":
                keys += re.findall(r"api-key\.([^\s,]+)", value.decode("latin-1"))
            is_for_a_key = any(matches(header, each.replace("_", "-")) for each in patterns)
            if is_for_a_key and header not in self._vault.login.session_headers:
                tokens = parts_of(value)[1]
                is_named = len(tokens) == 2 and len(tokens[0]) <= _LONGEST_USER_NAME and tokens[1]
                keys += tokens[1:] if is_named else tokens
        if query := request.target.partition("?")[2]:
            keys += [value for key, value in parse_qsl(query) if key.lower() in _KEY_PARAMETERS]
        # Nothing so short is a key: OpenCode sends `public` for its free models.
        return [key for key in keys if len(key) >= MIN_LENGTH]


def _fields(body: bytes, encoding: str) -> list[tuple[str, object]]:
    """With repetitions, of which a server might take either. Empty if it cannot be read."""
    with suppress(ValueError, RecursionError):
        if encoding == "form":
            return [*parse_qsl(body.decode())]
        pairs = json.loads(body, object_pairs_hook=tuple)
        return [*pairs] if isinstance(pairs, tuple) else []
    return []
