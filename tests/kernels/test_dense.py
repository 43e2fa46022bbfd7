"""`MlpAdapter`, with the compiled kernel and with its reference. Autograd gives the expected values."""

import copy
from itertools import pairwise

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

import swarm
from swarm.learning.models.dense import create_mlp_adapter


def build_mlp(*hidden_layers):
    return nn.Sequential(nn.Flatten(), nn.Linear(12, 7), *hidden_layers, nn.Linear(7, 3))


@pytest.mark.usefixtures("kernel_mode")
@pytest.mark.parametrize("batch_size", [1, 5, 32])
@pytest.mark.parametrize(
    "hidden_layers", [[], [nn.ReLU()], [nn.ReLU(inplace=True)], [nn.Tanh(), nn.Linear(7, 7), nn.ReLU()]]
)
def test_set_gradient_matches_autograd(hidden_layers, batch_size):
    torch.manual_seed(batch_size)
    torch_model, inputs, labels = (
        build_mlp(*hidden_layers),
        torch.randn(batch_size, 3, 4),
        torch.randint(3, (batch_size,)),
    )
    torch_model.zero_grad()
    kernel_model = copy.deepcopy(torch_model)
    expected = nn.functional.cross_entropy(torch_model(inputs), labels)
    expected.backward()
    torch.testing.assert_close(
        create_mlp_adapter(kernel_model, inputs).set_gradient(inputs, labels), batch_size * expected
    )
    for kernel_parameter, torch_parameter in zip(
        kernel_model.parameters(), torch_model.parameters(), strict=True
    ):
        torch.testing.assert_close(kernel_parameter.grad, torch_parameter.grad)


@pytest.mark.usefixtures("kernel_mode")
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.integers(1, 70), min_size=2, max_size=4),
    st.integers(1, 40),
    st.sampled_from([nn.ReLU, nn.Tanh]),
)
def test_set_gradient_random_widths_matches_autograd(widths, batch_size, activation):
    torch.manual_seed(0)
    model = nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())))
    inputs, labels = torch.randn(widths[0], batch_size).T, torch.randint(widths[-1], (batch_size,))
    expected = torch.autograd.grad(nn.functional.cross_entropy(model(inputs), labels), model.parameters())
    create_mlp_adapter(model, inputs).set_gradient(inputs, labels)
    torch.testing.assert_close([parameter.grad for parameter in model.parameters()], list(expected))


@pytest.mark.usefixtures("kernel_mode")
@pytest.mark.parametrize("value", [1e4, torch.inf, torch.nan])
def test_set_gradient_huge_or_non_finite_input_matches_autograd_loss(value):
    torch.manual_seed(0)
    model, inputs, labels = build_mlp(nn.ReLU()), torch.randn(4, 12), torch.tensor([0, 1, 2, 0])
    inputs[1, 3] = value
    expected = nn.functional.cross_entropy(model(inputs), labels, reduction="sum")
    torch.testing.assert_close(
        create_mlp_adapter(model, inputs).set_gradient(inputs, labels), expected, equal_nan=True
    )


def test_supports_batch_invalid_batch_returns_false():
    inputs, labels = torch.zeros(2, 12), torch.tensor([0, 2])
    adapter = create_mlp_adapter(build_mlp(), inputs)
    invalid_batches = [
        (inputs, invalid) for invalid in (labels + 1, labels - 1, labels.int(), labels[:1], torch.eye(2, 3))
    ]
    invalid_batches += [
        (invalid, labels) for invalid in (inputs.double(), inputs[:, 1:], inputs.T, inputs.to_sparse())
    ]
    assert adapter.supports_batch(inputs, labels) and not any(
        adapter.supports_batch(*batch) for batch in invalid_batches
    )


def test_create_mlp_adapter_unsupported_model_returns_none():
    class DoubledSequential(nn.Sequential):
        def forward(self, inputs):
            return 2 * super().forward(inputs)

    frozen, hooked, tied_layer = build_mlp(), build_mlp(), nn.Linear(7, 7)
    frozen[1].requires_grad_(False)
    hooked[1].register_forward_hook(lambda *arguments: -arguments[-1])
    unsupported_models = [
        frozen,
        hooked,
        DoubledSequential(*build_mlp()),
        build_mlp(tied_layer, tied_layer),
        build_mlp(nn.Dropout()),
        build_mlp(nn.Linear(7, 7, bias=False)),
        build_mlp().double(),
        nn.Sequential(nn.Flatten()),
    ]
    assert [create_mlp_adapter(model, torch.zeros(2, 12)) for model in unsupported_models] == [None] * 8


def test_adam_transposed_weight_layout_gives_same_model(band_scenario):
    def build_model(shape, classes, *, transposed: bool):
        layers = nn.Sequential(nn.Flatten(), nn.Linear(100, classes))
        if transposed:
            layers[1].weight.data = layers[1].weight.data.t().contiguous().t()
        return layers

    scenario = band_scenario | {"training": {"optimizer": "adam", "learning_rate": 0.01}}
    runs = [
        swarm.run(scenario, {"model": {"kind": build_model, "transposed": transposed}})
        for transposed in (False, True)
    ]
    torch.testing.assert_close(*(run.weights for run in runs), atol=1e-4, rtol=1e-3)
