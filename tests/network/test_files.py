import io
import json
import sys

import networkx as nx
import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from swarm.config.errors import ScenarioError
from swarm.network import DelayBounds


def create_workbook(*worksheets):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    for rows in worksheets:
        worksheet = workbook.create_sheet()
        for row in rows:
            worksheet.append(row)
    workbook.save(content)
    return content.getvalue()


def get_link_latencies_us(topology):
    return {
        (source, target): latency_us
        for source, target, latency_us in topology.graph().edges(data="latency_us")
    }


def test_abilene_latencies_are_computed_from_distances(create_topology, shared):
    topology = create_topology(topology=str(shared / "vectors/abilene.gml"))
    assert (topology.node_count, len(list(topology.iter_links())), topology.names[1]) == (11, 14, "Chicago")
    assert get_link_latencies_us(topology)[0, 1] == 5_731  # 1,146.16 km
    assert DelayBounds(topology).compute_message_bound_us(0) == pytest.approx(
        4_824.46 * 5, abs=3
    )  # the diameter stored in the file


def test_geant_from_file_equals_geant_from_topohub(create_topology, shared):
    pytest.importorskip("topohub")
    topology = create_topology(topology=str(shared / "vectors/geant.json"))
    assert (topology.node_count, get_link_latencies_us(topology)[0, 2]) == (22, 4_020)
    assert nx.utils.graphs_equal(topology.graph(), create_topology(topology="topohub:sndlib/geant").graph())


def test_topohub_errors_include_hint(create_topology, monkeypatch):
    pytest.importorskip("topohub")
    with pytest.raises(ScenarioError, match="group and name"):
        create_topology(topology="topohub:geant")
    monkeypatch.setitem(sys.modules, "topohub", None)
    with pytest.raises(ScenarioError, match="pip install"):
        create_topology(topology="topohub:sndlib/geant")


def test_measured_matrix_is_halved_and_missing_entries_are_omitted(create_topology, shared):
    path = shared / "vectors/latency-227-sites.csv"
    measured_ms = np.loadtxt(path, delimiter=",")
    actual_us = get_link_latencies_us(create_topology(topology=str(path)))
    assert actual_us[0, 1] == 91_659  # (183.6055 + 183.029) / 4
    means_ms = np.ma.masked_less([measured_ms, measured_ms.T], 0).mean(axis=0).filled(np.nan)
    expected_us = {
        (source, target): mean_ms * 500
        for (source, target), mean_ms in np.ndenumerate(means_ms)
        if source < target and mean_ms >= 0
    }
    assert actual_us.keys() == expected_us.keys()
    assert max(abs(actual_us[endpoints] - expected_us[endpoints]) for endpoints in actual_us) < 0.51


def test_node_coordinates_give_great_circle_latency(create_topology):
    graph = nx.path_graph(2)
    nx.set_node_attributes(graph, {0: {"Latitude": 0, "Longitude": 10}, 1: {"Latitude": 90, "Longitude": 0}})
    assert get_link_latencies_us(create_topology(topology=graph))[0, 1] == pytest.approx(10_000 * 5, rel=1e-3)


GRAPH = nx.Graph([("a", "b", {"latency": "5ms"}), ("b", "c", {"latency_ms": 7.5})])
EDGE_LIST = "source,target,latency_ms\na,b,5\nb,c,7.5\n"
MATRIX = ",a,b,c\na,0,10,-1\nb,10,0,15\nc,-1,15,0\n"


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("a.gml", "\n".join(nx.generate_gml(GRAPH))),
        ("A.GML", "\ufeff" + "\r\n".join(nx.generate_gml(GRAPH))),
        ("a.gml", "\n".join(nx.generate_gml(GRAPH))[:-1] + "edge [ source 0 target 1 latency_ms 9 ] ]"),
        ("a.graphml", "\n".join(nx.generate_graphml(GRAPH))),
        ("a.json", json.dumps(nx.node_link_data(GRAPH, edges="edges"))),
        ("a.json", "\ufeff" + json.dumps(nx.node_link_data(GRAPH, edges="links"))),
        ("a.csv", EDGE_LIST),
        ("a.csv", "\ufeff" + EDGE_LIST.replace("\n", "\r\n").replace(",", ";")),
        ("a.txt", EDGE_LIST.replace(",", "\t").encode("utf-16")),
        ("a.csv", "Our links,,\n,,\nLatency (ms),From,To\n5,a,b\n\n7.5,b,c\n,,\n"),
        ("a.csv", "site 1,site 2,RTT ms\na,b,10\nb,c,15\nc,b,15\n"),
        ("a.edges", "# links\na b 5ms\nb   c 7500us 100Mbit/s  # the long one\n"),
        ("a.edgelist", "\n".join(nx.generate_edgelist(GRAPH))),
        ("a.csv", "# links\n" + "\r\n".join(nx.generate_edgelist(GRAPH, delimiter=","))),
        ("a.txt", "a b 5ms {}\nb c {'latency_ms': np.float64(7.5), 'label': 'x; #2, {y}'}\n"),
        ("a.csv", MATRIX),
        ("a.csv", "Round trips\n" + MATRIX.replace("-1", "").replace(",", ";")),
        ("a.csv", "site,c,a,b\na,n/a,0,10\nb,15,10,0\nc,0,,15\n"),
        ("a.csv", "a,b,c\n0,8,-1\n12,0,15\n-1,-1,0\n"),
        ("a.txt", "a 0 10 -1\nb 10 0 15\nc -1 15 0\n"),
        ("a.csv", "Stand: März\n\nsource;target;latency_ms\na;b;5\n;;\nb;c;7,5\n".encode("cp1252")),
        ("a.csv", 'source,target,latency_us\na,b,"5,000.0"\nb,c,"7,500"\n'),
        ("a.csv", "source;target;latency_us\na;b;5.000,0\nb;c;7.500\n"),
        ("a.csv", "source;target;latency_ms\na;b;5,000\nb;c;7,500\n"),
        ("a.csv", "source,target,latency_ms\na,b,5\nB ,c,7.5\n"),
        ("a.csv", ",site_a,site_b,latency_ms,provider\n0,a,b,5,Acme\n1,b,c,7.5,Acme\n"),
        ("a.csv", "source,target,latency_ms\na,b,4\nb,a,6\nb,c,7.5\n"),
        ("a.csv", ";a;b;c\na;0;9,5;\nb;10,5;0;15\nc;;15;0\n"),
        ("a.csv", ",a,b,c\na,0,10,0\nb,0,0,15\nc,0,0,0\n"),
        ("a.csv", ",a,b,c\na,-,10 ms,-\nb,10 ms,-,0.015 s\nc,-,15 ms,-\n"),
        ("a.csv", "RTT (s),a,b,c\na,0,0.01,\nb,0.01,0,0.015\nc,,0.015,0\n"),
        ("a.csv", "c,b,a,site,remark\n,10,0,a,new\n15,0,10,b,\n0,15,,c,old\n"),
        ("a.csv", "a,b,c\na,0,10,NA\nb,10,0,15\nc,NA,15,0\n"),
        (
            "a.xlsx",
            create_workbook([["Links"], [], ["From", "To", "Delay (ms)"], ["a", "b", 5], ["b", "c", 7.5]]),
        ),
        (
            "a.xlsx",
            create_workbook([["Read me"]], [[None, *"abc"], ["a", 0, 10], ["b", 10, 0, 15], ["c", None, 15]]),
        ),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_all_file_formats_give_same_network(load_topology, filename, content):
    topology = load_topology(content, filename)
    assert (topology.names, get_link_latencies_us(topology)) == (
        ("a", "b", "c"),
        {(0, 1): 5_000, (1, 2): 7_500},
    )


@pytest.mark.parametrize(
    "content",
    [
        "0,10,-1\n10,0,15\n-1,15,0",
        ",10,\n10,,15\n,15,",
        ",10.0,-1\n10.0,0E+00,15\n-1,15,0",
        "0,1,2\n0,10,-1\n10,0,15\n-1,15,0",
        ",0,1,2\n0,0,10,-1\n1,10,0,15\n2,-1,15,0",
        "node,1,2,3\n1,0,10,-1\n2,10,0,15\n3,-1,15,0",
        ",101,205,310\n101,0,10,-1\n205,10,0,15\n310,-1,15,0",
        "0.0e+00 1.0e+01 nan\n1.0e+01 0.0e+00 1.5e+01\nnan 1.5e+01 0.0e+00",
    ],
)
def test_matrix_without_names_is_read_as_round_trip_or_one_way(load_topology, content):
    assert get_link_latencies_us(load_topology(content)) == {(0, 1): 5_000, (1, 2): 7_500}
    assert get_link_latencies_us(load_topology(content, latency_matrix="one_way")) == {
        (0, 1): 10_000,
        (1, 2): 15_000,
    }


def test_integer_node_ids_are_sorted_numerically(load_topology):
    assert list(load_topology("10 2\n0 1\n1 2\n").iter_links()) == [(0, 1), (1, 2), (2, 3)]
    assert list(load_topology("0 1\n2 0\n").iter_links()) == [(0, 1), (0, 2)]


@pytest.mark.parametrize(
    ("filename", "content", "pattern"),
    [
        ("a.csv", "", "no links"),
        ("a.csv", b"a,\x81", "UTF-8"),
        ("a.txt", "a b\nc d\n", r"2 connected components: \(a, b\), \(c, d\)"),
        ("a.txt", "0 1 5\n1 2 7\n2 0 3\n", "header such as"),
        ("a.txt", "a b 5\nb c 7\n", "header such as"),
        ("a.csv", "source,target,weight\na,b,5\n", "latency_ms"),
        ("a.csv", "source,target,latency\na,b,5\n", "line 2: .*latency_ms"),
        ("a.csv", "source,target,latency_ms,loss\na,b,5,2\n", "loss_percent"),
        ("a.csv", EDGE_LIST.replace("7.5", "7,5"), "line 3: .*more cells"),
        ("a.csv", 'source,target,latency_ms\na,b,"1,250"\n', "line 2: .*thousands separator"),
        ("a.csv", "source;target;bandwidth_mbps\na;b;1.000\n", "line 2: .*thousands separator"),
        ("a.csv", 'a,"b\nc",5ms\n', "line 1: a quoted cell"),
        ("a.csv", "source,target,loss,Loss\na,b,0,0.1\n", "2 columns are named 'loss'"),
        ("a.txt", "a A 5ms\n", "'a' and 'A' are one node"),
        ("a.csv", "0,1,0\n1,0,1\n0,1,0\n", "adjacency"),
        ("a.csv", "Bandwidth (Mbps)" + MATRIX, "only latencies"),
        ("a.csv", MATRIX + "Average,10,12.5,15\n", "'Average' would be a node"),
        ("a.csv", ",Oslo,Zurich\nOslo,,30\nZürich,30,\n", "'Zürich' and column 'Zurich'"),
        ("a.csv", ",x,y\na,1,2\nb,3,4\n", "no name in common"),
        ("a.xlsx", create_workbook([["a", "b"]], [["c", "d"]]), "2 worksheets"),
        ("a.xml", "<network><nodes/></network>", "not GraphML.*topohub:sndlib"),
        ("a.csv", "#DIV/0!,10,20\n10,0,3\n20,3,0\n", "square"),
        ("a.csv", "x,10,20\n10,0,3\n20,3,0\n", "line 1: 'x'"),
        ("a.csv", MATRIX.replace("0,15\n", "0\n"), "line 3 has 2 values"),
        ("a.csv", MATRIX.replace("\nc", "\nd"), "row 'd' and column 'c' appear to be one site"),
        ("a.txt", "a b {}\n\nb c {'latency_ms': fast}\n", "line 3: .*not a dictionary"),
        ("a.txt", "# links\na b {'latency': 5}\n", "line 2: .*latency_ms"),
        ("a.txt", "New York Boston {'latency_ms': 5}\n", "line 1: .*'Boston'"),
        ("a.gml", "graph [ node [", "as GML"),
        ("a.graphml", "<graphml", "as GraphML"),
        ("a.json", '{"nodes": [{"id": 0}], "edges": [{"source": 0, "target": 5}]}', "two of those"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_invalid_file_is_rejected_with_cause(load_topology, filename, content, pattern):
    with pytest.raises(ScenarioError, match=pattern):
        load_topology(content, filename)


def test_windows_1252_names_are_decoded(load_topology):
    assert load_topology("source;target\nZürich;Besançon\n".encode("cp1252")).names == ("Zürich", "Besançon")


def test_integer_ids_written_as_floats_identify_same_nodes(load_topology):
    assert load_topology("source,target\n1,2.0\n2,3.0\n").names == ("1", "2", "3")


def test_matrix_nodes_are_union_of_row_and_column_names(load_topology):
    topology = load_topology("from,Oslo,Rome,Bern\nOslo,,40,30\nRome,44,,20\nLima,200,220,\n")
    assert topology.names == ("Oslo", "Rome", "Lima", "Bern")
    expected_us = {(0, 1): 21_000, (0, 2): 100_000, (0, 3): 15_000, (1, 2): 110_000, (1, 3): 10_000}
    assert get_link_latencies_us(topology) == expected_us
    assert "Lima, Bern" in topology.notes[0]


PROPERTY_SETTINGS = settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@PROPERTY_SETTINGS
@given(
    round_trips_us=st.lists(st.integers(1, 10**6).map(lambda value: 2 * value), min_size=6, max_size=6),
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ",")]),
    columns=st.permutations(range(4)),
)
def test_matrix_in_any_dialect_and_column_order_gives_same_latencies(
    load_topology, round_trips_us, dialect, columns
):
    delimiter, decimal_mark = dialect
    expected_us = dict(zip(nx.complete_graph(4).edges, round_trips_us, strict=True))
    rows = [["", *("wxyz"[target] for target in columns)]]
    for source in range(4):
        rows.append(
            [
                "wxyz"[source],
                *(
                    f"{expected_us.get((min(source, target), max(source, target)), 0) / 1000:.3f}"
                    for target in columns
                ),
            ]
        )
    text = "\n".join(delimiter.join(row).replace(".", decimal_mark) for row in rows)
    assert get_link_latencies_us(load_topology(text)) == {
        endpoints: value // 2 for endpoints, value in expected_us.items()
    }


CELLS = st.sampled_from(
    ["", "a", "b", "0", "1", "2,5", "-1", "5ms", "1e999", "to", "from", "rtt_ms", '"', "nan"]
)


@settings(PROPERTY_SETTINGS, max_examples=300)
@given(rows=st.lists(st.lists(CELLS, max_size=4), max_size=4), delimiter=st.sampled_from(",; "))
def test_arbitrary_table_gives_valid_network_or_scenario_error(load_topology, rows, delimiter):
    try:
        topology = load_topology("\n".join(delimiter.join(row) for row in rows))
    except ScenarioError as error:
        assert error.key == "network.topology"
    else:
        assert nx.is_connected(topology.graph())
        assert all(latency_us >= 0 for latency_us in get_link_latencies_us(topology).values())


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("attributes", [{}, {"latency_ms": 50, "bandwidth_mbps": 2.5, "weight": 1}])
def test_networkx_edge_list_gives_same_network_as_graph(create_topology, tmp_path, delimiter, attributes):
    graph = nx.cycle_graph(4)
    graph.add_edges_from(graph.edges, **attributes)
    nx.write_edgelist(graph, path := tmp_path / "ring.edgelist", delimiter=delimiter)
    expected_link = (50_000, 2_500_000, 0, 0) if attributes else (10_000, 100_000_000, 0, 0)
    assert create_topology(topology=str(path)).link_table.links == dict.fromkeys(graph.edges, expected_link)
