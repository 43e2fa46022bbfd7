"""Invalid arguments raise `ValueError` before a kernel accesses memory outside its arrays."""

import weakref

import numpy as np
import pytest
import torch
from torch import nn

from swarm.kernels import conv_pool, gram, max_min, mlp, trimmed_mean
from swarm.kernels.builder import KernelBuilder
from swarm.kernels.checked import CheckedKernel


@pytest.fixture(autouse=True)
def _use_compiled_kernels(use_kernel_mode):
    with use_kernel_mode("compiled"):
        yield


def compile_increment(dtype):
    def emit_body(builder, value_count, pointer):
        for (index,) in builder.emit_loop(value_count):
            builder.view_int64(pointer)[index] += 1

    function = KernelBuilder(1, 1).compile_function(emit_body)
    return CheckedKernel("increment", function, lambda value_count: [("values", dtype, (value_count,))])


@pytest.mark.parametrize("library", [np, torch], ids=["numpy", "torch"])
def test_checked_kernel_runs_only_on_valid_arrays(library):
    kernel, values = compile_increment(library.int64), library.zeros(6, dtype=library.int64)
    for sizes, array, expected_message in [
        ((3,), library.zeros(3, dtype=library.float64), "values must have dtype .*int64.* but has .*float64"),
        ((7,), values, r"increment: values must .* shape \(7,\), but .* shape \(6,\)"),
        ((6,), values.reshape(6, 1), r"shape \(6, 1\)"),
        ((3,), values[::2], "values must be contiguous"),
        ((0,), values[:0], "sizes must be at least 1"),
    ]:
        with pytest.raises(ValueError, match=expected_message):
            kernel(sizes, array)
    kernel((4,), values[1:5])
    assert values.tolist() == [0, 1, 1, 1, 1, 0]


def test_checked_kernel_tensor_on_other_device_raises():
    with pytest.raises(ValueError, match="in CPU memory"):
        compile_increment(torch.int64)((3,), torch.zeros(3, dtype=torch.int64, device="meta"))


def test_checked_kernel_missing_array_raises():
    with pytest.raises(ValueError, match="argument 2 is longer"):
        compile_increment(np.int64)((3,))


def test_bind_arguments_keeps_arrays_and_machine_code_alive():
    values = np.zeros(2, np.int64)
    run_kernel, get_values = compile_increment(np.int64).bind_arguments((2,), values), weakref.ref(values)
    del values
    run_kernel()
    run_kernel()
    assert get_values().tolist() == [2, 2]


@pytest.mark.parametrize(
    ("rates", "route_lengths", "resource_indices", "expected_message"),
    [
        ([9.0, 9.0], [1, 1], [0, 2], "resource_indices is out of range"),
        ([9.0, 0.5], [1, 1], [0, -1], "resource_indices is out of range"),
        ([9.0, 9.0], [1, 0], [0, 1], "route_lengths is out of range"),
        ([9.0, 9.0], [1, 2], [0, 1], "route_lengths is out of range"),
        ([9.0, 9.0], [2], [0, 1], "route_lengths must have"),
        ([9, 9], [1, 1], [0, 1], "rates must have dtype float64"),
    ],
)
def test_max_min_invalid_arguments_raise(rates, route_lengths, resource_indices, expected_message):
    arrays = np.array(rates), np.ones(2), np.array(route_lengths), np.array(resource_indices), np.ones(2)
    with pytest.raises(ValueError, match=expected_message):
        max_min.create_max_min_solver(*arrays)(1.0)


@pytest.mark.parametrize(
    ("inputs", "labels", "expected_message"),
    [
        (torch.ones(2, 4), [0, 3], "a label is out of range"),
        (torch.ones(2, 4), [-1, 0], "a label is out of range"),
        (torch.ones(129, 4), [0] * 129, "batch size is out of range"),
        (torch.ones(2, 5), [0, 0], "inputs must have"),
        (torch.ones(4, 2).T, [0, 0], "inputs must be contiguous"),
    ],
)
def test_mlp_invalid_batch_raises(inputs, labels, expected_message):
    shape = mlp.MlpShape((nn.Linear,), (4, 3))
    parameters, gradients = ([torch.ones(3, 4), torch.ones(3)] for _ in range(2))
    scratch = torch.empty(shape.scratch_size)
    with pytest.raises(ValueError, match=expected_message):
        mlp.write_gradients(shape, inputs, torch.tensor(labels), parameters, gradients, scratch)


def test_gram_invalid_arguments_raise():
    rows = torch.ones(3, 2 * gram.TILE_WIDTH - 1)
    with pytest.raises(ValueError, match="tile_count is out of range"):
        gram.compute_upper_gram(rows, 2)
    with pytest.raises(ValueError, match=r"rows must have dtype torch\.float32"):
        gram.compute_upper_gram(rows.half(), 1)


@pytest.mark.parametrize(
    ("trim_count", "mean_count", "expected_message"),
    [
        (-1, trimmed_mean.TILE_WIDTH, "trim_count is out of range"),
        (2, trimmed_mean.TILE_WIDTH, "sizes must be at least 1"),
        (1, 2 * trimmed_mean.TILE_WIDTH, r"len\(means\) is out of range"),
        (1, trimmed_mean.TILE_WIDTH - 1, "expected a multiple"),
    ],
)
def test_trimmed_mean_invalid_arguments_raise(trim_count, mean_count, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        trimmed_mean.write_trimmed_means(
            torch.ones(4, trimmed_mean.TILE_WIDTH), trim_count, torch.empty(mean_count)
        )


def test_conv_pool_invalid_arguments_raise():
    images, weights = conv_pool.pack_images(torch.ones(1, 1, 4, 4)), torch.ones(2, 1, 3, 3)
    shape = conv_pool.ConvShape.from_tensors(images, weights)
    with pytest.raises(ValueError, match="biases must have"):
        conv_pool.compute_outputs(shape, images, weights, torch.ones(1), record_argmax=False)
    outputs, no_indices = conv_pool.compute_outputs(
        shape, images, weights, torch.ones(2), record_argmax=False
    )
    with pytest.raises(ValueError, match="argmax_indices must have"):
        conv_pool.compute_image_gradient(shape, weights, outputs, no_indices)
    with pytest.raises(ValueError, match="argmax_indices must have"):
        conv_pool.compute_parameter_gradients(shape, images, outputs, no_indices)
