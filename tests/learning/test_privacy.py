"""[privacy]: the mechanisms, and the ε that is reported for them."""

import math

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.stats import norm
from torch import nn

import swarm
from swarm import ScenarioError
from swarm.defenses.privacy import compute_noisy_update_epsilon, create_dp_sgd_step, privatize_update
from swarm.learning.backends.jobs import TrainJob
from swarm.learning.data.dataset import Samples
from swarm.learning.determinism import deterministic_context

SCENARIO = {"rounds": 3, "data": {"samples_per_node": 50}, "model": {"hidden": [8]}, "network": {"nodes": 3}}
NOISY_UPDATE = {"kind": "noisy_update", "clip": 0.01, "noise": 2.0}


@pytest.fixture
def opacus():
    return pytest.importorskip("opacus")


def run_train_job(context, node_id=0, round_number=1):
    return TrainJob(context.parameter_layout.read_vector().numpy(), node_id, round_number, None)(context)


def run_uncached(raw_config, overrides):
    return swarm.run(raw_config, overrides, cache=False, workers=1)


def load_images():
    inputs, labels = np.random.default_rng(0).random((240, 3, 12, 12)), np.arange(240) % 3
    return {"x_train": inputs[:200], "y_train": labels[:200], "x_test": inputs[200:], "y_test": labels[200:]}


def test_dp_sgd_clips_per_sample_gradients_and_divides_by_expected_batch_size(opacus):
    with deterministic_context(0):
        model, inputs, labels = nn.Linear(4, 3), torch.randn(6, 4), torch.arange(6) % 3
    losses = nn.functional.cross_entropy(model(inputs), labels, reduction="none")
    sample_gradients = [
        torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for loss in losses
    ]
    gradients = torch.stack(
        [torch.cat([tensor.flatten() for tensor in tensors]) for tensors in sample_gradients]
    )
    clip, initial = gradients.norm(dim=1).median().item(), nn.utils.parameters_to_vector(model.parameters())
    with create_dp_sgd_step(model, torch.optim.SGD(model.parameters(), 1.0), clip, 0.0, 7.5) as step:
        step(inputs, labels)
    expected = sum(gradient * min(1, clip / gradient.norm()) for gradient in gradients) / 7.5
    torch.testing.assert_close(initial - nn.utils.parameters_to_vector(model.parameters()), expected)


def test_dp_sgd_adds_noise_to_an_empty_batch(opacus):
    with deterministic_context(0):
        model = nn.Linear(200, 100)
        with create_dp_sgd_step(model, torch.optim.SGD(model.parameters(), 1.0), 3.0, 2.0, 4) as step:
            step(torch.empty(0, 200), torch.empty(0, dtype=torch.int64))
    assert model.weight.grad.std().item() == pytest.approx(2 * 3 / 4, rel=0.02)


def test_dp_sgd_batch_sizes_follow_poisson_sampling(opacus, create_context, monkeypatch):
    context = create_context(
        SCENARIO, {"privacy.noise": 1.0, "training": {"batch_size": 16, "local_epochs": 50}}
    )
    batches, get_batch, _ = [], Samples.get_batch, context.model
    monkeypatch.setattr(
        Samples, "get_batch", lambda self, indices: batches.append(indices) or get_batch(self, indices)
    )
    run_train_job(context)
    sizes = list(map(len, batches))
    assert len(sizes) == 50 * 4
    assert np.mean(sizes) == pytest.approx(50 / 4, rel=0.06)
    assert np.var(sizes) == pytest.approx(50 / 4 * 3 / 4, rel=0.3)


@pytest.mark.parametrize("model", ["mlp", "news_mlp", "mlleaks_cnn"])
def test_dp_sgd_without_clipping_or_noise_equals_plain_training(opacus, create_context, model):
    raw_config = SCENARIO | {
        "data": {"dataset": load_images, "samples_per_node": 20},
        "model": {"kind": model},
        "training": {"batch_size": 20, "local_epochs": 2, "weight_decay": 0.01},
    }
    plain, private = (
        create_context(raw_config),
        create_context(raw_config, {"privacy": {"clip": 1e6, "noise": 0}}),
    )
    np.testing.assert_allclose(run_train_job(private)["payload"], run_train_job(plain)["payload"], atol=1e-5)


def test_node_epsilon_matches_opacus_for_the_steps_taken(opacus):
    training = {"batch_size": 16, "local_epochs": 2, "trainers_per_round": 2}
    overrides = {"data.partition": "dirichlet", "network.nodes": 5, "training": training}
    result = run_uncached(SCENARIO, overrides | {"privacy": {"noise": 1.3, "delta": 1e-4}})
    assert result.nodes.called.nunique() > 1
    for node in result.nodes.itertuples():
        accountant, steps = opacus.accountants.RDPAccountant(), math.ceil(node.samples / 16)
        for _ in range(node.called * 2 * steps):
            accountant.step(noise_multiplier=1.3, sample_rate=1 / steps)
        assert node.epsilon == pytest.approx(accountant.get_epsilon(1e-4))
    assert result.summary["epsilon"] == pytest.approx(result.nodes.epsilon.max())


def test_noisy_update_is_clipped_only_above_the_bound():
    assert privatize_update(torch.tensor([3.0, 4.0]), 1.0, 0).tolist() == pytest.approx([0.6, 0.8])
    assert privatize_update(torch.tensor([3.0, 4.0]), 6.0, 0).tolist() == [3, 4]


def test_noisy_updates_get_independent_noise_that_the_score_includes(create_context):
    results = [
        run_train_job(
            create_context(SCENARIO, {"model.hidden": [256], "privacy": NOISY_UPDATE}), node_id, round_number
        )
        for node_id, round_number in ((0, 1), (0, 2), (1, 1), (0, 1))
    ]
    *deltas, repeated_delta = (result["payload"] for result in results)
    assert np.std(deltas, axis=1) == pytest.approx([2 * 0.01] * 3, rel=0.02)
    assert np.corrcoef(deltas) == pytest.approx(np.eye(3), abs=0.03)
    assert repeated_delta.tobytes() == deltas[0].tobytes()
    assert results[0]["report"][0] == pytest.approx(np.linalg.norm(repeated_delta[-257 * 10 :]))


@pytest.mark.parametrize(("noise", "update_count", "delta"), [(2, 1, 1e-5), (8, 25, 1e-5), (50, 4, 1e-3)])
def test_noisy_update_epsilon_gives_exactly_delta(noise, update_count, delta):
    """By the definition: the mass by which one Gaussian exceeds e^ε times its neighbor."""
    epsilon, mean_distance = (
        compute_noisy_update_epsilon(noise, update_count, delta),
        math.hypot(*[2 / noise] * update_count),
    )
    crossing = epsilon / mean_distance + mean_distance / 2
    excess, _ = quad(
        lambda x: norm.pdf(x - mean_distance) - math.exp(epsilon) * norm.pdf(x), crossing, crossing + 10
    )
    assert excess == pytest.approx(delta, rel=1e-4)


def test_epsilon_is_undefined_for_poisoning_node_and_counts_all_rounds_for_others():
    result = run_uncached(
        SCENARIO, {"privacy": NOISY_UPDATE, "attacks": [{"kind": "sign_flip", "nodes": [1]}]}
    )
    expected = compute_noisy_update_epsilon(2.0, 3, 1e-5)
    assert list(result.nodes.epsilon) == pytest.approx([expected, math.nan, expected], nan_ok=True)
    assert result.summary["epsilon"] == pytest.approx(expected)


@pytest.mark.parametrize("noise", [0, 1e-200])
def test_epsilon_without_noise_is_undefined(noise):
    assert run_uncached(SCENARIO, {"privacy": NOISY_UPDATE | {"noise": noise}}).summary["epsilon"] is None


@pytest.mark.parametrize("kind", ["dp_sgd", "noisy_update"])
def test_model_with_batch_statistics_is_rejected(opacus, create_context, kind):
    with pytest.raises(ScenarioError, match=r"privacy: .*BatchNorm"):
        create_context(SCENARIO | {"model": {"kind": "resnet18_slim", "width": 2}}, {"privacy.kind": kind})


def test_dp_sgd_stops_membership_leakage_of_overfitted_model(opacus):
    rng = np.random.default_rng(0)
    labels = rng.integers(8, size=3000)
    # The class signal is so weak that a model mostly memorizes its samples.
    inputs = rng.normal(size=(3000, 96)) + 0.15 * rng.normal(size=(8, 96))[labels]
    np.savez(
        "noisy.npz", x_train=inputs[:2400], y_train=labels[:2400], x_test=inputs[2400:], y_test=labels[2400:]
    )
    raw_config = {
        "rounds": 6,
        "data": {"dataset": "noisy.npz", "samples_per_node": 300},
        "model": {"hidden": [32]},
        "training": {"local_epochs": 3, "batch_size": 50},
        "network": {"nodes": 3},
        "attacks": [{"kind": "membership", "method": "loss", "nodes": [2], "victims": [0]}],
    }
    plain, private = (
        run_uncached(raw_config, overrides).summary["membership"]["loss"]
        for overrides in ({}, {"privacy.noise": 8})
    )
    assert plain["auc"] > 0.7
    assert private["auc"] == pytest.approx(0.5, abs=0.06)
