import pytest
from pytest import approx
from scipy.stats import binom, hypergeom

from swarm.protocols.committee.planning.risk import compute_committee_risks
from swarm.scenario import ScenarioFile
from swarm.simulation import SimulationSetup


@pytest.fixture
def compute_risks(create_raw_config):
    def compute_risks(validators, election="random", **overrides):
        protocol = {"election": election, "validators": validators}
        raw_config = create_raw_config(protocol=protocol, **overrides)
        scenario = ScenarioFile.from_source(raw_config).resolve_single_scenario()
        return compute_committee_risks(scenario, SimulationSetup(scenario).protocol.chain_validator)

    return compute_risks


def create_silent_attacks(node_count):
    return [{"kind": "silent", "nodes": list(range(node_count))}]


@pytest.mark.parametrize(
    ("validators", "min_faulty", "faulty_count", "tabulated"),
    [
        (16, 6, 100, 3.0e-3),
        (16, 6, 300, 0.34),
        (31, 11, 100, 9.0e-5),
        (31, 11, 200, 0.031),
        (61, 21, 200, 4.6e-3),
        (100, 34, 100, 1.6e-12),
        (199, 67, 100, 6.4e-28),
        (30, 10, 300, 0.41),
    ],
)
def test_risk_with_equal_weights_is_hypergeometric(
    compute_risks, validators, min_faulty, faulty_count, tabulated
):
    (risk,) = compute_risks(validators, nodes=1000, rounds=100, attacks=create_silent_attacks(faulty_count))
    exact = hypergeom.sf(min_faulty - 1, 1000, faulty_count, validators)
    assert risk.round_probability == approx(exact, rel=1e-9, abs=0)
    assert risk.round_probability == approx(tabulated, rel=0.02, abs=0)
    assert risk.run_probability == approx(binom.sf(0, 100, exact), rel=1e-9, abs=0)


def test_risk_with_20_of_100_nodes_crashed_is_high_over_100_rounds(compute_risks):
    (risk,) = compute_risks(31, nodes=100, rounds=100, faults=[{"kind": "crash", "nodes": list(range(20))}])
    assert risk.run_probability == approx(0.69, abs=0.015)
    assert str(risk).startswith("crashed nodes can hold a third of a committee")


def test_risk_with_fewer_faulty_nodes_than_a_third_of_committee_is_zero(compute_risks):
    assert compute_risks(31, nodes=100, attacks=create_silent_attacks(10)) == []


def test_risk_combines_byzantine_and_crashed_nodes(compute_risks):
    (risk,) = compute_risks(4, attacks=create_silent_attacks(1), faults=[{"kind": "crash", "nodes": [3]}])
    assert (risk.group_name, risk.run_probability) == ("hostile and crashed nodes together", 1)


def test_risk_with_round_robin_election_is_one_or_zero(compute_risks):
    # Nodes 0 and 1 are both on the committee in rounds 1, 9 and 10.
    (risk,) = compute_risks(4, "round_robin", nodes=10, rounds=10, attacks=create_silent_attacks(2))
    assert (risk.round_probability, risk.run_probability) == (0.3, 1)
    assert compute_risks(4, "round_robin", nodes=10, attacks=[{"kind": "silent", "nodes": [0, 5]}]) == []


def test_risk_from_churn_is_binomial(compute_risks):
    (risk,) = compute_risks(7, nodes=20, faults=[{"kind": "churn", "mean_up": "4s", "mean_down": "1s"}])
    assert risk.round_probability == approx(binom.sf(2, 7, 0.2))


def test_risk_with_unequal_weights_is_estimated_by_sampling(compute_risks):
    (risk,) = compute_risks(1, lambda topology: [7, 1, 1, 1], attacks=create_silent_attacks(1))
    assert risk.round_probability == approx(0.7, abs=0.02)
