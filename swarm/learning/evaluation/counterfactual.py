"""The model that a run would have had if its attackers had been honest: the scenario's `twin`.

Each round's participants train again from the counterfactual model, with the same seeds, and the same
defenses aggregate their updates. The distance between the two models is therefore due to the attack alone:
DeMAC's propagation error.
"""

from collections.abc import Callable

import numpy as np

from swarm.learning.aggregation.pipeline import Aggregator
from swarm.learning.backends.base import RoundParticipants
from swarm.protocols.payloads import Checkpoint, Update
from swarm.scenario import Scenario


class CounterfactualRun:
    def __init__(
        self, scenario: Scenario, aggregator: Aggregator, parameter_count: int,
        submit_honest_training: Callable[[int, int, Checkpoint], Callable[[], Update]],
    ) -> None:  # fmt: skip
        self._first_attack_round = min(
            (
                attack.first_round
                for attack in scenario.attacks
                if attack.is_poisoning or attack.is_protocol_attack
            ),
            default=np.inf,
        )
        self._aggregator, self._submit_honest_training = aggregator, submit_honest_training
        self._parameter_count = parameter_count
        self.checkpoint = aggregator.initial_checkpoint

    def advance_round(self, participants: RoundParticipants, actual: Checkpoint) -> None:
        """Set `checkpoint` to the counterfactual of `actual`, which `participants` produced."""
        round_number, parent = participants.round_number, self.checkpoint
        if round_number < self._first_attack_round:
            self.checkpoint = actual
            return
        pending_updates = {
            node_id: self._submit_honest_training(node_id, round_number, parent)
            for node_id in participants.node_ids
        }
        updates = {node_id: wait_for_update() for node_id, wait_for_update in pending_updates.items()}
        self.checkpoint = self._aggregator.aggregate_updates(round_number, parent, updates, None).checkpoint

    def compute_divergence(self, actual: Checkpoint) -> float | None:
        """Return the Euclidean distance to the parameters of `actual`, or None if either has overflowed."""
        if self.checkpoint.model == actual.model:
            return 0.0
        counterfactual_parameters, actual_parameters = (
            checkpoint.content.vector[: self._parameter_count] for checkpoint in (self.checkpoint, actual)
        )
        distance = float(np.linalg.norm(counterfactual_parameters.astype(np.float64) - actual_parameters))
        return distance if np.isfinite(distance) else None
