import tomllib

import networkx as nx
import pytest
import tomli_w

from swarm.config.errors import ScenarioError, UnusedKeyError
from swarm.config.unused_keys import collect_unused_keys
from swarm.network import TOPOLOGIES, NetworkConfig, build_topology

UNIFORM_LATENCY = {"distribution": "uniform", "low": "5ms", "high": "50ms"}
MEASURED_GRAPH = nx.Graph(
    [("a", "b", {"latency_ms": 1.5, "loss": 0.01}), ("b", "c", {"dist": 400, "bandwidth": "1 Gbps"})]
)
HOST_GRAPH = nx.Graph([("a", "b", {"weight": 3}), ("b", "c", {"weight": 4})])
HOST_GRAPH.add_nodes_from([("a", {"upload_mbps": 5, "speed": 2}), ("b", {"router": True}), "isolated"])


def test_to_dict_of_empty_config_has_defaults(tmp_path):
    assert NetworkConfig.from_dict({}, tmp_path).to_dict() == {
        "nodes": 10, "topology": "complete", "routing": "lowest_latency", "latency": "10ms",
        "bandwidth": "100Mbit/s", "loss": 0, "jitter": "0s", "speed": 1,
    }  # fmt: skip


@pytest.mark.parametrize(
    "config",
    [
        *({"topology": kind, "latency": UNIFORM_LATENCY} for kind in TOPOLOGIES.builtins),
        {"topology": MEASURED_GRAPH, "bandwidth": "3Mbit/s"},
        {"topology": MEASURED_GRAPH, "link": [{"between": ["a", "c"]}], "latency": "7ms"},
        {"topology": MEASURED_GRAPH, "link": [{"between": ["a", "b"], "loss": 0.5}]},
        {"topology": "matrix.csv", "latency_matrix": "One_Way"},
        {"topology": "matrix.csv", "end_to_end": False},
        {"topology": "partial.csv", "attributes": {"km": "distance_km"}, "drop_isolated": True},
        {
            "topology": "partial.csv",
            "attributes": {"km": "distance_km"},
            "link": [{"between": ["c", "x"]}],
        },
        {"topology": HOST_GRAPH, "attributes": {"weight": "latency_ms"}, "drop_isolated": True},
        {"topology": "custom.py:wheel", "nodes": 6, "spoke_ms": 3},
        {
            "Names": ["x", "y", "z"],
            "routers": ["x"],
            "speed": {"distribution": "lognormal", "median": 1},
            "node_bandwidth": {"distribution": "choice", "values": ["1Mbit/s", "2 MB/s"]},
            "node": [{"node": "y", "name": "why", "relay": False}],
            "link": [{"between": ["why", 2], "jitter": "1ms"}],
        },
    ],
)
def test_to_dict_round_trip_gives_same_network(tmp_path, config):
    (tmp_path / "matrix.csv").write_text("0,4,6\n4,0,9\n6,9,0\n")
    (tmp_path / "partial.csv").write_text("source,target,km,bw_mbps\na,b,100,\nb,c,,40\nx,y,300,\n")
    (tmp_path / "custom.py").write_text(
        "import networkx as nx\n"
        "def wheel(nodes, random, *, spoke_ms=1):\n"
        "    graph = nx.wheel_graph(nodes)\n"
        "    nx.set_edge_attributes(graph, spoke_ms, 'latency_ms')\n"
        "    return graph\n"
    )
    original = NetworkConfig.from_dict(config, tmp_path)
    (output_directory := tmp_path / "out").mkdir()
    for filename, content in original.attachments.items():
        (output_directory / filename).write_bytes(content)
    reloaded = NetworkConfig.from_dict(tomllib.loads(tomli_w.dumps(original.to_dict())), output_directory)
    expected, actual = build_topology(original, 3), build_topology(reloaded, 3)
    assert nx.utils.graphs_equal(expected.graph(), actual.graph())
    assert (expected.uploads_bps, expected.downloads_bps) == (actual.uploads_bps, actual.downloads_bps)
    assert original.attachments or (original.to_dict(), original.files) == (
        reloaded.to_dict(),
        reloaded.files,
    )


@pytest.mark.parametrize(
    ("config", "key", "pattern"),
    [
        ({"nodes": 100_001}, "nodes", "100000"),
        ({"nodes": 4, "topology": MEASURED_GRAPH}, "nodes", "has 3"),
        ({"topology": "rnig"}, "topology", "did you mean 'ring'"),
        ({"topology": "absent.gml"}, "topology", "no file"),
        ({"topology": "regular", "nodes": 9, "degree": 3}, "topology", "even"),
        ({"topology": "erdos_renyi", "nodes": 50_000, "probability": 0.5}, "topology", "too many"),
        (
            {"topology": lambda nodes: nx.empty_graph(nodes), "nodes": 2},
            "topology",
            r"2 connected components: \(0\), \(1\)",
        ),
        ({"topology": lambda nodes: nx.path_graph(3)}, "nodes", "returned 3"),
        ({"topology": lambda nodes: None}, "topology", "must return a networkx graph"),
        ({"topology": nx.Graph([(0, 1, {"latency": 5})])}, "topology", "latency_ms"),
        ({"topology": HOST_GRAPH, "attributes": {"weight": "lag"}}, "attributes.weight", "latency_ms"),
        ({"latency": 10}, "latency", "unit"),
        ({"latency": ["1ms"]}, "latency", "choice"),
        ({"latency": UNIFORM_LATENCY | {"low": "1s"}}, "latency.low", "swap"),
        ({"latency": UNIFORM_LATENCY | {"high": 3}}, "latency.high", "unit"),
        ({"latency": {"distribution": "lognorml"}}, "latency.distribution", "did you mean 'lognormal'"),
        ({"latency": UNIFORM_LATENCY, "nodes": 501, "routing": "lowest_latency"}, "routing", "direct"),
        ({"speed": 0}, "speed", "greater than 0"),
        ({"loss": 2}, "loss", "0.99"),
        ({"names": ["a", "a"]}, "names", "more than once"),
        ({"names": ["a"], "nodes": 2}, "names", "one name per node"),
        ({"nodes": 2, "routers": [0, 1]}, "routers", "every node"),
        ({"routers": [10]}, "routers.0", "0 to 9"),
        ({"node": [{"node": 1, "name": "2"}]}, "node.0.name", "another node"),
        ({"node": [{"node": 1, "speed": 2}, {"node": "1", "speed": 3}]}, "node.1.node", "two tables"),
        ({"link": [{"between": [1, 1], "loss": 0.1}]}, "link.0.between", "twice"),
        ({"topology": "line", "nodes": 3, "node": [{"node": 1, "relay": False}]}, "node", "0 cannot reach 2"),
    ],
)
def test_invalid_value_error_names_key(create_topology, config, key, pattern):
    with pytest.raises(ScenarioError, match=pattern) as error_info:
        create_topology(**config)
    assert error_info.value.key == f"network.{key}"


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"latncy": "1ms"}, "latncy"),
        ({"topology": "ring", "degree": 4}, "degree"),
        ({"latency_matrix": "one_way"}, "latency_matrix"),
        ({"drop_isolated": True}, "drop_isolated"),
        ({"end_to_end": True}, "end_to_end"),
        ({"attributes": {"weight": "ignore"}}, "attributes"),
        ({"topology": MEASURED_GRAPH, "attributes": {"weight": "ignore"}}, "attributes.weight"),
        ({"topology": MEASURED_GRAPH, "latency": "10ms"}, "latency"),
        (
            {"topology": MEASURED_GRAPH, "latency": "1ms", "link": [{"between": [0, 1], "loss": 0.1}]},
            "latency",
        ),
        ({"topology": lambda nodes: MEASURED_GRAPH, "nodes": 3, "latency": "1ms"}, "latency"),
        ({"routers": [1], "node": [{"node": 1, "speed": 2}]}, "node.0.speed"),
        ({"node": [{"node": 1}]}, "node.0"),
        ({"link": [{"between": [0, 1]}]}, "link.0"),
    ],
)
def test_unused_key_is_rejected_or_collected(create_topology, config, key):
    with pytest.raises(UnusedKeyError) as error_info:
        create_topology(**config)
    assert error_info.value.key == f"network.{key}"
    with collect_unused_keys() as errors:
        create_topology(**config)
    assert [error.key for error in errors] == [f"network.{key}"]


def test_unused_node_table_does_not_shift_key_paths_of_later_tables(create_topology):
    with collect_unused_keys() as errors:
        create_topology(routers=[1], node=[{"node": 1}, {"node": 1, "speed": 2}])
    assert [error.key for error in errors] == ["network.node.0", "network.node.1.speed"]
