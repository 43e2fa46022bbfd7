"""Fused convolution, ReLU and 2 x 2 max-pooling, forward and backward.

Images are packed as (group, channel, row, column, lane), with one sample in each SIMD lane. Each output has
an argmax index: the position in its pooling window that it came from, or `_NO_ARGMAX` if ReLU made it 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import product
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

from swarm.kernels import get_kernel_mode
from swarm.kernels.builder import Pointer, Scalar
from swarm.kernels.checked import ArraySpec, CheckedKernel
from swarm.kernels.simd import LANES, MAX_ACCUMULATORS, Vector, VectorBuilder, splat_float32, splat_uint8

_POOL_OFFSETS = list(product(range(2), repeat=2))
_NO_ARGMAX = len(_POOL_OFFSETS)


@dataclass(frozen=True)
class ConvShape:
    """The dimensions of one convolution. `height` and `width` are those of the input, padding included."""

    filter_count: int
    channel_count: int
    filter_size: int
    height: int
    width: int

    @classmethod
    def from_tensors(cls, images: Tensor, weights: Tensor) -> Self:
        """Raises `RuntimeError`, as torch's layers do, if `weights` cannot be applied to packed `images`."""
        shape = cls(*weights.shape[:3], *images.shape[2:4])
        if images.shape[1] != shape.channel_count or min(shape.output_shape) < 1:
            raise RuntimeError(
                f"filters of shape {shape.filter_shape} and 2 x 2 pooling do not fit images of shape "
                f"{tuple(images.shape[1:4])}"
            )
        return shape

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.channel_count, self.height, self.width

    @property
    def filter_shape(self) -> tuple[int, int, int]:
        return self.channel_count, self.filter_size, self.filter_size

    @property
    def convolved_size(self) -> tuple[int, int]:
        return self.height - self.filter_size + 1, self.width - self.filter_size + 1

    @property
    def output_shape(self) -> tuple[int, int, int]:
        height, width = self.convolved_size
        return self.filter_count, height // 2, width // 2


def pack_images(images: Tensor) -> Tensor:
    """Convert (sample, channel, row, column) to the packed layout, padding the last group with zeros."""
    if padding_count := -len(images) % LANES:
        images = torch.cat([images, images.new_zeros(padding_count, *images.shape[1:])])
    return torch.unflatten(images, 0, (-1, LANES)).movedim(1, -1).contiguous()


def unpack_images(packed: Tensor, sample_count: int | None = None) -> Tensor:
    """Invert `pack_images`, and return the first `sample_count` samples."""
    return packed.movedim(-1, 1).flatten(0, 1)[:sample_count].contiguous()


def compute_outputs(
    shape: ConvShape, images: Tensor, weights: Tensor, biases: Tensor, *, record_argmax: bool
) -> tuple[Tensor, Tensor]:
    """Return the packed outputs and their argmax indices, which are empty unless `record_argmax`."""
    if get_kernel_mode() == "reference":
        outputs, argmax_indices = _compute_outputs_reference(shape, images, weights, biases)
        return outputs, argmax_indices if record_argmax else argmax_indices.new_empty(0)
    outputs = torch.empty(len(images), *shape.output_shape, LANES, dtype=torch.float32)
    argmax_indices = torch.empty(outputs.shape if record_argmax else 0, dtype=torch.uint8)
    _compile_forward(shape, record_argmax)((len(images),), images, weights, biases, outputs, argmax_indices)
    return outputs, argmax_indices


def compute_parameter_gradients(
    shape: ConvShape, images: Tensor, output_gradient: Tensor, argmax_indices: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradients of the weights and of the biases."""
    if get_kernel_mode() == "reference":
        return _compute_parameter_gradients_reference(shape, images, output_gradient, argmax_indices)
    gradients = (
        images.new_empty(shape.filter_count, *shape.filter_shape),
        images.new_empty(shape.filter_count),
    )
    _compile_parameter_gradients(shape)((len(images),), images, output_gradient, argmax_indices, *gradients)
    return gradients


def compute_image_gradient(
    shape: ConvShape, weights: Tensor, output_gradient: Tensor, argmax_indices: Tensor
) -> Tensor:
    """Return the gradient of the packed images."""
    if get_kernel_mode() == "reference":
        return _compute_image_gradient_reference(shape, weights, output_gradient, argmax_indices)
    gradient = weights.new_zeros(len(output_gradient), *shape.image_shape, LANES)
    _compile_image_gradient(shape)((len(gradient),), weights, output_gradient, argmax_indices, gradient)
    return gradient


def _compute_outputs_reference(
    shape: ConvShape, images: Tensor, weights: Tensor, biases: Tensor
) -> tuple[Tensor, Tensor]:
    with torch.autocast("cpu", enabled=False):
        convolved = pack_images(nn.functional.conv2d(unpack_images(images), weights, biases))
    outputs = convolved.new_zeros(len(images), *shape.output_shape, LANES)
    argmax_indices = torch.full_like(outputs, _NO_ARGMAX, dtype=torch.uint8)
    for index, values in enumerate(_split_by_pool_offset(shape, convolved)):
        is_new_max = (values > outputs) | values.isnan()
        outputs[is_new_max], argmax_indices[is_new_max] = values[is_new_max], index
    return outputs, argmax_indices


def _compute_parameter_gradients_reference(
    shape: ConvShape, images: Tensor, output_gradient: Tensor, argmax_indices: Tensor
) -> tuple[Tensor, Tensor]:
    gradient = _unpool_gradient(shape, output_gradient, argmax_indices)
    weight_shape = shape.filter_count, *shape.filter_shape
    return conv2d_weight(unpack_images(images), weight_shape, gradient), gradient.sum(dim=(0, 2, 3))


def _compute_image_gradient_reference(
    shape: ConvShape, weights: Tensor, output_gradient: Tensor, argmax_indices: Tensor
) -> Tensor:
    gradient = _unpool_gradient(shape, output_gradient, argmax_indices)
    return pack_images(conv2d_input((len(gradient), *shape.image_shape), weights, gradient))


def _unpool_gradient(shape: ConvShape, output_gradient: Tensor, argmax_indices: Tensor) -> Tensor:
    """Return the unpacked gradient of the convolution's result."""
    gradient = output_gradient.new_zeros(*output_gradient.shape[:2], *shape.convolved_size, LANES)
    for index, view in enumerate(_split_by_pool_offset(shape, gradient)):
        view.copy_(torch.where(argmax_indices == index, output_gradient, 0.0))
    return unpack_images(gradient)


def _split_by_pool_offset(shape: ConvShape, convolved: Tensor) -> list[Tensor]:
    _, row_count, column_count = shape.output_shape
    return [convolved[:, :, dy : 2 * row_count : 2, dx : 2 * column_count : 2] for dy, dx in _POOL_OFFSETS]


@cache
def _compile_forward(shape: ConvShape, record_argmax: bool) -> CheckedKernel:
    argmax_name = "argmax_indices" if record_argmax else "unrecorded_argmax_indices"
    names = "images", "weights", "biases", "outputs", argmax_name
    return _compile_kernel(shape, partial(_emit_forward, record_argmax), names)


@cache
def _compile_parameter_gradients(shape: ConvShape) -> CheckedKernel:
    names = "images", "output_gradient", "argmax_indices", "weight_gradient", "bias_gradient"
    return _compile_kernel(shape, _emit_parameter_gradients, names)


@cache
def _compile_image_gradient(shape: ConvShape) -> CheckedKernel:
    names = "weights", "output_gradient", "argmax_indices", "image_gradient"
    return _compile_kernel(shape, _emit_image_gradient, names)


def _compile_kernel(
    shape: ConvShape, emit_body: Callable[..., None], array_names: tuple[str, ...]
) -> CheckedKernel:
    @lru_cache
    def get_array_specs(group_count: int) -> list[ArraySpec]:
        packed_output_shape = group_count, *shape.output_shape, LANES
        shapes: dict[str, tuple[int, ...]] = {"unrecorded_argmax_indices": (0,)}
        shapes["images"] = shapes["image_gradient"] = group_count, *shape.image_shape, LANES
        shapes["weights"] = shapes["weight_gradient"] = shape.filter_count, *shape.filter_shape
        shapes["biases"] = shapes["bias_gradient"] = (shape.filter_count,)
        shapes["outputs"] = shapes["output_gradient"] = shapes["argmax_indices"] = packed_output_shape
        return [
            (name, torch.uint8 if "argmax" in name else torch.float32, shapes[name]) for name in array_names
        ]

    function = VectorBuilder(1, len(array_names)).compile_function(partial(emit_body, shape))
    return CheckedKernel("conv_pool", function, get_array_specs)


def _emit_forward(
    record_argmax: bool, shape: ConvShape, builder: VectorBuilder, group_count: Scalar, *pointers: Pointer
) -> None:
    images = builder.view_float32_vectors(pointers[0], *shape.image_shape)
    weights = builder.view_float32_tensor(pointers[1], *shape.filter_shape)
    biases = builder.view_float32_tensor(pointers[2])
    outputs = builder.view_float32_vectors(pointers[3], *shape.output_shape)
    argmax_indices = builder.view_uint8_vectors(pointers[4], *shape.output_shape)
    _, row_count, column_count = shape.output_shape
    filters_per_tile = MAX_ACCUMULATORS // len(_POOL_OFFSETS)
    for group, row in builder.emit_loop(group_count, row_count):
        for filter_indices in builder.emit_tiled_loop(shape.filter_count, filters_per_tile):
            for (column,) in builder.emit_loop(column_count):
                windows = [
                    [
                        builder.create_accumulator(builder.broadcast_scalar(biases[(index,)]))
                        for _ in _POOL_OFFSETS
                    ]
                    for index in filter_indices
                ]
                for channel, y in builder.emit_loop(shape.channel_count, shape.filter_size):
                    for x in range(shape.filter_size):
                        pixels = [
                            images[group, channel, 2 * row + y + dy, 2 * column + x + dx]
                            for dy, dx in _POOL_OFFSETS
                        ]
                        for filter_index, window in zip(filter_indices, windows, strict=True):
                            weight = builder.broadcast_scalar(weights[filter_index, channel, y, x])
                            for accumulator, pixel in zip(window, pixels, strict=True):
                                accumulator.add_product(weight, pixel)
                for filter_index, window in zip(filter_indices, windows, strict=True):
                    values = [accumulator.value for accumulator in window]
                    outputs[group, filter_index, row, column], argmax_index = _emit_relu_max(builder, values)
                    if record_argmax:
                        argmax_indices[group, filter_index, row, column] = argmax_index


def _emit_relu_max(builder: VectorBuilder, values: list[Vector]) -> tuple[Vector, Vector]:
    """Return the maximum of 0 and `values`, and its argmax index. The first of equal values is selected."""
    maximum, argmax_index = splat_float32(0), splat_uint8(_NO_ARGMAX)
    for index, value in enumerate(values):
        is_new_max = builder.is_greater_or_nan(value, maximum)
        maximum = builder.select_lanes(is_new_max, value, maximum)
        argmax_index = builder.select_lanes(is_new_max, splat_uint8(index), argmax_index)
    return maximum, argmax_index


def _emit_unpool(builder: VectorBuilder, gradient: Vector, argmax_index: Vector) -> list[Vector]:
    """Return the gradient at each pooling offset: `gradient` at the argmax, and 0 elsewhere."""
    return [
        builder.select_lanes(builder.compare_uint8(argmax_index, "==", index), gradient, splat_float32(0))
        for index in range(len(_POOL_OFFSETS))
    ]


def _emit_parameter_gradients(
    shape: ConvShape, builder: VectorBuilder, group_count: Scalar, *pointers: Pointer
) -> None:
    images = builder.view_float32_vectors(pointers[0], *shape.image_shape)
    output_gradient = builder.view_float32_vectors(pointers[1], *shape.output_shape)
    argmax_indices = builder.view_uint8_vectors(pointers[2], *shape.output_shape)
    weight_gradient = builder.view_float32_tensor(pointers[3], *shape.filter_shape)
    bias_gradient = builder.view_float32_tensor(pointers[4])
    _, row_count, column_count = shape.output_shape
    taps, zero = list(product(range(shape.filter_size), repeat=2)), splat_float32(0)
    for channel, filter_index in builder.emit_loop(shape.channel_count, shape.filter_count):
        tap_sums = {tap: builder.create_accumulator(zero) for tap in taps}
        bias_sum = builder.create_accumulator(zero)
        for group, row, column in builder.emit_loop(group_count, row_count, column_count):
            output_index = group, filter_index, row, column
            gradient, argmax_index = output_gradient[output_index], argmax_indices[output_index]
            has_argmax = builder.compare_uint8(argmax_index, "!=", _NO_ARGMAX)
            bias_sum.add_product(builder.select_lanes(has_argmax, gradient, zero), splat_float32(1))
            window_gradients = _emit_unpool(builder, gradient, argmax_index)
            for y, x in product(range(shape.filter_size + 1), repeat=2):
                pixel = images[group, channel, 2 * row + y, 2 * column + x]
                for (dy, dx), window_gradient in zip(_POOL_OFFSETS, window_gradients, strict=True):
                    if (y - dy, x - dx) in tap_sums:
                        tap_sums[y - dy, x - dx].add_product(window_gradient, pixel)
        for (y, x), tap_sum in tap_sums.items():
            weight_gradient[filter_index, channel, y, x] = builder.reduce_sum(tap_sum.value)
        bias_gradient[(filter_index,)] = builder.reduce_sum(bias_sum.value)


def _emit_image_gradient(
    shape: ConvShape, builder: VectorBuilder, group_count: Scalar, *pointers: Pointer
) -> None:
    """Add to the image gradient, one output's receptive field at a time."""
    weights = builder.view_float32_tensor(pointers[0], *shape.filter_shape)
    output_gradient = builder.view_float32_vectors(pointers[1], *shape.output_shape)
    argmax_indices = builder.view_uint8_vectors(pointers[2], *shape.output_shape)
    image_gradient = builder.view_float32_vectors(pointers[3], *shape.image_shape)
    _, row_count, column_count = shape.output_shape
    field_size = shape.filter_size + 1
    rows_per_pass = MAX_ACCUMULATORS // field_size
    trip_counts = group_count, shape.channel_count, row_count, column_count
    for group, channel, row, column in builder.emit_loop(*trip_counts):
        for top in range(0, field_size, rows_per_pass):
            offsets = product(range(top, min(top + rows_per_pass, field_size)), range(field_size))
            image_indices = {(y, x): (group, channel, 2 * row + y, 2 * column + x) for y, x in offsets}
            pixel_sums = {
                offset: builder.create_accumulator(image_gradient[image_index])
                for offset, image_index in image_indices.items()
            }
            for (filter_index,) in builder.emit_loop(shape.filter_count):
                output_index = group, filter_index, row, column
                gradient, argmax_index = output_gradient[output_index], argmax_indices[output_index]
                window_gradients = _emit_unpool(builder, gradient, argmax_index)
                for y, x in product(range(shape.filter_size), repeat=2):
                    weight = builder.broadcast_scalar(weights[filter_index, channel, y, x])
                    for (dy, dx), window_gradient in zip(_POOL_OFFSETS, window_gradients, strict=True):
                        if (y + dy, x + dx) in pixel_sums:
                            pixel_sums[y + dy, x + dx].add_product(weight, window_gradient)
            for offset, image_index in image_indices.items():
                image_gradient[image_index] = pixel_sums[offset].value
