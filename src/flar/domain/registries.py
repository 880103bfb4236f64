"""The user's settings for npm, pip, uv and Cargo, less all but mirrors, with placeholders."""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from flar.domain import documents
from flar.domain.credentials import (
    REGISTRIES,
    Credential,
    Destination,
    Shape,
    destination,
    placeholder,
    without_scheme,
    without_tokens,
)
from flar.domain.documents import Document

# A server may keep its files apart from its index, so these count on the whole host.
_FILES = (".tgz", ".whl", ".metadata", ".tar.gz", ".zip", ".crate", "/download")
_DOWNLOADS = (
    *("GET /*", *(f"GET *{ending}" for ending in _FILES), "POST /-/npm/v1/security/*"),
    # These answer a GET with a token or an account, or with a repository.
    *("!*/-/npm/v1/token*", "!*/-/npm/v1/user*", "!*/-/user/*", "!*/api/npm/auth*"),
    *("!*/api/npm/*/auth/*", "!*/api/security/*", "!*/api/v1/me*", "!*/repository/archive*"),
    *("!*/v2/token", "!/service/token", "!*/jwt/auth", "!*/jwt/auth.*"),
)
_USER_INFO = r"(?i)((?:\w+\+)?https?://)(?:([^/:]*)(?::([^/]*))?@)?([^/?#]+)(.*)"
_LONGEST_USER_NAME = 19

Netrc = Mapping[str, tuple[str, str]]


class Registries:
    """Each method takes the host's settings of one tool, and gives those for the sandbox."""

    def __init__(
        self, environ: Mapping[str, str], netrc: Netrc, key: bytes, bundle: Callable[[str], str]
    ) -> None:
        """`bundle` takes the path of a file of authorities, and gives the one to use inside."""
        self._environ, self._netrc, self._key, self._bundle = environ, netrc, key, bundle
        self.credentials: dict[str, Credential] = {}
        self.hosts: list[Destination] = []
        self.netrc: dict[str, tuple[str, str]] = {}

    def npm(self, text: str) -> dict[str, str]:
        def expanded(value: str) -> str:
            return re.sub(r"\$\{(\w+)\??\}", lambda m: self._environ.get(m[1], ""), value)

        lines = re.findall(r"""(?m)^\ufeff?[ \t]*([^\s#;=]+)[ \t]*=[ \t]*(.*?)\s*$""", text)
        given = {expanded(key): expanded(_unquoted(value)) for key, value in lines}
        for name, value in self._environ.items():
            if name.lower().startswith("npm_config_") and value:
                key = name[len("npm_config_") :]
                given[key if key.startswith("//") else key.lower()] = value
        inside = {
            key: self._url("npm", url)
            for key, url in given.items()
            if re.fullmatch(r"(@.+:)?registry", key) and url
        }
        plain = {url.split("/")[2] for url in inside.values() if url.startswith("http://")}
        for key, value in given.items():
            found = re.fullmatch(r"(//([^/]+).*):(_authToken|_auth|_password|username)", key)
            if found and value:
                url = f"http{'' if found[2] in plain else 's'}:{found[1]}"
                inside[key] = self._npm_login(url, found[3], value)
        if given.get("cafile"):
            inside["cafile"] = self._bundle(given["cafile"])
        return inside

    def _npm_login(self, url: str, field: str, value: str) -> str:
        if field == "username":
            return value
        if field != "_password":
            return self._mask(f"npm's {field}", url, value)
        password = a2b_base64(f"{value}==").decode(errors="surrogateescape")
        masked = self._mask("npm's password", url, password)
        return b2a_base64(masked.encode(), newline=False).decode()

    def pip(self, sections: Sequence[Mapping[str, str]]) -> dict[str, str]:
        """Of `sections`, a later one wins."""
        given = {k.replace("_", "-"): v for section in sections for k, v in section.items()}
        inside = {}
        for key in ("index-url", "extra-index-url", "trusted-host", "cert"):
            value = self._environ.get(f"PIP_{key.upper().replace('-', '_')}") or given.get(key)
            if value and key.endswith("url"):
                inside[key] = " ".join(self._index("pip", url) for url in value.split())
            elif value:
                inside[key] = self._bundle(value) if key == "cert" else " ".join(value.split())
        return inside

    def uv(self, config: Document) -> Document:
        indexes: list[Document] = []
        for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
            for entry in self._environ.get(variable, "").split():
                found = re.fullmatch(r"([\w.-]+)=(.+)", entry)
                named = {"name": found[1], "url": found[2]} if found else {"url": entry}
                is_default = variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
                indexes.append({**named, "default": is_default})
        fields = ("name", "url", "default", "explicit", "authenticate", "format")
        indexes += [documents.pick(each, fields) for each in _tables(config.get("index"))]
        for table in (config, *_tables([config.get("pip")])):
            extras = (url for urls in documents.select(table, "extra-index-url") for url in urls)
            indexes += [{"url": str(url)} for url in extras]
            indexes += [{"url": u, "default": True} for u in documents.strings(table, "index-url")]
        inside: list[Document] = []
        for index in indexes:
            is_repeated = any(
                each.get(k) and each[k] == index.get(k)
                for each in inside
                for k in ("default", "name")
            )
            if documents.strings(index, "url") and not is_repeated:
                start = "UV_INDEX_" + re.sub(r"\W", "_", str(index.get("name", ""))).upper()
                user, password = (
                    self._environ.get(f"{start}_{p}") for p in ("USERNAME", "PASSWORD")
                )
                login = (user or "", password) if password else None
                inside.append({**index, "url": self._index("uv", index["url"], login)})
        return {"index": inside} if inside else {}

    def cargo(self, config: Document, tokens: Document) -> Document:
        """The token for crates.io is only for publishing, so it stays out."""
        indexes = {
            name: index
            for name, table in _named(config.get("registries"))
            for index in documents.strings(table, "index")
        }
        for variable, index in self._environ.items():
            if found := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
                indexes[found[1].lower().replace("_", "-")] = index
        inside: Document = {}
        for name, index in indexes.items():
            entry = {"index": self._url("Cargo", index)}
            stored = (dict(_named(each.get("registries"))).get(name) for each in (tokens, config))
            variable = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN"
            known = (token for table in stored for token in documents.strings(table, "token"))
            token = self._environ.get(variable) or next(known, "")
            if token and index.startswith("sparse+"):
                bare, base = without_scheme(token), index.removeprefix("sparse+")
                entry["token"] = token.replace(bare, self._mask("Cargo's token", base, bare))
            inside.setdefault("registries", {})[name] = entry
        for name, table in _named(config.get("source")):
            entry = documents.pick(table, ["replace-with"])
            for url in documents.strings(table, "registry"):
                entry["registry"] = self._url("Cargo", url)
            if entry:
                inside.setdefault("source", {})[name] = entry
        # A source that is a folder or a git repository does not go in, so nothing may name it.
        known_names = {*inside.get("source", ()), *inside.get("registries", ()), None}
        for name, entry in list(inside.get("source", {}).items()):
            if entry.get("replace-with") not in known_names:
                del inside["source"][name]
        if inside:
            inside["registry"] = {"global-credential-providers": ["cargo:token"]}
            for path in documents.strings(config, "http.cainfo"):
                inside["http"] = {"cainfo": self._bundle(path)}
        return inside

    def _index(self, tool: str, url: str, login: tuple[str, str] | None = None) -> str:
        """A Python index, whose login may also be in `.netrc`."""
        if not (found := re.fullmatch(_USER_INFO, url)):
            return url
        scheme, _, password, host, path = found.groups("")
        if login:
            url = f"{scheme}{quote(login[0], '')}:{quote(login[1], '')}@{host}{path}"
        elif not password and (name := host.partition(":")[0].lower()) in self._netrc:
            user, secret = self._netrc[name]
            masked = self._mask(".netrc's password", _above_index(scheme + host + path), secret)
            self.netrc[name] = (user, masked)
        return self._url(tool, url)

    def _url(self, tool: str, url: str) -> str:
        """A token can also stand in place of the user's name."""
        if not (found := re.fullmatch(_USER_INFO, url.strip())):
            return url
        scheme, user, password, host, path = found.groups("")
        base = _above_index(scheme.rpartition("+")[2] + host + path)
        self.hosts += filter(None, [destination(base)])
        is_token = len(user) > _LONGEST_USER_NAME and "@" not in unquote(user)
        if user and (is_token or not (password or host.partition(":")[0] in self.netrc)):
            user = self._mask(f"{tool}'s user name", base, unquote(user))
        if password:
            password = ":" + self._mask(f"{tool}'s password", base, unquote(password))
        return f"{scheme}{user}{password}{'@' if user or password else ''}{host}{path}"

    def _mask(self, what: str, base: str, value: str) -> str:
        targets = tuple(filter(None, [destination(base, _DOWNLOADS, ("authorization",))]))
        place = base.partition("//")[2].partition("?")[0].rstrip("/")
        name = f"{what} for {without_tokens(place)}"
        if "***" in name:
            name += f" ({placeholder(place, Shape(), self._key)[-4:]})"
        self.credentials[name] = Credential.of(name, value, self._key, targets, REGISTRIES)
        self.hosts += targets
        return self.credentials[name].placeholder


def _above_index(url: str) -> str:
    return re.sub(r"/\+?simple/?$", "", url)


def _unquoted(value: str) -> str:
    if found := re.fullmatch(r"""(["'])(.*)\1""", value):
        return found[2]
    return re.split(r"\s[#;]", value)[0].strip()


def _tables(node: Any) -> list[Document]:
    return [each for each in node if isinstance(each, dict)] if isinstance(node, list) else []


def _named(node: Any) -> list[tuple[str, Document]]:
    items = node.items() if isinstance(node, dict) else ()
    return [(name, table) for name, table in items if isinstance(table, dict)]
