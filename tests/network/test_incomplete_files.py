"""Topologies with missing properties, junction nodes, isolated nodes or end-to-end measurements."""

import networkx as nx
import pytest

from swarm.config.errors import ScenarioError
from swarm.network import DelayBounds

PARTIAL_EDGE_LIST = "source,target,latency_ms,bandwidth_mbps\na,b,1,400\nb,c,2,1000\nc,d,9,2000\nd,e,,\n"
PING_MATRIX = ",a,b,c,d\na,0,100,10,10\nb,100,0,10,10\nc,10,10,0,\nd,10,10,,0\n"


def format_gml(graph):
    return "\n".join(nx.generate_gml(graph))


def test_missing_properties_are_estimated_as_median_with_notes(load_topology):
    topology = load_topology(PARTIAL_EDGE_LIST)
    assert topology.link_table.get_link(3, 4) == (2_000, 1_000_000_000, 0, 0)
    assert "no latency for 1 of 4 links" in topology.notes[0] and "is 2 ms" in topology.notes[0]
    assert "no bandwidth for 1 of 4 links" in topology.notes[1] and "1,000 Mbit/s" in topology.notes[1]


def test_explicit_keys_replace_estimates(load_topology):
    topology = load_topology(
        PARTIAL_EDGE_LIST, latency="10ms", link=[{"between": ["d", "e"], "bandwidth": "1Mbit/s"}]
    )
    assert topology.link_table.get_link(3, 4) == (10_000, 1_000_000, 0, 0)
    assert topology.notes == (
        "The topology states no latency for 1 of 4 links, so network.latency applies (10 ms).",
    )


def test_python_graph_without_coordinates_uses_defaults_not_estimates(create_topology):
    graph = nx.path_graph(3)
    graph.edges[0, 1].update(latency="300ms", bandwidth="1Mbit/s")
    assert create_topology(topology=graph).link_table.get_link(1, 2) == (10_000, 100_000_000, 0, 0)


def test_node_without_coordinates_gets_interpolated_latencies(load_topology):
    graph = nx.path_graph(["near", "west", "junction", "east"])
    for node, longitude in ("near", 149), ("west", 150), ("east", -120):
        graph.nodes[node].update(Latitude=0, Longitude=longitude)
    links = load_topology(format_gml(graph), "a.gml").link_table.links
    # A quarter of the equator, across the antimeridian, is 10,007.5 km.
    assert [link.latency_us for link in links.values()] == pytest.approx([556, 25_019, 25_019], abs=1)


def test_bandwidth_estimate_is_clamped_to_label_range(load_topology):
    graph = nx.path_graph(5)
    labels = ["1 Gbps", "<= 10 Mbps", "5-10Gbps", "Blue line"]
    nx.set_edge_attributes(graph, dict(zip(graph.edges, labels, strict=True)), "LinkLabel")
    links = load_topology(format_gml(graph), "a.gml").link_table.links
    assert [link.bandwidth_bps for link in links.values()] == [1e9, 1e7, 5e9, 1e9]


def test_hyperedge_is_router_unless_overridden(load_topology):
    graph = nx.star_graph(2)
    graph.nodes[0]["hyperedge"] = 1
    assert load_topology(format_gml(graph), "a.gml").members == (1, 2)
    assert load_topology(format_gml(graph), "a.gml", node=[{"node": 0, "router": False}]).members == (0, 1, 2)


def test_isolated_node_is_rejected_unless_dropped_or_router(load_topology):
    graph = nx.Graph()
    graph.add_node("planned")
    nx.add_path(graph, "abc", latency_ms=3)
    with pytest.raises(ScenarioError, match=r"\(planned\).*drop_isolated"):
        load_topology(format_gml(graph), "a.gml")
    pruned_topology = load_topology(format_gml(graph), "a.gml", drop_isolated=True)
    assert pruned_topology.names == ("a", "b", "c") and "1 of 4 nodes" in pruned_topology.notes[0]
    router_topology = load_topology(format_gml(graph), "a.gml", routers=["planned"])
    assert (router_topology.get_peers(2), DelayBounds(router_topology).compute_message_bound_us(0)) == (
        (1, 3),
        6_000,
    )
    assert router_topology.compute_connectivity_scores()[1:] == pruned_topology.compute_connectivity_scores()


@pytest.mark.parametrize(
    ("config", "latency_us", "upload_us"),
    [
        ({}, 50_000, 3_000_000),
        ({"routing": "lowest_latency"}, 10_000, 3_000_000),
        ({"node_bandwidth": "12Mbit/s"}, 50_000, 2_000_000),
        ({"end_to_end": False, "routing": "direct"}, 50_000, 1_000_000),
    ],
)
def test_matrix_sites_have_one_uplink_and_do_not_relay(
    create_harness, tmp_path, config, latency_us, upload_us
):
    (path := tmp_path / "pings.csv").write_text(PING_MATRIX)
    harness = create_harness(topology=str(path), bandwidth="8Mbit/s", **config)
    for target in 1, 2, 3:
        harness.schedule_transfer(target, 0, target, 1_000_000)
    assert harness.run_until_idle()[1] == pytest.approx(upload_us + latency_us, abs=3)


def test_matrix_uses_multi_hop_routes_only_for_unmeasured_pairs(create_harness, tmp_path):
    (path := tmp_path / "pings.csv").write_text(PING_MATRIX)
    harness = create_harness(topology=str(path))
    assert harness.measure_delay_us(2, 3) == 10_000
    assert "no measurement: 1 of 6" in harness.topology.notes[-1]
    harness.network.cut_link(0, 1)
    assert harness.measure_delay_us(0, 1) is None


def test_edge_list_with_all_pairs_round_trips_is_end_to_end(load_topology):
    rows = [
        f"{source},{target},{100 if source + target == 1 else 10}"
        for source, target in nx.complete_graph(4).edges
    ]
    for column, expected_us in ("rtt_ms", 50_000), ("latency_ms", 20_000):
        topology = load_topology("\n".join([f"source,target,{column}", *rows]))
        assert DelayBounds(topology).get_latencies_us(0, [1]) == [expected_us]
