"""The counterfactual run, the false-positive rate, defense timing, `from_round` and `test_samples`."""

import time

import numpy as np
import pytest
import torch

import swarm
from swarm.config.errors import ScenarioError

SIGN_FLIP = {"kind": "sign_flip", "nodes": [0], "rounds": [2], "scale": 3.0}
UNGATED_DEMAC = {"kind": "demac", "gate": False}


def flatten_weights(result):
    return torch.cat([result.weights[name].flatten() for name in sorted(result.weights)]).double()


@pytest.mark.parametrize("defenses", [[], [{"kind": "centered_clip"}], [UNGATED_DEMAC]])
def test_divergence_equals_distance_from_separate_attack_free_run(small_scenario, defenses):
    raw_config = small_scenario | {"rounds": 4, "defenses": defenses}
    attacked, clean = swarm.run(raw_config | {"attacks": [SIGN_FLIP], "twin": True}), swarm.run(raw_config)
    distance = (flatten_weights(attacked) - flatten_weights(clean)).norm().item()
    assert attacked.summary["divergence"] == pytest.approx(distance, rel=1e-9)
    assert attacked.rounds.divergence[0] == 0 and (defenses or distance > 0.1)


def test_counterfactual_run_does_not_change_the_ledger(small_scenario):
    plain, with_twin = (
        swarm.run(small_scenario | {"attacks": [SIGN_FLIP], "twin": twin}) for twin in (False, True)
    )
    assert plain.summary["ledger_head"] == with_twin.summary["ledger_head"]
    assert plain.summary["divergence"] is None


def test_late_defense_is_scored_only_on_its_active_rounds(small_scenario):
    raw_config = small_scenario | {"rounds": 4, "network": {"nodes": 5}}
    late, plain = (
        swarm.run(raw_config | {"defenses": [UNGATED_DEMAC | {"from_round": 3}]}),
        swarm.run(raw_config),
    )
    has_same_model = [
        late_block.model == plain_block.model
        for late_block, plain_block in zip(late.ledger, plain.ledger, strict=True)
    ]
    assert has_same_model == [True, True, False, False]
    assert late.summary["detection_false_positive_rate"] == 1 / 5
    assert plain.summary["detection_false_positive_rate"] is None


def test_false_positive_rate_excludes_poisoned_updates(small_scenario):
    noise_attack = {"kind": "noise", "nodes": [0], "std": 100.0}
    result = swarm.run(
        small_scenario | {"network": {"nodes": 5}, "attacks": [noise_attack], "defenses": [{"kind": "krum"}]}
    )
    assert result.summary["detection_false_positive_rate"] == 3 / 4  # Krum keeps one of four honest nodes


def test_defense_time_with_cache_hits_is_not_reported(small_scenario):
    raw_config = small_scenario | {"defenses": [{"kind": "demac", "window": 1}]}
    cold, warm = (swarm.run(raw_config).summary["defense_wall_seconds"] for _ in range(2))
    assert cold > 0 and warm is None


def test_test_samples_key_limits_the_test_set(small_scenario, create_context):
    assert len(create_context(small_scenario, {"data.test_samples": 7}).dataset.test) == 7
    with pytest.raises(ScenarioError, match="the test set has 60"):
        create_context(small_scenario, {"data.test_samples": 61})


def test_inactive_defense_has_no_precondition_and_is_not_timed(small_scenario):
    def delay_updates(updates):
        time.sleep(0.05)
        return updates

    raw_config = small_scenario | {"rounds": 3, "network": {"nodes": 7}}
    raw_config |= {"attacks": [{"kind": "non_finite", "nodes": [0], "rounds": [1]}]}
    late = swarm.run(
        raw_config | {"defenses": [{"kind": kind, "from_round": 3} for kind in (delay_updates, "bulyan")]}
    )
    assert late.ledger[1].model == swarm.run(raw_config).ledger[1].model
    assert late.summary["defense_wall_seconds"] >= 0.05


def test_key_that_shadows_a_plugin_parameter_is_rejected(small_scenario):
    def load_arrays(*, test_samples=5):
        return dict(np.load("small.npz"))

    def keep_updates(updates, *, from_round=5):
        return updates

    raw_config = small_scenario | {"data": {"dataset": load_arrays}, "defenses": [{"kind": keep_updates}]}
    assert swarm.run(raw_config).summary["status"] == "finished"
    for key in ("data.test_samples", "defenses.0.from_round"):
        with pytest.raises(ScenarioError, match=f"{key}.*rename that parameter"):
            swarm.run(raw_config, {key: 2})
