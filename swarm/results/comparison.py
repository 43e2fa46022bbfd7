"""Reads stored files as untrusted input, and compares their values with expected ones."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

from swarm.results.csv_io import unescape_cell

Record = Mapping[str, Any]

_RELATIVE_TOLERANCE = 1e-9  # a spreadsheet keeps 15 digits
_PARSE_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    csv.Error,
)


class VerificationError(Exception):
    """A stored file is missing or malformed, or disagrees with the ledger or the sweep record."""


@contextmanager
def wrap_parse_errors(path: Path) -> Iterator[Path]:
    """Turn any failure to read or interpret `path` into a `VerificationError` that names it."""
    try:
        yield path
    except FileNotFoundError, IsADirectoryError:
        raise VerificationError(f"{path.name} is missing") from None
    except _PARSE_ERRORS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise VerificationError(f"{path.name} is malformed ({cause})") from None


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    with wrap_parse_errors(path), path.open(encoding="utf-8-sig", newline="") as file:
        rows = filter(any, csv.reader(file))
        columns = list(map(unescape_cell, next(rows, [])))
        if not columns or len(set(columns)) < len(columns):
            raise ValueError("its header is empty or repeats a column")
        for row in rows:
            yield dict(zip(columns, map(unescape_cell, row), strict=True))


def pair_rows[T](path: Path, items: Iterable[T], source: str) -> Iterator[tuple[dict[str, str], T]]:
    """Yield each row of the table `path` with its item. `source` names where `items` come from."""
    for row_number, (row, item) in enumerate(zip_longest(read_rows(path), items), start=1):
        if row is None or item is None:
            reason = "is missing" if row is None else "is unexpected"
            raise VerificationError(f"{path.name} row {row_number} {reason}, according to {source}")
        yield row, item


def compare_values(location: str, actual: Record, expected: Record, source: str = "the ledger") -> None:
    """Raise `VerificationError` unless the JSON or TOML record `actual` has every value in `expected`."""
    for field, value in expected.items():
        if not _is_equal(actual.get(field), value):
            raise _create_mismatch_error(location, field, actual.get(field), value, source)


def compare_cells(location: str, row: Record, expected: Record, source: str = "the ledger") -> None:
    """Raise `VerificationError` unless the CSV `row` has every value in `expected`. A list holds node IDs."""
    for column, value in expected.items():
        if isinstance(value, str):
            is_equal = row[column] == value or (value in ("true", "false") and row[column].lower() == value)
        elif value is None:
            is_equal = row[column] in ("", "nan", "inf", "-inf")
        else:
            is_equal = _is_equal(
                parse_node_ids(row[column]) if isinstance(value, list) else parse_cell(row[column]), value
            )
        if not is_equal:
            raise _create_mismatch_error(location, column, row[column], value, source)


def parse_cell(cell: str) -> Any:
    """Return a number or a boolean, or None for an empty cell or a number that is not finite."""
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell.isdecimal():
        return int(cell)
    return number if cell and math.isfinite(number := float(cell)) else None


def parse_node_ids(cell: str) -> list[Any]:
    return list(map(parse_cell, cell.split()))


def _is_equal(actual: Any, expected: Any) -> bool:
    if isinstance(expected, float) and not math.isfinite(expected):
        return actual is None or repr(actual) == repr(expected)
    if isinstance(expected, float) and type(actual) in (int, float):
        return math.isclose(actual, expected, rel_tol=_RELATIVE_TOLERANCE)
    return bool(actual == expected) and isinstance(actual, bool) == isinstance(expected, bool)


def _create_mismatch_error(
    location: str, field: str, actual: Any, expected: Any, source: str
) -> VerificationError:
    actual, expected = (json.dumps(value, ensure_ascii=False, default=str) for value in (actual, expected))
    return VerificationError(f"{location} says {field} = {actual}, and {source} says {expected}")
