"""Reads the settings of npm, pip, uv and Cargo on the host, and writes those for the sandbox."""

import os
import re
from collections.abc import Iterator, Mapping

from flar.adapters.credentials.tool_settings import MAX_FILE, Read, tools
from flar.adapters.parsing import formats
from flar.domain.credentials import REGISTRIES
from flar.domain.documents import Document
from flar.domain.errors import UsageError
from flar.domain.paths import absolute
from flar.domain.plan import PlanFragment, PrivateFile, private_folder
from flar.domain.registries import Registries
from flar.domain.workspace import Host

_MAX_BUNDLE = 16 << 20
_CERTIFICATES = rb"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"


def for_the_sandbox(host: Host, read: Read, key: bytes, own_ca: bytes) -> PlanFragment:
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
            if raw := read(absolute(path, host.cwd, home), MAX_FILE):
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
    if not read(path, MAX_FILE):
        return {}
    import netrc

    try:
        entries = netrc.netrc(path).hosts
    except (netrc.NetrcParseError, ValueError):
        raise _invalid(path, "it is not a netrc file") from None
    return {name.lower(): (user, secret) for name, (user, _, secret) in entries.items() if secret}


def _invalid(path: str, why: str) -> UsageError:
    return UsageError(f"{path}: {why}. Fix it, or drop --grant registries.")
