"""The certificate with which flar answers for a token host, and the CA that signed it."""

import os
import time

from flar.adapters.linux.safefs import ROOT

_YEAR = 365 * 24 * 3600
_CERTIFICATE = b"-----BEGIN CERTIFICATE-----"


class Certificates:
    """Kept between runs, since making one would add half to a launch."""

    def __init__(self, cache_dir: str) -> None:
        self._folder = f"{cache_dir}/certificates"

    def find(self, host: str) -> bytes | None:
        """The key and chain. None if there is none, or it is old or cut short."""
        path = f"{self._folder}/{host}.pem"
        status = ROOT.stat(path)
        if status is None or not 0 <= time.time() + 1 - status.st_mtime < _YEAR:
            return None
        chain = ROOT.read_or_none(path, 1 << 16)
        return chain if chain and chain.count(b"-----END") == 3 else None

    def make(self, host: str) -> None:
        ROOT.write(f"{self._folder}/{host}.pem", _issue(host))


def ca_certificate_of(chain: bytes) -> bytes:
    return _CERTIFICATE + chain.rpartition(_CERTIFICATE)[2]


def _issue(host: str) -> bytes:
    """The CA's key signs this one certificate, and is then thrown away."""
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
