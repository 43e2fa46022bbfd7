"""An attacker observes only the models and updates that the network delivered to it."""

import numpy as np
import pytest

from swarm.attacks.membership import Guess
from swarm.results.writer import RunWriter
from swarm.simulation import Simulation, SimulationSetup

# Round 1's committee is 0, 1, 2, and round 2's is 1, 2, 3. The first of each aggregates.
SCENARIO = {
    "rounds": 2,
    "data": {"samples_per_node": 40},
    "network": {"nodes": 7},
    "protocol": {"election": "round_robin", "validators": 3},
}
VICTIMS = [5, 6]


@pytest.fixture
def collect_observations(read_scenario, create_attack, tmp_path):
    def collect_observations(overrides=(), **keys):
        attack = create_attack(nodes=[0, 1, 2, 3, 4], victims=VICTIMS, **{"target": "update"} | keys)
        scenario = read_scenario(SCENARIO, {"attacks": [attack], **dict(overrides)})
        setup, observations_by_node = SimulationSetup(scenario, 1, False), {}
        setup.backend.run_inference_attack = lambda attack, observations: observations_by_node.update(
            observations
        )
        with RunWriter(tmp_path, setup, None) as writer:
            assert Simulation(setup, writer).run().stall_reason is None
        return observations_by_node

    return collect_observations


def get_observed_rounds(observations_by_node):
    """Return the round of the victims' updates, for each node that observed any."""
    rounds = {}
    for node_id, observations in observations_by_node.items():
        assert sorted(observations.updates) in ([], VICTIMS)
        if observations.updates:
            (rounds[node_id],) = {update.round_number for update in observations.updates.values()}
    return rounds


@pytest.mark.parametrize(
    ("verify", "role", "expected"),
    [
        ("recompute", None, {0: 1, 1: 2, 2: 2, 3: 2}),
        ("recompute", "validator", {1: 1, 2: 2, 3: 2}),
        ("recompute", "aggregator", {0: 1, 1: 2}),
        ("signatures", None, {0: 1, 1: 2}),
        ("signatures", "validator", {}),
        ("signatures", "aggregator", {0: 1, 1: 2}),
    ],
)
def test_updates_reach_only_the_roles_that_need_them(collect_observations, verify, role, expected):
    keys = {"seen_as": role} if role else {}
    assert get_observed_rounds(collect_observations({"protocol.verify": verify}, **keys)) == expected


@pytest.mark.parametrize("verify", ["recompute", "signatures"])
def test_node_outside_every_committee_observes_no_other_update(run_scenario, create_attack, verify):
    attacks = [create_attack("source", nodes=list(range(10)), victims=list(range(10)), samples=4)]
    overrides = {"network.nodes": 10, "protocol.election": "random", "protocol.verify": verify}
    result = run_scenario(SCENARIO, overrides | {"attacks": attacks})
    was_in_committee = result.nodes["validated" if verify == "recompute" else "aggregated"] > 0
    assert 0 < was_in_committee.sum() < 10
    assert list(result.nodes.updates_received > 0) == list(was_in_committee)
    expected_fractions = [1 if value else 0.1 for value in was_in_committee]  # 0.1 is its own update
    assert list(result.membership.victims_seen) == expected_fractions


def test_successor_aggregator_observes_the_updates_that_it_requested(collect_observations):
    overrides = {"protocol.verify": "signatures", "protocol.validators": 4, "rounds": 1}
    observations_by_node = collect_observations(
        overrides | {"faults": [{"kind": "crash", "nodes": [0], "at": "0s"}]}, seen_as="aggregator"
    )
    assert get_observed_rounds(observations_by_node) == {1: 1}


def test_final_model_reaches_only_its_committee(collect_observations):
    assert [observations.model_round for observations in collect_observations().values()] == [1, 2, 2, 2, 1]


def test_observations_after_at_round_are_dropped(collect_observations):
    observations_by_node = collect_observations(at_round=1)
    assert get_observed_rounds(observations_by_node) == {0: 1, 1: 1, 2: 1}
    assert {
        (observations.model_round, observations.own_update.round_number, observations.training_count)
        for observations in observations_by_node.values()
    } == {(1, 1, 1)}


def test_attack_on_the_global_model_observes_no_update(collect_observations):
    assert get_observed_rounds(collect_observations(target="global")) == {}


def test_attacker_without_an_observed_update_equals_an_attacker_on_the_global_model(
    run_scenario, create_attack
):
    attacks = [
        create_attack("confidence", name="global", nodes=[4], shadow_model="global"),
        create_attack("confidence", name="update", nodes=[4], target="update"),
    ]
    metrics = run_scenario(SCENARIO, {"attacks": attacks}).summary["membership"]
    assert metrics["update"] == metrics["global"]


def test_shadow_model_is_from_the_round_of_the_observed_update(run_scenario, create_attack):
    """Node 0 is in the committee only in round 1, and by round 4 every model is far more confident."""
    losses = []

    def record_losses(spy, queries):
        losses.append(
            [spy.query_shadow_model(spy.own_members).loss.mean(), np.median(spy.target(queries).loss)]
        )
        return Guess.whether(np.zeros(len(queries)), 0)

    early, late = (
        create_attack(record_losses, name=name, nodes=[0], victims=[5]) for name in ("early", "late")
    )
    run_scenario(
        SCENARIO, {"rounds": 4, "training.local_epochs": 5, "attacks": [early | {"target": "update"}, late]}
    )
    (early_shadow_loss, early_target_loss), (late_shadow_loss, _) = losses
    assert abs(early_shadow_loss - early_target_loss) < abs(early_shadow_loss - late_shadow_loss)


def test_reference_models_train_only_on_the_attackers_own_samples(run_scenario, create_attack):
    def train_on_queries(spy, queries):
        spy.query_reference_models([queries], queries)

    with pytest.raises(ValueError, match="only on its own members"):
        run_scenario(SCENARIO, {"attacks": [create_attack(train_on_queries)]})
