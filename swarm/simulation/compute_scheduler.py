"""Submits the nodes' compute requests to the backend. It deduplicates them, and prefetches likely ones."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from swarm.config.errors import ScenarioError
from swarm.protocols.base import AggregateRequest, BulkMessage, TrainRequest
from swarm.protocols.payloads import AggregateResult, Update
from swarm.protocols.plugin import ProtocolMonitor, RoundDecision
from swarm.simulation.setup import SimulationSetup

_MAX_JOBS_FOR_LONGEST_FIRST = 32


@dataclass
class _RoundCache:
    trainings: dict[tuple[int, str], Callable[[], Update]] = field(default_factory=dict)
    """By node ID and parent model hash."""
    aggregations: dict[tuple[str, str | None], AggregateResult] = field(default_factory=dict)
    """By updates digest, and by the key of the attack that forged the result, if any."""


class ComputeScheduler:
    def __init__(self, setup: SimulationSetup, monitor: ProtocolMonitor) -> None:
        self._setup, self._backend, self._monitor = setup, setup.backend, monitor
        self._caches: defaultdict[int, _RoundCache] = defaultdict(_RoundCache)

    def submit_training(self, node_id: int, request: TrainRequest) -> Callable[[], Update]:
        """Start the training, unless it has been started, and return a function that waits for its update."""
        trainings, key = self._caches[request.round].trainings, (node_id, request.parent.model)
        if key not in trainings:
            trainings[key] = self._backend.submit_training(node_id, request.round, request.parent)
        return trainings[key]

    def aggregate_updates(self, node_id: int, request: AggregateRequest) -> AggregateResult:
        """Return the result of `request`. A new, honest result starts the next round's training."""
        scenario, aggregations = self._setup.scenario, self._caches[request.round].aggregations
        attack = scenario.get_protocol_attack(node_id, request.round) if request.is_forged else None
        key = (request.updates_digest, attack.key if attack else None)
        if key not in aggregations:
            aggregations[key] = self._backend.aggregate_updates(
                request.round, request.parent, request.updates, attack
            )
            if not attack and request.round < scenario.rounds:
                self.prefetch_training(TrainRequest(request.round + 1, aggregations[key].checkpoint))
        return aggregations[key]

    def on_upload(self, source: int, message: BulkMessage) -> None:
        """Prefetch the predicted aggregation, so that workers train the next round during the uploads."""
        request = self._monitor.predict_aggregation(source, message)
        if request and not self._caches[request.round].aggregations:
            with suppress(ScenarioError):  # the error must end the run only if a node makes this request
                self.aggregate_updates(source, request)

    def prefetch_training(self, request: TrainRequest) -> None:
        """Submit `request` for all trainers of its round, so that workers train while this process simulates.

        A few jobs finish soonest if the longest start first. Many jobs are submitted in the order in which
        their results are needed, so that the first uploads are simulated in the meantime.
        """
        setup = self._setup
        trainers = setup.sampler.get_trainers(request.round)
        if len(trainers) > _MAX_JOBS_FOR_LONGEST_FIRST:
            submission_order = sorted(trainers, key=setup.training_us.__getitem__)
        else:
            submission_order = sorted(trainers, key=setup.sample_counts.__getitem__, reverse=True)
        for node_id in submission_order:
            self.submit_training(node_id, request)

    def close_round(self, round_number: int, decision: RoundDecision) -> tuple[AggregateResult, bool]:
        """Return the result that `decision` identifies, and whether it is forged. Evict obsolete results."""
        cache = self._caches[round_number]
        results_by_attack = {
            attack_key: result
            for (updates_digest, attack_key), result in cache.aggregations.items()
            if updates_digest == decision.updates_digest and result.outcome == decision.outcome
        }
        for obsolete_round in [cached_round for cached_round in self._caches if cached_round < round_number]:
            del self._caches[obsolete_round]
        cache.trainings.clear()  # the aggregations stay, for nodes that lag
        if None in results_by_attack:
            return results_by_attack[None], False
        return next(iter(results_by_attack.values())), True
