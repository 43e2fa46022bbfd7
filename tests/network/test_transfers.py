"""At 8 Mbit/s a byte takes a microsecond, so the expected times follow directly from the sizes."""

import math
import random
from fractions import Fraction
from itertools import pairwise

import networkx as nx
import pytest

MB = 1_000_000
BYTE_PER_US_LINKS = {"bandwidth": "8Mbit/s", "latency": "10ms"}


def test_single_flow_takes_size_over_bottleneck_plus_latency(create_harness):
    harness = create_harness(
        nodes=4, topology="line", **BYTE_PER_US_LINKS, link=[{"between": [1, 2], "bandwidth": "4Mbit/s"}]
    )
    harness.schedule_transfer("a", 0, 3, MB)
    assert harness.run_until_idle() == {"a": 2_030_000}


def test_concurrent_uploads_share_one_downlink(create_harness):
    harness = create_harness(nodes=21, bandwidth="1Gbit/s", node_bandwidth="8Mbit/s")
    for node in range(1, 21):
        harness.schedule_transfer(node, node, 0, MB)
    assert set(harness.run_until_idle().values()) == {20_010_000}


def test_opposite_directions_and_relayed_traffic_share_no_capacity(create_harness):
    harness = create_harness(
        nodes=3,
        topology="line",
        **BYTE_PER_US_LINKS,
        node_bandwidth="8Mbit/s",
        node=[{"node": 1, "bandwidth": "1kbit/s"}],
    )
    harness.schedule_transfer("forward", 0, 2, MB)
    harness.schedule_transfer("reverse", 2, 0, MB)
    assert harness.run_until_idle() == {"forward": 1_020_000, "reverse": 1_020_000}


def test_flow_with_another_bottleneck_leaves_capacity_to_others(create_harness):
    harness = create_harness(
        nodes=3, topology="line", **BYTE_PER_US_LINKS, link=[{"between": [0, 1], "bandwidth": "2Mbit/s"}]
    )
    harness.schedule_transfer("long", 0, 2, MB)  # 0.25 MB/s throughout
    harness.schedule_transfer("short", 1, 2, 1_500_000)  # the other 0.75 MB/s
    assert harness.run_until_idle() == {"long": 4_020_000, "short": 2_010_000}


def test_rates_are_recomputed_when_flows_start_and_end(create_harness):
    harness = create_harness(nodes=2, **BYTE_PER_US_LINKS)
    harness.schedule_transfer("first", 0, 1, 3 * MB)  # 1 MB alone, 1 MB at half speed, 1 MB alone
    harness.schedule_transfer("second", 0, 1, MB, start_us=1_000_000)
    assert harness.run_until_idle() == {"first": 4_010_000, "second": 3_010_000}


def test_loss_limits_rate_by_mathis_formula_and_adds_sent_bytes(create_harness):
    harness = create_harness(nodes=2, latency="30ms", loss=0.02)
    harness.schedule_transfer("a", 0, 1, 980_000)
    rate_bps = 1460 * 8 / 0.06 * math.sqrt(1.5 / 0.02)
    assert rate_bps < 2e6
    assert harness.run_until_idle()["a"] == pytest.approx(8e6 / rate_bps * 1e6 + 30_000, abs=1)
    assert (harness.network.sent_bytes[0], harness.network.received_bytes[1]) == (MB, 980_000)


def test_cancel_frees_capacity_and_counts_transferred_bytes(create_harness):
    harness = create_harness(nodes=2, **BYTE_PER_US_LINKS)
    harness.schedule_transfer("completed", 0, 1, MB)
    harness.schedule_transfer("canceled", 0, 1, MB)
    harness.schedule_callback(500_000, lambda: harness.transfers["canceled"].cancel())
    assert harness.run_until_idle() == {"completed": 1_260_000}
    assert (harness.failure_times_us, sum(harness.network.sent_bytes)) == ({}, 1_250_000)


@pytest.mark.parametrize(("cancel_us", "expected_bytes"), [(0, 0), (1_005_000, MB)])
def test_cancel_before_first_byte_or_after_last_calls_no_callback(create_harness, cancel_us, expected_bytes):
    harness = create_harness(nodes=2, **BYTE_PER_US_LINKS)
    harness.schedule_transfer("a", 0, 1, MB)
    harness.schedule_callback(cancel_us, lambda: harness.transfers["a"].cancel())
    assert (harness.run_until_idle(), harness.failure_times_us, sum(harness.network.sent_bytes)) == (
        {},
        {},
        expected_bytes,
    )


@pytest.mark.parametrize(
    ("cancel_us", "expected_us"), [(0, {}), (500_000, {}), (1_005_000, {"a": 1_010_000})]
)
def test_cancel_if_sending_has_no_effect_after_last_byte(create_harness, cancel_us, expected_us):
    harness = create_harness(nodes=2, **BYTE_PER_US_LINKS)
    harness.schedule_transfer("a", 0, 1, MB)
    harness.schedule_callback(cancel_us, lambda: harness.transfers["a"].cancel_if_sending())
    assert (harness.run_until_idle(), harness.failure_times_us) == (expected_us, {})


def test_rerouted_flow_keeps_progress(create_harness):
    harness = create_harness(nodes=4, topology="ring", **BYTE_PER_US_LINKS)
    harness.schedule_transfer("a", 0, 1, MB)
    harness.schedule_callback(400_000, lambda: harness.network.cut_link(0, 1))
    assert harness.run_until_idle() == {"a": 1_030_000}
    assert harness.network.pop_link_bytes() == {
        (0, 1): 400_000,
        (0, 3): 600_000,
        (3, 2): 600_000,
        (2, 1): 600_000,
    }


def test_degraded_link_slows_flow_until_undone(create_harness):
    harness = create_harness(nodes=2, **BYTE_PER_US_LINKS)
    harness.schedule_transfer("a", 0, 1, MB)
    harness.schedule_callback(
        200_000,
        lambda: harness.schedule_callback(
            600_000, harness.network.degrade_link(0, 1, bandwidth_bps=2_000_000)
        ),
    )
    assert harness.run_until_idle() == {"a": 1_310_000}


@pytest.mark.parametrize("crash_us", [0, 500_000, 1_005_000])
@pytest.mark.parametrize("node", [0, 1, 2])
def test_flow_without_path_fails_after_crash_time(create_harness, crash_us, node):
    harness = create_harness(nodes=3, topology="line", **BYTE_PER_US_LINKS)
    harness.schedule_callback(crash_us, lambda: harness.network.crash_node(node))
    harness.schedule_transfer("a", 0, 2, MB)
    assert harness.run_until_idle() == {}
    assert harness.failure_times_us["a"] > crash_us


def test_pop_link_bytes_counts_active_flows_once(create_harness):
    harness = create_harness(nodes=3, topology="line", **BYTE_PER_US_LINKS)
    harness.schedule_transfer("a", 2, 0, MB)
    harness.env.run(until=300_000)
    assert harness.network.pop_link_bytes() == {(2, 1): 300_000, (1, 0): 300_000}
    assert harness.network.pop_link_bytes() == {}
    harness.run_until_idle()
    assert harness.network.pop_link_bytes() == {(2, 1): 700_000, (1, 0): 700_000}
    assert (harness.network.messages_sent, sum(harness.network.sent_bytes)) == (1, MB)


def compute_max_min_rates(resources_by_flow, capacities):
    """Return the rates from textbook progressive filling, as exact fractions."""
    rates, remaining = {}, dict(capacities)
    while unfixed_flows := [flow for flow in resources_by_flow if flow not in rates]:
        flows_by_resource = {
            resource: [flow for flow in unfixed_flows if resource in resources_by_flow[flow]]
            for resource in remaining
        }
        fair_shares = {
            resource: remaining[resource] / len(flows)
            for resource, flows in flows_by_resource.items()
            if flows
        }
        bottleneck = min(fair_shares, key=fair_shares.get)
        for flow in flows_by_resource[bottleneck]:
            rates[flow] = fair_shares[bottleneck]
            for resource in resources_by_flow[flow]:
                remaining[resource] -= fair_shares[bottleneck]
    return rates


def compute_reference_arrival_times_us(topology, flows):
    """`flows` maps each name to (source, target, size_bytes, start_us)."""
    graph, capacities, resources, latencies_us = topology.graph(), {}, {}, {}
    for name, (source, target, _, _) in flows.items():
        latencies_us[name], path = nx.single_source_dijkstra(graph, source, target, weight="latency_us")
        limits_bps = {hop: graph.edges[hop]["bandwidth_bps"] for hop in pairwise(path)}
        limits_bps["up", source] = topology.uploads_bps[source]
        limits_bps["down", target] = topology.downloads_bps[target]
        resources[name] = list(limits_bps)
        capacities |= {
            resource: Fraction(limit_bps) / 8_000_000 for resource, limit_bps in limits_bps.items()
        }
    now_us, arrival_times_us = 0, {}
    remaining_bytes = {name: size_bytes for name, (_, _, size_bytes, _) in flows.items()}
    while remaining_bytes:
        active_flows = {name: resources[name] for name in remaining_bytes if flows[name][3] <= now_us}
        rates = compute_max_min_rates(active_flows, capacities)
        start_delays_us = [flows[name][3] - now_us for name in remaining_bytes if name not in rates]
        step_us = min(start_delays_us + [remaining_bytes[name] / rate for name, rate in rates.items()])
        now_us += step_us
        for name, rate in rates.items():
            remaining_bytes[name] -= rate * step_us
            if not remaining_bytes[name]:
                del remaining_bytes[name]
                arrival_times_us[name] = float(now_us + latencies_us[name])
    return arrival_times_us


@pytest.mark.parametrize("seed", range(24))
def test_random_flows_match_reference_solver(create_harness, seed):
    random_bandwidth = {"distribution": "choice", "values": ["8Mbit/s", "20Mbit/s", "50Mbit/s"]}
    harness = create_harness(
        seed, nodes=9, topology=["complete", "small_world", "tree", "ring"][seed % 4],
        latency={"distribution": "uniform", "low": "1ms", "high": "50ms"},
        bandwidth=random_bandwidth, node_bandwidth=random_bandwidth,
    )  # fmt: skip
    rng = random.Random(seed)
    flows = {
        name: (*rng.sample(range(9), 2), rng.randint(1, 30) * 100_000, rng.randint(0, 8) * 250_000)
        for name in range(25)
    }
    for name, flow in flows.items():
        harness.schedule_transfer(name, *flow)
    assert harness.run_until_idle() == pytest.approx(
        compute_reference_arrival_times_us(harness.topology, flows), rel=2e-5
    )
    assert (
        sum(harness.network.sent_bytes)
        == sum(harness.network.received_bytes)
        == sum(flow[2] for flow in flows.values())
    )


def test_hundreds_of_flows_with_distinct_sizes_match_reference_solver(create_harness):
    harness = create_harness(
        0, nodes=9, topology="ring", latency="5ms", bandwidth="20Mbit/s", node_bandwidth="30Mbit/s"
    )
    rng = random.Random(0)
    flows = {name: (*rng.sample(range(9), 2), 10_000 + 1000 * name, 0) for name in range(200)}
    for name, flow in flows.items():
        harness.schedule_transfer(name, *flow)
    assert harness.run_until_idle() == pytest.approx(
        compute_reference_arrival_times_us(harness.topology, flows), rel=2e-5
    )
