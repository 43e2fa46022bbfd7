"""The CUDA backend. Run these with `make test-gpu`."""

import numpy as np
import pytest
import torch
from device_runs import DEVICE_OVERRIDES
from scipy.sparse import csr_matrix
from torch import nn

import swarm
from swarm.config.errors import ScenarioError
from swarm.learning.backends import device
from swarm.scenario.sections.model import MODELS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and `make test-gpu`")

BASE_OVERRIDES = {
    "rounds": 1,
    "network.nodes": 7,
    "protocol.validators": 1,
    "training.batch_size": 10,
    "training.local_epochs": 3,
    "training.learning_rate": 0.01,
}
CPU_OVERRIDES = {"training.device": "cpu"}


def load_images():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 3
    images = rng.integers(128, size=(400, 3, 32, 32)) + 60 * labels[:, None, None, None]
    images = images.astype(np.uint8)
    return {"x_train": images[:340], "y_train": labels[:340], "x_test": images[340:], "y_test": labels[340:]}


class UserModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.output = nn.Linear(100, 16), nn.Linear(16, 3)
        self.register_buffer("mean", torch.tensor(0.5))
        self.register_buffer("step_count", torch.tensor(0))

    def forward(self, inputs):
        return self.output(self.transform(self.hidden(inputs.flatten(1) - self.mean)))

    def transform(self, features):
        self.step_count += self.training
        return features.tanh()


class HostTensorModel(UserModel):
    def transform(self, features):
        return features * torch.ones(16)


@pytest.fixture
def run_on_gpu(small_scenario):
    def run_with_overrides(*overrides, cache=False):
        merged = (
            BASE_OVERRIDES
            | {"training.device": "cuda"}
            | {key: value for mapping in overrides for key, value in mapping.items()}
        )
        return swarm.run(small_scenario, merged, cache=cache, workers=1)

    return run_with_overrides


def get_ledger_head(result):
    return result.summary["ledger_head"]


def assert_results_close(actual, expected):
    torch.testing.assert_close(actual.weights, expected.weights, rtol=1e-3, atol=1e-4)
    assert actual.updates.verdict.tolist() == expected.updates.verdict.tolist()
    np.testing.assert_allclose(actual.updates.score, expected.updates.score, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(actual.updates.local_loss, expected.updates.local_loss, rtol=1e-3)
    for field in ("accuracy", "auc", "attack_success"):
        assert actual.summary[field] == pytest.approx(expected.summary[field], abs=0.03)


@pytest.mark.parametrize("name", DEVICE_OVERRIDES)
def test_run_is_deterministic_and_matches_cpu(run_on_gpu, name):
    # One step: BatchNorm on ten samples amplifies rounding from step to step.
    one_step = {"training.batch_size": 32, "training.local_epochs": 1} if "batch norm" in name else {}
    actual = run_on_gpu(DEVICE_OVERRIDES[name], one_step)
    assert get_ledger_head(actual) == get_ledger_head(run_on_gpu(DEVICE_OVERRIDES[name], one_step))
    assert_results_close(actual, run_on_gpu(DEVICE_OVERRIDES[name], one_step, CPU_OVERRIDES))


@pytest.mark.parametrize("kind", MODELS.builtins)
def test_update_of_each_model_matches_cpu(run_on_gpu, kind):
    overrides = {"data": {"dataset": load_images, "samples_per_node": 48}, "model": {"kind": kind}}
    overrides |= {"network.nodes": 1, "training.batch_size": 48, "training.local_epochs": 1}
    initial, actual, expected = (
        nn.utils.parameters_to_vector(run_on_gpu(overrides, variant).model.parameters()).double()
        for variant in (CPU_OVERRIDES | {"training.global_learning_rate": 1e-30}, {}, CPU_OVERRIDES)
    )
    # In an untrained ResNet-50, rounding flips ReLUs, and float32 itself is a few percent from float64.
    assert (actual - expected).norm() <= (0.1 if kind == "resnet50" else 0.01) * (expected - initial).norm()


def test_update_is_independent_of_other_trainers(run_on_gpu):
    overrides = {"model": {"kind": "mlp", "dropout": 0.5}}
    all_updates, subset_updates = (
        {update.node: update.update for update in run_on_gpu(overrides, variant).ledger.blocks[0].updates}
        for variant in ({}, {"training.trainers_per_round": 3})
    )
    assert len(subset_updates) == 3 and subset_updates.items() <= all_updates.items()


def test_user_model_matches_cpu(run_on_gpu):
    overrides = {"model": {"kind": UserModel}}
    assert_results_close(run_on_gpu(overrides), run_on_gpu(overrides, CPU_OVERRIDES))


def test_auto_selects_gpu_unless_model_fails_there(run_on_gpu):
    auto, failing = {"training.device": "auto"}, {"model": {"kind": HostTensorModel}}
    assert (
        get_ledger_head(run_on_gpu(auto))
        == get_ledger_head(run_on_gpu())
        != get_ledger_head(run_on_gpu(CPU_OVERRIDES))
    )
    with pytest.warns(UserWarning, match="trains on the CPU"):
        assert get_ledger_head(run_on_gpu(auto, failing)) == get_ledger_head(
            run_on_gpu(CPU_OVERRIDES, failing)
        )
    with pytest.raises(ScenarioError, match=r"model\.kind"):
        run_on_gpu(failing)


def test_dp_sgd_matches_cpu_and_auto_selects_cpu(run_on_gpu):
    privacy = {"privacy": {"kind": "dp_sgd", "noise": 1.0}, "training.local_epochs": 1}
    ledger_heads = {
        run_on_gpu(privacy, {"training.device": name}).summary["ledger_head"] for name in ("auto", "cpu")
    }
    assert len(ledger_heads) == 1
    assert_results_close(run_on_gpu(privacy), run_on_gpu(privacy, CPU_OVERRIDES))


@pytest.mark.parametrize("precision", ["bfloat16"])
def test_lower_precision_step_approximates_float32_step(run_on_gpu, precision):
    overrides = {"data": {"dataset": load_images}, "model": {"kind": "mlleaks_cnn"}}
    initial, exact, rounded = (
        nn.utils.parameters_to_vector(run_on_gpu(overrides, variant).model.parameters())
        for variant in ({"training.global_learning_rate": 1e-30}, {}, {"training.precision": precision})
    )
    assert not torch.equal(exact, rounded)
    assert torch.cosine_similarity(exact - initial, rounded - initial, dim=0) > 0.99


def test_sparse_samples_match_cpu(run_on_gpu):
    def load_sparse():
        arrays = dict(np.load("small.npz"))
        inputs = {name: arrays[name].reshape(-1, 100) for name in ("x_train", "x_test")}
        return arrays | {name: csr_matrix(values * (values > 0.8)) for name, values in inputs.items()}

    overrides = {"data": {"dataset": load_sparse}, "model": {"kind": "news_mlp"}}
    assert_results_close(run_on_gpu(overrides), run_on_gpu(overrides, CPU_OVERRIDES))


def test_data_too_large_for_gpu_gives_same_bits(run_on_gpu, monkeypatch):
    overrides = {"data": {"dataset": load_images}}
    expected = run_on_gpu(overrides)
    monkeypatch.setattr(device, "_MAX_DATA_FRACTION", 0)
    assert get_ledger_head(run_on_gpu(overrides)) == get_ledger_head(expected)


def test_sweep_points_sharing_gpu_equal_single_runs(small_scenario, run_on_gpu):
    overrides = BASE_OVERRIDES | {"training.device": "cuda"}
    result = swarm.sweep(small_scenario | {"sweep": {"seed": [1, 2]}}, overrides, workers=2, cache=False)
    assert [get_ledger_head(point) for point in result.runs] == [
        get_ledger_head(run_on_gpu({"seed": seed})) for seed in (1, 2)
    ]
