"""Splits data that has no test set into a training set and a stratified test set."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from swarm.learning.data.dataset import CLASS_NAMES_KEY, Indices

TestFraction = Annotated[float, Field(gt=0, lt=1)]


def sample_test_mask(
    labels: NDArray[Any], test_fraction: float, rng: np.random.Generator, sites: Indices | None = None
) -> NDArray[np.bool_]:
    """Return a mask of the test samples: `test_fraction` of each class, stratified by `sites`.

    A class of two or more samples is in both splits, so that no metric omits it.
    """
    is_test = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        indices = rng.permutation(np.flatnonzero(labels == label))
        if sites is not None:
            indices = indices[sites[indices].argsort(kind="stable")]
        class_size = len(indices)
        if test_count := min(max(1, round(test_fraction * class_size)), class_size - 1):
            # Systematic sampling: equal strides from a random offset.
            positions = (np.arange(test_count) * class_size + rng.integers(class_size)) // test_count
            is_test[indices[positions]] = True
    return is_test


def split_arrays(
    inputs: NDArray[Any],
    labels: Indices,
    class_names: Sequence[str],
    sites: Indices | None,
    is_test: NDArray[np.bool_],
) -> dict[str, Any]:
    """Return the arrays that `Dataset.from_arrays` takes. `labels` are indices into `class_names`."""
    arrays = {"x": inputs, "y": labels} | ({} if sites is None else {"site": sites})
    return {CLASS_NAMES_KEY: tuple(class_names)} | {
        f"{name}_{split}": array[mask]
        for name, array in arrays.items()
        for split, mask in (("train", ~is_test), ("test", is_test))
    }
