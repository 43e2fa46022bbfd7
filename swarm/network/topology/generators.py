"""The built-in topologies. Each returns a connected graph on the nodes 0 to `nodes` - 1.

A function's name is its value of `network.topology`, and its keyword-only parameters are keys of [network].
"""

import math
from collections.abc import Iterable
from itertools import combinations, pairwise
from typing import Annotated

import networkx as nx
import numpy as np
from pydantic import Field
lazy from scipy.spatial import KDTree

from swarm.config.base import Fraction
from swarm.network.io.graph_spec import NodePair, validate_link_count

type Graph = nx.Graph[int]
PositiveInteger = Annotated[int, Field(ge=1)]


def complete(nodes: int) -> Graph:
    """Every node is linked to every other."""
    return _create_graph(nodes, combinations(range(nodes), 2))


def ring(nodes: int) -> Graph:
    """Each node is linked to the next, and the last to the first."""
    return _create_graph(nodes, pairwise([*range(nodes), 0]))


def line(nodes: int) -> Graph:
    """Each node is linked to the next."""
    return _create_graph(nodes, pairwise(range(nodes)))


def star(nodes: int) -> Graph:
    """Node 0 is linked to every other."""
    return _create_graph(nodes, ((0, node) for node in range(1, nodes)))


def grid(nodes: int, *, columns: PositiveInteger | None = None) -> Graph:
    """Rows of `columns` nodes, by default a square. The last row may be incomplete."""
    column_count = columns or math.isqrt(nodes - 1) + 1
    horizontal_links = [(node - 1, node) for node in range(nodes) if node % column_count]
    vertical_links = [(node - column_count, node) for node in range(column_count, nodes)]
    return _create_graph(nodes, horizontal_links + vertical_links)


def tree(nodes: int, *, branching: PositiveInteger = 2) -> Graph:
    """A tree rooted at node 0, filled breadth first with `branching` children per node."""
    return _create_graph(nodes, (((node - 1) // branching, node) for node in range(1, nodes)))


def regular(nodes: int, random: np.random.Generator, *, degree: Annotated[int, Field(ge=2)] = 4) -> Graph:
    """A random graph in which every node has `degree` links."""
    validate_link_count(nodes * min(degree, nodes - 1) / 2)
    if degree >= nodes - 1:
        return complete(nodes)
    if nodes * degree % 2:
        raise ValueError(f"no regular graph has {nodes} nodes and degree {degree}; make one of them even")
    if degree > nodes / 2:  # networkx uses rejection sampling, which almost never succeeds on a dense graph
        return nx.complement(nx.random_regular_graph(nodes - 1 - degree, nodes, _sample_seed(random)))
    graph: Graph = nx.random_regular_graph(degree, nodes, _sample_seed(random))
    for component in _list_components(graph)[1:]:
        # A double edge swap of two links on cycles connects their components and preserves every degree.
        first_link, second_link = (nx.find_cycle(graph, start)[0][:2] for start in (0, component[0]))
        graph.remove_edges_from([first_link, second_link])
        graph.add_edges_from(zip(first_link, second_link, strict=True))
    return graph


def erdos_renyi(nodes: int, random: np.random.Generator, *, probability: Fraction | None = None) -> Graph:
    """Each pair is linked with `probability`, by default 2 ln(nodes) / nodes."""
    probability = 2 * math.log(nodes) / nodes if probability is None else probability
    validate_link_count(probability * nodes * (nodes - 1) / 2)
    return _connect_components(nx.fast_gnp_random_graph(nodes, probability, _sample_seed(random)), random)


def small_world(
    nodes: int,
    random: np.random.Generator,
    *,
    degree: Annotated[int, Field(ge=2, multiple_of=2)] = 4,
    rewiring: Fraction = 0.1,
) -> Graph:
    """Watts-Strogatz: a ring lattice of `degree`, with each link rewired with probability `rewiring`."""
    validate_link_count(nodes * min(degree, nodes - 1) / 2)
    graph: Graph = nx.watts_strogatz_graph(nodes, min(degree, nodes), rewiring, _sample_seed(random))
    return _connect_components(graph, random)


def scale_free(nodes: int, random: np.random.Generator, *, attachments: PositiveInteger = 2) -> Graph:
    """Barabasi-Albert: each new node links to `attachments` others, in proportion to their degree."""
    validate_link_count(nodes * min(attachments, nodes - 1))
    if attachments >= nodes:
        return complete(nodes)
    return nx.barabasi_albert_graph(nodes, attachments, _sample_seed(random))


def geometric(
    nodes: int, random: np.random.Generator, *, radius: Annotated[float, Field(gt=0)] | None = None
) -> Graph:
    """Random points in a unit square, linked when within `radius`, by default sqrt(ln(nodes) / 2 nodes)."""
    radius = radius or math.sqrt(math.log(nodes) / (2 * nodes))
    points = random.random((nodes, 2))
    point_index = KDTree(points)
    validate_link_count((point_index.count_neighbors(point_index, radius) - nodes) / 2)
    graph = _create_graph(nodes, sorted(point_index.query_pairs(radius)))
    largest_component, *other_components = sorted(_list_components(graph), key=len, reverse=True)
    largest_component_index = KDTree(points[largest_component])
    for component in other_components:
        distances, nearest_indices = map(np.asarray, largest_component_index.query(points[component]))
        closest = distances.argmin()
        graph.add_edge(component[closest], largest_component[nearest_indices[closest]])
    return graph


def _create_graph(node_count: int, links: Iterable[NodePair]) -> Graph:
    graph: Graph = nx.empty_graph(node_count)
    graph.add_edges_from(links)
    return graph


def _sample_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))


def _list_components(graph: Graph) -> list[list[int]]:
    return sorted(sorted(component) for component in nx.connected_components(graph))


def _connect_components(graph: Graph, rng: np.random.Generator) -> Graph:
    """Add one random link to `graph` for each connected component after the first, and return it."""
    connected_nodes, *other_components = _list_components(graph)
    for component in other_components:
        graph.add_edge(
            connected_nodes[rng.integers(len(connected_nodes))], component[rng.integers(len(component))]
        )
        connected_nodes += component
    return graph
