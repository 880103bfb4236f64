"""The authorities that a sandbox trusts: the host's, and flar's own."""

import os
import re
from collections.abc import Mapping, Sequence

from flar.adapters.host.view import View, expand
from flar.adapters.linux.safefs import resolve_links
from flar.domain.environment import AUTHORITY_FILES, Variable
from flar.domain.paths import absolute, within_any
from flar.domain.plan import PlanFragment, PrivateFile, private_folder
from flar.domain.workspace import Host

_MAX_BUNDLE = 16 << 20
_WHY = "trusted certificates"
_MAX_IN_FOLDER = 1000
_SYSTEM_FOLDERS = (
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/usr",
    "/nix/store",
)
SYSTEM_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
_KEY = rb"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|\Z)"


def certificates(
    view: View,
    host: Host,
    environ: Mapping[str, str],
    agents_names: Sequence[str],
    own: bytes,
    writable: Sequence[str],
) -> PlanFragment:
    """Bundles go in as copies, without any key that they hold, and with `own` at their end."""

    def content(path: str) -> bytes:
        raw = view.read(absolute(path, host.cwd, host.home), _MAX_BUNDLE) or b""
        return re.sub(_KEY, b"", raw) if b"PRIVATE KEY" in raw else raw

    def is_hosts_own(path: str) -> bool:
        links, real = resolve_links(absolute(path, host.cwd, host.home))
        return not any(within_any(step, writable) for step in (real, *dict(links)))

    sources = {n: path for n in (*AUTHORITY_FILES, *agents_names) if (path := environ.get(n))}
    for_flar = list(sources.values())
    if own:
        system = next(filter(os.path.exists, SYSTEM_BUNDLES), "")
        bundle = sources.setdefault("SSL_CERT_FILE", sources.get("NIX_SSL_CERT_FILE", system))
        sources = {
            "REQUESTS_CA_BUNDLE": bundle,
            "CURL_CA_BUNDLE": bundle,
            "GIT_SSL_CAINFO": bundle,
            "NODE_EXTRA_CA_CERTS": "",
            **sources,
        }
    private, files, variables = f"{private_folder(host.home)}/authorities", [], []
    contents = {path: content(path) for path in dict.fromkeys(sources.values())}
    for number, (path, found) in enumerate(contents.items()):
        if found or own:
            files.append(PrivateFile(f"{private}-{number}.pem", found + b"\n" + own, _WHY))
            variables += [Variable(n, files[-1].path, _WHY) for n in sources if sources[n] == path]
    folders = []
    for folder in filter(os.path.isabs, environ.get("SSL_CERT_DIR", "").split(":")):
        if within_any(resolve_links(folder)[1], _SYSTEM_FOLDERS):
            folders += [folder] if view.show(folder, _WHY) else []
            continue
        folders.append(f"{private}-folder-{len(folders)}")
        for path in expand("*.0", folder, host.home)[:_MAX_IN_FOLDER]:
            contents[path] = content(path)
            for_flar.append(path)
            files.append(
                PrivateFile(f"{folders[-1]}/{os.path.basename(path)}", contents[path], _WHY)
            )
    variables += [Variable("SSL_CERT_DIR", ":".join(folders), _WHY)] if folders else []
    trusted = tuple(contents[path] for path in dict.fromkeys(for_flar) if is_hosts_own(path))
    return PlanFragment(variables=tuple(variables), files=tuple(files), authorities=trusted)
