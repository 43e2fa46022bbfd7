"""Builds LLVM IR for scalar loops, and JIT-compiles it for the host CPU.

An emitter is a Python function that runs once, to emit a kernel's IR. `KernelBuilder.emit_loop` emits a loop
in the machine code, whereas Python's own loops unroll. Compilation takes tens of milliseconds, so there is no
disk cache.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from llvmlite import binding, ir

INT64, FLOAT64 = ir.IntType(64), ir.DoubleType()

Pointer = Any
Condition = Any
"""An LLVM `i1` value."""

_FUNCTION_NAME = "kernel"


@dataclass(frozen=True)
class Scalar:
    """An int64, float32 or float64 value that is known only at run time. Operators emit instructions."""

    ir_builder: Any
    value: Any

    def __add__(self, other: Scalar | int) -> Scalar:
        return self._emit_arithmetic("add", other)

    def __sub__(self, other: Scalar | int) -> Scalar:
        return self._emit_arithmetic("sub", other)

    def __mul__(self, other: Scalar | float) -> Scalar:
        return self._emit_arithmetic("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Scalar) -> Scalar:
        """Divide a floating-point value. An integer divisor is converted to its type."""
        is_integer = other.value.type == INT64
        divisor = self.ir_builder.sitofp(other.value, self.value.type) if is_integer else other.value
        return Scalar(self.ir_builder, self.ir_builder.fdiv(self.value, divisor))

    def __floordiv__(self, divisor: int) -> Scalar:
        """Divide a non-negative integer."""
        return Scalar(self.ir_builder, self.ir_builder.udiv(self.value, INT64(divisor)))

    def apply_intrinsic(self, name: str) -> Scalar:
        """Call the unary LLVM intrinsic `name`, such as "exp"."""
        intrinsic = self.ir_builder.module.declare_intrinsic(f"llvm.{name}", [self.value.type])
        return Scalar(self.ir_builder, self.ir_builder.call(intrinsic, [self.value]))

    def emit_comparison(self, operator: str, other: Scalar | float) -> Condition:
        """Compare with an `operator` such as "<=". Any comparison with NaN is false."""
        emit = self.ir_builder.icmp_signed if self.value.type == INT64 else self.ir_builder.fcmp_ordered
        return emit(operator, self.value, _to_ir_value(other, self.value.type))

    def select_min(self, other: Scalar) -> Scalar:
        is_other_less = other.emit_comparison("<", self)
        return Scalar(self.ir_builder, self.ir_builder.select(is_other_less, other.value, self.value))

    def select_max(self, other: Scalar) -> Scalar:
        is_other_greater = other.emit_comparison(">", self)
        return Scalar(self.ir_builder, self.ir_builder.select(is_other_greater, other.value, self.value))

    def _emit_arithmetic(self, opcode: str, other: Scalar | float) -> Scalar:
        ir_type = self.value.type
        opcode, flags = (opcode, ["nsw"]) if ir_type == INT64 else (f"f{opcode}", [])
        emit = getattr(self.ir_builder, opcode)
        return Scalar(self.ir_builder, emit(self.value, _to_ir_value(other, ir_type), flags=flags))


Index = Scalar | int


@dataclass(frozen=True)
class ArrayView:
    """A row-major array of LLVM values at `pointer`. Indexing emits an unaligned load or store."""

    ir_builder: Any
    pointer: Pointer
    element_type: Any
    inner_shape: Sequence[int] = ()
    """All dimensions but the first."""
    stride_type: Any = None
    """The type whose size is the stride of the last index, if it is not `element_type`."""

    def __getitem__(self, indices: tuple[Index, ...]) -> Any:
        return self.ir_builder.load(self.get_pointer(indices), typ=self.element_type, align=1)

    def __setitem__(self, indices: tuple[Index, ...], value: Any) -> None:
        self.ir_builder.store(value, self.get_pointer(indices), align=1)

    def get_pointer(self, indices: tuple[Index, ...]) -> Pointer:
        offset = indices[0]
        for size, index in zip(self.inner_shape, indices[1:], strict=True):
            offset = offset * size + index
        stride_type = self.stride_type or self.element_type
        offsets = [_to_ir_value(offset, INT64)]
        return self.ir_builder.gep(self.pointer, offsets, inbounds=True, source_etype=stride_type)


@dataclass(frozen=True)
class ScalarArray:
    """A one-dimensional array whose elements are `Scalar`s."""

    view: ArrayView

    def __getitem__(self, index: Index) -> Scalar:
        return Scalar(self.view.ir_builder, self.view[(index,)])

    def __setitem__(self, index: Index, value: Scalar | float) -> None:
        self.view[(index,)] = _to_ir_value(value, self.view.element_type)

    def slice_from(self, start: Index) -> ScalarArray:
        return ScalarArray(replace(self.view, pointer=self.view.get_pointer((start,))))


@dataclass(frozen=True)
class Variable:
    """A mutable `Scalar`. A Python integer is stored as int64."""

    ir_builder: Any
    stack_slot: Pointer

    @property
    def value(self) -> Scalar:
        return Scalar(self.ir_builder, self.ir_builder.load(self.stack_slot))

    def set_value(self, value: Scalar | int) -> None:
        self.ir_builder.store(_to_ir_value(value, INT64), self.stack_slot)


@dataclass(frozen=True)
class CompiledFunction:
    """Machine code that takes sizes and raw addresses, and checks neither. Call it via `CheckedKernel`."""

    call: Callable[..., int]
    """Returns 0, or the 1-based index in `assertion_messages` of the assertion that failed."""
    assertion_messages: Sequence[str]
    engine: Any
    """Owns the machine code, which is freed with it."""


class KernelBuilder:
    """Builds one function of `size_count` int64 sizes and `array_count` pointers to disjoint arrays."""

    def __init__(self, size_count: int, array_count: int) -> None:
        signature = ir.FunctionType(INT64, [*[INT64] * size_count, *[ir.PointerType()] * array_count])
        self._function = ir.Function(ir.Module(), signature, _FUNCTION_NAME)
        self._size_count = size_count
        self._assertion_messages: list[str] = []
        self.ir_builder = ir.IRBuilder(self._function.append_basic_block())

    def view_int64(self, pointer: Pointer) -> ScalarArray:
        return ScalarArray(ArrayView(self.ir_builder, pointer, INT64))

    def view_float64(self, pointer: Pointer) -> ScalarArray:
        return ScalarArray(ArrayView(self.ir_builder, pointer, FLOAT64))

    def create_variable(self, initial_value: Scalar | int) -> Variable:
        return Variable(self.ir_builder, self.allocate_stack_slot(_to_ir_value(initial_value, INT64)))

    def allocate_stack_slot(self, initial_value: Any) -> Pointer:
        """Allocate a mutable value, which is reset to `initial_value` whenever control reaches this point."""
        with self.ir_builder.goto_entry_block():
            stack_slot = self.ir_builder.alloca(initial_value.type)
        self.ir_builder.store(initial_value, stack_slot)
        return stack_slot

    def emit_loop(self, *trip_counts: Index) -> Iterator[tuple[Scalar, ...]]:
        """Emit nested loops, outermost first, and yield their indices once. A trip count must be positive."""
        if not trip_counts:
            yield ()
            return
        ir_builder = self.ir_builder
        preheader, body = ir_builder.block, ir_builder.append_basic_block()
        ir_builder.branch(body)
        ir_builder.position_at_end(body)
        index = ir_builder.phi(INT64)
        for inner_indices in self.emit_loop(*trip_counts[1:]):
            yield (Scalar(ir_builder, index), *inner_indices)
        next_index, exit_block = ir_builder.add(index, INT64(1)), ir_builder.append_basic_block()
        index.add_incoming(INT64(0), preheader)
        index.add_incoming(next_index, ir_builder.block)
        is_in_range = ir_builder.icmp_signed("<", next_index, _to_ir_value(trip_counts[0], INT64))
        ir_builder.cbranch(is_in_range, body, exit_block)
        ir_builder.position_at_end(exit_block)

    def emit_tiled_loop(self, index_count: int, tile_size: int) -> Iterator[list[Index]]:
        """Cover `range(index_count)`: yield the indices of a full tile, in a loop, and then the remainder."""
        for (tile,) in self.emit_loop(index_count // tile_size) if index_count >= tile_size else ():
            yield [tile * tile_size + offset for offset in range(tile_size)]
        if remainder := index_count % tile_size:
            yield list(range(index_count - remainder, index_count))

    def emit_if(self, condition: Condition) -> AbstractContextManager[None]:
        branch: AbstractContextManager[None] = self.ir_builder.if_then(condition)
        return branch

    @contextmanager
    def emit_while_nonzero(self, variable: Variable) -> Iterator[None]:
        header = self.ir_builder.append_basic_block()
        self.ir_builder.branch(header)
        self.ir_builder.position_at_end(header)
        with self.emit_if(variable.value.emit_comparison("!=", 0)):
            yield
            self.ir_builder.branch(header)

    def emit_range_assertion(self, name: str, value: Scalar, start: Index, stop: Index) -> None:
        """Make the kernel return an error that names `name` unless `start <= value < stop`."""
        self._assertion_messages.append(f"{name} is out of range")
        is_out_of_range = self.ir_builder.or_(
            value.emit_comparison("<", start), value.emit_comparison(">=", stop)
        )
        with self.ir_builder.if_then(is_out_of_range, likely=False):
            self.ir_builder.ret(INT64(len(self._assertion_messages)))

    def compile_function(self, emit_body: Callable[..., None]) -> CompiledFunction:
        """Compile what `emit_body` emits. It takes this builder, the sizes as `Scalar`s, and the pointers."""
        sizes, pointers = self._function.args[: self._size_count], self._function.args[self._size_count :]
        for pointer in pointers:
            pointer.add_attribute("noalias")
        emit_body(self, *(Scalar(self.ir_builder, size) for size in sizes), *pointers)
        self.ir_builder.ret(INT64(0))
        engine = _compile_module(self._function.module)
        argument_types = [ctypes.c_int64] * len(sizes), [ctypes.c_void_p] * len(pointers)
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *argument_types[0], *argument_types[1])
        call = signature(engine.get_function_address(_FUNCTION_NAME))
        return CompiledFunction(call, self._assertion_messages, engine)


def _compile_module(module: Any) -> Any:
    """Return an execution engine that holds the machine code of `module`."""
    machine = _get_host_target().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    parsed_module, passes = binding.parse_assembly(str(module)), binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # promotes accumulators from stack slots to registers
    passes.add_instruction_combine_pass()
    passes.run(parsed_module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    engine = binding.create_mcjit_compiler(parsed_module, machine)
    engine.finalize_object()
    return engine


@cache
def _get_host_target() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple())


def _to_ir_value(value: Scalar | float, ir_type: Any) -> Any:
    return value.value if isinstance(value, Scalar) else ir_type(value)
