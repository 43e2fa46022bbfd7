"""The canonical encoding, used for hashing, signing and storage: ASCII JSON, sorted keys, no whitespace."""

import hashlib
import json
from typing import Any


def get_fields(record: Any) -> dict[str, Any]:
    """Return the fields of the dataclass instance `record` by name, without copying their values."""
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False, default=get_fields)


def encode_canonical(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def compute_digest(value: object) -> str:
    """Return the hexadecimal SHA-256 of the canonical encoding of `value`."""
    return hashlib.sha256(encode_canonical(value)).hexdigest()
