"""flar's CA, which only sandboxes trust, and the certificates with which flar answers for a host.

They are kept between runs, since making one takes about as long as a launch.
"""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from flar.adapters.linux.safefs import ROOT
from flar.domain.credentials import Credential
from flar.domain.plan import PlanFragment, Step
from flar.domain.vault import hosts_of

_YEAR = 365 * 24 * 3600
_CERTIFICATE = b"-----BEGIN CERTIFICATE-----"
_MAX_PEM = 1 << 16


class CertificateAuthority:
    def __init__(self, cache_dir: str) -> None:
        self._folder = f"{cache_dir}/certificates"
        self._pem = b""

    @property
    def placeholder_key(self) -> bytes:
        """Until the CA exists this is no secret. A plan's step makes the CA, and a new plan."""
        return hashlib.sha256(b"placeholders" + self._own()).digest()

    def fragment(
        self, credentials: Iterable[Credential], other_hosts: Iterable[str] = ()
    ) -> PlanFragment:
        """What a plan needs for these credentials. With none, it only has the CA trusted."""
        credentials, own = tuple(credentials), self._own()
        if not own:
            step = Step("make flar's certificate authority", self._create, "plan")
            return PlanFragment(credentials=credentials, steps=(step,))
        hosts = {*(each.host for each in hosts_of(credentials) if each.is_tls), *other_hosts}
        missing = sorted(host for host in hosts if "*" not in host and not self._is_kept(host))
        keep = partial(self._keep, missing)
        steps = [Step(f"make certificates for {', '.join(missing)}", keep, "start")]
        return PlanFragment(
            credentials=credentials,
            ca_certificate=own[own.index(_CERTIFICATE) :],
            steps=tuple(steps) if missing else (),
        )

    def key_and_certificate(self, host: str) -> bytes:
        """One for a name that only a wildcard covers is made now, and not kept."""
        kept = _read(self._path(host)) if self._is_kept(host) else b""
        if kept:
            return kept
        from flar.adapters.credentials.x509 import issue

        return issue(host, self._own())

    def _own(self) -> bytes:
        self._pem = self._pem or _read(f"{self._folder}/ca.pem")
        return self._pem

    def _create(self) -> None:
        """Of two first launches one wins, and both go on with its CA."""
        from flar.adapters.credentials.x509 import new_ca

        path, draft = f"{self._folder}/ca.pem", f"{self._folder}/ca-{os.getpid()}.new"
        if self._own():
            return
        ROOT.write(draft, new_ca())
        with suppress(FileExistsError):
            os.link(draft, path)
        if not self._own():
            os.replace(draft, path)
        ROOT.unlink(draft)

    def _keep(self, hosts: list[str]) -> None:
        for host in hosts:
            ROOT.write(self._path(host), self.key_and_certificate(host))

    def _path(self, host: str) -> str:
        return f"{self._folder}/{hashlib.sha256(self._own() + host.encode()).hexdigest()[:32]}.pem"

    def _is_kept(self, host: str) -> bool:
        try:
            return 0 <= time.time() + 1 - os.stat(self._path(host)).st_mtime < _YEAR
        except FileNotFoundError:
            return False


def _read(path: str) -> bytes:
    """Empty if there is none, or it is cut short."""
    pem = ROOT.read_or_none(path, _MAX_PEM) or b""
    return pem if pem.count(b"-----END") == 2 and pem.endswith(b"-----\n") else b""
