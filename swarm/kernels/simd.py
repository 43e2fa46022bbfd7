"""Extends the IR builder with SIMD vectors of `LANES` elements, at the register width that torch uses."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from llvmlite import ir

from swarm.kernels.builder import INT64, ArrayView, Index, KernelBuilder, Pointer, Scalar, ScalarArray

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
LANES = 16 if _HAS_AVX512 else 8
MAX_ACCUMULATORS = 24 if _HAS_AVX512 else 12
"""The number of accumulators that fit in registers, with a few registers left for their operands."""

_FLOAT32, _INT32 = ir.FloatType(), ir.IntType(32)
_FLOAT32_VECTOR = ir.VectorType(_FLOAT32, LANES)
_FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_UINT8_VECTOR = ir.VectorType(ir.IntType(8), LANES)

Vector = Any
"""An LLVM vector of `LANES` float32, float64, uint8 or boolean values."""
Segment = tuple[Index, int]
"""A part of a matrix row: its first column and its length, which is `LANES` except at the end of the row."""


@dataclass(frozen=True)
class Accumulator:
    """A vector sum, which is reset whenever control reaches the point where it was created."""

    builder: VectorBuilder
    stack_slot: Pointer

    @property
    def value(self) -> Vector:
        return self.builder.ir_builder.load(self.stack_slot)

    def add_product(self, left: Vector, right: Vector) -> None:
        total = self.builder.call_intrinsic("fmuladd", left.type, left, right, self.value)
        self.builder.ir_builder.store(total, self.stack_slot)


@dataclass(frozen=True)
class MatrixView:
    """A row-major float32 matrix of any width. Lanes past the end of a row load as 0 and are never stored."""

    builder: VectorBuilder
    pointer: Pointer
    column_count: int

    def get_row(self, row: Index) -> ScalarArray:
        return self.builder.view_float32(self.pointer).slice_from(row * self.column_count)

    def broadcast_element(self, row: Index, column: Index) -> Vector:
        return self.builder.broadcast_scalar(self.get_row(row)[column].value)

    def emit_segment_loop(self, unroll_factor: int) -> Iterator[list[Segment]]:
        """Cover a row, with up to `unroll_factor` segments in each iteration."""
        vector_count, remainder = divmod(self.column_count, LANES)
        for vector_indices in self.builder.emit_tiled_loop(vector_count, unroll_factor):
            yield [(index * LANES, LANES) for index in vector_indices]
        if remainder:
            yield [(vector_count * LANES, remainder)]

    def __getitem__(self, key: tuple[Index, Segment]) -> Vector:
        row, (column, length) = key
        windows = self.builder.view_float32_windows(self.get_row(row).view.pointer)
        if length == LANES:
            return windows[(column,)]
        operands = windows.get_pointer((column,)), *_create_mask_operands(length), splat_float32(0)
        return self.builder.call_intrinsic("masked.load", _FLOAT32_VECTOR, *operands)

    def __setitem__(self, key: tuple[Index, Segment], vector: Vector) -> None:
        row, (column, length) = key
        windows = self.builder.view_float32_windows(self.get_row(row).view.pointer)
        if length == LANES:
            windows[(column,)] = vector
        else:
            operands = vector, windows.get_pointer((column,)), *_create_mask_operands(length)
            self.builder.call_intrinsic("masked.store", ir.VoidType(), *operands)


class VectorBuilder(KernelBuilder):
    def view_float32(self, pointer: Pointer) -> ScalarArray:
        return ScalarArray(self.view_float32_tensor(pointer))

    def view_float32_tensor(self, pointer: Pointer, *inner_shape: int) -> ArrayView:
        return ArrayView(self.ir_builder, pointer, _FLOAT32, inner_shape)

    def view_float32_vectors(self, pointer: Pointer, *inner_shape: int) -> ArrayView:
        return ArrayView(self.ir_builder, pointer, _FLOAT32_VECTOR, inner_shape)

    def view_float64_vectors(self, pointer: Pointer, *inner_shape: int) -> ArrayView:
        return ArrayView(self.ir_builder, pointer, _FLOAT64_VECTOR, inner_shape)

    def view_uint8_vectors(self, pointer: Pointer, *inner_shape: int) -> ArrayView:
        return ArrayView(self.ir_builder, pointer, _UINT8_VECTOR, inner_shape)

    def view_float32_windows(self, pointer: Pointer) -> ArrayView:
        """Return a view whose item i is the vector of the `LANES` values that start at element i."""
        return ArrayView(self.ir_builder, pointer, _FLOAT32_VECTOR, stride_type=_FLOAT32)

    def create_float32(self, value: float) -> Scalar:
        return Scalar(self.ir_builder, _FLOAT32(value))

    def create_accumulator(self, initial_value: Vector) -> Accumulator:
        return Accumulator(self, self.allocate_stack_slot(initial_value))

    def broadcast_scalar(self, value: Any) -> Vector:
        """Return a vector with the LLVM float32 `value` in every lane."""
        vector = self.ir_builder.insert_element(_FLOAT32_VECTOR(ir.Undefined), value, INT64(0))
        return self.ir_builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, LANES)(None))

    def reduce_sum(self, vector: Vector) -> Any:
        """Return the sum of the lanes, added in lane order, as an LLVM float32."""
        return self.call_intrinsic("vector.reduce.fadd", _FLOAT32, _FLOAT32(0), vector)

    def is_greater_or_nan(self, value: Vector, bound: Vector) -> Vector:
        """Return a mask of `value > bound`. As in torch's max-pooling and ReLU, NaN counts as greater."""
        is_greater = self.ir_builder.fcmp_ordered(">", value, bound)
        return self.ir_builder.or_(is_greater, self.ir_builder.fcmp_unordered("uno", value, value))

    def select_lanes(self, mask: Vector, if_true: Vector, if_false: Vector) -> Vector:
        return self.ir_builder.select(mask, if_true, if_false)

    def sort_pair(self, left: Vector, right: Vector) -> tuple[Vector, Vector]:
        """Return the lane-wise minimum and maximum. No lane may be NaN."""
        is_less, is_greater = (self.ir_builder.fcmp_ordered(operator, left, right) for operator in "<>")
        return self.select_lanes(is_less, left, right), self.select_lanes(is_greater, left, right)

    def extend_to_float64(self, vector: Vector) -> Vector:
        return self.ir_builder.fpext(vector, _FLOAT64_VECTOR)

    def add_vectors(self, left: Vector, right: Vector) -> Vector:
        return self.ir_builder.fadd(left, right)

    def subtract_vectors(self, left: Vector, right: Vector) -> Vector:
        return self.ir_builder.fsub(left, right)

    def multiply_vectors(self, left: Vector, right: Vector) -> Vector:
        return self.ir_builder.fmul(left, right)

    def compare_uint8(self, vector: Vector, operator: str, constant: int) -> Vector:
        return self.ir_builder.icmp_unsigned(operator, vector, splat_uint8(constant))

    def call_intrinsic(self, name: str, return_type: Any, *operands: Any) -> Any:
        """Call the vector overload of the LLVM intrinsic `name`."""
        bit_width = 64 if return_type == _FLOAT64_VECTOR else 32
        module, symbol = self.ir_builder.module, f"llvm.{name}.v{LANES}f{bit_width}"
        signature = ir.FunctionType(return_type, [operand.type for operand in operands])
        intrinsic = module.globals.get(symbol) or ir.Function(module, signature, symbol)
        return self.ir_builder.call(intrinsic, operands)


def splat_float32(constant: float) -> Vector:
    return _FLOAT32_VECTOR([constant] * LANES)


def splat_uint8(constant: int) -> Vector:
    return _UINT8_VECTOR([constant] * LANES)


def _create_mask_operands(length: int) -> tuple[Any, Vector]:
    """Return the alignment and the mask for a masked load or store of the first `length` lanes."""
    return _INT32(1), ir.VectorType(ir.IntType(1), LANES)([lane < length for lane in range(LANES)])
