"""Ed25519 keys. They are derived from the seed for reproducibility, so they provide no real security."""

import hashlib
import re

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_CacheKey = tuple[str, bytes, str]
"""A public key, a message and a signature."""

_MAX_CACHE_ENTRIES = 8192
# Every receiver of a message verifies the same signature, which this process has usually just created.
_verification_cache: dict[_CacheKey, bool] = {}


class SigningKey:
    """The key pair of one node. The public key and signatures are lowercase hexadecimal."""

    def __init__(self, seed: int, node_id: int) -> None:
        self.node_id = node_id
        private_bytes = hashlib.sha256(f"swarmscope/key/{seed}/{node_id}".encode()).digest()
        self._private_key = Ed25519PrivateKey.from_private_bytes(private_bytes)
        self.public_key = self._private_key.public_key().public_bytes_raw().hex()

    def sign_message(self, message: bytes) -> str:
        signature = self._private_key.sign(message).hex()
        _cache_result((self.public_key, message, signature), True)
        return signature


def is_valid_signature(public_key: str, message: bytes, signature: str) -> bool:
    cache_key = public_key, message, signature
    if (is_valid := _verification_cache.get(cache_key)) is None:
        _cache_result(cache_key, is_valid := _verify_signature(*cache_key))
    return is_valid


def _cache_result(cache_key: _CacheKey, is_valid: bool) -> None:
    if len(_verification_cache) >= _MAX_CACHE_ENTRIES:
        _verification_cache.clear()
    _verification_cache[cache_key] = is_valid


def _verify_signature(public_key: str, message: bytes, signature: str) -> bool:
    # Accept only the canonical form: `fromhex` also accepts uppercase digits and spaces.
    if not re.fullmatch("[0-9a-f]{128}", signature):
        return False
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        key.verify(bytes.fromhex(signature), message)
    except InvalidSignature, ValueError:
        return False
    return True
