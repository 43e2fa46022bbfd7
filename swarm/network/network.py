"""Simulates messages, transfers and faults on a topology."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import simpy

from swarm.network.flows import FlowScheduler, Transfer
from swarm.network.io.graph_spec import NodePair, sort_pair
from swarm.network.routing.faults import (
    ALL_GROUPS,
    CrashFault,
    DegradedRoutes,
    LinkFault,
    NetworkFault,
    PartitionFault,
)
from swarm.network.routing.routes import Route, RouteCache
from swarm.network.tcp import MIN_RETRANSMISSION_TIMEOUT_US
from swarm.network.topology.topology import Topology
from swarm.network.traffic import TrafficCounters
from swarm.seeding import derive_seed

UndoFault = Callable[[], None]
"""Ends one fault, leaving all others in effect. Further calls do nothing."""


class Network:
    def __init__(self, env: simpy.Environment, topology: Topology, seed: int) -> None:
        self.topology = topology
        self.messages_sent = 0
        """The count of messages and transfers that left their source for another node."""
        self._env = env
        self._sample_uniform = random.Random(derive_seed(seed, "network")).random
        self._traffic = TrafficCounters(topology.node_count)
        self._scheduler = FlowScheduler(env, topology.routing_table, self._traffic, self._schedule_arrival)
        self._faults: dict[NetworkFault, None] = {}  # an ordered set
        self._crash_counts: Counter[int] = Counter()
        self._route_cache: RouteCache | None = None
        self._fault_version = 0

    def send_message(
        self, source: int, targets: Sequence[int], size_bytes: int, on_delivery: Callable[[int], None]
    ) -> None:
        """Send a message too small to compete for bandwidth. `on_delivery(target)` is called on arrival."""
        routes, targets_by_delay_us = self._routes, defaultdict(list)
        message_count = sent_bytes = 0
        for target in targets:
            route = routes[source, target]
            if route is None:
                continue
            channel = route.channel
            delay_us, wire_bytes = channel.compute_message_delay_us(size_bytes), size_bytes
            if channel.jitter_us:
                delay_us += round(channel.jitter_us * self._sample_uniform())
            if channel.delivery_probability < 1:
                delay_us += channel.compute_retransmission_delay_us(size_bytes, self._sample_uniform())
                wire_bytes = round(size_bytes / channel.efficiency)
            if target != source:
                message_count, sent_bytes = message_count + 1, sent_bytes + wire_bytes
            targets_by_delay_us[delay_us].append(target)
        self.messages_sent += message_count
        self._traffic.sent_bytes[source] += sent_bytes
        for delay_us, batch in targets_by_delay_us.items():
            callback = partial(
                self._deliver_message, source, batch, size_bytes, on_delivery, self._fault_version
            )
            self._env.timeout(delay_us).callbacks.append(callback)

    def _deliver_message(
        self, source: int, targets: list[int], size_bytes: int, on_delivery: Callable[[int], None],
        fault_version_at_send: int, _: object,
    ) -> None:  # fmt: skip
        for target in targets:
            if fault_version_at_send == self._fault_version or self.is_reachable(source, target):
                if target != source:
                    self._traffic.received_bytes[target] += size_bytes
                on_delivery(target)

    def start_transfer(
        self, source: int, target: int, size_bytes: int, on_complete: Callable[[bool], None]
    ) -> Transfer:
        """Start a flow. `on_complete(is_delivered)` is called at a strictly later simulated time."""
        transfer = Transfer(source, target, size_bytes, on_complete, self._scheduler)
        route = self._routes[source, target]
        if route is None:
            self._schedule_failure(transfer)
        elif source == target:
            self._env.timeout(1).callbacks.append(lambda _: transfer.notify_completion(self.is_up(target)))
        else:
            self.messages_sent += 1
            self._scheduler.start_flow(transfer, route, size_bytes)
        return transfer

    def _schedule_arrival(self, transfer: Transfer, route: Route) -> None:
        """Complete `transfer`, whose last byte has just been sent, after the propagation delay of `route`."""

        def complete_transfer(_: object) -> None:
            transfer.notify_completion(self.is_reachable(transfer.source, transfer.target))

        jitter_us = route.channel.jitter_us and round(route.channel.jitter_us * self._sample_uniform())
        self._env.timeout(route.channel.latency_us + jitter_us).callbacks.append(complete_transfer)

    def _schedule_failure(self, transfer: Transfer) -> None:
        timeout = self._env.timeout(MIN_RETRANSMISSION_TIMEOUT_US)
        timeout.callbacks.append(lambda _: transfer.notify_completion(False))

    def prefetch_routes(self, nodes: Sequence[int]) -> None:
        """Hint that most traffic will now start or end at `nodes`. This affects only the wall-clock time."""
        self.topology.routing_table.prefetch_routes(nodes)

    def is_up(self, node: int) -> bool:
        return not self._crash_counts[node]

    def is_reachable(self, source: int, target: int) -> bool:
        return self._routes[source, target] is not None

    @property
    def _routes(self) -> RouteCache:
        """The routes under the current faults."""
        if self._route_cache is None:
            table = self.topology.routing_table
            self._route_cache = DegradedRoutes(table, self._faults).routes if self._faults else table.routes
        return self._route_cache

    def crash_node(self, node: int) -> UndoFault:
        return self._inject_fault(CrashFault(node))

    def partition_nodes(self, groups: Sequence[Sequence[int]]) -> UndoFault:
        """Isolate `groups`. Unlisted members form one more group; unlisted routers relay for every group."""
        group_ids = [ALL_GROUPS] * self.topology.node_count
        for group_id, group in enumerate([self.topology.members, *groups]):
            for node in group:
                group_ids[node] = group_id
        return self._inject_fault(PartitionFault(group_ids))

    def cut_link(self, node_a: int, node_b: int) -> UndoFault:
        return self._inject_fault(LinkFault(self._resolve_link(node_a, node_b), None))

    def degrade_link(
        self, node_a: int, node_b: int, *,
        latency_us: int | None = None, bandwidth_bps: int | None = None, loss: float | None = None,
    ) -> UndoFault:  # fmt: skip
        """Override a link's properties. Of overlapping faults, the latest takes precedence.

        A `loss` of 1 or a `bandwidth_bps` of 0 cuts the link.
        """
        arguments = {"latency_us": latency_us, "bandwidth_bps": bandwidth_bps, "loss": loss}
        overrides = {field: value for field, value in arguments.items() if value is not None}
        is_cut = loss == 1 or bandwidth_bps == 0
        return self._inject_fault(
            LinkFault(self._resolve_link(node_a, node_b), None if is_cut else overrides)
        )

    def _resolve_link(self, node_a: int, node_b: int) -> NodePair:
        if not self.topology.has_link(node_a, node_b):
            raise ValueError(f"there is no link between nodes {node_a} and {node_b}")
        return sort_pair(node_a, node_b)

    def _inject_fault(self, fault: NetworkFault) -> UndoFault:
        def undo_fault() -> None:
            if fault in self._faults:
                del self._faults[fault]
                self._apply_fault_change(fault, -1)

        self._faults[fault] = None
        self._apply_fault_change(fault, +1)
        return undo_fault

    def _apply_fault_change(self, fault: NetworkFault, count_delta: int) -> None:
        """Invalidate the routes, and reroute or fail each transfer whose route has changed."""
        if isinstance(fault, CrashFault):
            self._crash_counts[fault.node] += count_delta
        self._route_cache = None
        self._fault_version += 1
        for transfer, old_route in self._scheduler.list_transfer_routes():
            route = self._routes[transfer.source, transfer.target]
            if route != old_route:
                remaining_bytes = self._scheduler.stop_flow(transfer)
                if route is None:
                    self._schedule_failure(transfer)
                else:
                    self._scheduler.start_flow(transfer, route, remaining_bytes)

    @property
    def sent_bytes(self) -> Sequence[int]:
        """By source node. Bytes count once end to end, not once per hop."""
        self._scheduler.record_progress()
        return self._traffic.sent_bytes

    @property
    def received_bytes(self) -> Sequence[int]:
        """By target node."""
        self._scheduler.record_progress()
        return self._traffic.received_bytes

    def pop_link_bytes(self) -> dict[NodePair, int]:
        """Return the bytes that transfers sent over each link direction since the last call."""
        self._scheduler.record_progress()
        link_bytes, self._traffic.link_bytes = self._traffic.link_bytes, Counter()
        return dict(link_bytes)
