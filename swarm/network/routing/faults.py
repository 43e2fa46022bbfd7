"""Routes under crashes, partitions and link faults."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from swarm.network.io.graph_spec import NodePair, Properties, sort_pair
from swarm.network.routing.routes import Route, RouteCache, RoutingTable
from swarm.network.routing.shortest_paths import Pathfinder
from swarm.network.topology.links import Link

ALL_GROUPS = -1


@dataclass(frozen=True, eq=False)
class CrashFault:
    node: int


@dataclass(frozen=True, eq=False)
class PartitionFault:
    group_ids: list[int]
    """By node. A router that relays for every group has ALL_GROUPS."""


@dataclass(frozen=True, eq=False)
class LinkFault:
    endpoints: NodePair
    overrides: Properties | None
    """None cuts the link."""


NetworkFault = CrashFault | PartitionFault | LinkFault
_GroupKey = tuple[int, ...]
"""One group ID for each active partition."""


class DegradedRoutes:
    def __init__(self, routing_table: RoutingTable, faults: Iterable[NetworkFault]) -> None:
        """Apply `faults`, in order, to the fault-free `routing_table`, which is not modified."""
        self.routes = RouteCache(self._find_route, routing_table.link_table.node_count)
        self._routing_table = routing_table
        self._crashed_nodes: set[int] = set()
        self._partitions: list[list[int]] = []
        self._link_changes: dict[NodePair, Link | None] = {}
        self._pathfinders: dict[_GroupKey, Pathfinder] = {}
        self._has_reduced_latency = False
        for fault in faults:
            if isinstance(fault, CrashFault):
                self._crashed_nodes.add(fault.node)
            elif isinstance(fault, PartitionFault):
                self._partitions.append(fault.group_ids)
            else:
                self._apply_link_fault(fault)

    def _apply_link_fault(self, fault: LinkFault) -> None:
        original_link = self._routing_table.link_table.get_link(*fault.endpoints)
        old_link = self._link_changes.get(fault.endpoints, original_link)
        new_link = old_link._replace(**fault.overrides) if old_link and fault.overrides is not None else None
        self._link_changes[fault.endpoints] = new_link
        if old_link and new_link and new_link.latency_us < old_link.latency_us:
            self._has_reduced_latency = True

    def _find_route(self, source: int, target: int) -> Route | None:
        group_key = self._find_common_groups(source, target)
        if group_key is None or source in self._crashed_nodes or target in self._crashed_nodes:
            return None
        # Unless a fault reduces a latency, no path gets shorter, so an unaffected route remains the shortest.
        original_route = self._routing_table.routes[source, target]
        if (
            original_route
            and not self._has_reduced_latency
            and self._is_unaffected(original_route, group_key)
        ):
            return original_route
        return self._routing_table.find_route(
            source, target, self._get_pathfinder(group_key), self._link_changes
        )

    def _find_common_groups(self, source: int, target: int) -> _GroupKey | None:
        """Return the group that both nodes share in each partition, or None if one separates them."""
        common_ids = []
        for group_ids in self._partitions:
            low_id, high_id = sorted((group_ids[source], group_ids[target]))
            if low_id not in (ALL_GROUPS, high_id):
                return None
            common_ids.append(high_id)
        return tuple(common_ids)

    def _is_unaffected(self, route: Route, group_key: _GroupKey) -> bool:
        changes = self._link_changes
        return (
            self._crashed_nodes.isdisjoint(route.nodes)
            and not (changes and any(sort_pair(*hop) in changes for hop in pairwise(route.nodes)))
            and all(
                group_ids[node] in (group_id, ALL_GROUPS)
                for group_ids, group_id in zip(self._partitions, group_key, strict=True)
                for node in route.nodes
            )
        )

    def _get_pathfinder(self, group_key: _GroupKey) -> Pathfinder:
        if group_key not in self._pathfinders:
            is_relay = self._routing_table.is_relay.copy()
            is_relay[list(self._crashed_nodes)] = False
            for group_ids, group_id in zip(self._partitions, group_key, strict=True):
                is_relay &= np.isin(group_ids, (group_id, ALL_GROUPS))
            pathfinder = self._routing_table.pathfinder.with_faults(is_relay, self._link_changes)
            self._pathfinders[group_key] = pathfinder
        return self._pathfinders[group_key]
