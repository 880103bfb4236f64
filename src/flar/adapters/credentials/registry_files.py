"""Where npm, pip, uv and Cargo keep their settings, on the host and inside."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from flar.adapters.parsing import formats
from flar.domain.credentials import REGISTRIES
from flar.domain.documents import Document
from flar.domain.errors import UsageError
from flar.domain.paths import absolute
from flar.domain.plan import PlanFragment, PrivateFile, private_folder
from flar.domain.workspace import Host

Read = Callable[[str, int], bytes | None]
_MAX_FILE, _MAX_BUNDLE = 1 << 20, 16 << 20
_CERTIFICATES = rb"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"


class Tool(NamedTuple):
    files: tuple[str, ...]
    """A later one wins."""
    words: tuple[bytes, ...]
    """A file with none of them names no mirror."""
    variables: tuple[str, ...]
    """How the names of those that set a mirror start."""
    programs: tuple[str, ...]
    downloads: str
    """The subcommands that download, as a shell's pattern."""


def tools(host: Host) -> dict[str, Tool]:
    home, config, environ = host.home, host.base_folder("XDG_CONFIG_HOME"), host.environ
    npmrc = environ.get("npm_config_userconfig") or environ.get("NPM_CONFIG_USERCONFIG")
    pip = (f"{home}/.pip/pip.conf", f"{config}/pip/pip.conf", environ.get("PIP_CONFIG_FILE", ""))
    cargo = environ.get("CARGO_HOME") or f"{home}/.cargo"
    cargo_files = ("config.toml", "config", "credentials.toml", "credentials")
    return {
        "npm": Tool(
            (npmrc or f"{home}/.npmrc",),
            (b"registry", b"_auth", b"_password"),
            ("npm_config_registry", "NPM_CONFIG_REGISTRY"),
            ("npm", "pnpm"),
            "install|i|ci|add|update|view|info",
        ),
        "pip": Tool(
            tuple(filter(None, pip)),
            (b"index",),
            ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"),
            ("pip", "pip3"),
            "install|download|wheel|index",
        ),
        "uv": Tool(
            (environ.get("UV_CONFIG_FILE") or f"{config}/uv/uv.toml",),
            (b"index",),
            ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL"),
            ("uv",),
            "add|sync|lock|pip",
        ),
        "cargo": Tool(
            tuple(f"{cargo}/{name}" for name in cargo_files),
            (b"registries", b"replace-with"),
            ("CARGO_REGISTRIES_",),
            ("cargo",),
            "add|fetch|update|vendor|generate-lockfile",
        ),
    }


def is_set_up(tool: Tool, host: Host, read: Read) -> bool:
    """Every launch asks this, so nothing is parsed."""
    texts = (read(path, _MAX_FILE) or b"" for path in tool.files if os.path.isfile(path))
    is_in_a_file = any(word in text for text in texts for word in tool.words)
    return is_in_a_file or any(name.startswith(tool.variables) for name in host.environ)


def for_the_sandbox(host: Host, read: Read, key: bytes, own_ca: bytes) -> PlanFragment:
    from flar.domain.registries import Registries

    home, known = host.home, tools(host)
    files: dict[str, bytes] = {}
    authorities: list[bytes] = []

    def bundle(path: str) -> str:
        raw = read(absolute(path, host.cwd, home), _MAX_BUNDLE) or b""
        authorities.append(b"\n".join(re.findall(_CERTIFICATES, raw)))
        inside = f"{private_folder(home)}/registry-authorities-{len(authorities)}.pem"
        files[inside] = authorities[-1] + b"\n" + own_ca
        return inside

    def texts(tool: str) -> Iterator[tuple[str, str]]:
        for path in known[tool].files:
            if raw := read(absolute(path, host.cwd, home), _MAX_FILE):
                yield path, raw.decode("utf-8-sig", "surrogateescape")

    def toml(tool: str, start: str = "") -> Document:
        chosen = (each for each in texts(tool) if os.path.basename(each[0]).startswith(start))
        return {key: value for each in chosen for key, value in _toml(*each).items()}

    registries = Registries(host.environ, _netrc(host, read), key, bundle)
    try:
        npm = registries.npm("\n".join(text for _, text in texts("npm")))
    except ValueError:
        raise _invalid(known["npm"].files[0], "a _password is not base64") from None
    pip = registries.pip([section for each in texts("pip") for section in _pip_sections(*each)])
    uv = registries.uv(toml("uv"))
    cargo = registries.cargo(toml("cargo", "config"), toml("cargo", "credentials"))
    netrc = (
        f"machine {n} login {u or 'token'} password {p}\n" for n, (u, p) in registries.netrc.items()
    )
    files[f"{home}/.npmrc"] = _lines(npm)
    files[f"{home}/.pip/pip.conf"] = b"[global]\n" + _lines(pip) if pip else b""
    files[f"{home}/.netrc"] = "".join(netrc).encode(errors="surrogateescape")
    for path, document in ((".config/uv/uv.toml", uv), (".cargo/config.toml", cargo)):
        files[f"{home}/{path}"] = formats.dump(document, "toml") if document else b""
    return PlanFragment(
        files=tuple(
            PrivateFile(path, content, REGISTRIES) for path, content in files.items() if content
        ),
        credentials=tuple(registries.credentials.values()),
        authorities=tuple(authorities),
        mirrors=tuple(dict.fromkeys(each.authority for each in registries.hosts)),
    )


def _lines(settings: Mapping[str, str]) -> bytes:
    return "".join(f"{k}={v}\n" for k, v in settings.items()).encode(errors="surrogateescape")


def _toml(path: str, text: str) -> Document:
    try:
        return formats.parse(text.encode(errors="surrogateescape"), "toml")
    except ValueError as error:
        raise _invalid(path, str(error)) from None


def _pip_sections(path: str, text: str) -> list[Mapping[str, str]]:
    import configparser

    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        # Its message would quote the line, and with it a password.
        raise _invalid(path, "it is not an INI file") from None
    return [parser[name] for name in ("global", "download", "install") if name in parser]


def _netrc(host: Host, read: Read) -> dict[str, tuple[str, str]]:
    path = absolute(host.environ.get("NETRC") or "~/.netrc", host.cwd, host.home)
    if not read(path, _MAX_FILE):
        return {}
    import netrc

    try:
        entries = netrc.netrc(path).hosts
    except (netrc.NetrcParseError, ValueError):
        raise _invalid(path, "it is not a netrc file") from None
    return {name.lower(): (user, secret) for name, (user, _, secret) in entries.items() if secret}


def _invalid(path: str, why: str) -> UsageError:
    return UsageError(f"{path}: {why}. Fix it, or drop --grant registries.")
