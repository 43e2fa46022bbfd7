"""Reads a tabular data set: a row for each sample, and a column for its label."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from swarm.config.errors import ScenarioError
from swarm.config.tabular.column import Column
from swarm.config.tabular.table_file import MissingValues, TableFile
from swarm.learning.data import encoding, leakage
from swarm.learning.data.dataset import MAX_BYTES, DataError
from swarm.learning.data.numbers import infer_decimal_mark, parse_numbers
from swarm.learning.data.split import TestFraction, sample_test_mask, split_arrays

_MAX_INFERRED_CATEGORIES = 50

_CONFLICTING_KEYS = [
    ("label", "site"),
    ("label", "ignore"),
    ("label", "keep"),
    ("site", "ignore"),
    ("site", "keep"),
    ("ignore", "categories"),
    ("ignore", "keep"),
]


def read_table(
    path: Path,
    rng: np.random.Generator,
    *,
    label: str,
    site: str | None = None,
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    keep: Sequence[str] = (),
    missing_values: MissingValues | None = None,
    test: TestFraction = 0.2,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
) -> dict[str, Any]:
    """A table with a header. Every column but `label`, `site` and those in `ignore` is an input."""
    table = TableFile.from_path(path, label, sheet).clear_missing_values(missing_values)
    names = _resolve_column_names(
        table,
        label=[label],
        site=[] if site is None else [site],
        ignore=ignore,
        categories=categories,
        keep=keep,
    )
    excluded_names = names["label"] | names["site"] | names["ignore"]
    if not (input_columns := [column for column in table.columns if column.name not in excluded_names]):
        raise DataError(f"{path.name} has no input column; remove some from data.ignore")
    label_column = table.get_column(label, "data.label")
    label_categories = table.read_categories("label", label, categories)
    decimal_mark = decimal or infer_decimal_mark(
        [column for column in (*input_columns, label_column) if column.name not in names["categories"]],
        table.delimiter,
    )
    class_names, labels = encoding.encode_labels(
        label_column, *label_categories, decimal_mark, label_column.name in names["categories"]
    )
    sites = None if site is None else np.array(table.read_categories("site", site, categories)[1])
    is_test = sample_test_mask(labels, test, rng, sites)

    inputs, size_bytes = [], 0
    for column in input_columns:
        is_declared, is_checked = column.name in names["categories"], column.name not in names["keep"]
        numbers = None if is_declared else parse_numbers(column, decimal_mark)
        values = encoding.index_categories(column, is_declared) if numbers is None else numbers
        if is_checked and not is_declared:
            _validate_is_feature(column, numbers, values)
        if is_checked and leakage.is_label_copy(values, labels, len(input_columns)):
            message = f"column {column.name!r} is a copy of the label: each value determines {label!r}"
            hint = "add it to data.ignore or, if it is known before the label is, to data.keep"
            raise ScenarioError("data.dataset", f"{message}; {hint}")
        if numbers is None:
            inputs.append(encoding.encode_categories(column.name, values, ~is_test))
        else:
            inputs.append(encoding.encode_numbers(values, ~is_test))
        if (size_bytes := size_bytes + 4 * inputs[-1].size) > MAX_BYTES:
            raise DataError(f"its encoded columns are over {MAX_BYTES // 2**30} GiB; ignore some columns")
    return split_arrays(np.concatenate(inputs, axis=1, dtype=np.float32), labels, class_names, sites, is_test)


def _resolve_column_names(table: TableFile, **names_by_key: Sequence[str]) -> dict[str, set[str]]:
    """Return the columns that each key lists, spelled as in the header."""
    resolved = {
        key: {table.get_column(name, f"data.{key}").name for name in names}
        for key, names in names_by_key.items()
    }
    for first_key, second_key in _CONFLICTING_KEYS:
        if shared_names := resolved[first_key] & resolved[second_key]:
            message = f"{min(shared_names)!r} is also in data.{first_key}; remove it from one"
            raise ScenarioError(f"data.{second_key}", message)
    return resolved


def _validate_is_feature(
    column: Column, numbers: NDArray[np.float64] | None, values: NDArray[np.float64]
) -> None:
    """Reject identifiers and free text. `values` is `numbers`, or for text the category indices."""
    hint = "add it to data.ignore or, if its values are categories, to data.categories"
    if leakage.is_identifier(column.name, numbers):
        message = "looks like an identifier, from which a model learns only the order of the rows"
        hint += "; if it is a measurement, add it to data.keep"
    elif numbers is None and (count := len(np.unique(values))) > min(
        _MAX_INFERRED_CATEGORIES, len(values) / 2
    ):
        message = f"has {count:,} different texts, such as {max(column.cells[:9])!r:.40}"
    else:
        return
    raise ScenarioError("data.dataset", f"column {column.name!r} {message}; {hint}")
