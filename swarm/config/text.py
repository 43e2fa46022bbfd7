"""Decodes a user's text file."""

import math

lazy from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode_text(content: bytes) -> str:
    """Return `content` decoded as UTF-8, UTF-16 with a byte order mark, or Windows-1252, in that order."""
    # The default threshold and ranking are tuned for prose, and reject or misread tables of numbers.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or "\0" in str(match):
        raise ValueError("it is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    return str(match)
