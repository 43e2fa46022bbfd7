import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import swarm
from swarm.config.errors import ScenarioError


def run_one_round(small_scenario, **overrides):
    dotted_overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return swarm.run(small_scenario, {"rounds": 1} | dotted_overrides, workers=1)


def build_zero_model():
    model = nn.Sequential(nn.Flatten(), nn.Linear(100, 3, bias=False))
    nn.init.zeros_(model[1].weight)
    return model


def build_batch_norm_model():
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(100, momentum=1.0), nn.Linear(100, 3))


def send_node_id(node):
    return torch.full_like(node.parent, node.node)


@pytest.mark.parametrize(
    ("training", "expected"),
    [
        ({"weights": "samples"}, (67 * 1 + 66 * 2) / 200),
        ({"weights": "equal"}, 1),
        ({"weights": [1.0, 1.0, 6.0]}, 13 / 8),
        ({"weights": "equal", "global_learning_rate": 0.25}, 0.25),
    ],
)
def test_step_equals_global_learning_rate_times_weighted_mean(small_scenario, training, expected):
    attacks = [{"kind": send_node_id, "nodes": [0, 1, 2]}]
    result = run_one_round(
        small_scenario,
        model={"kind": build_zero_model},
        attacks=attacks,
        training=training,
        data__validation=0,
    )
    np.testing.assert_allclose(result.weights["1.weight"], expected, rtol=1e-6)


def test_batch_norm_statistics_under_a_defense_are_the_unscaled_median(small_scenario, create_context):
    update_lengths = []

    def reject_first_node(updates, context):
        update_lengths.append(updates.shape[1])
        return context.senders != 0

    scaling_attack = {"kind": lambda node: 50 * node.train(), "nodes": [1]}
    training = {"batch_size": 100, "global_learning_rate": 0.5}
    result = run_one_round(
        small_scenario,
        model={"kind": build_batch_norm_model},
        defenses=[{"kind": reject_first_node}],
        attacks=[scaling_attack],
        training=training,
    )
    context = create_context(small_scenario)
    means = [context.dataset.train.inputs[shard].mean(axis=0).ravel() for shard in context.shards.values()]
    np.testing.assert_allclose(result.weights["1.running_mean"], np.median(means, axis=0), rtol=1e-5)
    assert result.weights["1.num_batches_tracked"] == 1
    assert update_lengths == [2 * 100 + 101 * 3]


@pytest.mark.parametrize("defenses", [[], [{"kind": "fedavg"}], [{"kind": "median", "from_round": 2}]])
def test_batch_norm_statistics_without_an_active_defense_are_the_mean(
    small_scenario, create_context, defenses
):
    means = []

    def record_mean(node):
        means.append(node.model()[1].running_mean)
        return node.train()

    attacks = [{"kind": record_mean, "nodes": [0], "rounds": [2]}]
    run_one_round(
        small_scenario,
        rounds=2,
        model={"kind": build_batch_norm_model},
        defenses=defenses,
        attacks=attacks,
        training__batch_size=100,
    )
    context = create_context(small_scenario)
    inputs = context.dataset.train.inputs[np.concatenate(list(context.shards.values()))]
    np.testing.assert_allclose(means[0], inputs.mean(axis=0).ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    ("attack", "reason"),
    [
        (lambda node: node.train() * torch.nan, "non-finite"),
        (lambda node: node.train() + torch.inf, "non-finite"),
        (lambda node: node.train()[1:], "malformed"),
    ],
)
def test_invalid_update_is_refused_and_recorded_before_defenses_run(small_scenario, attack, reason):
    def assert_valid_senders(updates, context):
        assert context.senders.tolist() == [0, 2]
        return updates

    result = run_one_round(
        small_scenario, attacks=[{"kind": attack, "nodes": [1]}], defenses=[{"kind": assert_valid_senders}]
    )
    (refusal,) = [event for event in result.events if event["event"] == "refusal"]
    assert refusal["sender"] == 1 and refusal["reason"].startswith(reason)
    assert result.updates.verdict.tolist() == ["accepted", "refused", "accepted"]
    assert all(value.isfinite().all() for value in result.weights.values())


def test_round_with_too_few_updates_for_the_defense_is_skipped(small_scenario):
    attacks = [{"kind": lambda node: node.parent * torch.nan, "nodes": [1]}]
    result = run_one_round(
        small_scenario, model={"kind": build_zero_model}, attacks=attacks, defenses=[{"kind": "median"}]
    )
    assert result.rounds.skipped.tolist() == ["median needs 3 updates and was left 2"]
    assert not result.weights["1.weight"].any()


def test_round_that_rejects_every_update_leaves_the_model_unchanged(small_scenario):
    defenses = [{"kind": lambda updates, context: context.senders < 0}]
    result = run_one_round(small_scenario, model={"kind": build_batch_norm_model}, defenses=defenses)
    assert not result.weights["1.running_mean"].any() and (result.weights["1.weight"] == 1).all()


def test_constant_infinite_buffer_keeps_updates_valid(small_scenario):
    def build_masked_model():
        model = build_zero_model()
        model.register_buffer("mask", torch.tensor([0, -torch.inf]))
        return model

    result = run_one_round(small_scenario, model={"kind": build_masked_model})
    assert set(result.updates.verdict) == {"accepted"}
    assert result.weights["mask"].tolist() == [0, -torch.inf]


def test_initial_weights_file_sets_the_first_global_model(small_scenario):
    safetensors.torch.save_file({"1.weight": torch.full((3, 100), 7.0)}, "start.safetensors")
    model, attacks = (
        {"kind": build_zero_model, "initial": "start.safetensors"},
        [{"kind": send_node_id, "nodes": [0, 1, 2]}],
    )
    np.testing.assert_allclose(
        run_one_round(small_scenario, model=model, attacks=attacks).weights["1.weight"], 8, rtol=1e-6
    )
    with pytest.raises(ScenarioError, match=r"model\.initial.*of this model"):
        run_one_round(small_scenario, model__initial="start.safetensors")
