"""The backend that trains real models: it turns the simulation's requests into jobs for an executor."""

import functools
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from swarm.learning.aggregation.model_access import ModelAccess
from swarm.learning.aggregation.pipeline import Aggregator
from swarm.learning.backends.base import (
    InferenceResult,
    Metrics,
    NodeMetrics,
    Observations,
    RoundParticipants,
)
from swarm.learning.backends.cache import ResultCache
from swarm.learning.backends.cache_keys import CacheKeys
from swarm.learning.backends.executor import ProcessExecutor
from swarm.learning.backends.jobs import Arrays, JobExecutor, RetrainJob, TrainJob
from swarm.learning.backends.node_view import AttackSpec
from swarm.learning.context import TrainingContext
from swarm.learning.evaluation.counterfactual import CounterfactualRun
from swarm.learning.evaluation.evaluator import Evaluator
from swarm.learning.membership_inference.runner import run_attack
from swarm.learning.membership_inference.sampling import draw_trials
from swarm.learning.membership_inference.view import AttackerResources
from swarm.learning.parameters import Vector
from swarm.learning.setup import describe_data
from swarm.learning.training.private import compute_epsilon
from swarm.protocols.payloads import AggregateResult, Checkpoint, Update
from swarm.scenario import Scenario
from swarm.scenario.sections.attacks import ResolvedAttack
from swarm.scenario.sections.membership import ResolvedMembershipAttack


@dataclass(frozen=True, eq=False)
class _TrainedUpdate(Update):
    trigger_patterns: dict[str, Vector] = field(default_factory=dict)
    """By attack key, the learned trigger that it was trained with, if any."""


class TorchBackend:
    """Implements `Backend`."""

    def __init__(
        self, scenario: Scenario, context: TrainingContext, get_trainers: Callable[[int], Sequence[int]],
        worker_count: int | None, cache: ResultCache | None,
    ) -> None:  # fmt: skip
        """`get_trainers` returns the node IDs that are scheduled to train in a given round."""
        self._scenario, self._context, self._get_trainers = scenario, context, get_trainers
        self.model_factory = context.model_factory
        self._cache_keys = CacheKeys(context) if cache else None
        jobs_per_round = scenario.training.trainers_per_round + 1
        self._executor: JobExecutor = ProcessExecutor(
            context, worker_count, scenario.rounds, jobs_per_round, cache
        )
        self._node_weights = _get_node_weights(context)
        self._aggregator = Aggregator(scenario, context, self._node_weights, self._create_model_access)
        self._evaluator = Evaluator(scenario, context, self._executor, self._cache_keys)
        self._update_bytes = scenario.model.config.size or context.codec.get_size_bytes(
            context.parameter_layout
        )
        self.initial_checkpoint = self._aggregator.initial_checkpoint
        self._counterfactual = None
        if scenario.twin:
            submit_honest_training = functools.partial(self._submit_train_job, attack=None)
            self._counterfactual = CounterfactualRun(
                scenario, self._aggregator, context.parameter_layout.parameter_count, submit_honest_training
            )

    def describe_data(self) -> list[str]:
        return describe_data(self._context)

    def get_sample_count(self, node_id: int) -> int:
        return len(self._context.shards[node_id])

    def submit_training(self, node_id: int, round_number: int, parent: Checkpoint) -> Callable[[], Update]:
        attack = self._create_attack_spec(node_id, round_number)
        return self._submit_train_job(node_id, round_number, parent, attack)

    def aggregate_updates(
        self,
        round_number: int,
        parent: Checkpoint,
        updates: Mapping[int, Update],
        attack: ResolvedAttack | None,
    ) -> AggregateResult:
        previous_hit_count = self._executor.cache_hit_count
        result = self._aggregator.aggregate_updates(round_number, parent, updates, attack)
        if self._executor.cache_hit_count > previous_hit_count:  # the time would be that of reading a file
            result = replace(result, defense_seconds=None)
        trigger_patterns: dict[str, Vector] = {}
        for update in updates.values():
            if isinstance(update, _TrainedUpdate):
                trigger_patterns |= update.trigger_patterns
        content = replace(result.checkpoint.content, trigger_patterns=trigger_patterns)
        return replace(result, checkpoint=replace(result.checkpoint, content=content))

    def submit_evaluation(
        self, checkpoint: Checkpoint, participants: RoundParticipants | None = None
    ) -> Callable[[], Metrics]:
        wait_for_metrics = functools.cache(self._evaluator.submit_evaluation(checkpoint))
        if not (self._counterfactual and participants):
            return wait_for_metrics
        self._counterfactual.advance_round(participants, checkpoint)
        divergence = self._counterfactual.compute_divergence(checkpoint)
        if self._counterfactual.checkpoint.model == checkpoint.model:
            return lambda: replace(
                wait_for_metrics(),
                divergence=divergence,
                attack_free_success=wait_for_metrics().attack_success,
            )
        wait_for_success = self._evaluator.submit_attack_evaluation(self._counterfactual.checkpoint)
        return lambda: replace(
            wait_for_metrics(), divergence=divergence, attack_free_success=wait_for_success()
        )

    def compute_node_metrics(self, checkpoint: Checkpoint) -> dict[int, NodeMetrics]:
        return self._evaluator.compute_node_metrics(checkpoint)

    def run_inference_attack(
        self, inference: ResolvedMembershipAttack, observations: Mapping[int, Observations]
    ) -> InferenceResult:
        resources = AttackerResources(
            self._scenario.seed, self.initial_checkpoint, self._evaluator, self._submit_retrain_job
        )
        trials = draw_trials(self._scenario, inference, self._context)
        return run_attack(inference, trials, observations, self._context, resources)

    def compute_epsilon(self, node_id: int, update_count: int) -> float | None:
        """Poisoning nodes train without noise. A traced node's shard has two sizes; the larger ε counts."""
        scenario, context, privacy = self._scenario, self._context, self._scenario.privacy
        if not privacy or any(
            attack.is_poisoning and node_id in attack.rounds_by_node for attack in scenario.attacks
        ):
            return None
        traced_rounds = context.traced.rounds if context.traced else ()
        shard_sizes = {len(context.get_shard(node_id, round_number)) for round_number in traced_rounds}
        shard_sizes.add(self.get_sample_count(node_id))
        epsilons = [compute_epsilon(privacy, scenario.training, size, update_count) for size in shard_sizes]
        return None if None in epsilons else max(filter(None, epsilons), default=0.0)

    def serialize_model(self, checkpoint: Checkpoint) -> bytes:
        return self._aggregator.serialize_model(torch.from_numpy(checkpoint.content.vector))

    def close(self) -> None:
        self._executor.close()

    def _submit_train_job(
        self, node_id: int, round_number: int, parent: Checkpoint, attack: AttackSpec | None
    ) -> Callable[[], Update]:
        job = TrainJob(parent.content.vector, node_id, round_number, attack)
        key = self._cache_keys.compute_training_key(job, parent.model) if self._cache_keys else None
        wait_for_arrays = self._executor.submit_job(job, key)

        def wait_for_update() -> Update:
            arrays = wait_for_arrays()
            score, loss = (float(value) if math.isfinite(value) else None for value in arrays["report"])
            has_trigger = "trigger_pattern" in arrays
            trigger_patterns = {attack.key: arrays["trigger_pattern"]} if attack and has_trigger else {}
            return _TrainedUpdate(
                arrays["digest"].tobytes().hex(), self.get_sample_count(node_id), score, self._update_bytes,
                arrays["payload"], loss, trigger_patterns,
            )  # fmt: skip

        return wait_for_update

    def _submit_retrain_job(self, job: RetrainJob, parent_digest: str) -> Callable[[], Arrays]:
        key = self._cache_keys.compute_retraining_key(job, parent_digest) if self._cache_keys else None
        return self._executor.submit_job(job, key)

    def _create_attack_spec(self, node_id: int, round_number: int) -> AttackSpec | None:
        scenario, weights = self._scenario, self._node_weights
        if not (attack := scenario.get_poisoning_attack(node_id, round_number)):
            return None
        trainers = sorted({*self._get_trainers(round_number), node_id})
        weight_fraction = weights[node_id] / sum(weights[trainer] for trainer in trainers)
        colluders, knows_honest_updates = (
            tuple(attack.rounds_by_node),
            attack.config.knows == "honest_updates",
        )
        honest_trainers = [
            trainer
            for trainer in trainers
            if knows_honest_updates and not scenario.get_poisoning_attack(trainer, round_number)
        ]
        known_nodes = honest_trainers if len(honest_trainers) > 1 else sorted({*honest_trainers, *colluders})
        return AttackSpec(
            key=attack.key,
            active_colluders=tuple(
                trainer for trainer in trainers if attack.is_active(trainer, round_number)
            ),
            replacement_scale=1 / (weight_fraction * scenario.training.global_learning_rate),
            colluders=colluders,
            known_nodes=tuple(known_nodes),
            knows_honest_updates=knows_honest_updates,
            forges_score=attack.config.forge_score,
        )

    def _create_model_access(self, parent: Vector) -> ModelAccess:
        return ModelAccess(self._context, parent, self._predict_validation_classes)

    def _predict_validation_classes(self, vector: Vector) -> Any:
        model_digest = hashlib.sha256(vector.data).hexdigest() if self._cache_keys else ""
        return self._evaluator.submit_prediction(vector, model_digest, "validation")()["classes"]


def _get_node_weights(context: TrainingContext) -> dict[int, float]:
    """Return, by node ID, the unnormalized weight of its update in a mean."""
    weights = context.training.weights
    if isinstance(weights, list):
        return dict(zip(context.shards, weights, strict=True))
    return {
        node_id: float(len(shard)) if weights == "samples" else 1.0
        for node_id, shard in context.shards.items()
    }
