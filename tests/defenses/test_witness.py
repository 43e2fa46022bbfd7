import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm
from torch.testing import assert_close

import swarm
from swarm.defenses import BUILTINS, PreconditionError
from swarm.defenses.whitening import create_anomaly_scorer, fit_whiteners
from swarm.learning.models.rewrites import optimize_model
from swarm.learning.parameters import ParameterLayout

CLEAN_INPUTS = torch.tensor([[2.0, 0], [0, 1]])
EXAMPLE_UPDATES = [[1, 0, 0], [1, 0, 0], [0, 0.5, 0]]  # two weights and a bias
ATTACK_SCENARIO = {
    "rounds": 20,
    "data": {"partition": "dirichlet"},
    "protocol": {"validators": 1},
    "attacks": [{"kind": "backdoor", "nodes": [3, 4, 5, 6], "rounds": {"from": 1}, "local_epochs": 3}],
}
WITNESS = {"defenses": [{"kind": "witness"}]}


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_witness_worked_example_gives_expected_scores_and_aggregate(run_defense):
    result = run_defense("witness", EXAMPLE_UPDATES, class_count=1, clean_inputs=CLEAN_INPUTS, repair=0)
    assert result.reports[0]["diagnostics"]["strangeness"] == pytest.approx([1, 1, 2], rel=1e-3)
    assert result.aggregate.tolist() == pytest.approx([2 / 3, 1 / 24, 0], rel=1e-3)


def test_witness_excludes_rejected_update_and_adds_repair(run_defense):
    result = run_defense(
        "witness",
        EXAMPLE_UPDATES,
        class_count=1,
        clean_inputs=CLEAN_INPUTS,
        trained_update=[0, 4, 8],
        tolerance=1.5,
    )
    assert (result.accepted, result.aggregate.tolist()) == ([0, 1], [1, 3, 6])


def test_witness_large_update_in_unscored_parameter_is_clipped(run_defense):
    result = run_defense(
        "witness", [[1, 0, 0], [1, 0, 0], [1, 0, 1e9]], class_count=1, clean_inputs=CLEAN_INPUTS, repair=0
    )
    assert result.aggregate.tolist() == pytest.approx([2 / 3, 0, 1 / 3])


def test_witness_non_finite_repair_raises(run_defense):
    with pytest.raises(PreconditionError, match="non-finite"):
        run_defense("witness", EXAMPLE_UPDATES, class_count=1, trained_update=[torch.nan, 0, 0])


@pytest.mark.parametrize(
    ("build_layer", "shape"),
    [
        (lambda: nn.Linear(5, 3, bias=False), (9, 4, 5)),
        (lambda: nn.Conv1d(2, 3, 3, padding="same", dilation=2, bias=False), (9, 2, 7)),
        (lambda: nn.Conv2d(2, 3, (2, 3), padding=(0, 1), dilation=(2, 1), bias=False), (9, 2, 5, 4)),
        (lambda: nn.Conv2d(2, 3, (2, 4), padding="same", bias=False), (9, 2, 5, 4)),  # asymmetric padding
        (lambda: nn.Conv1d(2, 3, 3, padding="valid", bias=False), (9, 2, 7)),
        (lambda: nn.Conv3d(2, 3, 2, bias=False), (9, 2, 3, 3, 4)),
    ],
)
def test_whitener_scores_match_patches_of_torch_layer(build_layer, shape):
    torch.manual_seed(0)
    layer, inputs = build_layer(), torch.rand(shape)
    column_count, layout = layer.weight[0].numel(), ParameterLayout(layer).parameter_slices
    (whitener,) = fit_whiteners(layer, layout, inputs, torch.Generator())

    def compute_outputs(first_filter):  # with a one-hot filter, the output is one column of the inputs
        weight = torch.cat([first_filter, torch.zeros(2 * column_count)]).view_as(layer.weight)
        layer_outputs = torch.func.functional_call(layer, {"weight": weight}, inputs)
        return layer_outputs.select(-1 if isinstance(layer, nn.Linear) else 1, 0).flatten().double().numpy()

    second_moment = np.inner(
        *[np.stack([compute_outputs(one_hot) for one_hot in torch.eye(column_count)])] * 2
    )
    inverse = np.linalg.inv(second_moment / second_moment.diagonal().mean() + 1e-4 * np.eye(column_count))
    update = torch.randn(3, column_count).double().numpy()
    expected = np.trace(update @ inverse @ update.T) / np.linalg.norm(update)
    assert_close(whitener.compute_scores(torch.tensor(update).view(1, -1)).item(), expected)


def test_fit_whiteners_fused_model_matches_unfused():
    torch.manual_seed(0)
    blocks = [(nn.Conv2d(channels, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for channels in (2, 4)]
    unfused = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(16, 3))
    inputs, layout = torch.rand(75, 2, 8, 8), ParameterLayout(unfused)
    fused, updates = optimize_model(unfused, inputs[:8]).module, torch.randn(3, layout.vector_length)
    expected, actual = (
        [
            whitener.compute_scores(updates)
            for whitener in fit_whiteners(model, layout.parameter_slices, inputs, torch.Generator())
        ]
        for model in (unfused, fused)
    )
    assert len(fused.fused_convolutions) == 2 and len(actual) == 3
    assert_close(actual, expected, rtol=1e-4, atol=0)


class MixedLayerModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            nn.Conv2d(1, 4, 3, stride=2, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4),
            nn.ReLU(inplace=True), nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.Flatten(2),
        )  # fmt: skip
        self.attention = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
        self.lstm, self.unused = nn.LSTM(16, 80, batch_first=True), nn.Linear(2, 2)
        self.frozen, self.last = nn.Linear(80, 80).requires_grad_(False), nn.Linear(320, 10)

    def forward(self, inputs):
        return self.last(self.frozen(self.lstm(self.attention(self.images(inputs)))[0]).flatten(1))


def test_witness_mixed_layer_model_rejects_scaled_backdoor():
    attack = {"kind": "model_replacement", "nodes": [3], "rounds": [1, 2]}
    overrides = {"rounds": 2, "data": {}, "model": {"kind": MixedLayerModel}, "attacks": [attack]}
    summary = swarm.run(ATTACK_SCENARIO | WITNESS | overrides, workers=1).summary
    assert (summary["detection_recall"], summary["detection_false_positive_rate"]) == (1, 0)


def test_witness_four_attackers_in_ten_prevents_backdoor_despite_forged_scores():
    assert swarm.run(ATTACK_SCENARIO, workers=1).summary["attack_success"] > 0.9
    truthful, forged = (
        swarm.run(ATTACK_SCENARIO | WITNESS, {"attacks.0.forge_score": forge_score}, workers=1)
        for forge_score in (False, True)
    )
    assert truthful.summary["attack_success"] < 0.1 and truthful.summary["accuracy"] > 0.85
    assert not truthful.updates.score.equals(forged.updates.score)
    assert truthful.summary["model_hash"] == forged.summary["model_hash"]


def build_weight_norm_model(shape, classes):
    return nn.Sequential(
        nn.Flatten(), weight_norm(nn.Linear(64, 32)), nn.ReLU(), weight_norm(nn.Linear(32, 10))
    )


def build_lazy_model(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(32), nn.ReLU(), nn.LazyLinear(10))


@pytest.mark.parametrize("build_model", [build_weight_norm_model, build_lazy_model])
def test_witness_parametrized_or_lazy_layers_detects_attackers(build_model):
    summary = swarm.run(
        ATTACK_SCENARIO | WITNESS | {"rounds": 3, "model": {"kind": build_model}}, workers=1
    ).summary
    assert summary["detection_recall"] > 0.8


def test_anomaly_scorer_without_supported_layer_raises():
    with pytest.raises(PreconditionError, match="linear or convolutional"):
        create_anomaly_scorer([], torch.ones(3, 2))


def test_witness_repair_omits_final_single_sample_batch():
    # A quarter of three trainers' samples is 3 batches and 1 sample.
    scenario = {"rounds": 3, "training": {"trainers_per_round": 3}}
    assert swarm.run(scenario | WITNESS, workers=1).summary["accuracy"] > 0.5


def create_camouflage_scenario(rounds, **parameters):
    trigger = {"trigger_shape": "square", "trigger_size": 4, "trigger_position": "center"}
    attack = ATTACK_SCENARIO["attacks"][0] | trigger | {"kind": "camouflage"} | parameters
    return ATTACK_SCENARIO | {"rounds": rounds, "data": {}, "attacks": [attack]}


def test_camouflage_plants_backdoor_with_updates_that_witness_accepts():
    assert swarm.run(create_camouflage_scenario(10), workers=1).summary["attack_success"] > 0.5
    backdoor_recall, camouflage_recall = (
        swarm.run(create_camouflage_scenario(4, kind=kind) | WITNESS, workers=1).summary["detection_recall"]
        for kind in ("backdoor", "camouflage")
    )
    assert backdoor_recall > 0.8 and camouflage_recall < 0.2


def test_camouflage_stealth_lowers_anomaly_score_per_norm():
    scores_per_norm = []

    def recording_defense(updates, context):
        anomaly_scores = BUILTINS["witness"](updates, context).diagnostics["strangeness"]
        scores_per_norm.append(anomaly_scores[3] / updates[3].norm())
        return updates

    for stealth in (0.0, 1.0):
        swarm.run(
            create_camouflage_scenario(1, stealth=stealth)
            | {"twin": False, "defenses": [{"kind": recording_defense}]},
            workers=1,
        )
    assert scores_per_norm[-1] < scores_per_norm[0] / 2
