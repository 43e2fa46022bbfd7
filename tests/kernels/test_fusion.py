"""Fused blocks, with the compiled kernels and with their references. Torch gives the expected values."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

import swarm
from swarm.learning.models.fusion import find_unfused_convolutions, fuse_conv_blocks


def build_block(*arguments, **options):
    return [nn.Conv2d(*arguments, **options), nn.ReLU(), nn.MaxPool2d(2)]


def compute_outputs_and_gradients(model, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = model(inputs)
    output_gradient = torch.linspace(-1, 2, outputs.numel()).view(outputs.shape)
    trainable_parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    with torch.no_grad():
        no_grad_outputs = model(inputs)
    return [
        outputs,
        no_grad_outputs,
        *torch.autograd.grad(outputs, [inputs, *trainable_parameters], output_gradient),
    ]


def assert_fused_matches_torch(torch_model, inputs):
    assert not find_unfused_convolutions(torch_model)
    fuse_conv_blocks(fused_model := copy.deepcopy(torch_model))
    assert (
        type(fused_model) is not nn.Sequential
        and fused_model.state_dict().keys() == torch_model.state_dict().keys()
    )
    for actual, expected in zip(
        compute_outputs_and_gradients(fused_model, inputs),
        compute_outputs_and_gradients(torch_model, inputs),
        strict=True,
    ):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.usefixtures("kernel_mode")
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(1, 35), st.integers(1, 7), st.integers(1, 14), st.integers(1, 5),
    st.tuples(st.integers(6, 13), st.integers(6, 13)), st.tuples(st.integers(0, 2), st.integers(0, 2)),
    st.booleans(),
)  # fmt: skip
def test_fused_block_random_shape_matches_torch(
    batch_size, channel_count, filter_count, filter_size, image_size, padding, bias
):
    torch.manual_seed(0)
    model = nn.Sequential(*build_block(channel_count, filter_count, filter_size, padding=padding, bias=bias))
    assert_fused_matches_torch(model, torch.randn(batch_size, channel_count, *image_size))


@pytest.mark.usefixtures("kernel_mode")
def test_fused_blocks_frozen_weight_and_channels_last_match_torch():
    torch.manual_seed(0)
    model = nn.Sequential(
        *build_block(2, 7, 3), *build_block(7, 3, 3, padding=1), nn.Tanh(), *build_block(3, 2, 1)
    )
    model[3].weight.requires_grad_(False)
    assert_fused_matches_torch(model, torch.randn(19, 2, 21, 18).to(memory_format=torch.channels_last))


@pytest.mark.usefixtures("kernel_mode")
def test_fused_block_tie_selects_first_position():
    model = nn.Sequential(*build_block(1, 2, 3))
    model[0].bias.data = torch.tensor([0.5, 0.0])
    assert_fused_matches_torch(model, torch.zeros(3, 1, 6, 6))


@pytest.mark.usefixtures("kernel_mode")
def test_fused_block_nan_propagates_only_within_its_sample():
    torch_model, inputs = nn.Sequential(*build_block(1, 2, 3)), torch.rand(3, 1, 8, 8)
    inputs[1, 0, 2, 2] = torch.nan
    fuse_conv_blocks(fused_model := copy.deepcopy(torch_model))
    assert torch_model(inputs).isnan().any() and torch.equal(
        fused_model(inputs).isnan(), torch_model(inputs).isnan()
    )


@pytest.mark.parametrize("shape", [(2, 3, 8, 8), (2, 1, 3, 8), (2, 1, 1, 1)])
def test_fused_block_incompatible_image_shape_raises(shape):
    fuse_conv_blocks(model := nn.Sequential(*build_block(1, 2, 3)))
    with pytest.raises(RuntimeError, match="do not fit"):
        model(torch.rand(shape))


def build_hooked_block():
    layers = build_block(2, 2, 3)
    layers[1].register_forward_hook(lambda *_: None)
    return layers


@pytest.mark.parametrize(
    "layers",
    [
        build_block(2, 2, 3, stride=2),
        build_block(2, 2, 3, dilation=2),
        build_block(2, 2, 3, groups=2),
        build_block(2, 2, (3, 1)),
        build_block(2, 2, 7),
        build_block(2, 2, 3, padding=1, padding_mode="reflect"),
        build_block(2, 2, 3, padding="same"),
        [*build_block(2, 2, 3)[:2], nn.MaxPool2d(2, ceil_mode=True)],
        [*build_block(2, 2, 3)[:2], nn.MaxPool2d(2, 1)],
        [*build_block(2, 2, 3)[:2], nn.MaxPool2d(3, 2)],
        build_block(2, 2, 3, dtype=torch.float64),
        build_hooked_block(),
    ],
)
def test_fuse_conv_blocks_unsupported_block_stays_unfused(layers):
    fuse_conv_blocks(model := nn.Sequential(*layers))
    assert type(model) is nn.Sequential and find_unfused_convolutions(model) == layers[:1]


def test_fused_blocks_with_narrow_registers_match_torch():
    script = "import runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]]()"
    test_name = test_fused_blocks_frozen_weight_and_channels_last_match_torch.__name__
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    assert (
        subprocess.run([sys.executable, "-c", script, __file__, test_name], env=environment).returncode == 0
    )


def test_fusion_preserves_gradient_hook_on_parameter(band_scenario):
    def build_pruned_model(shape, classes):
        model = nn.Sequential(*build_block(1, 2, 3), nn.Flatten(), nn.Linear(32, classes))
        nn.init.constant_(model[0].weight, 0.25).register_hook(torch.zeros_like)
        return model

    assert (
        swarm.run(band_scenario, {"model": {"kind": build_pruned_model}}).weights["0.weight"] == 0.25
    ).all()
