"""The float64 Gram matrix of float32 rows. It converts values in registers, where torch would copy them."""

from functools import cache
from itertools import product

import torch
from torch import Tensor

from swarm.kernels import get_kernel_mode
from swarm.kernels.builder import Pointer, Scalar
from swarm.kernels.checked import ArraySpec, CheckedKernel
from swarm.kernels.simd import LANES, MAX_ACCUMULATORS, VectorBuilder

# The result is computed in blocks of this size. Each float64 accumulator occupies two registers.
_BLOCK_HEIGHT, _BLOCK_WIDTH = 3, MAX_ACCUMULATORS // 6
_ROWS_PER_BLOCK = _BLOCK_HEIGHT + _BLOCK_WIDTH
_VECTORS_PER_TILE = 64
TILE_WIDTH = _VECTORS_PER_TILE * LANES
MAX_ROWS = 128
"""With more rows, the partial sums exceed the CPU cache and torch is faster."""


def compute_upper_gram(rows: Tensor, tile_count: int) -> Tensor:
    """Return the upper triangle of the Gram matrix of the first `tile_count * TILE_WIDTH` columns."""
    if get_kernel_mode() == "reference":
        return _compute_reference(rows, tile_count)
    row_count, column_count = rows.shape
    origins = product(range(0, row_count, _BLOCK_HEIGHT), range(0, row_count, _BLOCK_WIDTH))
    row_lists = [
        [*range(top, top + _BLOCK_HEIGHT), *range(left, left + _BLOCK_WIDTH)]
        for top, left in origins
        if top < left + _BLOCK_WIDTH
    ]
    block_rows = torch.tensor(row_lists).clamp(max=row_count - 1)
    lane_sums = torch.zeros(len(block_rows), _BLOCK_HEIGHT, _BLOCK_WIDTH, LANES, dtype=torch.float64)
    _compile_kernel()((tile_count, len(block_rows), row_count, column_count), rows, block_rows, lane_sums)
    gram = lane_sums.new_zeros(row_count, row_count)
    gram[block_rows[:, :_BLOCK_HEIGHT, None], block_rows[:, None, _BLOCK_HEIGHT:]] = lane_sums.sum(dim=-1)
    return gram.triu_()


def _compute_reference(rows: Tensor, tile_count: int) -> Tensor:
    columns = rows[:, : tile_count * TILE_WIDTH].double()
    return (columns @ columns.T).triu()


@cache
def _compile_kernel() -> CheckedKernel:
    return CheckedKernel("gram", VectorBuilder(4, 3).compile_function(_emit_kernel), _get_array_specs)


def _get_array_specs(
    _tile_count: int, block_count: int, row_count: int, column_count: int
) -> list[ArraySpec]:
    return [
        ("rows", torch.float32, (row_count, column_count)),
        ("block_rows", torch.int64, (block_count, _ROWS_PER_BLOCK)),
        ("lane_sums", torch.float64, (block_count, _BLOCK_HEIGHT, _BLOCK_WIDTH, LANES)),
    ]


def _emit_kernel(
    builder: VectorBuilder, tile_count: Scalar, block_count: Scalar, _row_count: Scalar, column_count: Scalar,
    *pointers: Pointer,
) -> None:  # fmt: skip
    rows, block_rows = builder.view_float32_windows(pointers[0]), builder.view_int64(pointers[1])
    lane_sums = builder.view_float64_vectors(pointers[2], _BLOCK_HEIGHT, _BLOCK_WIDTH)
    builder.emit_range_assertion("tile_count", tile_count, 1, column_count // TILE_WIDTH + 1)
    for tile, block in builder.emit_loop(tile_count, block_count):
        row_offsets = [
            block_rows[block * _ROWS_PER_BLOCK + index] * column_count + tile * TILE_WIDTH
            for index in range(_ROWS_PER_BLOCK)
        ]
        accumulators = {
            (y, x): builder.create_accumulator(lane_sums[block, y, x])
            for y, x in product(range(_BLOCK_HEIGHT), range(_BLOCK_WIDTH))
        }
        for (vector_index,) in builder.emit_loop(_VECTORS_PER_TILE):
            vectors = [
                builder.extend_to_float64(rows[(offset + vector_index * LANES,)]) for offset in row_offsets
            ]
            for (y, x), accumulator in accumulators.items():
                accumulator.add_product(vectors[y], vectors[_BLOCK_HEIGHT + x])
        for (y, x), accumulator in accumulators.items():
            lane_sums[block, y, x] = accumulator.value
