"""Parses a table's numeric cells, and infers their decimal mark."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from swarm.config.tabular.categories import MISSING_MARKERS, PLACEHOLDERS, normalize_value
from swarm.config.tabular.column import Column

_OTHER_MARK = {".": ",", ",": "."}
_NUMBER_PATTERNS = {
    mark: re.compile(rf"[-+]?(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?") for mark in _OTHER_MARK
}
_GROUP_SEPARATORS = {None: "", ".": ",", ",": "."}
_GROUPED_NUMBER_PATTERNS = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{separator}\s'\u2019])\d{{3}}(\1\d{{3}})*([{mark or '.'}]\d*)?")
    for mark, separator in _GROUP_SEPARATORS.items()
}
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_LIKE_PATTERN = re.compile(r"[-+($€£<>=' ]*[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-)%$€£\s]*")
_ASCII_SYMBOLS = str.maketrans("\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH FULL STOP}", "--.")
_MISSING_NUMBER_MARKERS = MISSING_MARKERS | PLACEHOLDERS
_MAX_MAGNITUDE = 1e150  # its square must be finite


def parse_number(cell: str, decimal: str | None) -> float | None:
    """Return the value of `cell`, or None if it is not a number.

    The mark that is not `decimal` may group thousands. A `decimal` of None is a point, with no such grouping.
    """
    cell, mark = _replace_symbols(cell), decimal or "."
    if not _NUMBER_PATTERNS[mark].fullmatch(cell):
        if not (grouped := _GROUPED_NUMBER_PATTERNS[decimal].fullmatch(cell)):
            return None
        cell = cell.replace(grouped[1], "")
    return float(cell.replace(",", "."))


def parse_numbers(column: Column, decimal: str | None) -> NDArray[np.float64] | None:
    """Return the column's values, with NaN where one is missing, or None for a column of text."""
    values = {cell: parse_number(cell, decimal) for cell in dict.fromkeys(column.cells)}
    values = {
        cell: value
        for cell, value in values.items()
        if value is not None or normalize_value(cell) not in _MISSING_NUMBER_MARKERS
    }
    if not any(_NUMBER_LIKE_PATTERN.fullmatch(_replace_symbols(cell)) for cell in values):
        return None
    for cell, value in values.items():
        if value is None or abs(value) > _MAX_MAGNITUDE:
            hint = (
                "write a plain number, list it in data.missing_values, or add the column to data.categories"
            )
            if value is None and parse_number(cell, other_mark := _OTHER_MARK[decimal or "."]) is not None:
                hint = f'if {other_mark!r} is the decimal mark, set data.decimal = "{other_mark}"; or {hint}'
            raise column.create_error(
                column.cells.index(cell), f"cannot read {cell!r:.40} as a number; {hint}"
            )
    return np.array([values.get(cell, np.nan) for cell in column.cells])


def infer_decimal_mark(columns: Sequence[Column], delimiter: str | None) -> str | None:
    """Return the decimal mark of `columns`, or None if nothing shows it. It is never the `delimiter`.

    A number such as 0,5 or 12,75 decides. 1,200 does not, since its comma may group thousands.
    """
    ambiguous_cells: list[tuple[Column, str, str]] = []
    for column in columns:
        for cell in dict.fromkeys(column.cells):
            mark = "," if cell.rfind(",") > cell.rfind(".") else "."
            if mark in cell and mark != delimiter and parse_number(cell, mark) is not None:
                if not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(_replace_symbols(cell)):
                    return mark
                if not ambiguous_cells or ambiguous_cells[-1][0] is not column:
                    ambiguous_cells.append((column, cell, mark))
    for column, cell, mark in ambiguous_cells:
        # If every number has the mark, the two readings differ by a factor that standardization removes.
        has_integers = any(mark not in text and parse_number(text, mark) for text in column.cells)
        if has_integers and (mark == "," or delimiter == ";"):
            hint = f'set data.decimal = "{mark}" if it is the decimal mark, or else remove it'
            raise column.create_error(
                column.cells.index(cell), f"{mark!r} in {cell!r} may group thousands; {hint}"
            )
    return "," if {mark for _, _, mark in ambiguous_cells} == {","} else None


def _replace_symbols(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(_ASCII_SYMBOLS)
