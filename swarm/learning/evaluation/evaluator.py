"""Evaluates models on the test and validation splits. No node sees the test metrics.

Each `submit_` method starts jobs, and returns a function that waits for the result.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from swarm.attacks.membership import ModelOutputs
from swarm.learning.backends.base import Metrics, NodeMetrics
from swarm.learning.backends.cache_keys import CacheKeys
from swarm.learning.backends.device import CPU
from swarm.learning.backends.jobs import Arrays, JobExecutor, PredictJob, QueryJob, Split
from swarm.learning.context import TrainingContext
from swarm.learning.data.dataset import Indices
from swarm.learning.parameters import Vector
from swarm.learning.training.loop import split_indices
from swarm.protocols.payloads import Checkpoint, Update
from swarm.scenario import Scenario

_SAMPLES_PER_CPU_JOB, _SAMPLES_PER_GPU_JOB = 2500, 100_000


class NonFiniteOutputError(ArithmeticError):
    """A model's logits contain NaN or infinity."""


class Evaluator:
    def __init__(
        self,
        scenario: Scenario,
        context: TrainingContext,
        executor: JobExecutor,
        cache_keys: CacheKeys | None,
    ) -> None:
        self._scenario, self._context = scenario, context
        self._executor, self._cache_keys = executor, cache_keys
        self._trigger_patterns: dict[str, Vector] = {}
        self._samples_per_job = _SAMPLES_PER_CPU_JOB if context.device == CPU else _SAMPLES_PER_GPU_JOB
        self._baseline_metrics = context.task.compute_baseline_metrics(context.dataset.test.labels)

    def submit_evaluation(self, checkpoint: Checkpoint) -> Callable[[], Metrics]:
        """Call this for the committed checkpoints in order: a learned trigger applies until it is replaced.

        A checkpoint cannot inherit the trigger from its parent, because competing proposals may have the
        same model and differ in a rejected update.
        """
        self._trigger_patterns |= checkpoint.content.trigger_patterns
        context, vector = self._context, checkpoint.content.vector
        wait_for_predictions = self.submit_prediction(vector, checkpoint.model, "test")
        wait_for_attack_success = self.submit_attack_evaluation(checkpoint)
        trace_queries = {}
        if traced := context.traced:
            trace_queries = {
                "trace_entropy": self.submit_query(vector, checkpoint.model, traced.sample_indices),
                "trace_control_entropy": self.submit_query(vector, checkpoint.model, traced.control_indices),
            }
        return lambda: Metrics(
            **context.task.compute_metrics(context.dataset.test.labels, wait_for_predictions()),
            **self._baseline_metrics,
            attack_success=wait_for_attack_success(),
            **{name: _compute_mean_entropy(query) for name, query in trace_queries.items()},
        )

    def submit_attack_evaluation(self, checkpoint: Checkpoint) -> Callable[[], float | None]:
        """The result is the highest success rate of the triggers as last committed, or None without any."""
        vector, labels = checkpoint.content.vector, self._context.dataset.test.labels
        pending_predictions = [
            (target, self.submit_prediction(vector, checkpoint.model, "test", attack.key))
            for attack in self._scenario.attacks
            if attack.has_trigger
            and (labels != (target := self._context.attacks[attack.key].instance.target_label)).any()
        ]
        return lambda: max(
            (
                float(np.mean(wait_for_predictions()["classes"][labels != target] == target))
                for target, wait_for_predictions in pending_predictions
            ),
            default=None,
        )

    def compute_node_metrics(self, checkpoint: Checkpoint) -> dict[int, NodeMetrics]:
        """Return metrics by node ID: on each node's test set if there is one, and otherwise estimated."""
        context, labels = self._context, self._context.dataset.test.labels
        predictions = self.submit_prediction(checkpoint.content.vector, checkpoint.model, "test")()
        if context.node_test_indices:
            return {
                node_id: NodeMetrics(
                    len(indices),
                    **context.task.compute_metrics(labels[indices], _select_rows(predictions, indices)),
                )
                for node_id, indices in context.node_test_indices.items()
            }
        shard_labels = {
            node_id: context.dataset.train.labels[shard] for node_id, shard in context.shards.items()
        }
        estimates = context.task.estimate_shard_metrics(labels, predictions, shard_labels)
        return {node_id: NodeMetrics(**metrics) for node_id, metrics in estimates.items()}

    def submit_prediction(
        self, vector: Vector, model_digest: str, split: Split, attack_key: str | None = None
    ) -> Callable[[], Arrays]:
        """The result is the task's predictions for `split`, under the trigger of `attack_key` if given."""
        context, keys = self._context, self._cache_keys
        sample_count = len(context.validation_indices if split == "validation" else context.dataset.test)
        trigger_pattern = self._trigger_patterns.get(attack_key) if attack_key else None
        jobs = [
            PredictJob(vector, split, start, stop, attack_key, trigger_pattern)
            for start, stop in pairwise([*range(0, sample_count, self._samples_per_job), sample_count])
        ]
        pending_results = [
            self._executor.submit_job(job, keys.compute_prediction_key(job, model_digest) if keys else None)
            for job in jobs
        ]
        return lambda: _concatenate_results(pending_results)

    def submit_query(self, vector: Vector, model_digest: str, indices: Indices) -> Callable[[], ModelOutputs]:
        """`indices` run through the training set, then the test set. May raise `NonFiniteOutputError`."""
        keys = self._cache_keys
        jobs = [
            QueryJob(vector, job_indices) for job_indices in split_indices(indices, self._samples_per_job)
        ]
        pending_results = [
            self._executor.submit_job(job, keys.compute_query_key(job, model_digest) if keys else None)
            for job in jobs
        ]

        def wait_for_outputs() -> ModelOutputs:
            logits = _concatenate_results(pending_results)["logits"]
            if not np.isfinite(logits).all():
                raise NonFiniteOutputError
            return ModelOutputs(_compute_log_softmax(logits), self._context.dataset.labels[indices])

        return wait_for_outputs

    def reconstruct_local_model(self, parent: Checkpoint, update: Update) -> Vector:
        """Return the vector of the model that a node had trained from `parent` when it sent `update`."""
        return self._context.apply_update(parent.content.vector, update.content)


def _compute_log_softmax(logits: Vector) -> Any:
    """`log1p` keeps the top class's value precise where its probability would round to 1."""
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log1p(np.exp(np.sort(shifted, axis=1)[:, :-1]).sum(axis=1, keepdims=True))


def _compute_mean_entropy(wait_for_outputs: Callable[[], ModelOutputs]) -> float | None:
    try:
        return float(wait_for_outputs().entropy.mean())
    except NonFiniteOutputError:
        return None


def _concatenate_results(pending_results: Sequence[Callable[[], Arrays]]) -> Arrays:
    results = [wait_for_result() for wait_for_result in pending_results]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def _select_rows(arrays: Arrays, indices: Indices) -> Arrays:
    return {name: array[indices] for name, array in arrays.items()}
