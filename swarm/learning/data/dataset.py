"""An in-memory data set: compact arrays, from which batches are copied as float32 tensors."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
lazy from scipy.sparse import vstack

from swarm.config.tabular.categories import (
    MISSING_MARKERS,
    PLACEHOLDERS,
    find_similar_pair,
    is_integer,
    normalize_value,
)

ARRAY_NAMES = ("x_train", "y_train", "x_test", "y_test")
CLASS_NAMES_KEY = "names_by_class_index"
"""Set by the built-in readers, whose labels are already class indices."""
MAX_CLASSES = 30_000
MAX_BYTES = 16 * 2**30
"""The limit on the decoded size of a user's data."""

Indices = NDArray[np.int64]


class DataError(ValueError):
    """The data is not a valid data set."""


class DataUnavailableError(DataError):
    """A built-in data set is not on this machine and cannot be downloaded."""


@dataclass(frozen=True)
class Samples:
    """One split of a data set."""

    inputs: Any
    """uint8 images as (n, channels, height, width), float32 of any shape, or a SciPy CSR matrix."""
    labels: Indices
    sites: Indices | None = None
    """Each sample's index among the sorted site names, or among the nodes."""

    def __len__(self) -> int:
        return len(self.labels)

    def select_subset(self, indices: Indices) -> Samples:
        sites = None if self.sites is None else self.sites[indices]
        return Samples(self.inputs[indices], self.labels[indices], sites)

    def get_batch(self, indices: Indices, keep_sparse: bool = False) -> tuple[Tensor, Tensor]:
        """Return copies of the inputs and labels at `indices`, which the caller may modify."""
        inputs, labels = self.inputs[indices], torch.from_numpy(np.asarray(self.labels[indices]))
        if keep_sparse and _is_sparse(inputs):
            coo = inputs.tocoo()
            coordinates = torch.from_numpy(np.stack(coo.coords))
            return torch.sparse_coo_tensor(coordinates, coo.data, coo.shape, check_invariants=False), labels
        dense_inputs = torch.from_numpy(inputs.toarray() if _is_sparse(inputs) else np.asarray(inputs))
        return scale_inputs(dense_inputs), labels


def scale_inputs(inputs: Tensor) -> Tensor:
    """Return a copy of `inputs`, with uint8 pixels scaled to [0, 1].

    Floats are copied too: torch aligns what it allocates, and alignment can change the last bit of a product.
    """
    return inputs.float().div_(255) if inputs.dtype == torch.uint8 else inputs.clone()


@dataclass(frozen=True)
class Dataset:
    train: Samples
    test: Samples
    class_names: tuple[str, ...]
    """The labels as written, by class index."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Validate the `arrays` of a loader. The distinct labels are indexed from 0 in sorted order."""
        if missing := [name for name in ARRAY_NAMES if not isinstance(arrays, Mapping) or name not in arrays]:
            raise DataError(f"it has no {', '.join(missing)}; it must contain {', '.join(ARRAY_NAMES)}")
        train_inputs = _convert_inputs(arrays["x_train"], "x_train")
        test_inputs = _convert_inputs(arrays["x_test"], "x_test")
        train_labels = _convert_labels(arrays["y_train"], "y_train", train_inputs.shape[0])
        test_labels = _convert_labels(arrays["y_test"], "y_test", test_inputs.shape[0])
        if train_inputs.shape[1:] != test_inputs.shape[1:] or train_inputs.dtype != test_inputs.dtype:
            raise DataError(
                f"x_train and x_test differ in the shape or dtype of a sample: {train_inputs.shape[1:]} "
                f"{train_inputs.dtype} and {test_inputs.shape[1:]} {test_inputs.dtype}; make them equal"
            )
        class_names, class_indices = _index_labels(np.concatenate([train_labels, test_labels]))
        if not 2 <= (class_count := len(class_names)) <= MAX_CLASSES:
            raise DataError(f"it has {class_count} distinct labels; a classifier needs 2 to {MAX_CLASSES:,}")
        train_classes, test_classes = np.split(class_indices.astype(np.int64), [len(train_labels)])
        return cls(
            Samples(train_inputs, train_classes, arrays.get("site_train")),
            Samples(test_inputs, test_classes, arrays.get("site_test")),
            arrays.get(CLASS_NAMES_KEY, class_names),
        )

    @property
    def class_count(self) -> int:
        return len(self.class_names)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.train.inputs.shape[1:]))

    @cached_property
    def labels(self) -> Indices:
        """The class indices of the training samples, followed by those of the test samples."""
        return np.concatenate([self.train.labels, self.test.labels])

    def merge_splits(self) -> Samples:
        """Return the training samples followed by the test samples, without their sites."""
        inputs = [self.train.inputs, self.test.inputs]
        merged_inputs = vstack(inputs, "csr") if _is_sparse(inputs[0]) else np.concatenate(inputs)
        return Samples(merged_inputs, self.labels)

    def compute_digest(self) -> str:
        """Return the SHA-256 of the inputs and class indices of both splits."""
        hasher = hashlib.sha256(repr((self.sample_shape, self.class_count)).encode())
        for samples in (self.train, self.test):
            inputs = samples.inputs
            input_arrays = (inputs.data, inputs.indices, inputs.indptr) if _is_sparse(inputs) else (inputs,)
            for array in (*input_arrays, samples.labels):
                hasher.update(repr((array.dtype, array.shape)).encode())
                hasher.update(np.ascontiguousarray(array).data)
        return hasher.hexdigest()


def _is_sparse(array: object) -> bool:
    return hasattr(array, "tocsr")  # `scipy.sparse.issparse` would import SciPy


def _convert_inputs(raw_inputs: Any, array_name: str) -> Any:
    """Return `raw_inputs` in the layout and dtype of `Samples.inputs`."""
    inputs = raw_inputs.tocsr() if _is_sparse(raw_inputs) else np.asarray(raw_inputs)
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2 or 0 in inputs.shape:
        message = f"{array_name} is {inputs.dtype} of shape {inputs.shape}"
        raise DataError(f"{message}; it must be numeric, with a row for each sample")
    if inputs.ndim == 3:
        inputs = inputs[:, None]
    elif inputs.ndim == 4 and inputs.shape[3] <= 4 < inputs.shape[1]:  # channels last
        inputs = inputs.transpose(0, 3, 1, 2)
    if inputs.ndim != 4 or inputs.dtype != np.uint8:
        inputs = inputs.astype(np.float32, copy=False)
        if not np.isfinite(inputs.data if _is_sparse(inputs) else inputs).all():
            raise DataError(f"{array_name} contains NaN or infinite values; fill or drop them")
    return inputs if _is_sparse(inputs) else np.ascontiguousarray(inputs)


def _convert_labels(raw_labels: Any, array_name: str, sample_count: int) -> Any:
    """Return `raw_labels` as a flat array of int64 or of stripped strings."""
    labels = np.asarray(raw_labels)
    if labels.shape not in ((sample_count,), (sample_count, 1)):
        raise DataError(
            f"{array_name} has shape {labels.shape}; give one label for each of the {sample_count} samples"
        )
    if labels.dtype.kind == "O" and any(label is None for label in labels.flat):
        raise DataError(f"{array_name} contains None; drop the samples that have no label")
    if labels.dtype.kind == "f" and not (np.isfinite(labels).all() and (labels == labels.round()).all()):
        raise DataError(f"{array_name} contains fractions or NaN; labels must be integers or text")
    if labels.dtype.kind in "biuf":
        return labels.ravel().astype(np.int64)
    return np.strings.strip(labels.ravel().astype(str))


def _index_labels(labels: NDArray[Any]) -> tuple[tuple[str, ...], Indices]:
    """Return the sorted distinct labels, and each label's index. Integers stored as text are parsed."""
    names, indices = np.unique(labels, return_inverse=True)
    if names.dtype.kind == "U":
        validate_text_labels(names.tolist())
        if all(map(is_integer, names)):
            integers = [int(normalize_value(name)) for name in names]
            names, integer_indices = np.unique(integers, return_inverse=True)
            indices = integer_indices[indices]
    return tuple(map(str, names)), indices


def validate_text_labels(names: list[str]) -> None:
    """Reject missing-value markers, and two spellings of one word, among the distinct labels `names`."""
    texts = [name for name in names if not is_integer(name)]
    markers = MISSING_MARKERS | PLACEHOLDERS if len(names) - len(texts) > len(texts) else MISSING_MARKERS
    for name in texts:
        if normalize_value(name) in markers:
            raise DataError(f"the label {name!r} marks a missing value; drop those samples, or rename it")
    words = [name for name in texts if sum(map(str.isalpha, name)) > 1]  # `a` and `A` can be two classes
    if pair := find_similar_pair(words):
        message = f"the labels {words[pair[0]]!r} and {words[pair[1]]!r} look like two spellings of one"
        raise DataError(f"{message}; use one spelling or, if they differ, rename one")
