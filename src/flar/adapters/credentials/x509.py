"""Makes certificates. Each function returns a private key and its certificate, as PEM."""

import os
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from flar.domain.egress import is_localhost, literal

_CA_YEARS, _HOST_YEARS = 30, 2
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def new_ca() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN=flar {os.urandom(4).hex()}")
    return _signed(name, key, name, key, [])


def issue(host: str, ca: bytes) -> bytes:
    signer = serialization.load_pem_private_key(ca, None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    hosts = dict.fromkeys((host, *_LOOPBACK) if is_localhost(host) else (host,))
    names = [x509.IPAddress(a) if (a := literal(each)) else x509.DNSName(each) for each in hosts]
    key, issuer = ec.generate_private_key(ec.SECP256R1()), x509.load_pem_x509_certificate(ca)
    return _signed(x509.Name.from_rfc4514_string("CN=flar"), key, issuer.subject, signer, names)


def _signed(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    signer: ec.EllipticCurvePrivateKey,
    names: list[x509.IPAddress | x509.DNSName],
) -> bytes:
    is_ca, now = key is signer, datetime.now(UTC)
    end = now + timedelta(days=365 * (_CA_YEARS if is_ca else _HOST_YEARS))
    draft = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - timedelta(days=2), end
    )
    signs_only = x509.KeyUsage(not is_ca, False, False, False, False, is_ca, False, False, False)
    for critical in (x509.BasicConstraints(is_ca, 0 if is_ca else None), signs_only):
        draft = draft.add_extension(critical, True)
    for extension in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
    ):
        draft = draft.add_extension(extension, False)
    if names:
        draft = draft.add_extension(x509.SubjectAlternativeName(names), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + draft.sign(signer, hashes.SHA256()).public_bytes(pem)
