"""Reads the worksheets of an Excel workbook as text cells."""

import io
import re
import warnings
import zipfile
from typing import Any

lazy import openpyxl
lazy from openpyxl.reader.excel import ExcelReader
lazy from openpyxl.utils import range_boundaries

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_CELL_COUNT = 50_000_000
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s[^<>]*?\bref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_worksheets(content: bytes) -> dict[str, list[list[str]]]:
    """Return the rows of each visible, non-empty worksheet of the .xlsx file `content`, by worksheet name.

    Row number n is at index n - 1, and a worksheet's rows have equal lengths. A cell holds its stored
    value, not its display format: 5% is "0.05". A merged range repeats its value in each of its rows.
    Raises ValueError if the file cannot be read.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over the limit of {MAX_UNPACKED_BYTES // 10**6:,} MB")
        worksheets = _load_cells(content, use_formula_results=False)
        if formulas := _find_formulas(worksheets):
            worksheets = _load_cells(content, use_formula_results=True)
            for name, row_index, column_index in formulas:
                cell = worksheets[name][row_index][column_index]
                if cell.value is None and cell.data_type == "n":
                    raise ValueError(f"the formula in {name}!{cell.coordinate} has no stored result")
        merged_ranges = _read_merged_ranges(content)
    except Exception as error:  # openpyxl has no exception type of its own for a malformed file
        hint = "open it in a spreadsheet program and save it as .xlsx or .csv"
        raise ValueError(f"it cannot be read as an Excel workbook ({error}); {hint}") from None
    rows_by_name = {name: rows for name, cells in worksheets.items() if (rows := _format_rows(cells))}
    for name, rows in rows_by_name.items():
        _fill_merged_ranges(rows, merged_ranges[name])
    return rows_by_name


def _load_cells(content: bytes, use_formula_results: bool) -> dict[str, list[tuple[Any, ...]]]:
    worksheets: dict[str, list[tuple[Any, ...]]] = {}
    cell_count = 0
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no values
        workbook: Any = openpyxl.load_workbook(
            io.BytesIO(content), read_only=True, data_only=use_formula_results
        )
        for worksheet in workbook.worksheets:
            if worksheet.sheet_state != "visible":
                continue
            worksheet.reset_dimensions()  # some exporters declare a range that omits rows
            rows = worksheets[worksheet.title] = []
            for row in worksheet.iter_rows():
                rows.append(row)
                _validate_cell_count(cell_count := cell_count + len(row) + 1)
    return worksheets


def _read_merged_ranges(content: bytes) -> dict[str, list[tuple[Any, ...]]]:
    """Return each worksheet's merged ranges: first column, first row, last column and last row, from 1.

    openpyxl omits them in read-only mode, and its other mode allocates every cell of a range.
    """
    with warnings.catch_warnings(action="ignore"):
        reader: Any = ExcelReader(io.BytesIO(content), read_only=True)
        reader.read_manifest()
        reader.read_workbook()
        paths = {sheet.name: relationship.target for sheet, relationship in reader.parser.find_sheets()}
    return {
        name: [range_boundaries(text.decode()) for text in _MERGED_RANGE.findall(reader.archive.read(path))]
        for name, path in paths.items()
        if path in reader.valid_files
    }


def _fill_merged_ranges(rows: list[list[str]], merged_ranges: list[tuple[Any, ...]]) -> None:
    """Copy each range's value down its first column. pandas merges the repeated values of a MultiIndex."""
    cell_count = 0
    for column_number, first_row_number, _, last_row_number in merged_ranges:
        if column_number <= len(rows[0]):
            merged_rows = rows[first_row_number - 1 : last_row_number]
            _validate_cell_count(cell_count := cell_count + len(merged_rows))
            for row in merged_rows[1:]:
                row[column_number - 1] = merged_rows[0][column_number - 1]


def _find_formulas(worksheets: dict[str, list[tuple[Any, ...]]]) -> list[tuple[str, int, int]]:
    """Return the worksheet name, row index and column index of each formula."""
    return [
        (name, row_index, column_index)
        for name, rows in worksheets.items()
        for row_index, row in enumerate(rows)
        for column_index, cell in enumerate(row)
        if cell.data_type == "f"
    ]


def _format_rows(cells: list[tuple[Any, ...]]) -> list[list[str]]:
    """Return the values as text, without the empty rows and columns at the end."""
    rows = [["" if cell.value is None else str(cell.value).strip() for cell in row] for row in cells]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    while rows and not rows[-1]:
        rows.pop()
    column_count = max(map(len, rows), default=0)
    _validate_cell_count(len(rows) * column_count)
    return [row + [""] * (column_count - len(row)) for row in rows]


def _validate_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELL_COUNT:
        raise ValueError(f"the workbook spans over the limit of {MAX_CELL_COUNT:,} cells")
