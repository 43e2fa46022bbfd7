"""Reads an edge list or latency matrix, from text or a workbook, as rows of cells, and parses its numbers."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from swarm.config.delimited import Row, detect_delimiter, read_rows
from swarm.config.tabular.workbook import read_worksheets

COMMENT_PREFIXES = ("#", "%")
_MISSING_MARKERS = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_NUMBER_WITH_UNIT = re.compile(r"([-+]?[\d.,]*\d(?:[eE][-+]?\d+)?)(\s*(?:%|[^\W\d][\w/]*)|)")
_GROUPED_NUMBERS = {
    separator: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{separator}\d{{3}})+(\{decimal_mark}\d+)?")
    for separator, decimal_mark in (".,", ",.")
}
"""The pattern of a number with digit groups, by thousands separator."""


class CellTable(NamedTuple):
    rows: list[Row]
    """Without comments, titles, empty rows and empty columns."""
    delimiter: str
    """Empty for a worksheet."""


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING_MARKERS


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number without a unit, with either decimal mark."""
    match = _NUMBER_WITH_UNIT.fullmatch(cell)
    return bool(match and not match[2])


def read_text_table(text: str) -> CellTable:
    delimiter = detect_delimiter(text, COMMENT_PREFIXES)
    rows = read_rows(text, delimiter, comment_prefixes=COMMENT_PREFIXES, allow_multiline=False)
    return CellTable(_trim_rows(rows), delimiter)


def read_workbook_table(content: bytes) -> CellTable:
    # A worksheet with one column holds notes, since a link needs two.
    worksheets = {
        name: rows
        for name, rows in read_worksheets(content).items()
        if any(sum(map(bool, cells)) > 1 for cells in rows)
    }
    if len(worksheets) > 1:
        message = (
            f"the workbook has tables on {len(worksheets)} worksheets ({', '.join(map(repr, worksheets))})"
        )
        raise ValueError(f"{message}; hide or delete all but one")
    rows = (Row(line, cells) for worksheet in worksheets.values() for line, cells in enumerate(worksheet, 1))
    return CellTable(_trim_rows(row for row in rows if not row.cells[0].startswith("# ")), "")


class NumberFormat:
    """The decimal mark of one table, inferred from all of its value cells."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        numbers = {match[1] for cell in set(cells) if (match := _NUMBER_WITH_UNIT.fullmatch(cell))}
        # A mark is certainly decimal where it cannot be a thousands separator: 7,5 or 0.125, not 1,250.
        self._decimal_marks = {
            mark
            for mark, grouped_number in _GROUPED_NUMBERS.items()
            if any(
                number.count(mark) == 1
                and not grouped_number.fullmatch(number)
                and re.search(rf"\{mark}[^.,]*$", number)
                for number in numbers
            )
        }
        if not self._decimal_marks and delimiter != ";":
            self._decimal_marks = set() if any("," in number for number in numbers) else {"."}
        elif not self._decimal_marks and any("," in number for number in numbers):
            self._decimal_marks = {","}

    def normalize_cell(self, cell: str) -> str:
        """Return `cell` with a decimal point and no thousands separators. Raises ValueError if ambiguous."""
        cell = cell.replace("\N{MINUS SIGN}", "-")
        match = _NUMBER_WITH_UNIT.fullmatch(
            re.sub(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))", "", cell)
        )
        if not match:
            return cell
        number, unit = match.groups()
        for separator, decimal_mark in ".,", ",.":
            if _GROUPED_NUMBERS[separator].fullmatch(number):
                if self._decimal_marks == {decimal_mark} or len(re.findall("[.,]", number)) > 1:
                    number = number.replace(separator, "")
                elif self._decimal_marks != {separator}:
                    message = f"{separator!r} in {cell!r} may be a decimal mark or a thousands separator"
                    raise ValueError(f"{message}; write all numbers as 1234.5")
                break
        return number.replace(",", ".") + unit


def _trim_rows(rows: Iterable[Row]) -> list[Row]:
    """Return `rows` with whitespace collapsed, and without titles, empty rows and empty columns."""
    data_rows: list[Row] = []
    for line, cells in rows:
        cells = [" ".join(cell.split()) for cell in cells]
        is_title = not data_rows and sum(map(bool, cells)) == 1 and not any(map(is_number, cells[1:]))
        if any(cells) and not is_title:
            data_rows.append(Row(line, cells))
    if not data_rows:
        raise ValueError(
            "the file has no links; write two nodes on each line, or a square matrix of latencies"
        )
    used_columns = sorted({column for row in data_rows for column, cell in enumerate(row.cells) if cell})
    return [
        Row(line, [cells[column] for column in used_columns if column < len(cells)])
        for line, cells in data_rows
    ]
