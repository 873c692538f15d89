"""Encrypts the credentials that a caller gives with a webhook, so that no history shows them.

Workers derive a key pair from their webhook secret, and their catalog gives gateways the public
half. So a gateway needs no setting, and cannot read back what it has stored. The scheme is HPKE
(RFC 9180). It covers the webhook's address, so the credentials cannot be posted anywhere else.
"""

import base64
import json

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from strands_belay.contract.requests.webhooks import Webhook

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def public_key(secret: str) -> str:
    return base64.b64encode(_private_key(secret).public_key().public_bytes_raw()).decode()


def encrypt(headers: dict[str, str], url: str, key: str) -> str:
    recipient = X25519PublicKey.from_public_bytes(base64.b64decode(key))
    encrypted = _SUITE.encrypt(json.dumps(headers).encode(), recipient, info=url.encode())
    return base64.b64encode(encrypted).decode()


def decrypt(webhook: Webhook, secret: str) -> dict[str, str] | None:
    """None if the headers were encrypted for workers with another secret."""
    encrypted = base64.b64decode(webhook.encrypted_headers)
    try:
        plain = _SUITE.decrypt(encrypted, _private_key(secret), info=webhook.url.encode())
    except InvalidTag:
        return None
    return dict(json.loads(plain))


def _private_key(secret: str) -> X25519PrivateKey:
    derivation = HKDF(hashes.SHA256(), 32, salt=None, info=b"belay webhook credentials")
    return X25519PrivateKey.from_private_bytes(derivation.derive(secret.encode()))
