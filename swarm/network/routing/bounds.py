"""Upper bounds on delays in the fault-free network, from which timeouts are derived.

They rely on one property of max-min fairness: a flow's rate is at least the minimum, over the resources on
its route, of the capacity divided by the number of flows that use the resource.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from swarm.network.routing.routes import Route
from swarm.network.routing.shortest_paths import ExplicitPathfinder
from swarm.network.tcp import Channel
from swarm.network.topology.links import CompleteLinkTable
from swarm.network.topology.topology import Topology

_MAX_ALL_PAIRS_MEMBERS = 500
_PERIPHERAL_MEMBER_COUNT = 4


class DelayBounds:
    def __init__(self, topology: Topology) -> None:
        self._topology, self._routing_table = topology, topology.routing_table

    def compute_message_bound_us(self, size_bytes: int) -> int:
        """Return a bound for a message between any two members, including jitter and retransmissions."""
        channel = self._worst_channel
        retransmission_us = channel.compute_retransmission_delay_us(size_bytes, 1)
        return channel.compute_message_delay_us(size_bytes) + channel.jitter_us + retransmission_us

    def compute_transfer_bound_us(self, flow_count: int, size_bytes: int) -> int:
        """Return a bound for a transfer between any two members, with at most `flow_count` flows active."""
        channel = self._worst_channel
        min_share_bps = channel.bandwidth_bps / max(1, flow_count)
        return _add_rounding_margin(channel.compute_max_transfer_us(size_bytes, min_share_bps))

    def compute_planned_bound_us(
        self, sources: Sequence[int], targets: Sequence[int], size_bytes: int, extra_flow_count: int = 0
    ) -> int:
        """Return a bound for each transfer when all `sources` send to all `targets`, at any start times.

        Up to `extra_flow_count` other flows may be active, on any routes.
        """
        self._routing_table.prefetch_routes(targets if len(targets) <= len(sources) else sources)
        routes = [
            self._get_route(source, target) for target in targets for source in sources if source != target
        ]
        resources = [self._routing_table.get_resources(route) for route in routes]
        flow_counts = Counter(chain.from_iterable(resource_ids for resource_ids, _ in resources))
        max_duration_us = 0.0
        for route, (resource_ids, capacities_bps) in zip(routes, resources, strict=True):
            min_share_bps = min(
                capacity_bps / (flow_counts[resource_id] + extra_flow_count)
                for resource_id, capacity_bps in zip(resource_ids, capacities_bps, strict=True)
            )
            duration_us = route.channel.compute_max_transfer_us(size_bytes, min_share_bps)
            max_duration_us = max(max_duration_us, duration_us)
        return _add_rounding_margin(max_duration_us)

    def get_latencies_us(self, source: int, targets: Sequence[int]) -> Sequence[int]:
        """Return the latency of the route from `source` to each of `targets`."""
        self._routing_table.prefetch_routes([source])
        return [self._get_route(source, target).channel.latency_us for target in targets]

    def _get_route(self, source: int, target: int) -> Route:
        route = self._routing_table.routes[source, target]
        if route is None:
            raise ValueError(f"there is no path between nodes {source} and {target}")
        return route

    @cached_property
    def _worst_channel(self) -> Channel:
        """A channel that is no better, in any property, than that of any two members."""
        topology, link = self._topology, self._topology.link_table.worst_link
        latency_us, hop_count = self._compute_diameter_bounds()
        if self._routing_table.prefers_direct:
            latency_us = max(latency_us, link.latency_us)
        node_limits_bps = topology.uploads_bps, topology.downloads_bps
        bandwidth_bps = min(
            link.bandwidth_bps, *(limits[node] for limits in node_limits_bps for node in topology.members)
        )
        delivery_probability = math.prod([1 - link.loss] * hop_count)
        return Channel(latency_us, bandwidth_bps, delivery_probability, link.jitter_us * hop_count)

    def _compute_diameter_bounds(self) -> tuple[int, int]:
        """Return upper bounds on the latency and the hop count of shortest paths between members."""
        link_table, pathfinder = self._topology.link_table, self._routing_table.pathfinder
        if isinstance(link_table, CompleteLinkTable):
            # All hops of a shortest path but one either use a link of non-default latency or bypass one.
            default_us = link_table.defaults.create_quantile_link(0, 0).latency_us
            override_count = sum(link.latency_us != default_us for link in link_table.overrides.values())
            hop_count = 1 if self._routing_table.prefers_direct else override_count + 1
            return link_table.worst_link.latency_us, hop_count
        assert isinstance(pathfinder, ExplicitPathfinder)
        members = np.array(self._topology.members)
        if (
            len(members) > _MAX_ALL_PAIRS_MEMBERS
            and (latency_us := self._compute_bound_via_center_us(pathfinder)) < math.inf
        ):
            sorted_latencies_us = np.sort([link.latency_us for link in link_table.links.values()])
            hop_count = int(np.searchsorted(sorted_latencies_us.cumsum(), latency_us, side="right"))
            return int(latency_us), min(hop_count, link_table.node_count - 1)
        distances = map(pathfinder.compute_distances, self._topology.members)
        max_latencies_us, max_hop_counts = zip(
            *((latencies[members].max(), hops[members].max()) for latencies, hops in distances), strict=True
        )
        return int(max(max_latencies_us)), int(max(max_hop_counts))

    def _compute_bound_via_center_us(self, pathfinder: ExplicitPathfinder) -> float:
        """Return the maximum latency between two members via one relay, which bounds all shortest paths.

        The relay minimizes the maximum latency to a few peripheral members. Without one, return infinity.
        """
        members, is_relay = np.array(self._topology.members), self._routing_table.is_relay
        max_latencies_us, peripheral_member = np.zeros(self._topology.node_count), members[0]
        for _ in range(_PERIPHERAL_MEMBER_COUNT):
            latencies_us = pathfinder.compute_distances(peripheral_member)[0]
            max_latencies_us = np.maximum(max_latencies_us, latencies_us)
            peripheral_member = members[latencies_us[members].argmax()]
        center = int(np.where(is_relay, max_latencies_us, np.inf).argmin())
        if not is_relay[center]:
            return math.inf
        return float(np.sort(pathfinder.compute_distances(center)[0][members])[-2:].sum())


def _add_rounding_margin(duration_us: float) -> int:
    """Round up, allowing for the solver's tolerance and for a flow that ends between two microseconds."""
    return math.ceil(duration_us * (1 + 1e-6)) + 1
