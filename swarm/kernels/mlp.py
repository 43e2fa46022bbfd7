"""The forward pass, cross-entropy loss and backward pass of a multilayer perceptron, in one kernel.

Each layer's activations and their gradients are matrices with one row per sample.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate, product
from typing import NamedTuple

import torch
from torch import Tensor, nn

from swarm.kernels import get_kernel_mode
from swarm.kernels.builder import Index, Pointer, Scalar
from swarm.kernels.checked import ArraySpec, CheckedKernel
from swarm.kernels.simd import MAX_ACCUMULATORS, MatrixView, Vector, VectorBuilder, splat_float32

MAX_BATCH_SIZE = 128
"""With larger batches, torch's cache-blocked matrix products outweigh its call overhead."""

_TILE_HEIGHT, _TILE_WIDTH = MAX_ACCUMULATORS // 4, 4  # in accumulators


class MlpShape(NamedTuple):
    layer_types: tuple[type, ...]
    """`nn.Linear` first, and then `nn.Linear` or keys of `ACTIVATIONS`."""
    widths: tuple[int, ...]
    """The input width, and then each layer's output width."""

    @property
    def linear_indices(self) -> list[int]:
        return [index for index, layer_type in enumerate(self.layer_types) if layer_type is nn.Linear]

    @property
    def scratch_size(self) -> int:
        """The number of float32 values in all layers' activations and gradients, for the largest batch."""
        return 2 * MAX_BATCH_SIZE * sum(self.widths[1:])


class Activation(NamedTuple):
    emit_forward: Callable[[VectorBuilder, Vector], Vector]
    emit_backward: Callable[[VectorBuilder, Vector, Vector], Vector]
    """Takes the output's gradient and the output, and returns the input's gradient."""


def _emit_relu_mask(builder: VectorBuilder, value: Vector, activation: Vector) -> Vector:
    """Return `value` where `activation` is positive or NaN, and 0 elsewhere."""
    zero = splat_float32(0)
    return builder.select_lanes(builder.is_greater_or_nan(activation, zero), value, zero)


def _emit_tanh_backward(builder: VectorBuilder, gradient: Vector, output: Vector) -> Vector:
    derivative = builder.subtract_vectors(splat_float32(1), builder.multiply_vectors(output, output))
    return builder.multiply_vectors(gradient, derivative)


ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: Activation(lambda builder, value: _emit_relu_mask(builder, value, value), _emit_relu_mask),
    nn.Tanh: Activation(
        lambda builder, value: builder.call_intrinsic("tanh", value.type, value), _emit_tanh_backward
    ),
}


def write_gradients(
    shape: MlpShape,
    inputs: Tensor,
    labels: Tensor,
    parameters: Sequence[Tensor],
    gradients: Sequence[Tensor],
    scratch: Tensor,
) -> Tensor:
    """Write the gradients of the batch's mean loss to `gradients`, and return its summed loss.

    `inputs` has one row per sample, `parameters` lists each linear layer's weight and bias, and `scratch`
    has `shape.scratch_size` elements.
    """
    if get_kernel_mode() == "reference":
        return _write_gradients_reference(shape, inputs, labels, parameters, gradients)
    loss = torch.empty((), dtype=torch.float32)
    _compile_kernel(shape)((labels.numel(),), inputs, labels, scratch, loss, *parameters, *gradients)
    return loss


@torch.enable_grad()
def _write_gradients_reference(
    shape: MlpShape, inputs: Tensor, labels: Tensor, parameters: Sequence[Tensor], gradients: Sequence[Tensor]
) -> Tensor:
    leaves = [parameter.detach().requires_grad_() for parameter in parameters]
    activations, remaining = inputs, iter(leaves)
    for layer_type in shape.layer_types:
        if layer_type is nn.Linear:
            activations = nn.functional.linear(activations, next(remaining), next(remaining))
        else:
            activations = layer_type()(activations)
    loss = nn.functional.cross_entropy(activations, labels, reduction="sum")
    for target, gradient in zip(gradients, torch.autograd.grad(loss / len(labels), leaves), strict=True):
        target.copy_(gradient)
    return loss.detach()


@cache
def _compile_kernel(shape: MlpShape) -> CheckedKernel:
    get_array_specs = cache(partial(_get_array_specs, shape))
    builder = VectorBuilder(1, len(get_array_specs(1)))
    return CheckedKernel("mlp", builder.compile_function(partial(_emit_kernel, shape)), get_array_specs)


def _get_array_specs(shape: MlpShape, batch_size: int) -> list[ArraySpec]:
    specs: list[ArraySpec] = [
        ("inputs", torch.float32, (batch_size, shape.widths[0])),
        ("labels", torch.int64, (batch_size,)),
        ("scratch", torch.float32, (shape.scratch_size,)),
        ("loss", torch.float32, ()),
    ]
    for suffix, index in product(("", " gradient"), shape.linear_indices):
        input_width, output_width = shape.widths[index : index + 2]
        specs.append((f"layer {index}'s weight{suffix}", torch.float32, (output_width, input_width)))
        specs.append((f"layer {index}'s bias{suffix}", torch.float32, (output_width,)))
    return specs


def _emit_kernel(shape: MlpShape, builder: VectorBuilder, batch_size: Scalar, *pointers: Pointer) -> None:
    inputs, labels, scratch, loss, *parameter_pointers = pointers
    (layer_types, widths), linear_indices = shape, shape.linear_indices
    builder.emit_range_assertion("the batch size", batch_size, 1, MAX_BATCH_SIZE + 1)
    scratch_widths = widths[1:] * 2
    scratch_matrices = [
        MatrixView(builder, builder.view_float32(scratch).slice_from(batch_size * offset).view.pointer, width)
        for offset, width in zip(accumulate(scratch_widths, initial=0), scratch_widths, strict=False)
    ]
    activations = [MatrixView(builder, inputs, widths[0]), *scratch_matrices[: len(layer_types)]]
    output_gradients = scratch_matrices[len(layer_types) :]
    weight_pointers, bias_pointers = parameter_pointers[::2], parameter_pointers[1::2]
    weight_bias_pairs = [
        (MatrixView(builder, weight, widths[index]), MatrixView(builder, bias, widths[index + 1]))
        for index, weight, bias in zip(linear_indices * 2, weight_pointers, bias_pointers, strict=True)
    ]
    parameters = dict(zip(linear_indices, weight_bias_pairs[: len(linear_indices)], strict=True))
    parameter_gradients = dict(zip(linear_indices, weight_bias_pairs[len(linear_indices) :], strict=True))

    for index, layer_type in enumerate(layer_types):
        layer_input, layer_output = activations[index : index + 2]
        if layer_type is nn.Linear:
            _emit_linear(builder, batch_size, layer_input, *parameters[index], layer_output)
        else:
            emit_forward = ACTIVATIONS[layer_type].emit_forward
            _emit_elementwise(builder, batch_size, emit_forward, layer_output, layer_input)
    summed_loss = _emit_cross_entropy(builder, batch_size, activations[-1], labels, output_gradients[-1])
    builder.view_float32(loss)[0] = summed_loss
    for index, layer_type in reversed(list(enumerate(layer_types))):
        layer_input, layer_output = activations[index : index + 2]
        gradient, input_gradient = output_gradients[index], output_gradients[index - 1]
        if layer_type is not nn.Linear:
            emit_backward = ACTIVATIONS[layer_type].emit_backward
            _emit_elementwise(builder, batch_size, emit_backward, input_gradient, gradient, layer_output)
            continue
        (weight, _), (weight_gradient, bias_gradient) = parameters[index], parameter_gradients[index]
        unit_count, broadcast_transposed = gradient.column_count, partial(_broadcast_transposed, gradient)
        _emit_matmul(builder, unit_count, batch_size, broadcast_transposed, layer_input, weight_gradient)
        _emit_matmul(builder, 1, batch_size, lambda *_: splat_float32(1), gradient, bias_gradient)
        if index:
            _emit_matmul(builder, batch_size, unit_count, gradient.broadcast_element, weight, input_gradient)


def _emit_linear(
    builder: VectorBuilder, batch_size: Scalar, inputs: MatrixView, weights: MatrixView, biases: MatrixView,
    outputs: MatrixView,
) -> None:  # fmt: skip
    for units in builder.emit_tiled_loop(outputs.column_count, _TILE_WIDTH):
        for rows in _emit_row_tiles(builder, batch_size, _TILE_HEIGHT):
            tile = [[builder.create_accumulator(splat_float32(0)) for _ in units] for _ in rows]
            for (segment,) in inputs.emit_segment_loop(1):
                input_vectors = [inputs[row, segment] for row in rows]
                for column, unit in enumerate(units):
                    weight_vector = weights[unit, segment]
                    for accumulators, input_vector in zip(tile, input_vectors, strict=True):
                        accumulators[column].add_product(input_vector, weight_vector)
            for row, accumulators in zip(rows, tile, strict=True):
                for unit, accumulator in zip(units, accumulators, strict=True):
                    dot_product = Scalar(builder.ir_builder, builder.reduce_sum(accumulator.value))
                    outputs.get_row(row)[unit] = dot_product + biases.get_row(0)[unit]


def _emit_matmul(
    builder: VectorBuilder, row_count: Index, inner_count: Index, broadcast_left: Callable[..., Vector],
    right: MatrixView, result: MatrixView,
) -> None:  # fmt: skip
    """Set `result` to left @ `right`. `broadcast_left(row, column)` returns that element in every lane."""
    for segments in right.emit_segment_loop(_TILE_WIDTH - 1):
        for rows in _emit_row_tiles(builder, row_count, MAX_ACCUMULATORS // (_TILE_WIDTH - 1)):
            tile = [[builder.create_accumulator(splat_float32(0)) for _ in segments] for _ in rows]
            for (inner_index,) in builder.emit_loop(inner_count):
                right_vectors = [right[inner_index, segment] for segment in segments]
                for row, accumulators in zip(rows, tile, strict=True):
                    left_vector = broadcast_left(row, inner_index)
                    for accumulator, right_vector in zip(accumulators, right_vectors, strict=True):
                        accumulator.add_product(left_vector, right_vector)
            for y, x in product(range(len(rows)), range(len(segments))):
                result[rows[y], segments[x]] = tile[y][x].value


def _broadcast_transposed(matrix: MatrixView, row: Index, column: Index) -> Vector:
    return matrix.broadcast_element(column, row)


def _emit_row_tiles(builder: VectorBuilder, row_count: Index, tile_height: int) -> Iterator[list[Index]]:
    """Yield each tile's rows. If `row_count` is a run-time value, the last row repeats to fill its tile."""
    if isinstance(row_count, int):
        yield from builder.emit_tiled_loop(row_count, tile_height)
        return
    for (tile,) in builder.emit_loop((row_count + (tile_height - 1)) // tile_height):
        yield [(tile * tile_height + offset).select_min(row_count - 1) for offset in range(tile_height)]


def _emit_elementwise(
    builder: VectorBuilder, row_count: Scalar, emit_operation: Callable[..., Vector], result: MatrixView,
    *operands: MatrixView,
) -> None:  # fmt: skip
    for (row,) in builder.emit_loop(row_count):
        for (segment,) in result.emit_segment_loop(1):
            result[row, segment] = emit_operation(builder, *(operand[row, segment] for operand in operands))


def _emit_cross_entropy(
    builder: VectorBuilder, batch_size: Scalar, logits: MatrixView, labels: Pointer, gradient: MatrixView
) -> Scalar:
    """Set `gradient` to that of the mean loss with respect to `logits`, and return the summed loss."""
    zero, class_count = builder.create_float32(0), logits.column_count
    loss = builder.create_variable(zero)
    for (row,) in builder.emit_loop(batch_size):
        logit_row, gradient_row = logits.get_row(row), gradient.get_row(row)
        label = builder.view_int64(labels)[row]
        builder.emit_range_assertion("a label", label, 0, class_count)
        max_logit, exp_sum = builder.create_variable(logit_row[0]), builder.create_variable(zero)
        for (column,) in builder.emit_loop(class_count):
            max_logit.set_value(max_logit.value.select_max(logit_row[column]))
        for (column,) in builder.emit_loop(class_count):
            gradient_row[column] = (logit_row[column] - max_logit.value).apply_intrinsic("exp")
            exp_sum.set_value(exp_sum.value + gradient_row[column])
        sample_loss = exp_sum.value.apply_intrinsic("log") - (logit_row[label] - max_logit.value)
        loss.set_value(loss.value + sample_loss)
        gradient_row[label] -= exp_sum.value
        for (column,) in builder.emit_loop(class_count):
            gradient_row[column] = gradient_row[column] / exp_sum.value / batch_size
    return loss.value
