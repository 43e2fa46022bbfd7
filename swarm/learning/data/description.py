"""Describes a data set and its partition in a few lines, so that a user can see how the data was read."""

from collections.abc import Sequence

import numpy as np

from swarm.config.tabular.categories import is_integer
from swarm.learning.data.dataset import Dataset

_MAX_LISTED_ITEMS = 20


def describe_dataset(dataset: Dataset, validation_size: int, shard_sizes: Sequence[int]) -> list[str]:
    """Return a line each for the classes, the input shape, the splits and the shard sizes."""
    class_sizes = np.bincount(dataset.labels, minlength=dataset.class_count)
    classes = [
        f"{quote_label(name)} ({size:,})" for name, size in zip(dataset.class_names, class_sizes, strict=True)
    ]
    if len(shard_sizes) <= _MAX_LISTED_ITEMS:
        shards = ", ".join(map(str, shard_sizes))
    else:
        shards = f"{min(shard_sizes):,} to {max(shard_sizes):,}, median {np.median(shard_sizes):,.0f}"
    return [
        f"{dataset.class_count:,} classes (samples), by class index: {join_truncated(classes)}",
        f"Input shape: {' x '.join(map(str, dataset.sample_shape))}",
        f"Samples: {sum(shard_sizes):,} training, {validation_size:,} validation, {len(dataset.test):,} test",
        f"Shard sizes of {len(shard_sizes):,} nodes: {shards}",
    ]


def quote_label(name: str) -> str:
    return name if is_integer(name) else repr(name)


def join_truncated(items: Sequence[str]) -> str:
    """Join `items` with commas, omitting the middle of a long list."""
    is_long = len(items) > _MAX_LISTED_ITEMS
    return ", ".join([*items[: _MAX_LISTED_ITEMS - 1], "...", items[-1]] if is_long else items)
