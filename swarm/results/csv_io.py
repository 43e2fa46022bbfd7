"""Reads and writes CSV tables, escaping text that a spreadsheet would evaluate as a formula."""

import csv
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

lazy import pandas as pd

# Leading apostrophes are part of the pattern so that escaping is reversible.
_FORMULA_PREFIX = re.compile(r"[' ]*[-=+@\t\r]")


class TableWriter:
    def __init__(self, file: TextIO, columns: Iterable[str]) -> None:
        self._columns = list(columns)
        self._writer = csv.writer(file, lineterminator="\n")
        self._writer.writerow(map(_encode_cell, self._columns))

    def write_row(self, row: Mapping[str, Any]) -> None:
        self._writer.writerow(_encode_cell(row.get(column)) for column in self._columns)


def read_table(path: Path, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """Only an empty cell is a missing value, since a node may be named NA. `text_columns` have none."""
    names_by_header = {str(column): unescape_cell(str(column)) for column in pd.read_csv(path, nrows=0)}
    text_headers = [header for header, name in names_by_header.items() if name in text_columns]
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys(text_headers, str),
        keep_default_na=False,
        na_values={header: [""] for header in names_by_header if header not in text_headers},
    )
    for column in map(str, table.select_dtypes("str").columns):
        table[column] = table[column].map(unescape_cell, na_action="ignore")
    return table.rename(columns=names_by_header)


def unescape_cell(cell: str) -> str:
    """Return the text that `TableWriter` wrote as `cell`."""
    return cell.removeprefix("'") if _FORMULA_PREFIX.match(cell) else cell


def _encode_cell(value: object) -> object:
    """A spreadsheet evaluates text that starts like a formula, unless an apostrophe precedes it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and _FORMULA_PREFIX.match(value):
        return f"'{value}"
    return value
