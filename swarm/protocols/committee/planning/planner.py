"""Computes each round's plan: committee, trainers, broadcast tree and timeouts."""

from collections import defaultdict
from functools import lru_cache, partial

from swarm.ledger.election import Election
from swarm.network import DelayBounds
from swarm.protocols.committee.config import RoundPlan
from swarm.protocols.committee.planning.broadcast_tree import build_broadcast_tree
from swarm.protocols.committee.planning.timeouts import TimeoutCalculator
from swarm.protocols.plugin import ProtocolEnvironment


class RoundPlanner:
    def __init__(self, environment: ProtocolEnvironment, election: Election) -> None:
        self._election, self._sampler = election, environment.sampler
        self._bounds = DelayBounds(environment.scenario.topology)
        self._timeout_calculator = TimeoutCalculator(environment, self._bounds)
        self._get_plan_and_duration = lru_cache(maxsize=128)(self._compute_plan_and_duration)

    def get_plan(self, round_number: int) -> RoundPlan:
        return self._get_plan_and_duration(round_number)[0]

    def get_attempt_duration_us(self, round_number: int) -> int:
        """Return the worst-case duration of one attempt, even if `attempt_timeout` is shorter."""
        return self._get_plan_and_duration(round_number)[1]

    def _compute_plan_and_duration(self, round_number: int) -> tuple[RoundPlan, int]:
        committee = self._election.get_committee(round_number)
        trainers = self._sampler.get_trainers(round_number)
        sources: dict[int, int] = {}
        hop_count = 0  # every node derives the first model from the seed
        if round_number > 1:
            roots = self._election.get_committee(round_number - 1)
            sources, depth = build_broadcast_tree(
                roots, list(dict.fromkeys(committee + trainers)), self._bounds
            )
            hop_count = depth + 1  # a slow validator can receive a certificate before it has the model
        dependents = defaultdict(list)
        for node_id, source in sources.items():
            dependents[source].append(node_id)
        derived = self._timeout_calculator.derive_timeouts(trainers, committee, hop_count)
        timeouts = self._timeout_calculator.apply_attempt_timeout(derived)
        get_reserves = partial(self._sampler.get_reserves, round_number)
        plan = RoundPlan(round_number, committee, trainers, get_reserves, sources, dict(dependents), timeouts)
        return plan, max(derived.attempt_us, timeouts.attempt_us, derived.reserve_us) + 2 * derived.vote_us
