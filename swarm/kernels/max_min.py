"""Max-min fair rates by progressive filling. A round can solve for thousands of flows thousands of times.

This module must not import torch, which timing-only runs never load.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from swarm.kernels import get_kernel_mode
from swarm.kernels.builder import KernelBuilder, Pointer, Scalar
from swarm.kernels.checked import ArraySpec, CheckedKernel

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]

_TOLERANCE_FACTOR = 1 - 1e-9  # rates within this ratio of each other count as equal
_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)


def create_max_min_solver(
    rates: FloatArray,
    max_rates: FloatArray,
    route_lengths: IntArray,
    resource_indices: IntArray,
    capacities: FloatArray,
) -> Callable[[float], None]:
    """Return a function of `min_rate` that sets each rate of at least `min_rate` to its max-min fair value.

    It updates `rates` in place, and lower rates stay fixed. Flow i uses the next `route_lengths[i]` entries
    of `resource_indices`, and at least one. Those entries index `capacities`.
    """
    if get_kernel_mode() == "reference":
        return partial(_solve_reference, rates, max_rates, route_lengths, resource_indices, capacities)
    flow_count, resource_count = len(rates), len(capacities)
    float_scratch = np.empty(1 + 3 * resource_count)
    int_scratch = np.empty(2 * resource_count + 2 * flow_count, np.int64)
    run_kernel = _compile_kernel().bind_arguments(
        (flow_count, resource_count, len(resource_indices)),
        rates, max_rates, capacities, float_scratch, route_lengths, resource_indices, int_scratch,
    )  # fmt: skip

    def solve_rates(min_rate: float) -> None:
        float_scratch[0] = min_rate * _TOLERANCE_FACTOR
        run_kernel()

    return solve_rates


def _solve_reference(
    rates: FloatArray,
    max_rates: FloatArray,
    route_lengths: IntArray,
    resource_indices: IntArray,
    capacities: FloatArray,
    min_rate: float,
) -> None:
    """In each iteration, fix the rates of the active flows that have the lowest limit."""
    route_starts = route_lengths.cumsum() - route_lengths
    is_active = rates >= min_rate * _TOLERANCE_FACTOR

    def sum_by_resource(flow_values: FloatArray) -> FloatArray:
        sums = np.bincount(resource_indices, flow_values.repeat(route_lengths), len(capacities))
        return np.asarray(sums, np.float64)

    while is_active.any():
        remaining_capacities = capacities - sum_by_resource(np.where(is_active, 0.0, rates))
        fair_shares = remaining_capacities / sum_by_resource(is_active.astype(np.float64)).clip(min=1)
        limits = np.minimum(max_rates, np.minimum.reduceat(fair_shares[resource_indices], route_starts))
        rates[is_active] = limits[is_active]
        is_active &= limits > limits[is_active].min()


@cache
def _compile_kernel() -> CheckedKernel:
    return CheckedKernel("max_min", KernelBuilder(3, 7).compile_function(_emit_kernel), _get_array_specs)


def _get_array_specs(flow_count: int, resource_count: int, entry_count: int) -> list[ArraySpec]:
    return [
        ("rates", _FLOAT64, (flow_count,)),
        ("max_rates", _FLOAT64, (flow_count,)),
        ("capacities", _FLOAT64, (resource_count,)),
        ("float_scratch", _FLOAT64, (1 + 3 * resource_count,)),
        ("route_lengths", _INT64, (flow_count,)),
        ("resource_indices", _INT64, (entry_count,)),
        ("int_scratch", _INT64, (2 * resource_count + 2 * flow_count,)),
    ]


def _emit_kernel(
    builder: KernelBuilder,
    flow_count: Scalar,
    resource_count: Scalar,
    entry_count: Scalar,
    *pointers: Pointer,
) -> None:
    """Each iteration saturates every resource whose active flows are not limited to less elsewhere."""
    rates, max_rates, capacities, float_scratch = map(builder.view_float64, pointers[:4])
    route_lengths, resource_indices, int_scratch = map(builder.view_int64, pointers[4:])
    min_rate = float_scratch[0]
    remaining_capacities, newly_allocated, fair_shares = (
        float_scratch.slice_from(1 + index * resource_count) for index in range(3)
    )
    user_counts, has_slack, active_flows = (
        int_scratch.slice_from(index * resource_count) for index in range(3)
    )
    route_starts = active_flows.slice_from(flow_count)
    active_count, next_route_start = builder.create_variable(0), builder.create_variable(0)

    def emit_route_loop(flow: Scalar, *, validate: bool = False) -> Iterator[Scalar]:
        route_start = route_starts[flow]
        for (hop,) in builder.emit_loop(route_lengths[flow]):
            resource = resource_indices[route_start + hop]
            if validate:
                builder.emit_range_assertion("a value of resource_indices", resource, 0, resource_count)
            yield resource

    def append_active_flow(flow: Scalar) -> None:
        active_flows[active_count.value] = flow
        active_count.set_value(active_count.value + 1)

    for (resource,) in builder.emit_loop(resource_count):
        remaining_capacities[resource] = capacities[resource]
        newly_allocated[resource], user_counts[resource] = 0, 0
    for (flow,) in builder.emit_loop(flow_count):
        route_starts[flow], rate = next_route_start.value, rates[flow]
        unread_count = entry_count - next_route_start.value
        builder.emit_range_assertion("a value of route_lengths", route_lengths[flow], 1, unread_count + 1)
        next_route_start.set_value(next_route_start.value + route_lengths[flow])
        with (
            builder.emit_if(rate.emit_comparison(">", 0)),
            builder.emit_if(rate.emit_comparison("<", min_rate)),
        ):
            for resource in emit_route_loop(flow, validate=True):
                newly_allocated[resource] += rate
        with builder.emit_if(rate.emit_comparison(">=", min_rate)):
            append_active_flow(flow)
            for resource in emit_route_loop(flow, validate=True):
                user_counts[resource] += 1
    with builder.emit_while_nonzero(active_count):
        for (resource,) in builder.emit_loop(resource_count):
            remaining_capacities[resource] -= newly_allocated[resource]
            fair_shares[resource] = remaining_capacities[resource] / user_counts[resource]
            newly_allocated[resource], has_slack[resource] = 0, 0
        previous_active_count = active_count.value
        for (index,) in builder.emit_loop(previous_active_count):
            flow = active_flows[index]
            limit = builder.create_variable(max_rates[flow])
            for resource in emit_route_loop(flow):
                limit.set_value(limit.value.select_min(fair_shares[resource]))
            rates[flow] = limit.value
            for resource in emit_route_loop(flow):
                with builder.emit_if(
                    limit.value.emit_comparison("<", fair_shares[resource] * _TOLERANCE_FACTOR)
                ):
                    has_slack[resource] = 1
        active_count.set_value(0)
        for (index,) in builder.emit_loop(previous_active_count):
            flow = active_flows[index]
            rate, stays_active = rates[flow], builder.create_variable(1)
            for resource in emit_route_loop(flow):
                stays_active.set_value(stays_active.value.select_min(has_slack[resource]))
            with builder.emit_if(rate.emit_comparison("==", max_rates[flow])):
                stays_active.set_value(0)
            with builder.emit_if(stays_active.value.emit_comparison("==", 1)):
                append_active_flow(flow)
            with builder.emit_if(stays_active.value.emit_comparison("==", 0)):
                for resource in emit_route_loop(flow):
                    newly_allocated[resource] += rate
                    user_counts[resource] -= 1
