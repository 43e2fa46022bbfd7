import math

import networkx as nx
import pytest

from swarm.config.errors import ScenarioError, UnusedKeyError
from swarm.network import DelayBounds
from swarm.network.io.attributes.speed_labels import parse_speed_label


def create_link_graph(attributes):
    return nx.Graph([("a", "b", attributes)])


@pytest.mark.parametrize(
    ("name", "value", "field", "expected"),
    [
        ("mean_latency_ms", 12, "latency_us", 12_000),
        ("OneWayDelayMs", 12, "latency_us", 12_000),
        ("Latency in seconds", 0.25, "latency_us", 250_000),
        ("delay", "4000 ns", "latency_us", 4),
        ("Round-trip time [µs]", 900, "latency_us", 450),
        ("ping_ms_avg", 30, "latency_us", 15_000),
        ("length_km", 400, "latency_us", 2_000),
        ("distance_mi", 1_000, "latency_us", 8_047),
        ("throughput_mbps", 40, "bandwidth_bps", 40_000_000),
        ("BANDWIDTH_MBPS", 40, "bandwidth_bps", 40_000_000),
        ("bandwidth_MBps", 40, "bandwidth_bps", 320_000_000),
        ("Capacity (Gbit/s)", 2.5, "bandwidth_bps", 2_500_000_000),
        ("bw", "1 Mibit", "bandwidth_bps", 1_048_576),
        ("speed", "STM-4", "bandwidth_bps", 622_080_000),
        ("LinkLabel", "POS OC-48", "bandwidth_bps", 2_488_320_000),
        ("packet_loss", 0.03, "loss", 0.03),
        ("Loss rate (%)", 0.5, "loss", 0.005),
        ("loss", "2%", "loss", 0.02),
        ("avg_jitter_ms", 1.5, "jitter_us", 1_500),
        ("properties", {"latency_ms": 3}, "latency_us", 3_000),
    ],
)
def test_link_attribute_with_unit_is_parsed(create_topology, name, value, field, expected):
    assert (
        getattr(create_topology(topology=create_link_graph({name: value})).link_table.get_link(0, 1), field)
        == expected
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {"distance": 40, "capacity": 1e9},
        {"p95_latency_ms": 80, "latency_min": 3},
        {"Laufzeit": 12, "drop": "1%"},
        {"weight": 7},
        {"label": "10 Gbps"},
        {"bandwidth_mb_s": 5},
        {"ping_summary": "12 ms on average"},
        {"bandwidth_mbps": 100, "throughput_mbps": 60},
    ],
)
def test_ambiguous_attributes_are_all_named_and_can_be_ignored(create_topology, attributes):
    with pytest.raises(ScenarioError, match=r"network\.attributes") as error_info:
        create_topology(topology=create_link_graph(attributes))
    assert all(name in str(error_info.value) for name in attributes)
    topology = create_topology(
        topology=create_link_graph(attributes), attributes=dict.fromkeys(attributes, "ignore")
    )
    assert topology.link_table.get_link(0, 1) == (10_000, 100_000_000, 0, 0)


def test_descriptive_attributes_without_mapping_are_skipped(create_topology):
    attributes = {"id": 4, "label": "E1", "provider": "Acme", "weight": 1.0, "graphics": {"width": 2}}
    assert create_topology(topology=create_link_graph(attributes)).link_table.get_link(0, 1) == (
        10_000,
        100_000_000,
        0,
        0,
    )


def test_weight_with_explicit_latency_is_ignored_with_note(create_topology):
    for topology in (
        create_topology(topology=create_link_graph({"weight": 7, "latency_ms": 2})),
        create_topology(topology=create_link_graph({"weight": 7}), latency="2ms"),
    ):
        assert topology.link_table.get_link(0, 1).latency_us == 2_000
        assert "'weight' is not used" in topology.notes[0]


def test_attribute_map_on_edge_list_identifies_header_and_units(load_topology):
    mapping = {"laufzeit": "rtt_ms", "Verlust": "loss_percent"}
    topology = load_topology("Von;Nach;Laufzeit;Verlust\nUlm;Kiel;12,5;2\n", attributes=mapping)
    assert (topology.names, topology.link_table.get_link(0, 1)) == (
        ("Ulm", "Kiel"),
        (6_250, 100_000_000, 0.02, 0),
    )


@pytest.mark.parametrize(
    ("label", "expected_mbps"),
    [
        ("OC-192c", (9_953.28, 9_953.28)),
        ("OC12/STM4", (622.08, 622.08)),
        ("STM-1x2", (311.04, 311.04)),
        ("leased T1", (1.544, 1.544)),
        ("3*GbE", (3_000, 3_000)),
        ("10 GB/s backup", (10_000, 10_000)),
        ("2x1 Gbps + 100M", (2_100, 2_100)),
        ("2-34 Mbit/s", (2, 34)),
        ("< 155 Mbps", (0, 155)),
        (">10Gbps", (10_000, math.inf)),
        ("Planned for 2009", None),
        ("TAT-14", None),
    ],
)
def test_parse_speed_label_returns_bandwidth_range(label, expected_mbps):
    expected_bps = expected_mbps and pytest.approx(tuple(mbps * 1e6 for mbps in expected_mbps))
    assert parse_speed_label(label) == expected_bps


def test_node_upload_and_download_limits_apply_separately(create_harness):
    graph = create_link_graph({"latency_ms": 0, "bandwidth_gbps": 1})
    graph.nodes["a"].update(host_bandwidth_up="8 Mbit", host_bandwidth_down="80 Mbit")
    harness = create_harness(topology=graph)
    harness.schedule_transfer("upload", 0, 1, 1_000_000)
    harness.schedule_transfer("download", 1, 0, 1_000_000)
    assert harness.run_until_idle() == pytest.approx({"upload": 1_000_000, "download": 100_000}, abs=2)
    assert DelayBounds(harness.topology).compute_transfer_bound_us(1, 1_000_000) >= 1_000_000


def test_node_bandwidth_attribute_needs_unit_and_makes_default_unused(create_topology):
    graph = nx.path_graph(2)
    nx.set_node_attributes(graph, 512, "bandwidthup")
    with pytest.raises(ScenarioError, match="'bandwidthup'"):
        create_topology(topology=graph)
    mapping = {"bandwidthup": "bandwidth_KiB/s"}
    assert create_topology(topology=graph, attributes=mapping).uploads_bps == (512 * 1024 * 8,) * 2
    with pytest.raises(UnusedKeyError, match="node_bandwidth"):
        create_topology(topology=graph, attributes=mapping, node_bandwidth="1Mbit/s")


def test_directed_edges_merge_to_mean_latency_and_minimum_bandwidth(create_topology):
    graph = nx.DiGraph()
    graph.add_edge(0, 1, latency_ms=2, loss=0.25, bandwidth_mbps=50)
    graph.add_edge(1, 0, latency_ms=6, loss=0.5, bandwidth_mbps=10)
    graph.add_edge(1, 1, loss=1)
    topology = create_topology(topology=graph)
    assert topology.link_table.get_link(0, 1) == (4_000, 10_000_000, 0.375, 0)
    assert "differ by direction: 1 of 1" in topology.notes[0]


def test_graph_level_attributes_apply_to_links_without_their_own(create_topology):
    graph = nx.path_graph(3)
    graph.graph.update(latency_ms=80, bandwidth_mbps=2, loss_percent=1, length_km=900, year=2011)
    graph.edges[1, 2].update(latency_ms=5, LinkLabel="OC-3")
    topology = create_topology(topology=graph)
    assert topology.link_table.links == {
        (0, 1): (80_000, 2_000_000, 0.01, 0),
        (1, 2): (5_000, 155_520_000, 0.01, 0),
    }
    assert topology.notes[0] == "The graph-level latency applies to 1 of 2 links."
    with pytest.raises(UnusedKeyError, match=r"network\.bandwidth"):
        create_topology(topology=graph, bandwidth="1Gbit/s")


@pytest.mark.parametrize("attributes", [{"latency": 80}, {"upload_mbps": 5}])
def test_unusable_graph_level_attribute_is_named_and_can_be_ignored(create_topology, attributes):
    graph, (name,) = nx.Graph([(0, 1)], **attributes), attributes
    with pytest.raises(ScenarioError, match=rf"{name}.*network\.attributes"):
        create_topology(topology=graph)
    topology = create_topology(topology=graph, attributes={name: "ignore"})
    assert topology.link_table.get_link(0, 1) == (10_000, 100_000_000, 0, 0)


def test_type_column_with_carrier_is_rejected_unless_mapped_or_superseded(load_topology):
    content = "source,target,latency_ms,type\na,b,5,OC-3\n"
    with pytest.raises(ScenarioError, match='"type" = "bandwidth_bps"'):
        load_topology(content)
    for topology, expected_bps in (
        (load_topology(content, attributes={"type": "bandwidth_bps"}), 155_520_000),
        (load_topology(content, bandwidth="7Mbit/s"), 7_000_000),
        (load_topology("source,target,bw_mbps,type\na,b,5,OC-3\n"), 5_000_000),
        (load_topology(content.replace("OC-3", "fiber")), 100_000_000),
    ):
        assert topology.link_table.get_link(0, 1).bandwidth_bps == expected_bps
