"""State other than trainable parameters keeps its exact value, and only what training changes is sent."""

import warnings

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations

import swarm
from swarm.config.errors import ScenarioError
from swarm.learning.aggregation.buffers import aggregate_assigned_values
from swarm.learning.parameters import ParameterLayout
from swarm.learning.unsaved_state import validate_unsaved_state

LARGE_INTEGER = 2**53 + 1
FULL_BATCH = {"batch_size": 200, "momentum": 0.0, "learning_rate": 0.05}


def run_model(small_scenario, build_model, **overrides):
    return swarm.run(small_scenario, {"model": {"kind": build_model}} | overrides, workers=1)


class StatefulModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.output = nn.Linear(100, 3)
        self.register_buffer("lookup", torch.full((50,), LARGE_INTEGER))
        self.register_buffer("constant", torch.tensor(0.1, dtype=torch.float64))
        self.register_buffer("mask", torch.tensor([True, False]))
        self.register_buffer("step_count", torch.tensor(-LARGE_INTEGER))
        self.register_buffer("periodic_count", torch.tensor(0.0))

    def forward(self, inputs):
        if self.training:
            self.step_count = self.step_count + 1
            self.periodic_count += (self.step_count + LARGE_INTEGER) % 5 == 0
        return self.output(inputs.flatten(1))


class ExtraStateModel(nn.Module):
    def __init__(self, state, increment):
        super().__init__()
        self.output, self.state, self.increment = nn.Linear(100, 3), state, increment

    def forward(self, inputs):
        self.state = self.state + self.increment * self.training
        return self.output(inputs.flatten(1))

    def get_extra_state(self):
        return self.state.clone() if torch.is_tensor(self.state) else {"value": self.state}

    def set_extra_state(self, state):
        self.state = state if torch.is_tensor(state) else state["value"]


def build_frozen_trunk_model():
    trunk = nn.Sequential(nn.Linear(100, 300), nn.BatchNorm1d(300), nn.BatchNorm1d(300, affine=False))
    return nn.Sequential(nn.Flatten(), trunk.requires_grad_(False), nn.Linear(300, 3))


def build_tied_model():
    first, second = nn.Linear(100, 100), nn.Linear(100, 100)
    second.weight = first.weight
    return nn.Sequential(nn.Flatten(), first, nn.Tanh(), second, nn.Linear(100, 3))


def build_normalized_model(normalize):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        layers = normalize(nn.Conv2d(1, 4, 3)), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
        return nn.Sequential(*layers, normalize(nn.Linear(64, 3)))


def test_integer_and_constant_buffers_are_exact(small_scenario):
    weights = run_model(small_scenario, StatefulModel, rounds=3, **{"training.batch_size": 10}).weights
    assert (weights["lookup"] == LARGE_INTEGER).all() and weights["mask"].tolist() == [True, False]
    assert weights["constant"].item() == 0.1
    # Each node holds 60 samples, and so takes 6 steps in each of 3 rounds.
    assert weights["step_count"].item() == 18 - LARGE_INTEGER
    assert weights["periodic_count"].item() == 18 // 5


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=2, max_size=2))
def test_integer_change_of_any_size_survives_float32_vector(values):
    model = nn.Linear(1, 1)
    model.register_buffer("counter", torch.tensor(values[0]))
    layout = ParameterLayout(model, ["counter"])
    parent = layout.read_vector()
    model.counter.fill_(values[1])
    delta = layout.read_vector() - parent
    model.counter.zero_()
    layout.load_vector(parent + delta)
    assert model.counter.item() == values[1]


def test_mean_of_integers_across_a_digit_boundary_is_exact():
    model = nn.Linear(1, 1)
    model.register_buffer("counter", torch.tensor(0))
    layout, vectors = ParameterLayout(model, ["counter"]), []
    for value in (2**44 - 3, 2**44 + 7):
        model.counter.fill_(value)
        vectors.append(layout.read_vector())
    layout.load_vector(sum(vectors) / 2)
    assert model.counter.item() == 2**44 + 2


@pytest.mark.parametrize(
    ("build_model", "expected_bytes"),
    [
        (build_frozen_trunk_model, 4 * 903),
        (StatefulModel, 4 * 303 + 8 + 4),
        (build_tied_model, 4 * (10_200 + 303)),
    ],
)
def test_bytes_sent_cover_only_what_training_changes(small_scenario, build_model, expected_bytes):
    actual = run_model(small_scenario, build_model).summary
    expected = run_model(small_scenario, build_model, **{"model.size": f"{expected_bytes} B"}).summary
    assert actual["bytes_sent"] == expected["bytes_sent"]


def test_frozen_trunk_keeps_initial_weights_and_statistics(small_scenario):
    initial = build_frozen_trunk_model().state_dict()
    initial["1.1.running_mean"].fill_(0.25)
    safetensors.torch.save_file(initial, "initial.safetensors")
    trunks = []

    def record_trunk(node):
        trunks.append(node.model()[1].state_dict())
        return node.train()

    overrides = {"model.initial": "initial.safetensors", "attacks": [{"kind": record_trunk, "nodes": [0]}]}
    weights = run_model(small_scenario, build_frozen_trunk_model, **overrides).weights
    for name, value in trunks[-1].items():
        assert torch.equal(value, initial[f"1.{name}"]) and torch.equal(value, weights[f"1.{name}"])
    assert not torch.equal(weights["2.weight"], initial["2.weight"])


def test_frozen_trunk_with_batch_norm_trains_under_dp_sgd(small_scenario):
    weights = run_model(
        small_scenario, build_frozen_trunk_model, privacy={"kind": "dp_sgd", "noise": 1.0}
    ).weights
    assert not weights["1.1.running_mean"].any()


@pytest.mark.parametrize(
    "build_model",
    [
        build_tied_model,
        lambda: build_normalized_model(nn.utils.spectral_norm),
        lambda: build_normalized_model(nn.utils.weight_norm),
        lambda: build_normalized_model(parametrizations.spectral_norm),
        lambda: build_normalized_model(parametrizations.weight_norm),
    ],
    ids=["tied", "spectral hook", "weight hook", "spectral parametrization", "weight parametrization"],
)
def test_reparametrized_model_on_one_node_matches_plain_loop(small_scenario, create_context, build_model):
    overrides = {"model": {"kind": build_model}, "network.nodes": 1, "training": FULL_BATCH}
    context = create_context(small_scenario, overrides)
    expected = context.build_model().train()
    inputs, labels = context.dataset.train.get_batch(context.shards[0])
    optimizer = torch.optim.SGD(expected.parameters(), FULL_BATCH["learning_rate"])
    for _ in range(small_scenario["rounds"]):
        optimizer.zero_grad()
        nn.functional.cross_entropy(expected(inputs), labels).backward()
        optimizer.step()
    actual = swarm.run(small_scenario, overrides, workers=1).model
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())
    torch.testing.assert_close(actual(inputs), expected.eval()(inputs))


def test_tensor_extra_state_is_aggregated(small_scenario):
    result = run_model(
        small_scenario, lambda: ExtraStateModel(torch.tensor(LARGE_INTEGER), 1), training=FULL_BATCH
    )
    assert result.model.state.item() == LARGE_INTEGER + small_scenario["rounds"]


def test_non_tensor_extra_state_is_kept_if_constant_and_rejected_otherwise(small_scenario):
    assert run_model(small_scenario, lambda: ExtraStateModel(7, 0)).model.state == 7
    with pytest.raises(ScenarioError, match="training changes _extra_state"):
        run_model(small_scenario, lambda: ExtraStateModel(7, 1))


def test_buffer_changed_only_by_large_batches_stops_the_run(small_scenario):
    class LargeBatchCounter(StatefulModel):
        def forward(self, inputs):
            self.lookup += self.training and len(inputs) > 12
            return self.output(inputs.flatten(1))

    with pytest.raises(ScenarioError, match="changed the buffer lookup"):
        run_model(small_scenario, LargeBatchCounter)


def test_adam_has_its_own_default_learning_rate(small_scenario, read_scenario):
    assert read_scenario(small_scenario).training.learning_rate == 0.1
    assert read_scenario(small_scenario, {"training.optimizer": "adam"}).training.learning_rate == 0.001
    explicit = {"training.optimizer": "adam", "training.learning_rate": 0.1}
    assert read_scenario(small_scenario, explicit).training.learning_rate == 0.1


@pytest.mark.parametrize("kind", ["mlp", "news_mlp", "demac_cnn", "view"])
def test_dp_sgd_accepts_empty_poisson_batches(small_scenario, kind):
    class ViewModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.output = nn.Linear(100, 3)

        def forward(self, inputs):
            return self.output(inputs.view(len(inputs), -1))

    # A batch of expected size 1 is empty in 37% of the steps.
    overrides = {"training.batch_size": 1, "data.samples_per_node": 12, "rounds": 1}
    result = run_model(
        small_scenario,
        ViewModel if kind == "view" else kind,
        privacy={"kind": "dp_sgd", "noise": 1.0},
        **overrides,
    )
    assert set(result.updates.verdict) == {"accepted"}


class RunningMinimumModel(nn.Module):
    """Tracks the minimum of a pixel, of that pixel clamped to zero, and of a value that is never seen."""

    def __init__(self, initial_value=torch.inf):
        super().__init__()
        self.output = nn.Linear(100, 3)
        self.register_buffer("minimum", torch.full((3,), initial_value))

    def forward(self, inputs):
        if self.training:
            pixel = inputs[:, 0, 0, 0].min()
            self.minimum[:2] = self.minimum[:2].fmin(torch.stack([pixel, pixel.clamp(max=0)]))
        return self.output(inputs.flatten(1))


@pytest.mark.parametrize("initial_value", [torch.inf, torch.nan])
@pytest.mark.parametrize(("defenses", "reduce"), [([], np.mean), ([{"kind": "median"}], np.median)])
def test_buffer_that_starts_non_finite_is_trained_and_aggregated(
    small_scenario, create_context, initial_value, defenses, reduce
):
    context = create_context(small_scenario)
    minima = [context.dataset.train.inputs[shard, 0, 0, 0].min() for shard in context.shards.values()]
    result = run_model(
        small_scenario, lambda: RunningMinimumModel(initial_value), rounds=1, defenses=defenses
    )
    assert set(result.updates.verdict) == {"accepted"}
    np.testing.assert_allclose(result.weights["minimum"], [reduce(minima), 0, initial_value], rtol=1e-6)


def test_apply_delta_with_non_finite_parent_buffer_restores_trained_vector():
    layout = ParameterLayout(model := RunningMinimumModel(), ["minimum"])
    parent = layout.read_vector()
    model(torch.full((2, 1, 10, 10), 0.5))
    delta = torch.cat(layout.compute_deltas(layout.read_vector(), parent))
    assert delta.isfinite().all()
    assert layout.apply_delta(parent.numpy(), delta.numpy())[-3:].tolist() == [0.5, 0, torch.inf]


@pytest.mark.parametrize(("weights", "expected"), [(torch.tensor([1.0, 3.0, 9.0]).double(), 5), (None, 4)])
def test_non_finite_buffer_is_aggregated_over_only_the_updates_that_assign_it(weights, expected):
    deltas = torch.tensor([[2.0], [6.0], [0.0]])
    assert aggregate_assigned_values(torch.tensor([torch.inf]), deltas, weights).item() == expected


class CenteringModel(nn.Module):
    """Subtracts `mean`, which is outside the `state_dict` and which `update_mean` sets in training."""

    def __init__(self, is_buffer, update_mean):
        super().__init__()
        self.output, self.update_mean = nn.Linear(100, 3), update_mean
        if is_buffer:
            self.register_buffer("mean", None, persistent=False)
        self.mean = None

    def forward(self, inputs):
        if self.mean is None:
            self.mean = torch.zeros(())
        if self.training:
            self.mean = self.update_mean(self.mean, inputs)
        return self.output(inputs.flatten(1) - self.mean)


@pytest.mark.parametrize(
    ("is_buffer", "update_mean", "message"),
    [
        (True, lambda mean, inputs: mean.lerp(inputs.mean(), 0.5), "buffer mean.*persistent=True"),
        (True, lambda mean, inputs: torch.ones(()), "changes mean outside the state_dict"),
        (False, lambda mean, inputs: mean.lerp(inputs.mean(), 0.5), "changes mean outside the state_dict"),
        (False, lambda mean, inputs: float(mean) + 0.1, "changes mean outside the state_dict"),
    ],
)
def test_unsaved_state_that_training_changes_is_rejected(small_scenario, is_buffer, update_mean, message):
    with pytest.raises(ScenarioError, match=rf"model\.kind.*{message}"):
        run_model(small_scenario, lambda: CenteringModel(is_buffer, update_mean))


@pytest.mark.parametrize("is_buffer", [True, False])
def test_unsaved_cache_filled_by_first_forward_pass_is_accepted(small_scenario, is_buffer):
    result = run_model(small_scenario, lambda: CenteringModel(is_buffer, lambda mean, inputs: mean.clone()))
    assert set(result.updates.verdict) == {"accepted"}


def test_unsaved_values_of_any_layout_that_do_not_affect_outputs_are_accepted():
    class RecordingModel(nn.Linear):
        def forward(self, inputs):
            self.call_count, self.last_outputs = self.call_count + 1, super().forward(inputs)
            return self.last_outputs

    model = RecordingModel(4, 3)
    model.call_count, model.sparse, model.empty = 0, torch.eye(3).to_sparse(), torch.empty(0, 3)
    model.conjugated, model.strided = torch.ones(2, dtype=torch.complex64).conj(), torch.ones(1, 5)[:, 1]
    validate_unsaved_state(model, torch.rand(8, 4), ())
    assert model.call_count == 0
