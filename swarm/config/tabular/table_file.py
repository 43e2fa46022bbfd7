"""Reads a data table (delimited text, an Excel worksheet or Parquet) into named columns of text.

The header is the row that names the label column, which also identifies the delimiter or the worksheet.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

from swarm.config.delimited import Row, read_rows
from swarm.config.errors import ScenarioError, UnusedKeyError, format_suggestion
from swarm.config.tabular.categories import normalize_name
from swarm.config.tabular.column import Column
from swarm.config.tabular.parquet import PARQUET_SUFFIXES, read_parquet_columns
from swarm.config.tabular.workbook import WORKBOOK_SUFFIXES, read_worksheets
from swarm.config.text import decode_text

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES)
MAX_FILE_BYTES = 100_000_000
_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 30
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


MissingValues = list[int | float | str] | dict[str, list[int | float | str]]


@dataclass(frozen=True)
class TableFile:
    columns: list[Column]
    delimiter: str | None = None
    """None for a format that stores numbers in binary."""

    @classmethod
    def from_path(cls, path: Path, label: str, worksheet: str | None = None) -> Self:
        suffix = path.suffix.lower()
        if worksheet is not None and suffix not in WORKBOOK_SUFFIXES:
            message = f"has no effect on {path.name}, which is no workbook; remove it"
            raise UnusedKeyError("data.sheet", message)
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"it is over the limit of {MAX_FILE_BYTES // 10**6} MB; save it as .npz")
            if suffix in PARQUET_SUFFIXES:
                return cls(_read_parquet(path))
            if suffix in WORKBOOK_SUFFIXES:
                return cls(_read_workbook(path.read_bytes(), label, worksheet))
            return cls(*_read_delimited(decode_text(path.read_bytes()), label))
        except ScenarioError:
            raise
        except (OSError, ValueError) as error:
            raise ScenarioError("data.dataset", f"{path.name}: {error}") from None

    @cached_property
    def _columns_by_name(self) -> dict[str, Column]:
        return {normalize_name(column.name): column for column in self.columns}

    def get_column(self, name: str, key: str) -> Column:
        """Return the column `name`, which the scenario's `key` refers to."""
        if normalize_name(name) not in self._columns_by_name:
            raise _create_column_error(key, name, [column.name for column in self.columns])
        return self._columns_by_name[normalize_name(name)]

    def clear_missing_values(self, missing_values: MissingValues | None) -> Self:
        """Return a copy in which `missing_values`, for all columns or by column name, are empty cells."""
        if isinstance(missing_values, Mapping):
            values_by_name = {
                self.get_column(name, "data.missing_values").name: values
                for name, values in missing_values.items()
            }
        else:
            values_by_name = {column.name: missing_values or [] for column in self.columns}
        columns = [column.clear_values(values_by_name.get(column.name, [])) for column in self.columns]
        return replace(self, columns=columns)

    def read_categories(
        self, role: str, name: str, literal_names: Iterable[str]
    ) -> tuple[list[str], list[int]]:
        """Return `Column.read_categories` of the column `name`, which is the "label" or the "site"."""
        is_literal = normalize_name(name) in map(normalize_name, literal_names)
        return self.get_column(name, f"data.{role}").read_categories(role, is_literal)


def _count_filled_cells(row: Row) -> int:
    return sum(map(bool, row.cells))


def _has_cell(row: Row, name: str) -> bool:
    return normalize_name(name) in map(normalize_name, row.cells)


def _create_column_error(key: str, name: str, header: list[str]) -> ScenarioError:
    return ScenarioError(
        key, f"the table has no column {name!r}; {format_suggestion(name, filter(None, header))}"
    )


def _read_parquet(path: Path) -> list[Column]:
    named_cells = read_parquet_columns(path)
    _validate_unique_names([name for name, _ in named_cells])
    if not named_cells or not (row_count := len(named_cells[0][1])):
        raise ValueError("it has no rows")
    lines = tuple(range(1, row_count + 1))
    return [Column(name, cells, lines, "row") for name, cells in named_cells]


def _read_workbook(content: bytes, label: str, worksheet: str | None) -> list[Column]:
    worksheets = {
        name: [Row(line, cells) for line, cells in enumerate(rows, start=1) if any(cells)]
        for name, rows in read_worksheets(content).items()
    }
    if worksheet is None:
        top_rows = {name: rows[:_MAX_HEADER_ROW] for name, rows in worksheets.items()}
        names = [name for name, rows in top_rows.items() if any(_has_cell(row, label) for row in rows)]
        # A worksheet that documents the columns also mentions the label, but below its own header.
        names = [name for name in names if _has_cell(_skip_titles(top_rows[name]), label)] or names
    elif not (names := [name for name in worksheets if normalize_name(name) == normalize_name(worksheet)]):
        message = f"the workbook has no visible worksheet {worksheet!r} with data"
        raise ScenarioError("data.sheet", f"{message}; {format_suggestion(worksheet, worksheets)}")
    if len(names) > 1:
        message = f"the worksheets {', '.join(map(repr, names))} each have a column {label!r}"
        raise ScenarioError("data.sheet", f"{message}; set it to the one to read")
    name, header = _find_header({name: worksheets[name] for name in names or worksheets}, label)
    return _build_columns(worksheets[name], header, None)


def _skip_titles(rows: list[Row]) -> Row:
    """Return the first row with more than half as many filled cells as the widest."""
    max_filled_count = max(_count_filled_cells(row) for row in rows)
    return next(row for row in rows if 2 * _count_filled_cells(row) > max_filled_count)


def _read_delimited(text: str, label: str) -> tuple[list[Column], str]:
    candidates = {delimiter: read_rows(text, delimiter, is_strict=False) for delimiter in _DELIMITERS}
    delimiter, header = _find_header(candidates, label)
    return _build_columns(read_rows(text, delimiter), header, delimiter), delimiter


def _find_header(candidates: Mapping[str, Iterable[Row]], label: str) -> tuple[str, Row]:
    """Return the widest row that names `label`, and its key in `candidates`: a delimiter or a worksheet."""
    top_rows = [(key, row) for key, rows in candidates.items() for row in islice(rows, _MAX_HEADER_ROW)]
    if not top_rows:
        raise ValueError("it is empty")
    labeled_rows = [(key, row) for key, row in top_rows if _has_cell(row, label)]
    key, header = max(labeled_rows or top_rows, key=lambda candidate: _count_filled_cells(candidate[1]))
    if _count_filled_cells(header) < 2:
        raise ValueError("it has one column; separate columns with commas, semicolons or tabs")
    if not labeled_rows:
        rows = [row for row_key, row in top_rows if row_key == key]
        header = _skip_titles(rows)
        _validate_is_header(header, (row.cells for row in rows if row.cells != header.cells))
        raise _create_column_error("data.label", label, header.cells)
    return key, header


def _validate_is_header(header: Row, other_rows: Iterable[list[str]]) -> None:
    """Reject a `header` that looks like data: it holds numbers, and values that recur in their columns."""
    names = {index: name for index, name in enumerate(header.cells) if name}
    if list(names.values()) in ([str(start + offset) for offset in range(len(names))] for start in (0, 1)):
        return  # as pandas names the columns of an array
    numeric_indices = {index for index, name in names.items() if _NUMBER.fullmatch(name)}
    recurring_indices = {
        index for cells in other_rows for index, cell in enumerate(cells) if cell == names.get(index)
    }
    if len(numeric_indices) == len(names) or (
        recurring_indices and 2 * len(numeric_indices | recurring_indices) > len(names)
    ):
        hint = "if the table has no header, add a first row that names the columns; set data.label to a name"
        raise ValueError(f"line {header.line} holds values, not column names; {hint}")


def _validate_unique_names(names: Sequence[str]) -> None:
    for name, use_count in Counter(map(normalize_name, filter(None, names))).items():
        if use_count > 1:
            raise ValueError(f"{use_count} columns are named {name!r}; rename one")


def _build_columns(rows: Iterable[Row], header: Row, delimiter: str | None) -> list[Column]:
    """`delimiter` is None for a worksheet."""
    names, line_term = list(header.cells), "line" if delimiter else "row"
    while not names[-1]:
        names.pop()
    column_count, cells_by_line = len(names), {}
    for line, cells in rows:
        is_comment = cells[0].startswith("#") and (
            len(cells) < column_count if delimiter else not any(cells[1:])
        )
        if line <= header.line or is_comment or cells[:column_count] == names:
            continue
        if len(cells) < column_count or any(cells[column_count:]):
            hint = f"look for a missing cell, a note, or a {delimiter!r} inside a value without quotes"
            hint = hint if delimiter else "name the extra column, or delete its cells"
            raise ValueError(
                f"{line_term} {line} has {len(cells)} cells, and the header has {column_count}; {hint}"
            )
        cells_by_line[line] = cells[:column_count]
    if not cells_by_line:
        raise ValueError(f"it has no rows under the header on {line_term} {header.line}")
    _validate_is_header(header, islice(cells_by_line.values(), _MAX_HEADER_ROW))
    _validate_unique_names(names)
    lines = tuple(cells_by_line)
    columns: list[Column] = []
    for index, (name, values) in enumerate(
        zip(names, zip(*cells_by_line.values(), strict=True), strict=True)
    ):
        is_index = not columns and len(set(values)) == len(values)  # as pandas and R write one
        if name:
            columns.append(Column(name, values, lines, line_term))
        elif any(values) and not is_index:
            raise ValueError(f"{line_term} {header.line}: column {index + 1} has no name; give it one")
    return columns
