"""The trimmed mean of each column of a float32 matrix, by a sorting network with one column per SIMD lane."""

from functools import cache, lru_cache

import torch
from torch import Tensor

from swarm.kernels import get_kernel_mode
from swarm.kernels.builder import Pointer, Scalar
from swarm.kernels.checked import ArraySpec, CheckedKernel
from swarm.kernels.simd import LANES, VectorBuilder

# A strip is `_UNROLL_FACTOR` vectors wide. They share one pass through the network, and fit in the L1 cache.
_UNROLL_FACTOR = 7 if LANES == 8 else 4
_STRIPS_PER_TILE = 2 if LANES == 8 else 4  # a tile is loaded from each row at once
_TILES_PER_CALL = 256
TILE_WIDTH = _STRIPS_PER_TILE * _UNROLL_FACTOR * LANES
MAX_ROWS = 512
"""With more rows a sort is faster, because a sorting network's comparator count grows faster."""


def write_trimmed_means(rows: Tensor, trim_count: int, means: Tensor) -> None:
    """Set `means[i]` to the mean of column i without its `trim_count` largest and smallest values.

    `rows` must have at least two rows and no NaN, and `len(means)` must be a multiple of `TILE_WIDTH`. Sums
    are accumulated in float64.
    """
    if get_kernel_mode() == "reference":
        means.copy_(_compute_reference(rows[:, : len(means)], trim_count))
        return
    if len(means) % TILE_WIDTH:
        raise ValueError(f"len(means) is {len(means)}; expected a multiple of {TILE_WIDTH}")
    row_count, column_count = rows.shape
    comparators, kept_count = build_sorting_network(row_count), row_count - 2 * trim_count
    scratch = rows.new_empty(row_count * TILE_WIDTH)
    for start in range(0, len(means), _TILES_PER_CALL * TILE_WIDTH):
        stop = min(start + _TILES_PER_CALL * TILE_WIDTH, len(means))
        sums = torch.zeros(stop - start, dtype=torch.float64)
        sizes = len(sums) // TILE_WIDTH, stop, row_count, column_count, len(comparators), kept_count
        _compile_kernel()(sizes, rows, comparators, scratch, sums)
        means[start:stop] = sums.div_(kept_count)


@lru_cache(maxsize=16)
def build_sorting_network(input_count: int) -> Tensor:
    """Return the comparators of Batcher's merge exchange sort, as (low index, high index) rows, in order."""
    comparators = []
    highest_bit = bit = 1 << (input_count - 1).bit_length() - 1
    while bit:
        distance, masked_index, merge_size = bit, 0, highest_bit
        while distance:
            low_indices = (index for index in range(input_count - distance) if index & bit == masked_index)
            comparators += [(index, index + distance) for index in low_indices]
            distance, masked_index, merge_size = merge_size - bit, bit, merge_size // 2
        bit //= 2
    return torch.tensor(comparators, dtype=torch.int64)


def _compute_reference(rows: Tensor, trim_count: int) -> Tensor:
    return rows.sort(dim=0).values[trim_count : len(rows) - trim_count].double().mean(dim=0)


@cache
def _compile_kernel() -> CheckedKernel:
    return CheckedKernel("trimmed_mean", VectorBuilder(6, 4).compile_function(_emit_kernel), _get_array_specs)


def _get_array_specs(
    tile_count: int, _stop: int, row_count: int, column_count: int, comparator_count: int, _kept_count: int
) -> list[ArraySpec]:
    return [
        ("rows", torch.float32, (row_count, column_count)),
        ("comparators", torch.int64, (comparator_count, 2)),
        ("scratch", torch.float32, (row_count * TILE_WIDTH,)),
        ("sums", torch.float64, (tile_count * TILE_WIDTH,)),
    ]


def _emit_kernel(
    builder: VectorBuilder, tile_count: Scalar, stop: Scalar, row_count: Scalar, column_count: Scalar,
    comparator_count: Scalar, kept_count: Scalar, *pointers: Pointer,
) -> None:  # fmt: skip
    """Sum the middle `kept_count` values of each column in the `tile_count` tiles before column `stop`."""
    rows, comparators = builder.view_float32_windows(pointers[0]), builder.view_int64(pointers[1])
    scratch = builder.view_float32_vectors(pointers[2], _UNROLL_FACTOR)
    sums = builder.view_float64_vectors(pointers[3])
    builder.emit_range_assertion("len(means)", stop, tile_count * TILE_WIDTH, column_count + 1)
    builder.emit_range_assertion("trim_count", kept_count, 1, row_count + 1)
    start, trim_count = stop - tile_count * TILE_WIDTH, (row_count - kept_count) // 2
    for (tile,) in builder.emit_loop(tile_count):
        for row, strip in builder.emit_loop(row_count, _STRIPS_PER_TILE):
            for index in range(_UNROLL_FACTOR):
                column = start + tile * TILE_WIDTH + (strip * _UNROLL_FACTOR + index) * LANES
                scratch[strip * row_count + row, index] = rows[(row * column_count + column,)]
        for (strip,) in builder.emit_loop(_STRIPS_PER_TILE):
            for (comparator,) in builder.emit_loop(comparator_count):
                low, high = (strip * row_count + comparators[2 * comparator + side] for side in range(2))
                sorted_pairs = [
                    builder.sort_pair(scratch[low, index], scratch[high, index])
                    for index in range(_UNROLL_FACTOR)
                ]
                for index, sorted_pair in enumerate(sorted_pairs):
                    scratch[low, index], scratch[high, index] = sorted_pair
            for (row,) in builder.emit_loop(kept_count):
                for index in range(_UNROLL_FACTOR):
                    sum_index = ((tile * _STRIPS_PER_TILE + strip) * _UNROLL_FACTOR + index,)
                    value = builder.extend_to_float64(scratch[strip * row_count + trim_count + row, index])
                    sums[sum_index] = builder.add_vectors(sums[sum_index], value)
