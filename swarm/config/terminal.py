"""Terminal output in which users' text cannot act as an escape sequence or start a line of its own."""

import re
import sys

# C0 and C1 controls, Unicode line separators, bidirectional overrides, and a file name's undecodable bytes.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return `text` with each control character, newlines included, written as in a Python literal."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_line(text: str, stderr: bool = False) -> None:
    """Print `text` as exactly one line, with its control characters escaped."""
    print(escape_control_characters(text), file=sys.stderr if stderr else sys.stdout, flush=True)
