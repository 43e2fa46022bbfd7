"""An attacker's view of a run. Implements `swarm.attacks.membership.Spy`."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from swarm.attacks.membership import ModelOutputs
from swarm.learning.backends.base import Observations, ObservedUpdate
from swarm.learning.backends.jobs import Arrays, RetrainJob
from swarm.learning.data.dataset import Indices
from swarm.learning.evaluation.evaluator import Evaluator
from swarm.learning.membership_inference.sampling import Trial
from swarm.learning.parameters import Vector
from swarm.protocols.payloads import Checkpoint
from swarm.scenario.sections.membership import ResolvedMembershipAttack
from swarm.seeding import create_rng


@dataclass(frozen=True)
class AttackerResources:
    """The computations that any node can run locally."""

    seed: int
    initial_checkpoint: Checkpoint
    evaluator: Evaluator
    submit_retraining: Callable[[RetrainJob, str], Callable[[], Arrays]]
    """Takes a job and the digest of its starting model, and returns a function that waits for the result."""


class _Model(NamedTuple):
    vector: Vector
    digest: str
    """Identifies `vector` in cache keys."""

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        return cls(checkpoint.content.vector, checkpoint.model)

    @classmethod
    def from_retraining(cls, result: Arrays) -> Self:
        return cls(result["weights"], hashlib.sha256(result["weights"].data).hexdigest())


class AttackerView:
    def __init__(
        self,
        attack: ResolvedMembershipAttack,
        trial: Trial,
        observations: Observations,
        resources: AttackerResources,
    ) -> None:
        self._config, self._observations, self._resources = attack.config, observations, resources
        self.victims, self.references = trial.victims, trial.references
        self.own_members, self.own_non_members = trial.own_members, trial.own_non_members
        self.has_non_member_queries = attack.includes_non_members
        self.non_members_per_member = self._config.non_members_per_member
        self.group_size = self._config.group_size
        self.random = create_rng(resources.seed, "spy", trial.attacker)

    def target(self, samples: Indices, victim: int = 0) -> ModelOutputs:
        if observed := self._get_victim_update(victim):
            return self._query_model(self._reconstruct_local_model(observed), samples)
        return self._query_model(_Model.from_checkpoint(self._observations.model), samples)

    def query_shadow_model(self, samples: Indices) -> ModelOutputs:
        # Without the victim's update, the target is the global model. A threshold fitted for updates would
        # then perform worse than that of an attacker that targets the global model.
        is_update_missing = self._config.target == "update" and not self._get_victim_update(0)
        if self._config.shadow_model == "global" or is_update_missing:
            return self._query_model(_Model.from_checkpoint(self._observations.model), samples)
        return self._query_model(self._own_model, samples)

    def query_base_model(self, samples: Indices, victim: int = 0) -> ModelOutputs:
        return self._query_model(self._get_base_model(victim), samples)

    def query_reference_models(
        self, training_sets: Sequence[Indices], samples: Indices
    ) -> list[ModelOutputs]:
        if not all(np.isin(sample_ids, self.own_members).all() for sample_ids in training_sets):
            raise ValueError("it can train only on its own members")
        initial_model = _Model.from_checkpoint(self._resources.initial_checkpoint)
        round_count = max(1, self._observations.training_count)
        pending_results = [self._submit_retraining(initial_model, ids, round_count) for ids in training_sets]
        return [self._query_model(_Model.from_retraining(wait()), samples) for wait in pending_results]

    @cached_property
    def _own_model(self) -> _Model:
        """The attacker's local model from the round of the target update, since confidence grows by round.

        An attacker that did not keep that model, or was not a trainer in that round, trains it now.
        """
        own_update, victim_update = self._observations.own_update, self._get_victim_update(0)
        if own_update and (not victim_update or victim_update.round_number == own_update.round_number):
            return self._reconstruct_local_model(own_update)
        return _Model.from_retraining(self._submit_retraining(self._get_base_model(0), self.own_members, 1)())

    def _get_victim_update(self, victim_index: int) -> ObservedUpdate | None:
        return self._observations.updates.get(self.victims[victim_index])

    def _get_base_model(self, victim_index: int) -> _Model:
        observed = self._get_victim_update(victim_index)
        return _Model.from_checkpoint(observed.parent if observed else self._observations.model)

    def _reconstruct_local_model(self, observed: ObservedUpdate) -> _Model:
        vector = self._resources.evaluator.reconstruct_local_model(observed.parent, observed.update)
        return _Model(vector, f"{observed.parent.model}+{observed.update.digest}")

    def _submit_retraining(
        self, model: _Model, sample_ids: Indices, round_count: int
    ) -> Callable[[], Arrays]:
        return self._resources.submit_retraining(
            RetrainJob(model.vector, sample_ids, round_count), model.digest
        )

    def _query_model(self, model: _Model, sample_ids: Indices) -> ModelOutputs:
        return self._resources.evaluator.submit_query(model.vector, model.digest, sample_ids)()
