"""Finds the credentials in an agent's files and variables by its profile, and replaces them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import product
from typing import Any, NamedTuple

from flar.domain import documents, refresh
from flar.domain.agent import CredentialRules, Profile, RefreshRules
from flar.domain.credentials import (
    KEY_HEADERS,
    LOGIN,
    Credential,
    Destination,
    Shape,
    destination,
    is_local,
    without_scheme,
)
from flar.domain.documents import Document, Keys
from flar.domain.refresh import RefreshPlan
from flar.domain.vault import Vault

ENVIRONMENT = "the environment"
_HEADER_LINE = r"(?m)^[ \t]*([\w-]+)[ \t]*:[ \t]*(\S.*?)[ \t\r]*$"
# In the user's own settings. Its value goes only into that same header, so this can be wide.
_KEY_HEADER = r"(?i)(key|token|secret|auth|authorization|password|credentials?|cookie|[-_]pat)$"
_FAR_FUTURE = 4102444800
_TAIL, _SHORTEST = 20, 12


class Source(NamedTuple):
    """One of the host's files, keyring items or sets of variables. None is a sandbox's."""

    label: str
    document: Document
    name: str = ""
    """What a profile calls it; by default its label."""
    environment: str = ""
    """The table of variables in it, or `*` if that is all of it."""
    path: str = ""
    item: Mapping[str, str] | None = None
    beside: Mapping[str, Any] = {}
    """The part of `document` that comes from another file."""
    keyed_by: str = ""


class Place(NamedTuple):
    label: str
    keys: Keys


class Masking(NamedTuple):
    credentials: list[Credential]
    edits: dict[Place, Any]
    """What the sandbox has in each place."""
    real: dict[str, str]
    """The credentials that go in as they are, by name."""
    signing: list[str]
    """The names of those among them that sign."""
    places: set[Place]
    """Where the rules have found a secret."""
    unsent: list[str]
    """The names of those that the agent would send, but not to a host that flar can serve."""
    providers: list[str]
    """The hosts that those for a model go to."""

    def applied(self, label: str, document: Document) -> Document:
        """`document` itself if nothing in it changes."""
        edits = [(place.keys, new) for place, new in self.edits.items() if place.label == label]
        document = deepcopy(document) if edits else document
        for keys, new in edits:
            documents.at(document, keys[:-1])[keys[-1]] = new
        return document

    def without_real_values(self, kept: bytes) -> bytes:
        """For what another run has saved, which may have had them. Some agents note a key's end."""
        for each in self.credentials:
            pairs = (each.value, each.placeholder), (each.value[-_TAIL:], each.placeholder[-_TAIL:])
            for real, placeholder in pairs if len(each.value) >= _SHORTEST else ():
                kept = kept.replace(real.encode(errors="surrogateescape"), placeholder.encode())
        return kept


class _Found(NamedTuple):
    place: Place
    value: str
    """The secret, which may be only a part of the text in its place."""
    rules: CredentialRules
    destinations: tuple[Destination, ...]
    table: Place | None
    part: str = ""


def reachable(targets: Iterable[Destination], network: str | None) -> tuple[Destination, ...]:
    """On the host's network, a program inside could listen on a local port, and be sent the key."""
    return tuple(each for each in targets if network != "host" or not is_local(each))


def mask(
    profile: Profile, sources: Sequence[Source], mode: str | None, network: str | None, key: bytes
) -> Masking:
    """With `mode` token, what is sent somewhere goes in as it is; with copy, everything does."""
    finder, masking = _Finder(profile, sources), Masking([], {}, {}, [], set(), [], [])
    groups: dict[tuple[Place, str], list[_Found]] = {}
    for rules in (*profile.credentials, *_held(profile.login.rotation)):
        earlier = set(masking.places) if rules.otherwise else ()
        for found in finder.find(rules):
            if found.place not in earlier:
                groups.setdefault((found.place, found.value), []).append(found)
                masking.places.add(found.place)
                if rules.is_provider:
                    masking.providers.extend(each.authority for each in found.destinations)
    masked: dict[Place, Credential] = {}
    for (place, value), group in groups.items():
        name = _name(place) + group[0].part
        is_sent = any(each.rules.to for each in group)
        signs = any(each.rules.signs and re.match(each.rules.signs, value) for each in group)
        if mode == "copy" or (mode == "token" and is_sent) or signs:
            masking.real[name] = value
            masking.signing.extend([name] if signs else [])
            continue
        targets = reachable(dict.fromkeys(t for each in group for t in each.destinations), network)
        shapes = (Shape(each.rules.prefix, each.rules.claims) for each in group)
        masked[place] = made = Credential.of(name, value, key, targets, LOGIN, max(shapes))
        text = masking.edits.get(place) or finder.at(place)
        masking.edits[place] = _replaced(text, value, made.placeholder, group[0].part)
        for each in group:
            if each.rules.refresh and each.table:
                made = made._replace(refresh=_server_login(finder, each, name, masking))
        masking.credentials.append(made)
        if is_sent and not made.destinations:
            masking.unsent.append(name)
    _link_rotation(profile.login.rotation, finder, masked, masking, mode)
    if mode not in ("token", "copy"):
        _replace_tails(profile, finder, masking)
    return masking


def _replaced(text: str, value: str, placeholder: str, part: str) -> str:
    """A short value may also occur in the name of its header or scheme."""
    if not part:
        return placeholder.join(text.rsplit(value, 1))
    return re.sub(rf"(?m)(?<=[:\s]){re.escape(value)}(?=\s*$)", placeholder, text)


def _name(place: Place) -> str:
    path = ".".join(map(str, place.keys))
    if place.keys == ("value",):
        return place.label
    return f"the variable {path}" if place.label == ENVIRONMENT else f"{path} in {place.label}"


def _held(rotation: RefreshRules | None) -> list[CredentialRules]:
    if rotation is None:
        return []
    paths = (rotation.tokens[rotation.field], *rotation.also_held)
    return [CredentialRules(values=tuple(f"{rotation.file}:{path}" for path in paths))]


def _link_rotation(
    rules: RefreshRules | None,
    finder: "_Finder",
    masked: dict[Place, Credential],
    masking: Masking,
    mode: str | None,
) -> None:
    """The refresh token's placeholder is the right to have the host's login refreshed."""
    for source in finder.named(rules.file) if rules else ():
        assert rules
        places = {k: Place(source.label, tuple(v.split("."))) for k, v in rules.tokens.items()}
        names = {token: masked[place].name for token, place in places.items() if place in masked}
        if held := masked.get(places[rules.field]):
            access_token = refresh.token(source.document, rules, "access_token")
            plan = RefreshPlan(rules, access_token, source.path, source.item, names)
            plan = plan._replace(gives_access_token=mode == "token")
            masking.credentials[masking.credentials.index(held)] = held._replace(refresh=plan)


def _server_login(
    finder: "_Finder", found: _Found, name: str, masking: Masking
) -> RefreshPlan | None:
    """flar renews such a token by itself. Inside it never expires."""
    rules, table = found.rules.refresh, found.table
    assert rules
    assert table
    entry, source = finder.at(table), finder.labelled(table.label)
    if not refresh.token(entry, rules, rules.field):
        return None
    never = refresh.as_stored(_FAR_FUTURE, rules)
    for path in rules.lifetimes.values():
        masking.edits[Place(table.label, (*table.keys, *path.split(".")))] = never
    names, expiry = {"access_token": name}, refresh.expiry(entry, rules)
    fields = {k: v for k, each in rules.sends_otherwise.items() for v in finder.values(each, table)}
    plan = RefreshPlan(rules, found.value, source.path, source.item, names, table.keys, expiry)
    return plan._replace(fields=fields, beside=source.beside, keyed_by=source.keyed_by)


def _replace_tails(profile: Profile, finder: "_Finder", masking: Masking) -> None:
    """Any other entry is part of a real key, and stays out."""
    tails = {each.value[-_TAIL:]: each.placeholder[-_TAIL:] for each in masking.credentials}
    for place in finder.places(profile.key_endings, None):
        if isinstance(listed := finder.at(place), list):
            masking.edits[place] = [tails[each] for each in map(str, listed) if each in tails]


def after_refresh(
    credential: Credential, answer: Document, vault: Vault, key: bytes, now: float
) -> tuple[list[Credential], Document]:
    """The new credentials, and the answer with their placeholders. `answer` has real tokens."""
    plan = credential.refresh
    assert plan
    rules, new = plan.rules, []
    masked: Document = {k: answer[k] for k in ("expires_in", "token_type", "scope") if k in answer}
    seconds = answer.get("expires_in")
    renewed = plan._replace(
        access_token=answer["access_token"], expiry=now + seconds if seconds is not None else None
    )
    for token in filter(answer.get, rules.tokens):
        if token in plan.names:
            old = vault.named(plan.names[token])
            made = Credential.of(old.name, answer[token], key, old.destinations, LOGIN, old.shape)
            new.append(made._replace(refresh=renewed if old.refresh else None))
            masked[token] = made.placeholder
        elif token == "access_token" and plan.gives_access_token:
            masked[token] = answer[token]
    return new, masked


class _Finder:
    def __init__(self, profile: Profile, sources: Sequence[Source]) -> None:
        self._reference, self._sources = profile.variable_reference, sources
        self._provider_urls = profile.provider_urls

    def named(self, pattern: str) -> list[Source]:
        return [s for s in self._sources if documents.matches(s.name or s.label, pattern)]

    def labelled(self, label: str) -> Source:
        return next(source for source in self._sources if source.label == label)

    def at(self, place: Place) -> Any:
        return documents.at(self.labelled(place.label).document, place.keys)

    def places(self, setting: str, table: Place | None) -> list[Place]:
        """Of `.path` in the table, of `FILE:path`, or of a variable wherever it is set."""
        if setting.startswith(".") and ":" not in setting:
            below = documents.keys_of(self.at(table), setting[1:]) if table else ()
            return [Place(table.label, table.keys + keys) for keys in below if table]
        pattern, is_setting, path = setting.partition(":")
        if is_setting:
            path = path.replace("{key}", str(table.keys[-1])) if table and table.keys else path
            pairs = [(source, path) for source in self.named(pattern)]
        else:
            tables = ((s, s.environment) for s in self._sources if s.environment and setting)
            pairs = [(s, setting if name == "*" else f"{name}.{setting}") for s, name in tables]
        return [Place(s.label, k) for s, path in pairs for k in documents.keys_of(s.document, path)]

    def find(self, rules: CredentialRules) -> Iterator[_Found]:
        tables = [place for each in rules.each for place in self.places(each, None)]
        for table in tables if rules.each else [None]:
            if not all(self._has(each, table) for each in rules.when):
                continue
            for place, value, header, part in self._secrets(rules, table):
                headers = (header.lower(),) if header else KEY_HEADERS
                urls = (url for template in rules.to for url in self._urls(template, table))
                targets = (destination(url, rules.paths, headers) for url in urls)
                yield _Found(place, value, rules, tuple(filter(None, targets)), table, part)

    def _has(self, setting: str, table: Place | None) -> bool:
        return any(self.at(place) for place in self.places(setting, table))

    def _texts(self, settings: Iterable[str], table: Place | None) -> Iterator[tuple[Place, str]]:
        for place in (place for each in settings for place in self.places(each, table)):
            if isinstance(text := self.at(place), str) and text.strip():
                yield place, text

    def _secrets(
        self, rules: CredentialRules, table: Place | None
    ) -> Iterator[tuple[Place, str, str, str]]:
        """Each with the header that it goes in, and a name if its place can hold several."""
        for place, text in self._texts(rules.values, table):
            yield from self._resolved(place, text, "")
        for _, name in self._texts(rules.variables, table):
            yield from self._variable(name, "")
        for place, name in self._texts(rules.header_variables, table):
            yield from self._variable(name, str(place.keys[-1]))
        for place, text in self._texts(rules.headers, table):
            header = str(place.keys[-1])
            if _is_for_a_key(header) or self._referred(text):
                yield from self._resolved(place, text, header)
        for place, text in self._texts(rules.header_lines, table):
            for header, value in re.findall(_HEADER_LINE, text):
                if _is_for_a_key(header):
                    yield place, without_scheme(value), header, f", {header}"

    def _resolved(
        self, place: Place, text: str, header: str
    ) -> Iterator[tuple[Place, str, str, str]]:
        if not (names := self._referred(text)):
            if not ("{file:" in text and re.fullmatch(r"(\w+ )?\{file:.+\}", text)):
                yield place, without_scheme(text) if header else text.strip(), header, ""
        for name in names:
            yield from self._variable(name, header)

    def _variable(self, name: str, header: str) -> Iterator[tuple[Place, str, str, str]]:
        if re.fullmatch(r"\w+", name):
            for place, text in self._texts([name], None):
                yield place, without_scheme(text) if header else text.strip(), header, ""

    def _referred(self, text: str) -> list[str]:
        return re.findall(self._reference, text) if self._reference else []

    def _urls(self, template: str, table: Place | None) -> list[str]:
        """The first of the template's alternatives for which the host has values.

        Of a value that does not start the URL, only the host counts.
        """
        for alternative in template.split("|"):
            parts = re.split(r"\{((?:[^{}]|\{key\})+)\}", alternative)
            choices = [self.values(p, table) if n % 2 else [p] for n, p in enumerate(parts)]
            if parts[0]:
                choices[1::2] = [[_host_in(each) for each in values] for values in choices[1::2]]
            if urls := ["".join(chosen) for chosen in product(*choices)]:
                return urls
        return []

    def values(self, setting: str, table: Place | None) -> list[str]:
        keys = [str(key) for key in reversed(table.keys if table else ())]
        if setting == "key":
            return keys[:1]
        if setting == "provider":
            return [self._provider_urls[key] for key in keys if key in self._provider_urls][:1]
        texts = [text.strip() for _, text in self._texts([setting], table)]
        if not self._reference:
            return texts

        def filled(found: re.Match[str]) -> str:
            default = found[0].partition(":-")[2].removesuffix("}")
            return next((text for _, text in self._texts([found[1]], None)), default)

        return [re.sub(self._reference, filled, text) for text in texts]


def _host_in(url: str) -> str:
    return re.split("[:/]", url.rpartition("://")[2])[0]


def _is_for_a_key(header: str) -> bool:
    return bool(re.search(_KEY_HEADER, header))
