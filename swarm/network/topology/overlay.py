"""The gossip overlay: a sparse, connected graph on the members."""

from collections.abc import Iterator, Sequence

import networkx as nx
import numpy as np

from swarm.network.io.graph_spec import NodePair
from swarm.network.topology.links import CompleteLinkTable, LinkTable

_MAX_MEAN_DEGREE = 6


def build_gossip_overlay(
    link_table: LinkTable, members: Sequence[int], rng: np.random.Generator
) -> list[tuple[int, ...]]:
    """Return the sorted peers of each node. A router has none."""
    overlay: nx.Graph[int] = nx.empty_graph(link_table.node_count)
    if isinstance(link_table, CompleteLinkTable):
        overlay.add_edges_from(_generate_de_bruijn_edges(members))
    else:
        overlay.add_edges_from(link_table.iter_endpoints())
        _bypass_routers(overlay, set(overlay) - set(members))
        _sparsify_graph(overlay, _MAX_MEAN_DEGREE * len(members) // 2, rng)
    return [tuple(sorted(overlay[node])) if node in overlay else () for node in range(link_table.node_count)]


def _generate_de_bruijn_edges(nodes: Sequence[int]) -> Iterator[NodePair]:
    """Yield a graph on `nodes` with degree at most 4 and diameter at most ceil(log2(len(nodes)))."""
    for index, node in enumerate(nodes):
        for bit in (0, 1):
            if (successor := nodes[(2 * index + bit) % len(nodes)]) != node:
                yield node, successor


def _bypass_routers(graph: nx.Graph[int], routers: set[int]) -> None:
    """Replace each connected component of `routers` with edges among its adjacent members."""
    for component in sorted(map(sorted, nx.connected_components(graph.subgraph(routers)))):
        graph.add_edges_from(_generate_de_bruijn_edges(sorted(nx.node_boundary(graph, component))))
        graph.remove_nodes_from(component)


def _sparsify_graph(graph: nx.Graph[int], max_edge_count: int, rng: np.random.Generator) -> None:
    """Remove random edges outside a random spanning tree until at most `max_edge_count` remain."""
    edges = sorted(graph.edges)
    if len(edges) <= max_edge_count:
        return
    components: nx.utils.UnionFind[int] = nx.utils.UnionFind()
    non_tree_edges = []
    for index in rng.permutation(len(edges)).tolist():
        node_a, node_b = edges[index]
        if components[node_a] == components[node_b]:
            non_tree_edges.append((node_a, node_b))
        components.union(node_a, node_b)
    graph.remove_edges_from(non_tree_edges[max_edge_count - len(edges) :])
