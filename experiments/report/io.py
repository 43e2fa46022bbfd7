"""Reading result files that may be corrupt, and writing the report."""

import csv
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from swarm.config.errors import ScenarioError

Record = dict[str, Any]

_PARSE_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    csv.Error,
)
_JSON_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
"""Decodes NaN and the infinities as None."""


@contextmanager
def wrap_file_errors(path: Path) -> Iterator[Path]:
    """Convert I/O and parsing errors in the `with` block to a `ScenarioError` whose source is `path`."""
    try:
        yield path
    except ScenarioError:
        raise
    except OSError as error:
        raise ScenarioError("", f"cannot be read: {error.strerror}", str(path)) from None
    except _PARSE_ERRORS as error:
        cause = f"missing key {error}" if isinstance(error, KeyError) else error
        raise ScenarioError("", f"is damaged ({cause}); run its scenario again", str(path)) from error


def read_versioned_json(path: Path, expected_format: int) -> Record:
    content: Record = _JSON_DECODER.decode(path.read_text(encoding="utf-8-sig"))
    if content["format"] != expected_format:
        message = f"has format {content['format']}; this release reads {expected_format}"
        raise ScenarioError("", message, str(path))
    return content


def read_json_lines(path: Path) -> Iterator[Record]:
    with path.open(encoding="utf-8") as lines:
        yield from map(_JSON_DECODER.decode, lines)


def read_csv_rows(path: Path) -> Iterator[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file)
        columns = next(rows, [])
        for row in rows:
            yield dict(zip(columns, row, strict=True))


def parse_float(cell: str) -> float | None:
    """Return None if `cell` is empty or not finite, since JSON has no NaN or infinity."""
    return value if cell and math.isfinite(value := float(cell)) else None


def parse_bool(cell: str) -> bool:
    if cell not in ("true", "false"):
        raise ValueError(f"expected true or false, got {cell!r}")
    return cell == "true"


def validate_record_count(actual_count: int, expected_count: int, item_description: str) -> None:
    """Detect a file truncated at a line boundary, which parses but would give plausible wrong numbers."""
    if actual_count != expected_count:
        raise ValueError(f"expected {expected_count} {item_description}, got {actual_count}")


def write_text_atomically(path: Path, text: str) -> None:
    temporary_path = path.with_name(f".{path.name}.{os.urandom(6).hex()}.partial")
    try:
        try:
            temporary_path.write_text(text, encoding="utf-8", errors="replace", newline="")
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise ScenarioError("", f"cannot be written: {error.strerror}", str(path)) from None
