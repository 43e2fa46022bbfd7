"""Routes in the fault-free network, computed on demand and held in a bounded cache."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from swarm.network.io.graph_spec import NodePair, sort_pair
from swarm.network.routing.shortest_paths import MAX_CACHED_TREES, LinkChanges, Pathfinder, create_pathfinder
from swarm.network.tcp import Channel
from swarm.network.topology.links import Link, LinkTable

_ROUTE_OVERHEAD_HOPS = 25  # the fixed memory cost of a cache entry, in units of the cost of one hop


class Route(NamedTuple):
    nodes: tuple[int, ...]
    links: tuple[Link, ...]
    channel: Channel


class RouteCache(dict[NodePair, Route | None]):
    """Maps (source, target) to a route, or to None if there is no path, calling `find_route` on a miss.

    It has two generations of bounded size: a route is evicted if it is not used while one generation fills.
    """

    def __init__(self, find_route: Callable[[int, int], Route | None], node_count: int) -> None:
        self._find_route, self._capacity_hops, self._size_hops = find_route, 300_000 + 250 * node_count, 0
        self._old_generation: dict[NodePair, Route | None] = {}

    def __missing__(self, endpoints: NodePair) -> Route | None:
        old_generation = self._old_generation
        route = old_generation.pop(endpoints) if endpoints in old_generation else self._find_route(*endpoints)
        if self._size_hops > self._capacity_hops:
            self._old_generation, self._size_hops = dict(self), 0
            self.clear()
        self._size_hops += _ROUTE_OVERHEAD_HOPS + (len(route.links) if route else 0)
        self[endpoints] = route
        return route


class RoutingTable:
    def __init__(
        self, link_table: LinkTable, uploads_bps: Sequence[float], downloads_bps: Sequence[float],
        is_relay: np.ndarray, prefers_direct: bool, is_end_to_end: bool,
    ) -> None:  # fmt: skip
        self.link_table, self.is_relay, self.prefers_direct = link_table, is_relay, prefers_direct
        self.routes = RouteCache(
            lambda source, target: self.find_route(source, target, self.pathfinder, {}), link_table.node_count
        )
        self.uploads_bps, self.downloads_bps = tuple(uploads_bps), tuple(downloads_bps)
        self.is_direct_only = prefers_direct and is_end_to_end
        """Whether the link between two adjacent nodes is their only route."""
        self._tree_roots: dict[int, None] = {}  # an ordered set, least recently prefetched first

    @cached_property
    def pathfinder(self) -> Pathfinder:
        return create_pathfinder(self.link_table, self.is_relay)

    def prefetch_routes(self, nodes: Iterable[int]) -> None:
        """Take the routes from and to `nodes` from shortest-path trees rooted there. No route changes."""
        for node in nodes:
            self._tree_roots.pop(node, None)
            self._tree_roots[node] = None
        self._tree_roots = dict.fromkeys(list(self._tree_roots)[-MAX_CACHED_TREES:])

    def find_route(
        self, source: int, target: int, pathfinder: Pathfinder, changes: LinkChanges
    ) -> Route | None:
        """Return the route under `changes`, or None if there is none. Both directions use the same path."""
        if source == target:
            return Route((source,), (), Channel(0, math.inf, 1, 0))
        endpoints, get_link = sort_pair(source, target), self.link_table.get_link
        direct_link = self.prefers_direct and changes.get(endpoints, get_link(*endpoints))
        if not direct_link and self.is_direct_only and get_link(*endpoints):
            return None
        path = list(endpoints) if direct_link else pathfinder.find_path(*endpoints, self._tree_roots)
        if path is None:
            return None
        nodes = tuple(path if path[0] == source else reversed(path))
        links = tuple(
            filter(None, (changes.get(sort_pair(*hop)) or get_link(*hop) for hop in pairwise(nodes)))
        )
        latencies_us, bandwidths_bps, losses, jitters_us = zip(*links, strict=True)
        bottleneck_bps = min(*bandwidths_bps, self.uploads_bps[source], self.downloads_bps[target])
        delivery_probability = math.prod(1 - loss for loss in losses) if any(losses) else 1
        channel = Channel(sum(latencies_us), bottleneck_bps, delivery_probability, sum(jitters_us))
        return Route(nodes, links, channel)

    def get_resources(self, route: Route) -> tuple[list[int], list[float]]:
        """Return the IDs and capacities of the link directions, uplink and downlink that `route` uses."""
        node_count, source, target = self.link_table.node_count, route.nodes[0], route.nodes[-1]
        resource_ids = [tail * node_count + head for tail, head in pairwise(route.nodes)]
        capacities_bps: list[float] = [link.bandwidth_bps for link in route.links]
        node_limits_bps = {
            -1 - source: self.uploads_bps[source],
            -1 - node_count - target: self.downloads_bps[target],
        }
        for resource_id, limit_bps in node_limits_bps.items():
            if limit_bps < math.inf:
                resource_ids.append(resource_id)
                capacities_bps.append(limit_bps)
        return resource_ids, capacities_bps
