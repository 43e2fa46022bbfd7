"""Encodes a table's columns as model inputs and labels.

Means, standard deviations and categories come from the training rows alone, so no test row leaks into them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from swarm.config.errors import ScenarioError
from swarm.config.tabular.categories import MISSING_MARKERS, normalize_value
from swarm.config.tabular.column import Column
from swarm.learning.data.dataset import Indices
from swarm.learning.data.numbers import parse_number

MAX_CATEGORIES = 1_000
_MAX_EXACT_INTEGER = 2**53

Mask = NDArray[np.bool_]


def index_categories(column: Column, is_literal: bool) -> NDArray[np.float64]:
    """Return each row's index among the column's sorted categories, or NaN where the value is missing.

    With `is_literal`, every spelling is a category of its own.
    """
    names, indices = column.group_cells(is_literal)
    is_missing = np.array([normalize_value(name) in MISSING_MARKERS for name in names])
    return np.where(is_missing[indices], np.nan, indices)


def encode_categories(name: str, indices: NDArray[np.float64], is_training: Mask) -> NDArray[Any]:
    """One-hot encode the categories that training rows have. A missing value is the first category."""
    indices = np.nan_to_num(indices, nan=-1)
    if len(categories := np.unique(indices[is_training])) > MAX_CATEGORIES:
        message = f"{name!r} has {len(categories):,} categories, and the limit is {MAX_CATEGORIES:,}"
        raise ScenarioError("data.categories", f"{message}; merge some, or move it to data.ignore")
    return np.asarray(indices[:, None] == categories)


def encode_numbers(values: NDArray[np.float64], is_training: Mask) -> NDArray[Any]:
    """Return standard scores. A missing value takes the mean, and a second input flags it."""
    is_missing = np.isnan(values)
    training_values = values[is_training & ~is_missing]
    if len(training_values) and training_values.min() < training_values.max():
        scores = np.nan_to_num((values - training_values.mean()) / training_values.std())
    else:
        scores = np.zeros(len(values))
    features = [scores, is_missing] if is_missing[is_training].any() else [scores]
    return np.column_stack(features).astype(np.float32)


def encode_labels(
    column: Column, names: list[str], indices: list[int], decimal: str | None, is_literal: bool
) -> tuple[list[str], Indices]:
    """Return the class names and each row's class index, given the label column's categories.

    If every label is a number, it must be an integer, and the classes are in numeric order. With
    `is_literal`, numbers that are not distinct integers, such as the codes 401.9 and 250.00, are text.
    """
    numbers = [number for name in names if (number := parse_number(name, decimal)) is not None]
    distinct_integers = {number for number in numbers if _is_exact_integer(number)}
    if len(distinct_integers if is_literal else numbers) < len(names):
        return names, np.array(indices)
    for index, number in enumerate(numbers):
        if not _is_exact_integer(number):
            message = f"{names[index]!r} is no class; labels must be integers or text"
            hint = f"if these are codes, add {column.name!r} to data.categories"
            raise column.create_error(indices.index(index), f"{message}; {hint}")
    integers, class_indices = np.unique(np.array(numbers, dtype=np.int64), return_inverse=True)
    return list(map(str, integers)), class_indices[indices]


def _is_exact_integer(number: float) -> bool:
    return number.is_integer() and abs(number) <= _MAX_EXACT_INTEGER
