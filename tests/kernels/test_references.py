"""Each compiled kernel matches its reference implementation, and `SWARM_KERNELS` selects between them."""

import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from swarm.kernels import conv_pool, describe_kernels, get_kernel_mode, gram, max_min, mlp, trimmed_mean
from swarm.kernels.checked import CheckedKernel


@pytest.fixture
def run_in_both_modes(use_kernel_mode, monkeypatch):
    """Return a function that returns the compiled and the reference result of `compute`."""

    def run_twice(compute):
        with use_kernel_mode("reference"), monkeypatch.context() as patch:
            patch.setattr(CheckedKernel, "_call_function", lambda *_: pytest.fail("a compiled kernel ran"))
            expected = compute()
        calls, call_function = [], CheckedKernel._call_function
        with use_kernel_mode("compiled"), monkeypatch.context() as patch:
            patch.setattr(CheckedKernel, "_call_function", lambda *args: calls.append(call_function(*args)))
            actual = compute()
        assert calls, "no compiled kernel ran"
        return actual, expected

    return run_twice


@pytest.mark.parametrize(("row_count", "tile_count"), [(2, 1), (7, 3), (gram.MAX_ROWS, 2)])
def test_gram_matches_reference(run_in_both_modes, row_count, tile_count):
    torch.manual_seed(row_count)
    rows = torch.randn(row_count, tile_count * gram.TILE_WIDTH + 5)
    assert_close(*run_in_both_modes(lambda: gram.compute_upper_gram(rows, tile_count)), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("row_count", "trim_count", "tile_count"),
    [(2, 0, 1), (5, 2, 258), (22, 4, 3), (trimmed_mean.MAX_ROWS, 9, 1)],
)
def test_trimmed_mean_matches_reference(run_in_both_modes, row_count, trim_count, tile_count):
    torch.manual_seed(row_count)
    mean_count = tile_count * trimmed_mean.TILE_WIDTH
    rows = torch.randn(row_count, mean_count + 5).round(decimals=1)

    def compute_means():
        trimmed_mean.write_trimmed_means(rows, trim_count, means := torch.empty(mean_count))
        return means

    assert_close(*run_in_both_modes(compute_means), rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize("input_count", range(2, 13))
def test_sorting_network_sorts_every_binary_input(input_count):
    """By the zero-one principle, it then sorts every input."""
    values = np.array(list(product(range(2), repeat=input_count))).T
    expected = np.sort(values, axis=0)
    for low, high in trimmed_mean.build_sorting_network(input_count).tolist():
        values[[low, high]] = np.sort(values[[low, high]], axis=0)
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize("seed", range(20))
def test_max_min_matches_reference(run_in_both_modes, seed):
    rng = np.random.default_rng(seed)
    flow_count, resource_count = rng.integers(2, 60), rng.integers(4, 30)
    route_lengths = rng.integers(1, 5, flow_count)
    resource_indices = np.concatenate([rng.permutation(resource_count)[:length] for length in route_lengths])
    capacities = rng.choice([1e6, 1e7, 2.5e7, 1e9], resource_count)
    max_rates = rng.choice([1e5, 3e6, np.inf, np.inf], flow_count)

    def compute_rates():
        """Return the rates of all flows, and then the rates after the first flow has left."""
        rates = np.full(flow_count, np.inf)
        solve_rates = max_min.create_max_min_solver(
            rates, max_rates, route_lengths, resource_indices, capacities
        )
        solve_rates(1.0)
        initial_rates, rates[0] = rates.copy(), 0
        solve_rates(initial_rates[0])
        return initial_rates, rates

    np.testing.assert_allclose(*run_in_both_modes(compute_rates), rtol=1e-8)


@pytest.mark.usefixtures("kernel_mode")
def test_max_min_worked_example_gives_expected_rates():
    # Flows 0 and 1 share 10, and flow 0 is limited to 2. Flows 1 and 2 share 30, which leaves 22 for flow 2.
    rates, max_rates = np.full(3, np.inf), np.array([2, np.inf, np.inf])
    routes = np.array([1, 2, 1]), np.array([0, 0, 1, 1])
    max_min.create_max_min_solver(rates, max_rates, *routes, np.array([10.0, 30.0]))(1.0)
    assert rates.tolist() == [2, 8, 22]


@pytest.mark.parametrize("batch_size", [1, 13, mlp.MAX_BATCH_SIZE])
def test_mlp_matches_reference(run_in_both_modes, batch_size):
    torch.manual_seed(batch_size)
    shape = mlp.MlpShape((nn.Linear, nn.ReLU, nn.Linear, nn.Tanh, nn.Linear), (37, 19, 19, 33, 33, 5))
    layers = nn.Linear(37, 19), nn.Linear(19, 33), nn.Linear(33, 5)
    parameters = [parameter for layer in layers for parameter in layer.parameters()]
    inputs, labels = torch.randn(batch_size, 37), torch.randint(5, (batch_size,))

    def compute_loss_and_gradients():
        gradients = [torch.full_like(parameter, torch.nan) for parameter in parameters]
        scratch = torch.full((shape.scratch_size,), torch.nan)
        return [mlp.write_gradients(shape, inputs, labels, parameters, gradients, scratch), *gradients]

    assert_close(*run_in_both_modes(compute_loss_and_gradients))


@pytest.mark.parametrize(
    ("image_shape", "weight_shape"),
    [((1, 1, 2, 2), (1, 1, 1, 1)), ((19, 3, 9, 8), (7, 3, 3, 3)), ((5, 2, 8, 11), (4, 2, 5, 5))],
)
def test_conv_pool_matches_reference(run_in_both_modes, image_shape, weight_shape):
    torch.manual_seed(0)

    def create_integers(*shape):
        """Small integers make all sums exact, and make ties in a pooling window frequent."""
        return torch.randint(-3, 4, shape).float()

    images, weights = conv_pool.pack_images(create_integers(*image_shape)), create_integers(*weight_shape)
    shape, biases = conv_pool.ConvShape.from_tensors(images, weights), create_integers(len(weights))
    output_gradient = conv_pool.pack_images(create_integers(image_shape[0], *shape.output_shape))

    def compute_outputs_and_gradients():
        outputs, argmax_indices = conv_pool.compute_outputs(
            shape, images, weights, biases, record_argmax=True
        )
        return [
            outputs,
            argmax_indices,
            *conv_pool.compute_outputs(shape, images, weights, biases, record_argmax=False),
            *conv_pool.compute_parameter_gradients(shape, images, output_gradient, argmax_indices),
            conv_pool.compute_image_gradient(shape, weights, output_gradient, argmax_indices),
        ]

    assert_close(*run_in_both_modes(compute_outputs_and_gradients), rtol=0, atol=0)


def test_describe_kernels_differs_between_modes(use_kernel_mode):
    descriptions = []
    for mode in ("", "compiled", "reference"):
        with use_kernel_mode(mode):
            descriptions.append(describe_kernels())
    assert descriptions[0] == descriptions[1] != descriptions[2]


def test_get_kernel_mode_unknown_value_raises(use_kernel_mode):
    expected_message = "SWARM_KERNELS is 'plain'; expected 'compiled' or 'reference'"
    with use_kernel_mode("plain"), pytest.raises(ValueError, match=expected_message):
        get_kernel_mode()


@pytest.mark.parametrize("mode", ["compiled", "reference"])
def test_max_min_does_not_import_torch(mode):
    script = (
        "import sys, numpy as np; from swarm.kernels.max_min import create_max_min_solver\n"
        "rates = np.array([9.0])\n"
        "create_max_min_solver(rates, np.array([9.0]), np.array([1]), np.array([0]), np.array([4.0]))(1.0)\n"
        "assert rates[0] == 4 and 'torch' not in sys.modules"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"SWARM_KERNELS": mode}).returncode
        == 0
    )
