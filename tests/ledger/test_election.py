from collections import Counter
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from swarm.ledger.election import Election, compute_quorum
from swarm.ledger.records import Genesis, Member


def create_election(weights, validator_count, seed=0, rule="weighted"):
    members = tuple(Member(node_id, "", weight) for node_id, weight in enumerate(weights))
    return Election(Genesis(1, seed, 1, members, validator_count, rule, "recompute", 1, (), "", ""))


@pytest.mark.parametrize(
    ("validator_count", "expected_quorum"),
    [(1, 1), (2, 2), (3, 3), (4, 3), (6, 5), (7, 5), (31, 21), (100, 67)],
)
def test_compute_quorum_exceeds_two_thirds(validator_count, expected_quorum):
    assert compute_quorum(validator_count) == expected_quorum


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=12).filter(any), st.integers(0, 99), st.integers(1, 99)
)
def test_get_committee_matches_reference_sampling_without_replacement(weights, seed, round_number):
    candidates = [node_id for node_id, weight in enumerate(weights) for _ in range(weight)]
    expected = []
    while candidates:
        digest = sha256(f"swarmscope/election/{seed}/{round_number}/{len(expected)}".encode()).hexdigest()
        expected.append(candidates[int(digest, 16) % len(candidates)])
        candidates = [node_id for node_id in candidates if node_id != expected[-1]]
    committee = create_election(weights, len(expected), seed).get_committee(round_number)
    assert list(committee) == expected
    assert sorted(committee) == [node_id for node_id, weight in enumerate(weights) if weight]


def test_get_committee_is_deterministic_and_differs_by_seed_and_round():
    def get_committee(seed, round_number):
        return create_election([1] * 50, 10, seed).get_committee(round_number)

    assert get_committee(1, 1) == get_committee(1, 1)
    assert len({get_committee(seed, round_number) for seed in (1, 2, 11) for round_number in (1, 2, 11)}) == 9


def test_get_committee_frequencies_are_proportional_to_weights():
    weights, round_count = [1, 2, 3, 4], 6000
    pair_counts = Counter(map(create_election(weights, 2).get_committee, range(1, round_count + 1)))
    probabilities = {
        (a, b): weights[a] / 10 * weights[b] / (10 - weights[a]) for a in range(4) for b in range(4) if a != b
    }
    expected_counts = [round_count * probability for probability in probabilities.values()]
    assert chisquare([pair_counts[pair] for pair in probabilities], expected_counts).pvalue > 0.01


def test_round_robin_election_starts_at_node_zero_and_advances_by_one():
    election = create_election([1] * 4, 3, rule="round_robin")
    assert [election.get_committee(round_number) for round_number in (1, 2, 3, 5)] == [
        (0, 1, 2),
        (1, 2, 3),
        (2, 3, 0),
        (0, 1, 2),
    ]
    assert [election.get_aggregator(3, attempt) for attempt in range(5)] == [2, 3, 0, 2, 3]
