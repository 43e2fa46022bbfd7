"""Splits delimited text into rows. Data tables, edge lists and latency matrices all use this reader."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

WHITESPACE = " "
"""The delimiter that stands for any run of spaces and tabs."""


class Row(NamedTuple):
    line: int
    """The number of the line on which the row starts, from 1."""
    cells: list[str]


def detect_delimiter(text: str, comment_prefixes: tuple[str, ...]) -> str:
    """Return the first of tab, `;`, `|` and `,` that is on over half of the data lines, or `WHITESPACE`."""
    lines = [line for line in text.splitlines() if _is_data_line(line, comment_prefixes)]
    for delimiter in "\t;|,":
        if 2 * sum(delimiter in line for line in lines) > len(lines):
            return delimiter
    return WHITESPACE


def read_rows(
    text: str,
    delimiter: str,
    *,
    comment_prefixes: tuple[str, ...] = (),
    allow_multiline: bool = True,
    is_strict: bool = True,
) -> Iterator[Row]:
    """Yield the rows of `text` that are neither blank nor comments, with their cells stripped.

    With `allow_multiline`, a quoted cell may contain line breaks. Malformed quoting raises a ValueError
    that names the line. Without `is_strict`, for probing a delimiter, it raises nothing.
    """
    lines: Iterable[str] = io.StringIO(text, newline=None) if allow_multiline else text.splitlines()
    if comment_prefixes or delimiter == WHITESPACE or not allow_multiline:
        lines = (f"{_clean_line(line, delimiter, comment_prefixes)}\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for raw_cells in reader:
            if is_strict and not allow_multiline and any("\n" in cell for cell in raw_cells):
                message = "a quoted cell does not end on this line; close the quote"
                raise ValueError(f"line {line_number}: {message}")
            if is_strict and reader.line_num > line_number and _has_unclosed_quote(raw_cells, delimiter):
                raise csv.Error("a quoted cell runs on into the rows below")
            if any(cells := [cell.strip() for cell in raw_cells]):
                yield Row(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        if is_strict:
            raise ValueError(f"line {line_number}: {error}; look for a stray quote") from None


def _is_data_line(line: str, comment_prefixes: tuple[str, ...]) -> bool:
    return bool(line := line.strip()) and not line.startswith(comment_prefixes)


def _clean_line(line: str, delimiter: str, comment_prefixes: tuple[str, ...]) -> str:
    """Return `line` without its comment and line terminator."""
    if not _is_data_line(line, comment_prefixes):
        return ""
    if delimiter == WHITESPACE:  # networkx ends an edge that has no attributes with {}
        return line.partition(" #")[0].replace("\t", " ").removesuffix("{}").strip()
    return line.removesuffix("\n")


def _has_unclosed_quote(cells: list[str], delimiter: str) -> bool:
    """Detect an unclosed quote, which would otherwise silently absorb the following rows into one cell."""
    return any("\n" in cell and cell.count(delimiter) >= len(cells) for cell in cells)
