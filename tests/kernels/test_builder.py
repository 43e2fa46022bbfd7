"""Each test compiles a small function and compares its output with Python or NumPy arithmetic."""

import math
import operator

import numpy as np
import pytest

from swarm.kernels.builder import KernelBuilder, Scalar
from swarm.kernels.simd import LANES, MatrixView, VectorBuilder, splat_float32, splat_uint8


def run_emitter(emit_body, sizes, *arrays, builder_type=KernelBuilder):
    """Compile and run `emit_body`, and return the message of its failed assertion, if any."""
    function = builder_type(len(sizes), len(arrays)).compile_function(emit_body)
    status = function.call(*sizes, *(array.ctypes.data for array in arrays))
    return function.assertion_messages[status - 1] if status else None


def test_scalar_integer_operators_match_python():
    def emit_body(builder, x, y, pointer):
        values = x + y, x - y, x * y, 2 + x, 3 * y, x // 4, x.select_min(y), x.select_max(y)
        for index, value in enumerate(values):
            builder.view_int64(pointer)[index] = value

    run_emitter(emit_body, (2**40 + 3, -5), actual := np.zeros(8, np.int64))
    x, y = 2**40 + 3, -5
    assert actual.tolist() == [x + y, x - y, x * y, 2 + x, 3 * y, x // 4, y, x]


def test_scalar_float_operators_match_python():
    def emit_body(builder, divisor, pointer):
        array = builder.view_float64(pointer)
        x, y = array[0], array[1]
        values = x + y, x - y, x * 0.5, x / y, x / divisor, x.apply_intrinsic("exp"), x.select_min(y)
        for index, value in enumerate(values):
            array.slice_from(2)[index] = value

    run_emitter(emit_body, (4,), actual := np.array([1.5, -2.0, *[0] * 7]))
    assert actual[2:].tolist() == [-0.5, 3.5, 0.75, -0.75, 0.375, pytest.approx(math.exp(1.5)), -2.0]


@pytest.mark.parametrize(
    ("symbol", "compare"),
    [("<", operator.lt), ("<=", operator.le), ("==", operator.eq), ("!=", operator.ne), (">", operator.gt)],
)
def test_emit_if_follows_comparison_and_nan_is_false(symbol, compare):
    def emit_body(builder, value_count, values, flags):
        for (index,) in builder.emit_loop(value_count):
            with builder.emit_if(builder.view_float64(values)[index].emit_comparison(symbol, 1)):
                builder.view_int64(flags)[index] = 1

    run_emitter(emit_body, (4,), np.array([0, 1, 2, np.nan]), actual := np.zeros(4, np.int64))
    assert actual.tolist() == [compare(0, 1), compare(1, 1), compare(2, 1), False]


def test_emit_loop_nested_visits_indices_in_row_major_order():
    def emit_body(builder, row_count, pointer):
        position = builder.create_variable(0)
        for row, column in builder.emit_loop(row_count, 3):
            builder.view_int64(pointer)[position.value] = 10 * row + column
            position.set_value(position.value + 1)

    run_emitter(emit_body, (2,), actual := np.full(7, -1))
    assert actual.tolist() == [0, 1, 2, 10, 11, 12, -1]


@pytest.mark.parametrize("index_count", [0, 3, 4, 8, 11])
def test_emit_tiled_loop_visits_each_index_once(index_count):
    def emit_body(builder, pointer):
        for indices in builder.emit_tiled_loop(index_count, 4):
            for index in indices:
                builder.view_int64(pointer)[index] += 1

    run_emitter(emit_body, (), actual := np.zeros(16, np.int64))
    assert actual.tolist() == [1] * index_count + [0] * (16 - index_count)


def test_variable_created_in_loop_is_reset_in_each_iteration():
    def emit_body(builder, pointer):
        for (row,) in builder.emit_loop(4):
            total = builder.create_variable(100)
            for (term,) in builder.emit_loop(row + 1):
                total.set_value(total.value + term)
            builder.view_int64(pointer)[row] = total.value

    run_emitter(emit_body, (), actual := np.zeros(4, np.int64))
    assert actual.tolist() == [100, 101, 103, 106]


@pytest.mark.parametrize("value", [0, 1, 1000])
def test_emit_while_nonzero_tests_before_each_iteration(value):
    def emit_body(builder, initial_value, pointer):
        remaining = builder.create_variable(initial_value)
        with builder.emit_while_nonzero(remaining):
            remaining.set_value(remaining.value // 2)
            builder.view_int64(pointer)[0] += 1

    run_emitter(emit_body, (value,), actual := np.zeros(1, np.int64))
    assert actual[0] == value.bit_length()


@pytest.mark.parametrize(
    ("sizes", "failed_name"), [((0, 2), None), ((4, 2), None), ((-1, 2), "x"), ((5, 2), "x"), ((0, 3), "y")]
)
def test_range_assertion_out_of_range_returns_early_with_its_message(sizes, failed_name):
    def emit_body(builder, x, y, pointer):
        builder.emit_range_assertion("x", x, 0, 5)
        builder.emit_range_assertion("y", y, 2, 3)
        builder.view_int64(pointer)[0] = 1

    message = run_emitter(emit_body, sizes, has_finished := np.zeros(1, np.int64))
    assert (message, has_finished[0]) == ((f"{failed_name} is out of range", 0) if failed_name else (None, 1))


def test_array_view_indexes_in_row_major_order():
    def emit_body(builder, source, target):
        for i, j, k in builder.emit_loop(2, 3, 4):
            element = builder.view_float32_tensor(source, 3, 4)[i, j, k]
            builder.view_float32_tensor(target, 3, 2)[k, j, i] = element

    source, actual = np.arange(24, dtype=np.float32).reshape(2, 3, 4), np.zeros((4, 3, 2), np.float32)
    run_emitter(emit_body, (), source, actual, builder_type=VectorBuilder)
    np.testing.assert_array_equal(actual, source.T)


@pytest.mark.parametrize("column_count", [1, LANES, 3 * LANES + 5])
def test_matrix_view_lanes_past_row_end_load_zero_and_are_not_stored(column_count):
    def emit_body(builder, pointer, sum_pointer):
        matrix, total = (
            MatrixView(builder, pointer, column_count),
            builder.create_accumulator(splat_float32(0)),
        )
        for segments in matrix.emit_segment_loop(2):
            for segment in segments:
                total.add_product(matrix[1, segment], splat_float32(2))
                matrix[1, segment] = builder.add_vectors(matrix[1, segment], matrix.broadcast_element(2, 0))
        builder.view_float32(sum_pointer)[0] = Scalar(builder.ir_builder, builder.reduce_sum(total.value))

    original = np.arange(LANES * column_count, dtype=np.float32).reshape(LANES, -1)
    actual, expected, actual_sum = original.copy(), original.copy(), np.zeros(1, np.float32)
    expected[1] += original[2, 0]
    run_emitter(emit_body, (), actual, actual_sum, builder_type=VectorBuilder)
    np.testing.assert_array_equal(actual, expected)
    assert actual_sum[0] == 2 * original[1].sum()


def test_vector_operations_match_numpy():
    def emit_body(builder, inputs, outputs, float64_outputs):
        x, y = builder.view_float32_vectors(inputs)[(0,)], builder.view_float32_windows(inputs)[(3,)]
        vectors = *builder.sort_pair(x, y), builder.subtract_vectors(x, y), builder.multiply_vectors(x, y)
        for index, vector in enumerate(vectors):
            builder.view_float32_vectors(outputs)[(index,)] = vector
        total = builder.create_accumulator(builder.extend_to_float64(x))
        total.add_product(builder.extend_to_float64(x), builder.extend_to_float64(y))
        builder.view_float64_vectors(float64_outputs)[(0,)] = total.value

    inputs = np.random.default_rng(0).normal(size=LANES + 3).astype(np.float32)
    actual, actual_float64 = np.zeros((4, LANES), np.float32), np.zeros(LANES)
    run_emitter(emit_body, (), inputs, actual, actual_float64, builder_type=VectorBuilder)
    x, y = inputs[:LANES], inputs[3:]
    np.testing.assert_array_equal(actual, [np.minimum(x, y), np.maximum(x, y), x - y, x * y])
    np.testing.assert_array_equal(actual_float64, x + x.astype(np.float64) * y)


def test_vector_masks_treat_nan_as_greater_and_bytes_as_unsigned():
    def emit_body(builder, floats, bytes_pointer, flags):
        masks = (
            builder.is_greater_or_nan(builder.view_float32_vectors(floats)[(0,)], splat_float32(0)),
            builder.compare_uint8(builder.view_uint8_vectors(bytes_pointer)[(0,)], ">", 3),
        )
        for index, mask in enumerate(masks):
            builder.view_uint8_vectors(flags)[(index,)] = builder.select_lanes(
                mask, *map(splat_uint8, (1, 0))
            )

    floats, byte_values = (
        np.resize(np.float32([-1, 0, 1, np.nan]), LANES),
        np.resize(np.uint8([3, 200]), LANES),
    )
    actual = np.full((2, LANES), 9, np.uint8)
    run_emitter(emit_body, (), floats, byte_values, actual, builder_type=VectorBuilder)
    np.testing.assert_array_equal(actual, [np.resize([0, 0, 1, 1], LANES), np.resize([0, 1], LANES)])
