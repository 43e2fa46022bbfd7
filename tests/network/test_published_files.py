"""Third-party topology files, compared with values parsed here without networkx or the loader."""

import csv
import re
import tarfile
from collections import defaultdict
from statistics import fmean
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.cluster.hierarchy import DisjointSet

from swarm.config.errors import ScenarioError

SNDLIB_NETWORKS_WITH_DRAWING_COORDINATES = (
    "atlanta di-yuan france giul39 india35 newyork norway pioro40 sun ta1 ta2 zib54"
)
# From the SONET and SDH standards.
CARRIERS_BPS = {"OC-192": 9_953_280_000, "OC-192c": 9_953_280_000, "STM-16": 2_488_320_000}


def parse_gml_blocks(text, kind):
    blocks = re.findall(rf"(?ms)^\s*{kind} \[(.*?)^\s*\]", text)
    return [dict(re.findall(r'(?m)^\s*(\w+) +"?(.*?)"?\s*$', block)) for block in blocks]


def parse_graphml_elements(text, kind):
    root = ElementTree.fromstring(text)
    names = {key.get("id"): key.get("attr.name") for key in root.iterfind("{*}key")}
    elements = root.iterfind(f"{{*}}graph/{{*}}{kind}")
    return [{names[data.get("key")]: data.text for data in element} | element.attrib for element in elements]


def compute_fiber_latency_us(start, end):
    """Compute the latency from the chord length, independently of the loader's haversine formula."""
    latitudes, longitudes = np.radians(
        [[float(node[key]) for node in (start, end)] for key in ("Latitude", "Longitude")]
    )
    points = [
        np.cos(latitudes) * np.cos(longitudes),
        np.cos(latitudes) * np.sin(longitudes),
        np.sin(latitudes),
    ]
    return 2 * 6371 * np.arcsin(np.linalg.norm(np.diff(points)) / 2) * 5


def assert_zoo_network_matches_file(create_topology, path):
    """Compare the topology at `path` with its file, and return whether it is disconnected."""
    parse_elements = parse_gml_blocks if path.suffix == ".gml" else parse_graphml_elements
    nodes = {int(node["id"]): node for node in parse_elements(path.read_text(), "node")}
    edges, components = defaultdict(list), DisjointSet(nodes)
    for edge in parse_elements(path.read_text(), "edge"):
        node_a, node_b = sorted((int(edge["source"]), int(edge["target"])))
        if node_a != node_b:
            edges[node_a, node_b].append(edge)
            components.merge(node_a, node_b)
    if is_disconnected := components.n_subsets > 1:
        with pytest.raises(ScenarioError, match="drop_isolated"):
            create_topology(topology=str(path))
    topology = create_topology(topology=str(path), drop_isolated=is_disconnected)
    indices = {node: index for index, node in enumerate(sorted(max(components.subsets(), key=len)))}
    edges = {
        endpoints: parallel_edges for endpoints, parallel_edges in edges.items() if endpoints[0] in indices
    }
    assert set(topology.iter_links()) == {(indices[node_a], indices[node_b]) for node_a, node_b in edges}
    assert list(topology.members) == [
        index for node, index in indices.items() if "hyperedge" not in nodes[node]
    ]
    measured_us, estimated_us = [], []
    for (node_a, node_b), parallel_edges in edges.items():
        link = topology.link_table.get_link(indices[node_a], indices[node_b])
        if "Latitude" in nodes[node_a] and "Latitude" in nodes[node_b]:
            assert abs(link.latency_us - compute_fiber_latency_us(nodes[node_a], nodes[node_b])) < 0.51
            measured_us.append(link.latency_us)
        else:
            estimated_us.append(link.latency_us)
        speeds_bps = [
            float(edge.get("LinkSpeedRaw") or CARRIERS_BPS.get(edge.get("LinkLabel"), 0))
            for edge in parallel_edges
        ]
        assert (
            link.bandwidth_bps == max(speeds_bps)
            if all(speeds_bps)
            else link.bandwidth_bps >= max(speeds_bps)
        )
    if estimated_us:
        assert any(f"no latency for {len(estimated_us)} of {len(edges)} " in note for note in topology.notes)
        assert not measured_us or min(measured_us) <= min(estimated_us) <= max(measured_us)
    return is_disconnected


@pytest.mark.parametrize("suffix", [".gml", ".graphml"])
def test_topology_zoo_networks_match_values_in_their_files(create_topology, shared, tmp_path, suffix):
    disconnected_flags = []
    with tarfile.open(shared / "vectors/topology-zoo.tar.xz") as archive:
        for member in archive:
            if member.name.endswith(suffix):
                (path := tmp_path / member.name.rpartition("/")[2]).write_bytes(
                    archive.extractfile(member).read()
                )
                disconnected_flags.append(assert_zoo_network_matches_file(create_topology, path))
    assert (len(disconnected_flags), sum(disconnected_flags)) == (276, 23)


def test_shadow_graph_keeps_losses_and_host_bandwidths(create_topology, shared):
    path = shared / "vectors/shadow-network.gml"
    topology, hosts = create_topology(topology=str(path)), parse_gml_blocks(path.read_text(), "node")
    for limits_bps, name in (topology.uploads_bps, "up"), (topology.downloads_bps, "down"):
        assert list(limits_bps) == [
            int(host[f"host_bandwidth_{name}"].removesuffix(" Mibit")) << 20 for host in hosts
        ]
    edges = {
        (int(edge["source"]), int(edge["target"])): edge
        for edge in parse_gml_blocks(path.read_text(), "edge")
    }
    assert (topology.node_count, len(topology.link_table.links)) == (7, 21)
    for (node_a, node_b), link in topology.link_table.links.items():
        directions = edges[node_a, node_b], edges[node_b, node_a]
        assert (
            abs(link.latency_us - fmean(int(edge["latency"].removesuffix(" us")) for edge in directions))
            <= 0.5
        )
        assert link.loss == pytest.approx(fmean(float(edge["packet_loss"]) for edge in directions))
        assert link.bandwidth_bps >= max(topology.uploads_bps)


def test_gaia_without_units_is_rejected_and_loads_with_attribute_map(create_topology, shared):
    path = shared / "vectors/gaia.gml"
    with pytest.raises(ScenarioError, match=r"'distance'.*'capacity'"):
        create_topology(topology=str(path))
    topology = create_topology(
        topology=str(path), attributes={"distance": "distance_km", "capacity": "bandwidth_bps"}
    )
    expected = {
        (int(edge["source"]), int(edge["target"])): (
            round(float(edge["distance"]) * 5),
            float(edge["capacity"]),
            0,
            0,
        )
        for edge in parse_gml_blocks(path.read_text(), "edge")
    }
    assert (topology.node_count, len(expected), topology.link_table.links) == (11, 55, expected)


def test_azure_round_trips_are_halved_and_routed_directly(create_topology, shared):
    path = shared / "vectors/azure-latency.csv"
    round_trips_ms = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        source = row.pop("Source")
        for target, cell in row.items():
            if cell and target != source:
                round_trips_ms[frozenset((source, target))].append(int(cell))
    topology = create_topology(topology=str(path))
    actual_us = {
        frozenset((topology.names[node_a], topology.names[node_b])): topology.routing_table.routes[
            node_a, node_b
        ].channel.latency_us
        for node_a, node_b in topology.iter_links()
    }
    assert (topology.node_count, len(actual_us)) == (51, 1_226)
    assert actual_us == {sites: fmean(values) * 500 for sites, values in round_trips_ms.items()}


@pytest.mark.parametrize("name", SNDLIB_NETWORKS_WITH_DRAWING_COORDINATES.split())
def test_topohub_drawing_coordinates_give_no_latencies(create_topology, name):
    pytest.importorskip("topohub")
    topology = create_topology(topology=f"topohub:sndlib/{name}", latency="3ms")
    assert {link.latency_us for link in topology.link_table.links.values()} == {3_000}
    assert "drawing coordinates" in topology.notes[0]


@pytest.mark.parametrize("name", ["sndlib/polska", "sndlib/janos-us", "topozoo/Itnet", "gabriel/25/0"])
def test_topohub_geographic_distances_give_latencies(create_topology, name):
    edges = pytest.importorskip("topohub").get(name)["edges"]
    links = create_topology(topology=f"topohub:{name}").link_table.links.values()
    assert sorted(link.latency_us for link in links) == sorted(round(edge["dist"] * 5) for edge in edges)
