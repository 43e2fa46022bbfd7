"""Each invalid setting stops the run with an error that names its key and gives a hint."""

import numpy as np
import pytest

from swarm import ScenarioError
from swarm.attacks.membership import Guess

SCENARIO = {"rounds": 2, "data": {"samples_per_node": 100}, "network": {"nodes": 3}}
LABEL_PARTITION = {"data.partition": "labels"}


@pytest.mark.parametrize(
    ("keys", "key", "message"),
    [
        ({"method": "shadwo"}, "method", "did you mean 'shadow'"),
        ({"victim": [0]}, "victim", "did you mean 'victims'"),
        ({"victims": [7]}, "victims", "7"),
        ({"victims": [0, 2]}, "victims", "holds an attacker"),
        ({"at_round": 3}, "at_round", "after the last round"),
        ({"references": 10}, "references", "no effect"),
        ({"group_size": 2}, "group_size", "no effect"),
        ({"seen_as": "validator"}, "seen_as", 'unless target = "update"'),
        ({"non_members": "none"}, "non_members", "only one answer"),
        ({"method": "lira", "models": 3}, "models", "multiple of 2"),
        ({"method": "source"}, "method", "two victims"),
        ({"method": "source", "victims": [0, 1], "target": "global"}, "target", "remove target"),
        (
            {"method": "shadow", "victims": [0, 1], "references": 9, "target": "update"},
            "target",
            "only source",
        ),
        ({"method": "differential_1"}, "references", "grant them"),
        ({"method": "differential_2", "references": 100}, "references", "a victim has 100 samples"),
        ({"method": "differential_2", "references": 50, "group_size": 60}, "", "lower group_size"),
    ],
)
def test_invalid_attack_key_is_named_in_the_error(create_context, create_attack, keys, key, message):
    with pytest.raises(ScenarioError, match=message) as raised:
        create_context(SCENARIO | {"attacks": [create_attack(**keys)]})
    assert raised.value.key == f"attacks.0.{key}".rstrip(".")


@pytest.mark.parametrize(
    ("overrides", "key", "message"),
    [
        ({"privacy.kind": "dpsgd"}, "privacy.kind", "dp_sgd"),
        ({"privacy.noise": -1}, "privacy.noise", "0"),
        ({"privacy.delta": 1}, "privacy.delta", "1"),
        ({"trace": {"node": 0, "rounds": [3]}}, "trace.rounds", "after the last round"),
        ({"trace": {"node": 5, "rounds": [1]}}, "trace.node", "5"),
        ({"trace": {"node": 0, "rounds": [1], "samples": 50}}, "trace.samples", "leave nothing"),
        ({"data.node_test": 0.001}, "data.node_test", "raise it"),
        (LABEL_PARTITION | {"data.classes": 11}, "data.classes", "there are 10 classes"),
        (LABEL_PARTITION | {"data.classes": [[0], [1]]}, "data.classes", "each of the 3 nodes"),
        (LABEL_PARTITION | {"data.classes": [[0], [1], [10]]}, "data.classes", "10 is no label"),
        (
            LABEL_PARTITION | {"data.classes": [[0], [1], [2]], "data.shares": [1, 1, 9]},
            "data.shares",
            "no partition",
        ),
    ],
)
def test_invalid_data_privacy_or_trace_key_is_named_in_the_error(create_context, overrides, key, message):
    with pytest.raises(ScenarioError, match=message) as raised:
        create_context(SCENARIO, overrides)
    assert raised.value.key == key


@pytest.mark.parametrize(
    ("raw_config", "message"),
    [
        ({"data": {"validation": 0}}, "raise data.validation"),
        ({"data": {}, "defenses": [{"kind": "fltrust"}]}, "a defense may train on the validation split"),
        ({"data": {"node_test": 0.002}}, "raise data.node_test"),
    ],
)
def test_attack_without_unseen_samples_is_rejected_with_a_hint(
    create_context, create_attack, raw_config, message
):
    with pytest.raises(ScenarioError, match=message):
        create_context(SCENARIO | raw_config | {"attacks": [create_attack(victims=[0, 1])]})


def test_duplicate_attack_names_are_rejected(read_scenario, create_attack):
    with pytest.raises(ScenarioError, match="give each a name"):
        read_scenario(SCENARIO | {"attacks": [create_attack(), create_attack()]})


def test_membership_attack_in_a_timing_only_run_is_rejected(read_scenario, create_attack):
    with pytest.raises(ScenarioError, match="timing-only"):
        read_scenario({"model": {"kind": "none", "size": "1MB"}, "attacks": [create_attack()]})


@pytest.mark.parametrize(
    ("create_guess", "message"),
    [
        (np.zeros, "return a Guess"),
        (lambda count: Guess.whether(np.zeros(count - 1), 0), "its scores must be"),
        (lambda count: Guess.whether(np.full(count, np.nan), 0), "no NaN"),
        (lambda count: Guess(np.zeros((count, 1)), np.full(count, 2)), "from 0 to 1"),
    ],
)
def test_invalid_guess_from_a_user_method_is_rejected(run_scenario, create_attack, create_guess, message):
    with pytest.raises(ScenarioError, match=message):
        run_scenario(
            SCENARIO
            | {"attacks": [create_attack(lambda spy, queries: create_guess(len(queries)), name="custom")]}
        )
