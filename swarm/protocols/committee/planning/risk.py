"""The probability that faulty nodes make up at least a third of a committee."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from swarm.ledger.validation import ChainValidator
from swarm.scenario import Scenario
from swarm.scenario.sections.faults import ChurnConfig, CrashConfig

MIN_NOTABLE_PROBABILITY = 0.001
_SAMPLED_COMMITTEE_COUNT = 5000


@dataclass(frozen=True)
class CommitteeRisk:
    group_name: str
    consequence: str
    round_probability: float
    run_probability: float

    def __str__(self) -> str:
        return (
            f"{self.group_name} can hold a third of a committee, {self.consequence}: a chance of "
            f"{self.round_probability:.3g} in a round and {self.run_probability:.3g} over the run"
        )


def compute_committee_risks(scenario: Scenario, chain_validator: ChainValidator) -> list[CommitteeRisk]:
    """Return the nonzero risks over all seeds, assuming that each fault and attack lasts the whole run."""
    byzantine = scenario.byzantine_nodes
    crashed = {
        int(node_id)
        for fault in scenario.faults
        if isinstance(fault, CrashConfig) and fault.nodes != "aggregator"
        for node_id in fault.nodes
    }
    groups: list[tuple[str, str, Collection[int], float]] = [
        ("hostile nodes", "which can stall or fork it", byzantine, 1),
        ("crashed nodes", "which stalls it until they recover", crashed, 1),
    ]
    if crashed - byzantine and byzantine - crashed:
        groups.append(("hostile and crashed nodes together", "which can stall it", crashed | byzantine, 1))
    for churn in (fault for fault in scenario.faults if isinstance(fault, ChurnConfig)):
        churning = set(map(int, churn.nodes or scenario.topology.members))
        down_probability = churn.mean_down / (churn.mean_up + churn.mean_down)
        groups.append(("nodes that churn has down", "which delays it", churning, down_probability))
    risks = []
    for group_name, consequence, node_ids, fault_probability in groups:
        if node_ids:
            per_round, per_run = _compute_quorum_loss_probabilities(
                chain_validator, node_ids, fault_probability
            )
            if per_round:
                risks.append(CommitteeRisk(group_name, consequence, per_round, per_run))
    return risks


def _compute_quorum_loss_probabilities(
    chain_validator: ChainValidator, node_ids: Collection[int], fault_probability: float
) -> tuple[float, float]:
    """Return the probabilities that the non-faulty validators are no quorum in a given round, and in any.

    Each of `node_ids` is faulty with `fault_probability`, independently.
    """
    genesis = chain_validator.genesis
    committee_size = genesis.validators
    min_faulty = committee_size - chain_validator.quorum + 1

    def compute_binomial_tail(seat_count: int) -> float:
        """Return the probability of at least `min_faulty` faults, if `node_ids` have `seat_count` seats."""
        return sum(
            math.comb(seat_count, faulty_count)
            * fault_probability**faulty_count
            * (1 - fault_probability) ** (seat_count - faulty_count)
            for faulty_count in range(min_faulty, seat_count + 1)
        )

    def count_rounds_by_seats(round_count: int) -> Counter[int]:
        committees = map(chain_validator.election.get_committee, range(1, round_count + 1))
        return Counter(sum(member in node_ids for member in committee) for committee in committees)

    def compute_mean_tail(histogram: Counter[int]) -> float:
        return (
            sum(count * compute_binomial_tail(seats) for seats, count in histogram.items())
            / histogram.total()
        )

    if genesis.election == "round_robin":  # deterministic, so the rounds are not independent samples
        period = min(genesis.rounds, len(genesis.members))
        histogram = count_rounds_by_seats(period)
        safe_probability = math.prod(
            (1 - compute_binomial_tail(seats)) ** (count * genesis.rounds / period)
            for seats, count in histogram.items()
        )
        return compute_mean_tail(histogram), 1 - safe_probability
    eligible = [member for member in genesis.members if member.weight]
    if len({member.weight for member in eligible}) == 1:  # the seat count is hypergeometric
        group_size = sum(member.node in node_ids for member in eligible)
        per_round = sum(
            math.comb(group_size, seats)
            * math.comb(len(eligible) - group_size, committee_size - seats)
            / math.comb(len(eligible), committee_size)
            * compute_binomial_tail(seats)
            for seats in range(min_faulty, committee_size + 1)
        )
    else:
        per_round = compute_mean_tail(count_rounds_by_seats(_SAMPLED_COMMITTEE_COUNT))
    return (1.0, 1.0) if per_round >= 1 else (per_round, -math.expm1(genesis.rounds * math.log1p(-per_round)))
