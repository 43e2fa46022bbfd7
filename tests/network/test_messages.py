import random
from collections import Counter
from itertools import combinations

import networkx as nx
import pytest

RANDOM_LATENCY = {"distribution": "uniform", "low": "1ms", "high": "50ms"}


def test_message_delay_is_latency_plus_serialization_at_bottleneck(create_harness):
    harness = create_harness(
        nodes=4, topology="line", latency="10ms", node=[{"node": 3, "bandwidth": "8Mbit/s"}]
    )
    assert harness.measure_delay_us(0, 3, 500) == 30_500
    assert harness.measure_delay_us(2, 2, 500) == 0
    network = harness.network
    assert (network.messages_sent, sum(network.sent_bytes), network.received_bytes[3]) == (1, 500, 500)


def test_faster_multi_hop_path_is_used_unless_routing_is_direct(create_harness):
    config = {"nodes": 10_000, "link": [{"between": [7, 9_000], "latency": "1s"}]}
    assert create_harness(**config).measure_delay_us(7, 9_000) == 20_000
    assert create_harness(**config, routing="direct").measure_delay_us(7, 9_000) == 1_000_000


def test_jitter_is_uniform_and_reproducible_by_seed(create_harness):
    def sample_delays_us(seed):
        harness = create_harness(seed, nodes=2, jitter="4ms")
        return [harness.measure_delay_us(0, 1) for _ in range(1_000)]

    assert sample_delays_us(1) == sample_delays_us(1) != sample_delays_us(2)
    assert 10_000 <= min(sample_delays_us(1)) < max(sample_delays_us(1)) <= 14_000
    assert sum(sample_delays_us(1)) / 1_000 == pytest.approx(12_000, abs=150)


def test_lost_message_is_retransmitted_after_timeout(create_harness):
    harness = create_harness(nodes=2, loss=0.2, bandwidth="8Mbit/s")
    delay_counts = Counter(harness.measure_delay_us(0, 1, 100) for _ in range(4_000))
    frequencies = [delay_counts[10_100 + 220_000 * loss_count] / 4_000 for loss_count in range(3)]
    assert frequencies == pytest.approx([0.8, 0.16, 0.032], abs=0.02)


def test_message_to_node_that_crashes_in_flight_is_dropped(create_harness):
    harness = create_harness(nodes=2)
    harness.schedule_callback(5_000, lambda: harness.network.crash_node(1))
    assert harness.measure_delay_us(0, 1) is None


def test_overlapping_faults_are_undone_independently(create_harness):
    harness = create_harness(nodes=5, topology="ring")
    undo_first_crash, undo_second_crash = harness.network.crash_node(1), harness.network.crash_node(1)
    undo_first_crash()
    undo_first_crash()
    assert (harness.network.is_up(1), harness.measure_delay_us(0, 2)) == (False, 30_000)
    undo_second_crash()
    undo_first_degradation, undo_second_degradation = (
        harness.network.degrade_link(0, 1, latency_us=12_000),
        harness.network.degrade_link(1, 0, latency_us=15_000),
    )
    assert harness.measure_delay_us(0, 1) == 15_000
    undo_second_degradation()
    undo_cut = harness.network.cut_link(0, 1)
    assert harness.measure_delay_us(0, 1) == 40_000
    undo_cut()
    assert harness.measure_delay_us(0, 1) == 12_000
    undo_first_degradation()
    assert (harness.network.is_up(1), harness.measure_delay_us(0, 1)) == (True, 10_000)


def test_routers_under_partition_relay_only_within_groups(create_harness):
    network = create_harness(nodes=7, topology="star", routers=[0]).network
    undo_partition = network.partition_nodes([[1, 2], [3, 4]])
    reachable_pairs = [
        endpoints for endpoints in combinations(range(1, 7), 2) if network.is_reachable(*endpoints)
    ]
    assert reachable_pairs == [(1, 2), (3, 4), (5, 6)]
    undo_partition()
    assert network.is_reachable(1, 6)


@pytest.mark.parametrize("seed", range(40))
def test_delays_under_random_faults_match_networkx(create_harness, seed):
    rng, node_count = random.Random(seed), 12
    link_overrides = [
        {"between": list(endpoints), "latency": f"{rng.randint(0, 40)}ms"}
        for endpoints in rng.sample(list(combinations(range(node_count), 2)), 8)
    ]
    harness = create_harness(
        seed, nodes=node_count, topology=["complete", "complete", "small_world", "grid"][seed % 4],
        latency=RANDOM_LATENCY if seed % 3 == 0 else "10ms", node=[{"node": 11, "relay": False}],
        link=link_overrides,
    )  # fmt: skip
    graph, network = harness.topology.graph(), harness.network
    network.prefetch_routes(rng.sample(range(node_count), 4))
    for source, target in rng.sample(list(graph.edges), 8):
        if rng.random() < 0.5:
            network.cut_link(source, target)
            graph.remove_edge(source, target)
        else:
            graph.edges[source, target]["latency_us"] += rng.randint(-1 if seed % 2 else 0, 30) * 1_000
            graph.edges[source, target]["latency_us"] = max(0, graph.edges[source, target]["latency_us"])
            network.degrade_link(source, target, latency_us=graph.edges[source, target]["latency_us"])
    crashed_node, group = rng.randrange(node_count), rng.sample(range(node_count), seed % 5)
    network.crash_node(crashed_node)
    network.partition_nodes([group])
    for source, target in combinations(range(node_count), 2):
        usable_nodes = [
            node
            for node in graph
            if node != crashed_node
            and (node in group) == (source in group)
            and (node != 11 or node == target)
        ]
        live_graph = graph.subgraph(usable_nodes)
        expected_us = (
            nx.single_source_dijkstra_path_length(live_graph, source, weight="latency_us")
            if source in live_graph
            else {}
        )
        assert (
            harness.measure_delay_us(source, target)
            == harness.measure_delay_us(target, source)
            == expected_us.get(target)
        )


@pytest.mark.parametrize("latency", ["0ms", "10ms", "300d"])  # 300d leaves no bits for tie-break weights
def test_paths_are_independent_of_prefetched_routes(create_harness, latency):
    def run_all_pairs(prefetched_nodes):
        harness = create_harness(nodes=36, topology="grid", latency=latency)
        harness.network.prefetch_routes(prefetched_nodes)
        for source, target in combinations(range(36), 2):
            harness.schedule_transfer((source, target), source, target, 1_000)
        return harness.run_until_idle(), harness.network.pop_link_bytes()

    assert run_all_pairs([]) == run_all_pairs(range(36)) == run_all_pairs(range(20, 36))
