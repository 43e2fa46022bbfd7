"""Lowest-latency paths whose intermediate nodes are relays, over links that faults may have changed.

`find_shortest_path` defines the path between two nodes. A shortest-path tree from SciPy serves many queries
at once, but is used only where the shortest path is unique, so no result depends on which trees are cached.
To make ties rare, a link's weight is its scaled latency plus a fixed pseudo-random tie-break weight, small
enough that the sum over any path is less than a microsecond. Tie-break weights also favor fewer hops, and
distribute traffic over paths of equal latency.
"""

import heapq
import math
from collections.abc import Callable, Container, Mapping
from functools import cache, cached_property, lru_cache
from itertools import islice

import numpy as np
lazy from scipy.sparse import csgraph, csr_array

from swarm.network.io.graph_spec import NodePair, sort_pair
from swarm.network.topology.links import CompleteLinkTable, ExplicitLinkTable, Link, LinkTable

LinkChanges = Mapping[NodePair, Link | None]
"""The links that differ from those of the fault-free network. A cut link is None."""

MAX_CACHED_TREES = 128
_MAX_EXACT_FLOAT = 2**53
_AMBIGUOUS_PARENT, _UNREACHABLE_PARENT = -1, -2
_MAX_DEFAULT_RELAYS = 8


def find_shortest_path(
    source: int, target: int, get_neighbors: Callable[[int], Mapping[int, int]], is_relay: np.ndarray
) -> list[int] | None:
    """Return the path found by bidirectional Dijkstra, or None. `get_neighbors` gives weights by neighbor.

    Unlike networkx's implementation, it terminates before scanning a hub between `source` and `target`.
    """
    # Each list has one element per search direction: from `source`, and from `target`.
    distances: list[dict[int, int]] = [{source: 0}, {target: 0}]
    parents: list[dict[int, int]] = [{}, {}]
    queues, scan_counts = [[(0, source)], [(0, target)]], [0, 0]
    best_distance, meeting_node = math.inf, None
    while queues[0] and queues[1] and queues[0][0][0] + queues[1][0][0] < best_distance:
        neighbors = get_neighbors(queues[0][0][1]), get_neighbors(queues[1][0][1])
        direction = int(scan_counts[1] + len(neighbors[1]) < scan_counts[0] + len(neighbors[0]))
        forward, backward = distances[direction], distances[1 - direction]
        distance, node = heapq.heappop(queues[direction])
        if distance > forward[node]:
            continue
        scan_counts[direction] += len(neighbors[direction])
        for neighbor, weight in neighbors[direction].items():
            if distance + weight < forward.get(neighbor, math.inf) and (
                is_relay[neighbor] or neighbor in (source, target)
            ):
                forward[neighbor], parents[direction][neighbor] = distance + weight, node
                heapq.heappush(queues[direction], (forward[neighbor], neighbor))
                if forward[neighbor] + backward.get(neighbor, math.inf) < best_distance:
                    best_distance, meeting_node = forward[neighbor] + backward[neighbor], neighbor
    if meeting_node is None:
        return None
    path = [meeting_node]
    for parent_by_node in parents:
        while path[-1] in parent_by_node:
            path.append(parent_by_node[path[-1]])
        path.reverse()
    return path[::-1]


class _WeightedGraph:
    """The fault-free link weights, as adjacency maps for `find_shortest_path` and in CSR form for SciPy."""

    def __init__(self, link_table: ExplicitLinkTable) -> None:
        node_count, links = link_table.node_count, link_table.links
        max_path_us = node_count * (link_table.worst_link.latency_us + 1)
        self.weight_per_us = max(_MAX_EXACT_FLOAT // max_path_us, 2 * node_count)
        self.min_tie_break_weight = self.weight_per_us // (2 * node_count)
        tie_break_weights = self.min_tie_break_weight + np.random.default_rng(0).integers(
            self.min_tie_break_weight // 8 + 1, size=len(links)
        )
        self.adjacency: list[dict[int, int]] = [{} for _ in range(node_count)]
        for ((tail, head), link), tie_break_weight in zip(
            links.items(), tie_break_weights.tolist(), strict=True
        ):
            weight = link.latency_us * self.weight_per_us + tie_break_weight
            self.adjacency[tail][head] = self.adjacency[head][tail] = weight
        degrees = [len(neighbors) for neighbors in self.adjacency]
        self.row_offsets = np.cumsum([0, *degrees], dtype=np.int32)
        self.tails = np.repeat(np.arange(node_count), degrees)
        self.heads = np.array([head for neighbors in self.adjacency for head in neighbors], np.int32)
        self.weights = np.array(
            [weight for neighbors in self.adjacency for weight in neighbors.values()], float
        )


class ExplicitPathfinder:
    """Finds paths in an `ExplicitLinkTable`."""

    def __init__(self, graph: _WeightedGraph, is_relay: np.ndarray, changes: LinkChanges) -> None:
        self._graph, self._is_relay = graph, is_relay
        self._changed_adjacency: dict[int, dict[int, int]] = {}
        for endpoints, link in changes.items():
            for tail, head in (endpoints, endpoints[::-1]):
                neighbors = self._changed_adjacency.setdefault(tail, dict(graph.adjacency[tail]))
                tie_break_weight = neighbors.pop(head) % graph.weight_per_us
                if link:
                    neighbors[head] = link.latency_us * graph.weight_per_us + tie_break_weight
        self._get_tree = lru_cache(MAX_CACHED_TREES)(self._build_tree)

    def with_faults(self, is_relay: np.ndarray, changes: LinkChanges) -> ExplicitPathfinder:
        return ExplicitPathfinder(self._graph, is_relay, changes)

    def find_path(self, source: int, target: int, tree_roots: Container[int]) -> list[int] | None:
        """Return the shortest path or None, from a cached tree if either endpoint is in `tree_roots`."""
        root, node = (source, target) if source in tree_roots else (target, source)
        if root in tree_roots:
            parents, path = self._get_tree(root), [node]
            while node != root and node >= 0:
                path.append(node := parents[node])
            if node != _AMBIGUOUS_PARENT:
                return None if node == _UNREACHABLE_PARENT else path[::-1] if root == source else path
        return find_shortest_path(source, target, self._get_neighbors, self._is_relay)

    def compute_distances(self, root: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the latency from `root` to each node (infinite without a path), and bounds on the hops."""
        distances, graph = self._run_dijkstra(root)[0], self._graph
        is_exact = distances < _MAX_EXACT_FLOAT
        latencies_us, tie_break_sums = np.divmod(np.where(is_exact, distances, 0), graph.weight_per_us)
        return (
            np.where(is_exact, latencies_us, np.ceil(distances / graph.weight_per_us)),
            np.where(is_exact, tie_break_sums // graph.min_tie_break_weight, len(distances) - 1),
        )

    def _get_neighbors(self, node: int) -> dict[int, int]:
        return (
            self._changed_adjacency[node] if node in self._changed_adjacency else self._graph.adjacency[node]
        )

    @cached_property
    def _weights(self) -> np.ndarray:
        """The CSR weights with the link changes applied. A cut link has infinite weight."""
        graph, weights = self._graph, self._graph.weights.copy()
        for node, neighbors in self._changed_adjacency.items():
            row = slice(*graph.row_offsets[node : node + 2])
            weights[row] = [neighbors.get(head, math.inf) for head in graph.adjacency[node]]
        return weights

    def _run_dijkstra(self, root: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the distances and parents by node, and the CSR weights that were used."""
        graph, node_count = self._graph, len(self._is_relay)
        weights = np.where(self._is_relay[graph.tails] | (graph.tails == root), self._weights, math.inf)
        matrix = csr_array((weights, graph.heads, graph.row_offsets), shape=(node_count, node_count))
        distances, parents = csgraph.dijkstra(matrix, indices=[root], return_predecessors=True)
        return distances[0], parents[0], weights

    def _build_tree(self, root: int) -> memoryview[int]:
        """Return each node's parent toward `root`, or `_AMBIGUOUS_PARENT` or `_UNREACHABLE_PARENT`."""
        distances, parents, weights = self._run_dijkstra(root)
        tails, heads = self._graph.tails, self._graph.heads
        parent_counts = np.bincount(
            heads[distances[tails] + weights == distances[heads]], minlength=len(parents)
        )
        parents[(parent_counts > 1) | (distances >= _MAX_EXACT_FLOAT)] = _AMBIGUOUS_PARENT
        parents[np.isinf(distances)] = _UNREACHABLE_PARENT
        return parents.data


class CompletePathfinder:
    """Finds paths in a `CompleteLinkTable`.

    Nodes with only default links are interchangeable as relays, so a search includes only a few of them.
    """

    def __init__(self, link_table: CompleteLinkTable, is_relay: np.ndarray, changes: LinkChanges) -> None:
        self._link_table, self._is_relay, self._changes = link_table, is_relay, changes
        self._min_default_us = link_table.defaults.create_quantile_link(0, 0).latency_us
        self._min_latencies_us: dict[int, int] = {}  # for each node with an overridden or changed link
        for endpoints, link in {**link_table.overrides, **changes}.items():
            for node in endpoints:
                min_us = self._min_latencies_us.get(node, self._min_default_us)
                self._min_latencies_us[node] = min(min_us, link.latency_us) if link else min_us

    def with_faults(self, is_relay: np.ndarray, changes: LinkChanges) -> CompletePathfinder:
        return CompletePathfinder(self._link_table, is_relay, changes)

    def find_path(self, source: int, target: int, tree_roots: Container[int]) -> list[int] | None:
        """Return the shortest path or None. No trees are built, so `tree_roots` is unused."""
        min_indirect_us = sum(
            self._min_latencies_us.get(node, self._min_default_us) for node in (source, target)
        )
        if (direct_link := self._get_link(source, target)) and direct_link.latency_us <= min_indirect_us:
            return [source, target]
        default_relays = (
            node
            for node in range(len(self._is_relay))
            if self._is_relay[node] and node not in self._min_latencies_us
        )
        nodes = sorted(
            {source, target, *self._min_latencies_us, *islice(default_relays, _MAX_DEFAULT_RELAYS)}
        )

        @cache
        def get_neighbors(node: int) -> dict[int, int]:
            links = ((neighbor, self._get_link(node, neighbor)) for neighbor in nodes)
            return {neighbor: link.latency_us * len(nodes) + 1 for neighbor, link in links if link}

        return find_shortest_path(source, target, get_neighbors, self._is_relay)

    def _get_link(self, node_a: int, node_b: int) -> Link | None:
        return self._changes.get(sort_pair(node_a, node_b), self._link_table.get_link(node_a, node_b))


Pathfinder = ExplicitPathfinder | CompletePathfinder


def create_pathfinder(link_table: LinkTable, is_relay: np.ndarray) -> Pathfinder:
    """Return the pathfinder of the fault-free network."""
    if isinstance(link_table, CompleteLinkTable):
        return CompletePathfinder(link_table, is_relay, {})
    return ExplicitPathfinder(_WeightedGraph(link_table), is_relay, {})
