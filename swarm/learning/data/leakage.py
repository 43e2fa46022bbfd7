"""Detects input columns that inflate accuracy: row identifiers and copies of the label."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from swarm.learning.data.dataset import Indices

_ENTITIES = "patient|pat|pt|subject|subj|participant|person|user|customer|client|record|case|sample|row"
_EVENTS = "study|encounter|visit|admission|stay|image|order|transaction|hospital|site"
_IDENTIFIER_NAME = re.compile(
    rf"(?i:(.*[\s_.-])?(id|uu?id|guid|mrn|identifier|({_ENTITIES}|{_EVENTS})id)|id[\s_.-].*|unnamed: 0)"
    r"|.*[a-z]I[dD]"
)
# These also end the names of measurements (lipid, copy_number), so the values must be unique too.
_POSSIBLE_IDENTIFIER_NAME = re.compile(rf"(?i).*(id|no|nr|nbr|num|number|key|code|#)\.?|index|{_ENTITIES}")
_MIN_ROWS_IF_SEQUENTIAL = 10
_MIN_ROWS_IF_UNIQUE = 30
_MIN_ROWS_IF_SORTED = 100
_MIN_CONSECUTIVE_FRACTION = 0.75
_MIN_EXPECTED_TIES = 20

_MAX_COPY_VALUES = 10
_MIN_ROWS_PER_VALUE = 5
_FALSE_POSITIVE_PROBABILITY = 1e-4


def is_identifier(name: str, values: NDArray[np.float64] | None) -> bool:
    """Return whether the column `name` identifies rows. `values` is None for text, and NaN where missing."""
    if _IDENTIFIER_NAME.fullmatch(name):
        return True
    if values is None or len(values := values[~np.isnan(values)]) < _MIN_ROWS_IF_SEQUENTIAL:
        return False
    row_count, steps = len(values), np.diff(values)
    if (steps == 1).all():
        return True
    if row_count < _MIN_ROWS_IF_UNIQUE or (values % 1).any() or not (gaps := np.diff(np.sort(values))).all():
        return False
    expected_ties = row_count**2 / (2 * gaps.sum())  # among as many measurements over the same range
    return bool(
        _POSSIBLE_IDENTIFIER_NAME.fullmatch(name)
        or expected_ties >= _MIN_EXPECTED_TIES
        or np.mean(gaps == 1) >= _MIN_CONSECUTIVE_FRACTION
        or (row_count >= _MIN_ROWS_IF_SORTED and ((steps > 0).all() or (steps < 0).all()))
    )


def is_label_copy(values: NDArray[np.float64], labels: Indices, column_count: int) -> bool:
    """Return whether `values`, with NaN where missing, recode or subdivide the class indices `labels`.

    That is, there are few distinct values, each occurs with one label only, and chance would not
    explain this in any of `column_count` columns.
    """
    is_present = ~np.isnan(values)
    return _determines_labels(values, labels, column_count) or (
        not is_present.all() and _determines_labels(values[is_present], labels[is_present], column_count)
    )


def _determines_labels(values: NDArray[np.float64], labels: Indices, column_count: int) -> bool:
    _, first_rows, value_indices = np.unique(values, return_index=True, return_inverse=True)
    if not len(labels) or (labels != labels[first_rows][value_indices]).any():
        return False
    value_count, class_sizes = len(first_rows), np.unique(labels, return_counts=True)[1]
    if value_count > max(len(class_sizes) + 1, min(_MAX_COPY_VALUES, len(labels) / _MIN_ROWS_PER_VALUE)):
        return False
    # Each value's first row fixes its label; the remaining rows would have to match by chance.
    log_frequencies = np.log(class_sizes / len(labels))
    first_row_counts = np.unique(labels[first_rows], return_counts=True)[1]
    log_probability = float((class_sizes - first_row_counts) @ log_frequencies)
    return log_probability < math.log(_FALSE_POSITIVE_PROBABILITY / column_count)
