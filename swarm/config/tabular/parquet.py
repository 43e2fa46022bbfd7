"""Reads the columns of a Parquet file as text cells."""

import re
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile

from swarm.config.tabular.workbook import MAX_CELL_COUNT

PARQUET_SUFFIXES = (".parquet", ".pq")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet_columns(path: Path) -> list[tuple[str, tuple[str, ...]]]:
    """Return each column's name and cells. Nulls are empty, and an unnamed pandas index is omitted."""
    try:
        with ParquetFile(path) as file:
            if file.metadata.num_rows * file.metadata.num_columns > MAX_CELL_COUNT:
                raise ValueError(f"it is over the limit of {MAX_CELL_COUNT:,} cells; save it as .npz")
            table = file.read(use_threads=False)
    except pa.ArrowException as error:
        raise ValueError(f"it cannot be read as Parquet ({error}); export it again") from None
    return [
        (name.strip(), _format_cells(values))
        for name, values in zip(table.column_names, table.columns, strict=True)
        if not _PANDAS_INDEX.fullmatch(name)
    ]


def _format_cells(values: Any) -> tuple[str, ...]:
    if pa.types.is_floating(values.type):
        values = values.cast(pa.string())  # gives a float32 0.1 as "0.1", not "0.10000000149011612"
    return tuple(map(_format_cell, values.to_pylist()))


def _format_cell(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return "" if value is None else str(value).strip()
