"""The certificate with which flar answers for a token host, and the authority behind it."""

import os
import time
from contextlib import suppress

from flar.adapters.linux.safefs import ROOT

_YEAR = 365 * 24 * 3600
_CERTIFICATE = b"-----BEGIN CERTIFICATE-----"


def key_and_chain(cache_dir: str, host: str, may_write: bool) -> bytes:
    """Kept between runs, since making one would add half to a launch."""
    path = f"{cache_dir}/certificates/{host}.pem"
    with suppress(OSError):
        if 0 <= time.time() + 1 - os.stat(path).st_mtime < _YEAR:
            if (kept := ROOT.read(path, 1 << 16)).count(b"-----END") == 3:
                return kept
    made = _issue(host)
    with suppress(OSError):
        if may_write:
            ROOT.write(path, made)
    return made


def ca_certificate_of(chain: bytes) -> bytes:
    return _CERTIFICATE + chain.rpartition(_CERTIFICATE)[2]


def _issue(host: str) -> bytes:
    """The authority's key signs this one certificate, and is then thrown away."""
    from datetime import UTC, datetime, timedelta

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
    from cryptography.x509.oid import ExtendedKeyUsageOID

    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string(f"CN=flar {os.urandom(4).hex()}")
    now = datetime.now(UTC)

    def signed(subject: x509.Name, own: ec.EllipticCurvePrivateKey) -> bytes:
        is_root = own is signer
        draft = x509.CertificateBuilder(
            issuer,
            subject,
            own.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=2),
            now + timedelta(seconds=2 * _YEAR),
        )
        signs_only = x509.KeyUsage(
            not is_root, False, False, False, False, is_root, False, False, False
        )
        for critical in (x509.BasicConstraints(is_root, 0 if is_root else None), signs_only):
            draft = draft.add_extension(critical, True)
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(own.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            *([] if is_root else [x509.SubjectAlternativeName([x509.DNSName(host)])]),
        ):
            draft = draft.add_extension(extension, False)
        return draft.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)

    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return private + signed(x509.Name.from_rfc4514_string("CN=flar"), key) + signed(issuer, signer)
