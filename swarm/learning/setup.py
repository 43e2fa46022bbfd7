"""Loads the data and model of a scenario, and validates the keys that depend on them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from swarm.config.errors import ScenarioError
from swarm.config.plugin_errors import wrap_plugin_errors
from swarm.config.plugins import Plugin
from swarm.learning.aggregation.server_optimizers import ServerSgd
from swarm.learning.context import TracedSamples, TrainingContext
from swarm.learning.data.classes import ClassIndex, resolve_attack_labels, resolve_partition_labels
from swarm.learning.data.dataset import DataError, Dataset, DataUnavailableError, Indices
from swarm.learning.data.description import describe_dataset
from swarm.learning.data.partition import (
    DataPartition,
    group_indices_by_key,
    partition_by_site,
    partition_samples,
    split_node_test_sets,
)
from swarm.learning.determinism import deterministic_context
from swarm.learning.membership_inference.sampling import draw_trials
from swarm.learning.model_checks import count_outputs, ensure_trainable_batches, validate_pretrained_outputs
from swarm.learning.tasks.classification import Classification
from swarm.learning.training.algorithms import FedAvgClient
from swarm.learning.training.codecs import IdentityCodec
from swarm.learning.training.private import validate_private_model
from swarm.scenario import Scenario
from swarm.scenario.sections.data import MissingDataError, ResolvedData
from swarm.scenario.sections.trace import TraceConfig
from swarm.seeding import create_rng, derive_seed


def create_training_context(scenario: Scenario, data: ResolvedData, model_builder: Plugin) -> TrainingContext:
    """Load and partition `data`. Raises `ScenarioError` for a key that does not fit the data or the model."""
    dataset, node_ids, partition = _load_and_partition(scenario, data)
    if test_sample_count := data.config.test_samples:
        dataset = _subsample_test_set(dataset, test_sample_count, scenario.seed)
    attacks = _resolve_poisoning_attacks(scenario, dataset)
    # Sorted, because a list in `training.weights` is in node order.
    shards = dict(sorted(zip(node_ids, partition.shards, strict=True)))
    node_test_indices, traced = {}, None
    if (test_sites := dataset.test.sites) is not None:
        node_test_indices = dict(zip(node_ids, group_indices_by_key(test_sites, len(node_ids)), strict=True))
    if scenario.trace:
        traced = _select_traced_samples(scenario.trace, shards)
        shards[traced.node_id] = shards[traced.node_id][2 * len(traced.sample_indices) :]
    context = TrainingContext(
        seed=scenario.seed,
        dataset=dataset,
        shards=shards,
        validation_indices=partition.validation,
        unassigned_indices=partition.unassigned,
        node_test_indices=node_test_indices,
        traced=traced,
        model_builder=model_builder,
        initial_weights_file=_read_weights_file(scenario.model.initial_path),
        task=Classification(dataset.class_count),
        client_algorithm=FedAvgClient(),
        codec=IdentityCodec(),
        server_optimizer=ServerSgd(scenario.training.global_learning_rate),
        training=scenario.training,
        privacy=scenario.privacy,
        attacks=attacks,
    )
    context = ensure_trainable_batches(scenario, data, context)
    if scenario.model.initial_path:
        validate_pretrained_outputs(context)
    if scenario.privacy:
        validate_private_model(context)
    for inference in scenario.membership_attacks:
        draw_trials(scenario, inference, context)  # raises if there are too few samples
    return context


def describe_data(context: TrainingContext) -> list[str]:
    """Return lines that give the classes, the input shape, the splits and the shard sizes."""
    shard_sizes = list(map(len, context.shards.values()))
    lines = describe_dataset(context.dataset, len(context.validation_indices), shard_sizes)
    if (output_count := count_outputs(context)) > (class_count := context.dataset.class_count):
        lines.append(
            f"The model has {output_count:,} outputs, of which the first {class_count:,} are the classes"
        )
    return lines


def _load_and_partition(
    scenario: Scenario, data: ResolvedData
) -> tuple[Dataset, Sequence[int], DataPartition]:
    """Return the data set, the node ID of each shard, and the partition."""
    dataset, node_ids, seed = _load_dataset(data, scenario.seed), scenario.topology.members, scenario.seed
    if data.sites and dataset.train.sites is not None:
        partition = partition_by_site(dataset.train.sites, data.sites, data.config, seed)
        return dataset, data.map_sites_to_nodes(scenario.topology), partition
    config = resolve_partition_labels(data.config, ClassIndex(dataset.class_names))
    if data.config.node_test is None:
        dataset = replace(dataset, test=replace(dataset.test, sites=None))
        return dataset, node_ids, partition_samples(dataset.train.labels, len(node_ids), config, seed)
    partition = partition_samples(dataset.labels, len(node_ids), config, seed)
    train, test, partition = split_node_test_sets(dataset.merge_splits(), partition, data.config.node_test)
    return replace(dataset, train=train, test=test), node_ids, partition


def _load_dataset(data: ResolvedData, seed: int) -> Dataset:
    try:
        with (
            deterministic_context(derive_seed(seed, "data")),
            wrap_plugin_errors("data.dataset", data.loader, (DataError,)),
        ):
            return Dataset.from_arrays(data.loader(data.path, create_rng(seed, "test split")))
    except DataUnavailableError as error:
        raise MissingDataError("data.dataset", str(error)) from None
    except DataError as error:
        raise ScenarioError("data.dataset", str(error)) from None


def _subsample_test_set(dataset: Dataset, sample_count: int, seed: int) -> Dataset:
    if sample_count > len(dataset.test):
        message = f"cannot be {sample_count}: the test set has {len(dataset.test)} samples"
        raise ScenarioError("data.test_samples", f"{message}; lower it")
    indices = create_rng(seed, "test samples").choice(len(dataset.test), sample_count, replace=False)
    return replace(dataset, test=dataset.test.select_subset(np.sort(indices)))


def _resolve_poisoning_attacks(scenario: Scenario, dataset: Dataset) -> dict[str, Plugin]:
    """Return the plug-ins by key path, with labels as class indices. Each trigger must fit a sample."""
    class_index = ClassIndex(dataset.class_names)
    plugins = {
        attack.key: resolve_attack_labels(attack, class_index)
        for attack in scenario.attacks
        if not attack.is_protocol_attack
    }
    for attack in scenario.attacks:
        if attack.has_trigger:
            with wrap_plugin_errors(attack.key, attack.plugin):
                plugins[attack.key].instance.apply_trigger(dataset.test.get_batch(np.arange(1))[0])
    return plugins


def _select_traced_samples(trace: TraceConfig, shards: dict[int, Indices]) -> TracedSamples:
    node_id, sample_count = int(trace.node), trace.samples
    shard = shards[node_id]
    if 2 * sample_count >= len(shard):
        message = f"{sample_count} samples and their controls leave nothing of the node's {len(shard)}"
        raise ScenarioError("trace.samples", f"{message}; lower it")
    control_indices = shard[sample_count : 2 * sample_count]
    return TracedSamples(node_id, frozenset(trace.rounds), shard[:sample_count], control_indices)


def _read_weights_file(path: Path | None) -> bytes | None:
    try:
        return path.read_bytes() if path else None
    except OSError as error:
        raise ScenarioError("model.initial", f"cannot be read ({error})") from None
