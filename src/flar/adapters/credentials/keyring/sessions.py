"""The two ways in which the Secret Service specification wraps a secret for transfer."""

import os
from collections.abc import Callable
from typing import Any

DH = "dh-ietf1024-sha256-aes128-cbc-pkcs7"
# RFC 2409, second Oakley group.
_PRIME = int(
    "FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74020BBEA63B139B22514A0879"
    "8E3404DDEF9519B3CD3A431B302B0A6DF25F14374FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B"
    "0BFF5CB6F406B7EDEE386BFB5A899FA5AE9F24117C4B1FE649286651ECE65381FFFFFFFFFFFFFFFF",
    16,
)


class PlainSession:
    output: tuple[str, Any] = ("s", "")

    def wrap(self, value: bytes) -> tuple[bytes, bytes]:
        """The parameters, and the value as it is sent."""
        return b"", value

    def unwrap(self, parameters: bytes, value: bytes) -> bytes:
        return value


class EncryptedSession(PlainSession):
    """Some clients, Copilot among them, do not fall back to a plain session."""

    def __init__(self, their_key: bytes) -> None:
        from cryptography.hazmat.primitives import ciphers, hashes, padding
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        if len(their_key) > 256:
            raise ValueError("the key is too long")
        private = int.from_bytes(os.urandom(32))
        shared = pow(int.from_bytes(their_key), private, _PRIME).to_bytes(128)
        key = ciphers.algorithms.AES(HKDF(hashes.SHA256(), 16, None, None).derive(shared))
        self._cipher: Callable[[bytes], Any] = lambda iv: ciphers.Cipher(key, ciphers.modes.CBC(iv))
        self._padding = padding.PKCS7(128)
        self.output = ("ay", pow(2, private, _PRIME).to_bytes(128))

    def wrap(self, value: bytes) -> tuple[bytes, bytes]:
        iv = os.urandom(16)
        return iv, _through(self._cipher(iv).encryptor(), _through(self._padding.padder(), value))

    def unwrap(self, parameters: bytes, value: bytes) -> bytes:
        padded = _through(self._cipher(parameters).decryptor(), value)
        return _through(self._padding.unpadder(), padded)


def _through(context: Any, data: bytes) -> bytes:
    return bytes(context.update(data) + context.finalize())
