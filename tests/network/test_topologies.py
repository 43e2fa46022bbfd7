import statistics
import tracemalloc

import networkx as nx
import pytest

from swarm.config.errors import ScenarioError
from swarm.network import TOPOLOGIES


def build_validated_overlay(topology):
    """Return the gossip graph, after asserting that it is symmetric and connects exactly the members."""
    links = {(node, peer) for node in topology.members for peer in topology.get_peers(node)}
    assert links == {(peer, node) for node, peer in links}
    graph = nx.empty_graph(topology.members)
    graph.add_edges_from(links)
    assert sorted(graph) == list(topology.members)
    assert nx.is_connected(graph) and not nx.number_of_selfloops(graph)
    return graph


@pytest.mark.parametrize("kind", TOPOLOGIES.builtins)
@pytest.mark.parametrize("nodes", [1, 2, 3, 5, 6, 41])
def test_builtin_topology_is_connected_and_reproducible(create_topology, kind, nodes):
    topology = create_topology(nodes=nodes, topology=kind)
    assert len(topology.graph()) == nodes and nx.is_connected(topology.graph())
    assert list(topology.iter_links()) == list(create_topology(nodes=nodes, topology=kind).iter_links())
    assert build_validated_overlay(topology).number_of_edges() <= 3 * nodes
    assert (
        len(topology.compute_connectivity_scores()) == nodes
        and min(topology.compute_connectivity_scores()) > 0
    )


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"topology": "ring"}, nx.cycle_graph(12)),
        ({"topology": "line"}, nx.path_graph(12)),
        ({"topology": "star"}, nx.star_graph(11)),
        ({"topology": "grid", "columns": 2}, nx.grid_2d_graph(6, 2)),
        ({"topology": "tree", "branching": 3}, nx.full_rary_tree(3, 12)),
        ({"topology": "small_world", "rewiring": 0}, nx.circulant_graph(12, [1, 2])),
    ],
)
def test_builtin_topology_is_isomorphic_to_networkx_graph(create_topology, config, expected):
    assert nx.is_isomorphic(create_topology(nodes=12, **config).graph(), expected)


@pytest.mark.parametrize("degree", [2, 3, 27])
@pytest.mark.parametrize("seed", range(5))
def test_regular_graph_keeps_degree_after_connecting_components(create_topology, degree, seed):
    graph = create_topology(seed, nodes=30, topology="regular", degree=degree).graph()
    assert set(dict(graph.degree).values()) == {degree}


@pytest.mark.parametrize(
    "config", [{"topology": "erdos_renyi", "probability": 0}, {"topology": "geometric", "radius": 1e-6}]
)
def test_disconnected_random_graph_gets_minimum_connecting_links(create_topology, config):
    assert nx.is_tree(create_topology(nodes=30, **config).graph())


def test_large_complete_graph_with_random_latencies_uses_little_memory(create_topology):
    random_latency = {"distribution": "uniform", "low": "5ms", "high": "50ms"}
    tracemalloc.start()
    with pytest.warns(UserWarning, match="direct links"):
        topology = create_topology(
            nodes=10_000, latency=random_latency, link=[{"between": [1, 2], "loss": 0.1}]
        )
    assert len(topology.get_peers(77)) <= 4 and next(topology.iter_links()) == (0, 1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 30_000_000


def test_gossip_peers_follow_links_and_bypass_routers(create_topology):
    assert create_topology(nodes=6, topology="ring", routers=[1, 2]).get_peers(0) == (3, 5)
    assert (
        max(
            degree
            for _, degree in build_validated_overlay(
                create_topology(nodes=500, topology="star", routers=[0])
            ).degree
        )
        <= 4
    )
    dense_topology = create_topology(nodes=60, topology="erdos_renyi", probability=0.5)
    assert all(
        dense_topology.has_link(*endpoints) for endpoints in build_validated_overlay(dense_topology).edges
    )


def test_connectivity_scores_favor_hubs_centers_and_high_bandwidth(create_topology):
    assert create_topology(nodes=9, topology="star").compute_connectivity_scores()[0] == 1
    assert create_topology(nodes=9, topology="line").compute_connectivity_scores()[4] == 1
    limited_topology = create_topology(
        nodes=3, node_bandwidth="40Mbit/s", node=[{"node": 1, "bandwidth": "10Mbit/s"}]
    )
    assert limited_topology.compute_connectivity_scores() == (1, 0.25, 1)


def test_sampled_values_follow_their_distributions(create_topology):
    topology = create_topology(
        nodes=2_000, topology="ring", speed={"distribution": "lognormal", "median": 2, "sigma": 1},
        latency={"distribution": "uniform", "low": "5ms", "high": "15ms"},
        bandwidth={"distribution": "choice", "values": ["1Mbit/s", "1Mbit/s", "4Mbit/s"]},
    )  # fmt: skip
    _, _, links = zip(*topology.graph().edges(data=True), strict=True)
    assert statistics.quantiles(topology.speeds) == pytest.approx([1.019, 2, 3.926], rel=0.1)
    assert statistics.quantiles(link["latency_us"] for link in links) == pytest.approx(
        [7_500, 10_000, 12_500], rel=0.05
    )
    assert statistics.mean(link["bandwidth_bps"] for link in links) == pytest.approx(2e6, rel=0.05)


def test_resolve_node_accepts_index_or_name(create_topology):
    topology = create_topology(
        names=["Oslo", "Rome", "Bern"], routers=["rome"], node=[{"node": 2, "name": "Basel", "speed": 3}]
    )
    assert (topology.members, topology.speeds, topology.resolve_node("Basel", "key")) == (
        (0, 2),
        (1, 1, 3),
        2,
    )
    with pytest.raises(ScenarioError, match="nodes: no node is named 'Olso'; did you mean 'Oslo'"):
        topology.resolve_node("Olso", "faults.0.nodes")
