"""The backend of timing-only runs, whose models have a size and no content. It imports no torch."""

from collections.abc import Callable, Mapping

from swarm.learning.backends.base import (
    InferenceResult,
    Metrics,
    NodeMetrics,
    Observations,
    RoundParticipants,
)
from swarm.ledger.encoding import compute_digest
from swarm.protocols.payloads import AggregateResult, AggregationOutcome, Checkpoint, Update
from swarm.scenario.sections.attacks import ResolvedAttack
from swarm.scenario.sections.membership import ResolvedMembershipAttack


class TimingBackend:
    model_factory = None

    def __init__(self, size_bytes: int, initial_model_digest: str) -> None:
        self._size_bytes = size_bytes
        self.initial_checkpoint = Checkpoint(initial_model_digest, compute_digest([]), size_bytes)

    def describe_data(self) -> list[str]:
        return []

    def get_sample_count(self, node_id: int) -> int:
        return 0

    def submit_training(self, node_id: int, round_number: int, parent: Checkpoint) -> Callable[[], Update]:
        return lambda: Update(
            compute_digest([parent.model, round_number, node_id]), 0, None, self._size_bytes
        )

    def aggregate_updates(
        self,
        round_number: int,
        parent: Checkpoint,
        updates: Mapping[int, Update],
        attack: ResolvedAttack | None,
    ) -> AggregateResult:
        model_digest = compute_digest(
            [parent.model, [update.digest for update in updates.values()], bool(attack)]
        )
        return AggregateResult(
            Checkpoint(model_digest, parent.state, self._size_bytes),
            AggregationOutcome(model_digest, parent.state, tuple(updates)),
        )

    def submit_evaluation(
        self, checkpoint: Checkpoint, participants: RoundParticipants | None = None
    ) -> Callable[[], Metrics]:
        return Metrics

    def compute_node_metrics(self, checkpoint: Checkpoint) -> dict[int, NodeMetrics]:
        return {}

    def run_inference_attack(
        self, inference: ResolvedMembershipAttack, observations: Mapping[int, Observations]
    ) -> InferenceResult:
        return InferenceResult(inference.name, {}, [], [])

    def compute_epsilon(self, node_id: int, update_count: int) -> None:
        return None

    def serialize_model(self, checkpoint: Checkpoint) -> None:
        return None

    def close(self) -> None:
        return None
