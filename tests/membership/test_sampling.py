"""The samples that evaluate an attack, and those that it may fit on."""

import numpy as np
import pytest

from swarm.attacks.membership import Guess
from swarm.learning.membership_inference.sampling import draw_trials
from swarm.learning.setup import create_training_context


def predict_constant(spy, queries):
    """A user's method: only such a method gets both references and its own samples."""
    return Guess.whether(np.zeros(len(queries)), 0)


def keep_updates(updates):
    return updates


PARTITIONS = {
    "iid": {},
    "dirichlet": {"data.partition": "dirichlet"},
    "labels": {"data.partition": "labels", "data.classes": 4},
    "node tests": {"data.node_test": 0.3},
    "fewer tests": {"data.node_test": 0.3, "data.test_samples": 300},
    "trace": {"trace": {"node": 0, "rounds": [1], "samples": 30}},
}
ATTACKS = {
    "one victim at a time": {"method": "shadow"},
    "other nodes": {"method": "shadow", "non_members": "others"},
    "groups": {"method": "differential_1", "references": 30, "group_size": 7},
    "source": {"method": "source"},
    "user method": {"method": predict_constant, "references": 30},
}


@pytest.fixture
def draw_scenario_trials(read_scenario, noisy_scenario, create_attack):
    def draw_scenario_trials(overrides=(), **keys):
        scenario = read_scenario(
            noisy_scenario, {"network.nodes": 4, "attacks": [create_attack(**keys)], **dict(overrides)}
        )
        context = create_training_context(scenario, scenario.data, scenario.model.builder)
        return context, draw_trials(scenario, scenario.membership_attacks[0], context)

    return draw_scenario_trials


def serialize_samples(context, *id_sets):
    """Return the samples' bytes, so that an indexing error cannot hide an overlap."""
    inputs = np.concatenate([context.dataset.train.inputs, context.dataset.test.inputs])
    return [row.tobytes() for sample_ids in id_sets for row in inputs[sample_ids]]


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize("partition", PARTITIONS)
def test_trial_sample_sets_are_disjoint_and_have_the_right_owners(draw_scenario_trials, partition, attack):
    context, trials = draw_scenario_trials(PARTITIONS[partition], victims=[0, 1], **ATTACKS[attack])
    shards = {node: set(serialize_samples(context, context.get_shard(node, 1))) for node in range(4)}
    all_members = set().union(*shards.values())
    for trial in trials:
        own_samples = trial.own_members, trial.own_non_members
        used_samples = serialize_samples(
            context, *trial.members, *trial.controls, trial.non_members, *trial.references, *own_samples
        )
        assert len(used_samples) == len(set(used_samples))
        for victim_index, victim in enumerate(trial.victims):
            references = trial.references[victim_index : victim_index + 1]
            assert set(serialize_samples(context, trial.members[victim_index], *references)) <= shards[victim]
        assert set(serialize_samples(context, trial.own_members)) <= shards[2]
        assert all_members.isdisjoint(
            serialize_samples(context, *trial.controls, trial.own_non_members, *trial.references[-1:])
        )
        owners = {
            node
            for node in shards
            if not shards[node].isdisjoint(serialize_samples(context, trial.non_members))
        }
        assert owners == ({0, 1, 3} - {*trial.victims} if attack == "other nodes" else set())


def test_controls_match_the_label_distribution_of_the_members(draw_scenario_trials):
    context, (trial,) = draw_scenario_trials({"data.partition": "dirichlet", "data.alpha": 0.3})
    members, controls, non_members = [
        np.bincount(context.dataset.labels[sample_ids], minlength=8) / len(sample_ids)
        for sample_ids in (trial.members[0], trial.controls[0], trial.non_members)
    ]
    assert np.abs(members - controls).sum() < 0.2 < np.abs(members - non_members).sum() / 2


def test_controls_come_from_the_training_set(draw_scenario_trials):
    context, (trial,) = draw_scenario_trials()
    assert trial.controls[0].max() < len(context.dataset.train)


def test_controls_come_from_the_victims_test_set_if_it_has_one(draw_scenario_trials):
    context, (trial,) = draw_scenario_trials({"data.node_test": 0.3}, victims=[1])
    assert set(context.dataset.test.sites[trial.controls[0] - len(context.dataset.train)]) == {1}


@pytest.mark.parametrize(
    ("defense", "is_used"), [("median", True), ("fltrust", False), ("witness", False), (keep_updates, False)]
)
def test_validation_samples_are_unseen_only_if_no_defense_may_train_on_them(
    draw_scenario_trials, defense, is_used
):
    context, (trial,) = draw_scenario_trials({"defenses": [{"kind": defense}]})
    unseen = np.concatenate([*trial.controls, trial.non_members, trial.own_non_members])
    assert np.isin(context.validation_indices, unseen).any() == is_used


def test_two_methods_get_the_same_queries(draw_scenario_trials):
    (_, (first,)), (_, (second,)) = (
        draw_scenario_trials(method="loss"),
        draw_scenario_trials(method="lira", nodes=[3]),
    )
    for field in ("members", "controls", "non_members"):
        np.testing.assert_array_equal(getattr(first, field), getattr(second, field))


def test_query_order_does_not_reveal_membership(run_scenario, noisy_scenario, create_attack):
    def predict_by_position(spy, queries):
        return Guess.whether(-np.arange(len(queries)), -len(queries) / 2)

    metrics = run_scenario(
        noisy_scenario, {"rounds": 1, "attacks": [create_attack(predict_by_position)]}
    ).summary["membership"]["predict_by_position"]
    assert metrics["auc"] == pytest.approx(0.5, abs=0.06)
