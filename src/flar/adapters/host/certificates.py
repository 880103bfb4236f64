"""The authorities that a sandbox trusts: the host's, and flar's own for the token host."""

import os
import re
from collections.abc import Iterable, Mapping

from flar.adapters.host.view import View
from flar.adapters.safefs import ROOT, trace
from flar.domain.environment import AUTHORITY_FILES, Variable
from flar.domain.plan import Part, PrivateFile, private_folder
from flar.domain.workspace import Host, Workspace

_MAX_BUNDLE = 16 << 20
_WHY = "trusted certificates"
_SYSTEM_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
_KEY = rb"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|\Z)"


def certificates(
    view: View,
    host: Host,
    workspace: Workspace,
    environ: Mapping[str, str],
    more_names: Iterable[str],
    own: bytes,
) -> Part:
    """Bundles go in as copies, without any key that they hold, and with `own` at their end."""
    sources = {
        name: path for name in (*AUTHORITY_FILES, *more_names) if (path := environ.get(name))
    }
    if own:
        system = next(filter(os.path.exists, _SYSTEM_BUNDLES), "")
        bundle = sources.setdefault("SSL_CERT_FILE", sources.get("NIX_SSL_CERT_FILE", system))
        sources = {"REQUESTS_CA_BUNDLE": bundle, "NODE_EXTRA_CA_CERTS": "", **sources}
    files: dict[str, PrivateFile] = {}
    for path in dict.fromkeys(sources.values()):
        links, real = trace(os.path.join(host.cwd, path))
        content = None if workspace.chooses(links, real) else ROOT.read_or_none(real, _MAX_BUNDLE)
        if content or own:
            content = content or b""
            content = re.sub(_KEY, b"", content) if b"PRIVATE KEY" in content else content
            copy = f"{private_folder(host.home)}/authorities-{len(files)}.pem"
            files[path] = PrivateFile(copy, content + b"\n" + own, _WHY)
    variables = [
        Variable(n, files[path].path, _WHY) for n, path in sources.items() if path in files
    ]
    folders = environ.get("SSL_CERT_DIR", "").split(":")
    if shown := [each for each in folders if each.startswith("/") and view.show(each, _WHY)]:
        variables.append(Variable("SSL_CERT_DIR", ":".join(shown), _WHY))
    return Part(variables=tuple(variables), files=tuple(files.values()))
