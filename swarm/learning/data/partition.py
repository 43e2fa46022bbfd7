"""Partitions the training samples into a validation split for defenses and a shard for each node."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from swarm.config.errors import ScenarioError
from swarm.learning.data.dataset import Indices, Samples
from swarm.scenario.sections.data import DataConfig
from swarm.seeding import create_rng

_FITTING_ITERATIONS = 1000
_SHARD_SIZE_RELATIVE_TOLERANCE = 0.01

type _Allocation = NDArray[np.float64]
"""(nodes, classes): how many samples of each class each node gets, before rounding."""


@dataclass(frozen=True)
class DataPartition:
    """Disjoint sets of sample indices."""

    validation: Indices
    shards: list[Indices]
    unassigned: Indices = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """The samples that `data.samples_per_node` leaves over."""


def partition_samples(labels: Indices, node_count: int, config: DataConfig, seed: int) -> DataPartition:
    """Partition the samples as `config.partition` says. Lists in `config.classes` hold class indices."""
    validation, pool = _split_validation(len(labels), config, seed)
    if (required_count := node_count * (config.samples_per_node or 1)) > len(pool):
        key = "data.samples_per_node" if config.samples_per_node else "network.nodes"
        message = f"{node_count} nodes need {required_count} samples, and there are {len(pool)}"
        raise ScenarioError(key, f"{message}; lower it")
    assigned = pool[:required_count] if config.samples_per_node else pool
    if config.partition == "iid":
        positions = np.array_split(np.arange(len(assigned)), node_count)
    elif config.partition == "labels":
        class_count, rng = int(labels.max()) + 1, create_rng(seed, "partition")
        positions = _partition_by_label(labels[assigned], class_count, node_count, config, rng)
    else:
        rng = create_rng(seed, "partition")
        positions = _partition_by_dirichlet(labels[assigned], node_count, config.alpha, rng)
    return DataPartition(validation, [assigned[shard] for shard in positions], pool[len(assigned) :])


def partition_by_site(
    sites: Indices, site_names: Sequence[str], config: DataConfig, seed: int
) -> DataPartition:
    """Return a shard for each site, in the order of `site_names`."""
    validation, pool = _split_validation(len(sites), config, seed)
    shards = [pool[positions] for positions in group_indices_by_key(sites[pool], len(site_names))]
    for name, shard in zip(site_names, shards, strict=True):
        if not len(shard):
            hint = "check its spelling, or lower data.test or data.validation"
            raise ScenarioError("data.site", f"{name!r} has no rows left to train on; {hint}")
    return DataPartition(validation, shards)


def split_node_test_sets(
    samples: Samples, partition: DataPartition, test_fraction: float
) -> tuple[Samples, Samples, DataPartition]:
    """Move `test_fraction` of each shard to a test set, whose `sites` are the shard indices.

    Return the training samples, the test samples, and `partition` reindexed into those training samples.
    """
    test_counts = [min(round(test_fraction * len(shard)), len(shard) - 1) for shard in partition.shards]
    if not any(test_counts):
        raise ScenarioError("data.node_test", f"{test_fraction} gives no node a test sample; raise it")
    shards_with_counts = list(zip(partition.shards, test_counts, strict=True))
    # A shard is in random order, so its first samples are a uniform sample of it.
    test_indices = np.concatenate([shard[:test_count] for shard, test_count in shards_with_counts])
    train_indices = np.setdiff1d(np.arange(len(samples)), test_indices)
    test_sites = np.repeat(np.arange(len(test_counts)), test_counts)
    test_samples = replace(samples.select_subset(test_indices), sites=test_sites)
    reindexed_partition = DataPartition(
        train_indices.searchsorted(partition.validation),
        [train_indices.searchsorted(shard[test_count:]) for shard, test_count in shards_with_counts],
        train_indices.searchsorted(partition.unassigned),
    )
    return samples.select_subset(train_indices), test_samples, reindexed_partition


def fill_small_shards(shards: list[Indices], min_size: int) -> list[Indices]:
    """Return `shards`, with samples moved from the largest until each has `min_size`, if there are enough."""
    if sum(map(len, shards)) < min_size * len(shards):
        return shards
    shards = list(shards)
    size_heap = [(-len(shard), index) for index, shard in enumerate(shards) if len(shard) > min_size]
    heapq.heapify(size_heap)
    for target in range(len(shards)):
        while len(shards[target]) < min_size:
            negative_size, source = size_heap[0]
            heapq.heapreplace(size_heap, (negative_size + 1, source))
            shards[target], shards[source] = (
                np.append(shards[target], shards[source][-1]),
                shards[source][:-1],
            )
    return shards


def group_indices_by_key(keys: Indices, key_count: int) -> list[Indices]:
    """Return, for each key from 0 to `key_count` - 1, the ascending indices at which `keys` has it."""
    return np.split(keys.argsort(kind="stable"), np.bincount(keys, minlength=key_count).cumsum()[:-1])


def _split_validation(sample_count: int, config: DataConfig, seed: int) -> list[Indices]:
    """Return the validation indices, and the remaining indices in random order."""
    shuffled_indices = create_rng(seed, "validation").permutation(sample_count)
    return np.split(shuffled_indices, [round(config.validation * sample_count)])


def _partition_by_dirichlet(
    labels: Indices, node_count: int, alpha: float, rng: np.random.Generator
) -> list[Indices]:
    """Draw the nodes' fractions of each class. An empty shard takes one sample from the largest."""
    shard_indices = np.empty(len(labels), dtype=np.int64)
    for indices in group_indices_by_key(labels, int(labels.max()) + 1):
        boundaries = (rng.dirichlet(np.full(node_count, alpha)).cumsum()[:-1] * len(indices)).round()
        shard_indices[rng.permutation(indices)] = boundaries.searchsorted(np.arange(len(indices)), "right")
    return fill_small_shards(group_indices_by_key(shard_indices, node_count), 1)


def _partition_by_label(
    labels: Indices, class_count: int, node_count: int, config: DataConfig, rng: np.random.Generator
) -> list[Indices]:
    """Give each node only some classes, in the order of `labels`. A class that no node has is omitted."""
    class_sizes = np.bincount(labels, minlength=class_count)
    allocation = _assign_classes(class_count, node_count, config, rng) * class_sizes
    if not (shard_sizes := allocation.sum(axis=1)).all():
        message = f"gives the node at index {shard_sizes.argmin()} no sample; change its classes"
        raise ScenarioError("data.classes", message)
    if config.shares is None:
        allocation = _scale_to_class_sizes(allocation, class_sizes)
    else:
        allocation = _fit_allocation(allocation, class_sizes, config.shares)
    shard_indices = np.full(len(labels), -1)
    for label in np.flatnonzero(allocation.any(axis=0)):
        boundaries = allocation[:, label].cumsum()[:-1].round()
        # Rounding must not assign a sample to a later node that does not have the class.
        last_shard_index = np.flatnonzero(allocation[:, label])[-1]
        assignment = boundaries.searchsorted(np.arange(class_sizes[label]), side="right")
        shard_indices[labels == label] = rng.permutation(assignment.clip(max=last_shard_index))
    shards = [np.flatnonzero(shard_indices == index) for index in range(node_count)]
    if not all(map(len, shards)):
        message = "a class has fewer samples than nodes that share it; give each node more classes"
        raise ScenarioError("data.classes", message)
    return shards


def _assign_classes(
    class_count: int, node_count: int, config: DataConfig, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return a (nodes, classes) matrix that is 1 where the node has the class, and otherwise 0."""
    node_classes = config.classes
    if isinstance(node_classes, int):
        if node_classes > class_count:
            message = f"cannot be {node_classes}: there are {class_count} classes; lower it"
            raise ScenarioError("data.classes", message)
        class_table = np.resize(rng.permutation(class_count), (node_count, node_classes))
        node_classes = [list(row) for row in class_table]
    for key, items in (("classes", node_classes), ("shares", config.shares)):
        if isinstance(items, list) and len(items) != node_count:
            message = f"has {len(items)} items; give one for each of the {node_count} nodes"
            raise ScenarioError(f"data.{key}", message)
    has_class = np.zeros((node_count, class_count))
    for node_index, class_indices in enumerate(node_classes):
        # A class that has only test samples can have an index of `class_count` or more.
        has_class[node_index] = np.isin(np.arange(class_count), class_indices)
    return has_class


def _scale_to_class_sizes(allocation: _Allocation, class_sizes: Indices) -> _Allocation:
    """Scale each nonzero column so that all samples of its class are allocated."""
    return np.asarray(allocation * class_sizes / allocation.sum(axis=0).clip(min=1e-300))


def _fit_allocation(allocation: _Allocation, class_sizes: Indices, shares: list[float]) -> _Allocation:
    """Apply iterative proportional fitting: row sums in the ratios `shares`, column sums `class_sizes`."""
    shard_sizes = np.array(shares) / sum(shares) * class_sizes[allocation.any(axis=0)].sum()
    for _ in range(_FITTING_ITERATIONS):
        row_factors = shard_sizes / allocation.sum(axis=1)
        allocation = _scale_to_class_sizes(allocation * row_factors[:, None], class_sizes)
    if not np.allclose(allocation.sum(axis=1), shard_sizes, rtol=_SHARD_SIZE_RELATIVE_TOLERANCE):
        message = "no partition of data.classes gives these shard sizes; change or remove the shares"
        raise ScenarioError("data.shares", message)
    return allocation
