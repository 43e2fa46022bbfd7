"""Active transfers, as fluid flows.

Rates are constant between changes, and all changes at one simulated time share one rate computation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import simpy

from swarm.config.units import SECOND_US
from swarm.network.fair_share import FlowDemand, RateAllocator
from swarm.network.routing.routes import Route, RoutingTable
from swarm.network.traffic import TrafficCounters

_TIME_TOLERANCE_US = 1e-3
_MIN_COMPACTION_FLOWS = 100  # fewer inactive flows cost less to skip than to remove


@dataclass(eq=False, slots=True)
class Transfer:
    source: int
    target: int
    size_bytes: int
    on_complete: Callable[[bool], None] | None
    scheduler: FlowScheduler

    def cancel(self) -> None:
        """Stop sending. `on_complete` will not be called."""
        self.on_complete = None
        self.scheduler.stop_flow(self)

    def cancel_if_sending(self) -> None:
        """Cancel, unless the last byte has left the source and can no longer be recalled."""
        if self.scheduler.stop_flow(self):
            self.on_complete = None

    def notify_completion(self, is_delivered: bool) -> None:
        on_complete, self.on_complete = self.on_complete, None
        if on_complete:
            on_complete(is_delivered)


@dataclass(eq=False, slots=True)
class _Flow:
    """The part of a transfer that uses one route. Rerouting starts a new flow."""

    transfer: Transfer
    route: Route
    size_bytes: float
    flow_id: int
    sent_bytes: int = 0
    received_bytes: int = 0


class FlowScheduler:
    def __init__(
        self,
        env: simpy.Environment,
        routing_table: RoutingTable,
        traffic: TrafficCounters,
        on_sent: Callable[[Transfer, Route], None],
    ) -> None:
        """`on_sent` is called when a transfer's last byte leaves its source."""
        self._env, self._routing_table, self._traffic, self._on_sent = env, routing_table, traffic, on_sent
        self._allocator = RateAllocator()
        self._flows_by_transfer: dict[Transfer, _Flow] = {}
        self._pending_flows: list[_Flow] = []  # started, but without a rate yet
        self._active_flows_by_id: dict[int, _Flow] = {}
        # Parallel to the allocator's rates. An inactive flow has infinite remaining bytes.
        self._flow_ids = np.empty(0, int)
        self._remaining_bytes, self._efficiencies, self._bytes_per_us = np.empty((3, 0))
        self._last_advance_us = self._last_record_us = env.now
        self._next_flow_id = 0
        self._timer_deadlines_us: list[float] = []

    def start_flow(self, transfer: Transfer, route: Route, remaining_bytes: float) -> None:
        self._flows_by_transfer[transfer] = flow = _Flow(transfer, route, remaining_bytes, self._next_flow_id)
        self._next_flow_id += 1
        self._pending_flows.append(flow)
        self._set_timer(0)

    def stop_flow(self, transfer: Transfer) -> float:
        """Stop the flow of `transfer`, if it has one, and return its unsent bytes."""
        flow = self._flows_by_transfer.pop(transfer, None)
        if flow is None:
            return 0
        if not self._active_flows_by_id.pop(flow.flow_id, None):
            return flow.size_bytes
        index = int(self._flow_ids.searchsorted(flow.flow_id))
        self._advance_flows()
        self._set_timer(0)
        remaining_bytes = float(self._remaining_bytes[index])
        self._deactivate_flow(flow, index, remaining_bytes)
        return remaining_bytes

    def list_transfer_routes(self) -> list[tuple[Transfer, Route]]:
        return [(transfer, flow.route) for transfer, flow in self._flows_by_transfer.items()]

    def record_progress(self) -> None:
        """Add the bytes that active flows have moved so far to the traffic counters."""
        if self._last_record_us != self._env.now:
            self._last_record_us = self._env.now
            remaining = self._compute_remaining_bytes()[self._remaining_bytes < math.inf].tolist()
            for flow, remaining_bytes in zip(self._active_flows_by_id.values(), remaining, strict=True):
                self._record_traffic(flow, remaining_bytes)

    def _deactivate_flow(self, flow: _Flow, index: int, remaining_bytes: float) -> None:
        self._record_traffic(flow, remaining_bytes)
        self._remaining_bytes[index] = math.inf
        self._allocator.deactivate_flow(index)

    def _record_traffic(self, flow: _Flow, remaining_bytes: float) -> None:
        # Rounding the running totals, not the increments, makes them independent of how often they are read.
        size_bytes = flow.transfer.size_bytes
        received_bytes = round(size_bytes - remaining_bytes) - round(size_bytes - flow.size_bytes)
        sent_bytes = round(received_bytes / flow.route.channel.efficiency)
        self._traffic.add_bytes(
            flow.route.nodes, sent_bytes - flow.sent_bytes, received_bytes - flow.received_bytes
        )
        flow.sent_bytes, flow.received_bytes = sent_bytes, received_bytes

    def _compute_remaining_bytes(self) -> np.ndarray:
        transferred_bytes = self._bytes_per_us * float(self._env.now - self._last_advance_us)
        return np.fmax(self._remaining_bytes - transferred_bytes, 0.0)

    def _advance_flows(self) -> None:
        if self._last_advance_us != self._env.now:
            self._remaining_bytes, self._last_advance_us = self._compute_remaining_bytes(), self._env.now

    def _set_timer(self, delay_us: int) -> None:
        """Set a timer unless one expires within `delay_us`, since SimPy cannot cancel a timeout."""
        deadline_us = self._env.now + delay_us
        if not self._timer_deadlines_us or deadline_us < self._timer_deadlines_us[-1]:
            self._timer_deadlines_us.append(deadline_us)
            self._env.timeout(delay_us).callbacks.append(self._handle_timer)

    def _handle_timer(self, _: object) -> None:
        """Complete the finished flows, activate the pending ones, and recompute the rates."""
        self._timer_deadlines_us.pop()
        self._advance_flows()
        active_flows = self._active_flows_by_id
        for index in (self._remaining_bytes <= self._bytes_per_us * _TIME_TOLERANCE_US).nonzero()[0].tolist():
            flow = active_flows.pop(self._flow_ids.item(index))
            del self._flows_by_transfer[flow.transfer]
            self._deactivate_flow(flow, index, 0)
            self._on_sent(flow.transfer, flow.route)
        new_flows = [
            flow for flow in self._pending_flows if self._flows_by_transfer.get(flow.transfer) is flow
        ]
        self._pending_flows = []
        inactive_count = len(self._flow_ids) - len(active_flows)
        if new_flows or inactive_count > _MIN_COMPACTION_FLOWS + len(active_flows) // 4:
            self._rebuild_arrays(new_flows)
        self._allocator.update_rates()
        self._bytes_per_us = self._allocator.rates_bps * self._efficiencies / (8.0 * SECOND_US)
        if active_flows:
            remaining_us = self._remaining_bytes / self._bytes_per_us
            self._set_timer(max(1, math.ceil(remaining_us.item(remaining_us.argmin()) - _TIME_TOLERANCE_US)))

    def _rebuild_arrays(self, new_flows: list[_Flow]) -> None:
        """Remove the inactive flows, and append `new_flows`."""
        is_active, routes = self._remaining_bytes < math.inf, [flow.route for flow in new_flows]
        self._allocator.retain_flows(is_active)
        if new_flows:
            get_resources = self._routing_table.get_resources
            self._allocator.add_flows(
                [FlowDemand(*get_resources(route), route.channel.max_rate_bps) for route in routes]
            )

        def rebuild_array(values: np.ndarray, new_values: list[Any]) -> np.ndarray:
            return np.concatenate([values[is_active], np.array(new_values, values.dtype)])

        self._active_flows_by_id.update({flow.flow_id: flow for flow in new_flows})
        self._flow_ids = rebuild_array(self._flow_ids, [flow.flow_id for flow in new_flows])
        self._remaining_bytes = rebuild_array(self._remaining_bytes, [flow.size_bytes for flow in new_flows])
        self._efficiencies = rebuild_array(self._efficiencies, [route.channel.efficiency for route in routes])
