"""Checks, before a run starts, that the model can train on the data as it is partitioned and labeled."""

from dataclasses import replace

import numpy as np
import torch

from swarm.config.errors import ScenarioError
from swarm.config.plugin_errors import wrap_plugin_errors
from swarm.config.tabular.categories import is_integer
from swarm.learning.context import TrainingContext
from swarm.learning.data.partition import fill_small_shards
from swarm.learning.determinism import deterministic_context
from swarm.learning.training.loop import train_model
from swarm.scenario import Scenario
from swarm.scenario.sections.data import ResolvedData

_MIN_BATCH_SIZE = 2


def ensure_trainable_batches(
    scenario: Scenario, data: ResolvedData, context: TrainingContext
) -> TrainingContext:
    """Return a context in which no batch is too small for the model's batch statistics.

    A Dirichlet shard of one sample gets another from the largest shard. Any other cause is an error.
    """
    min_batch_size = min(context.training.batch_size, *map(len, context.shards.values()))
    if min_batch_size >= _MIN_BATCH_SIZE or _can_train_on_one_sample(context):
        return context
    cause = "the model's BatchNorm layers cannot train on one sample"
    if context.training.batch_size < _MIN_BATCH_SIZE:
        raise ScenarioError("training.batch_size", f"cannot be 1: {cause}; raise it, or use GroupNorm")
    if data.config.partition == "dirichlet":
        shards = fill_small_shards(list(context.shards.values()), _MIN_BATCH_SIZE)
        context = replace(context, shards=dict(zip(context.shards, shards, strict=True)))
    for node_id, shard in context.shards.items():
        if len(shard) < _MIN_BATCH_SIZE:
            if context.traced and context.traced.node_id == node_id:
                key, hint = "trace.samples", "lower it"
            elif data.sites:
                key, hint = "data.site", "add samples to that site, or lower data.test or data.validation"
            elif data.config.samples_per_node:
                key, hint = "data.samples_per_node", "raise it"
            elif data.config.partition == "labels":
                key, hint = "data.classes", "give that node more classes"
            else:
                key, hint = "network.nodes", "lower it"
            message = f"node {scenario.topology.names[node_id]!r} has one training sample, and {cause}"
            raise ScenarioError(key, f"{message}; {hint}, or use GroupNorm")
    return context


def _can_train_on_one_sample(context: TrainingContext) -> bool:
    """BatchNorm can if it is frozen, or if every layer has several spatial positions to average over."""
    if not context.model.uses_batch_statistics:
        return True
    context_copy = replace(context)  # builds its own model instance, which training modifies
    training = context.training.model_copy(update={"local_epochs": 1})
    try:
        with deterministic_context(0), wrap_plugin_errors("model.kind", context.model_builder, (ValueError,)):
            train_model(
                context_copy.training_step, context.client_algorithm, context_copy.train_samples,
                np.arange(1), training,
            )  # fmt: skip
    except ValueError:
        return False
    return True


def count_outputs(context: TrainingContext) -> int:
    """Return the number of logits that the model computes for one sample."""
    if context.model_builder.is_builtin:
        return context.dataset.class_count
    with deterministic_context(0), torch.no_grad():
        context.model.module.eval()
        return context.model(context.probe_inputs.clone()).shape[1]


def validate_pretrained_outputs(context: TrainingContext) -> None:
    """Reject initial weights whose outputs may be indexed by label, where labels are not class indices."""
    class_names = context.dataset.class_names
    if not all(map(is_integer, class_names)):
        return
    labels = list(map(int, class_names))
    if min(labels) >= 0 and len(labels) <= max(labels) < (output_count := count_outputs(context)):
        index = next(index for index, label in enumerate(labels) if index != label)
        raise ScenarioError(
            "model.initial",
            f"the model has {output_count} outputs for {len(labels)} classes, and label {labels[index]} is "
            f"output {index}, not output {labels[index]}; "
            "make the model return one logit for each class, in the order of the labels",
        )
