import random

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarm.network import TOPOLOGIES, DelayBounds

RANDOM_BANDWIDTH = {"distribution": "lognormal", "median": "20Mbit/s"}
NETWORK_CONFIGS = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1_000),
        "nodes": st.integers(4, 14),
        "topology": st.sampled_from([*TOPOLOGIES.builtins, "complete", "complete"]),
    },
    optional={
        "latency": st.sampled_from(["0ms", {"distribution": "uniform", "low": "1ms", "high": "90ms"}]),
        "bandwidth": st.just(RANDOM_BANDWIDTH),
        "node_bandwidth": st.sampled_from(["5Mbit/s", RANDOM_BANDWIDTH]),
        "loss": st.sampled_from([0.001, 0.1, 0.5]),
        "jitter": st.just("7ms"),
        "routing": st.just("direct"),
        "routers": st.just([0]),
        "link": st.just([{"between": [1, 3], "latency": "400ms"}, {"between": [2, 3], "loss": 0.2}]),
    },
)


@settings(max_examples=150)
@given(NETWORK_CONFIGS, st.integers(0, 3), st.sampled_from([0, 100_000]))
def test_delays_without_faults_never_exceed_bounds(create_harness, config, extra_flow_count, max_start_us):
    harness, rng = create_harness(**config), random.Random(config["seed"])
    bounds, members = DelayBounds(harness.topology), harness.topology.members
    sources, targets = rng.sample(members, 3), rng.sample(members, 2)
    planned_pairs = [(source, target) for source in sources for target in targets if source != target]
    start_times_us = {endpoints: rng.randint(0, max_start_us) for endpoints in planned_pairs}
    for endpoints, start_us in start_times_us.items():
        harness.schedule_transfer(endpoints, *endpoints, 200_000, start_us)
    for flow_id in range(extra_flow_count):
        harness.schedule_transfer(flow_id, *rng.sample(members, 2), 10_000_000)
    arrival_times_us = harness.run_until_idle()
    max_duration_us = max(
        arrival_times_us[endpoints] - start_us for endpoints, start_us in start_times_us.items()
    )
    planned_bound_us = bounds.compute_planned_bound_us(sources, targets, 200_000, extra_flow_count)
    assert (
        max_duration_us
        <= planned_bound_us
        <= bounds.compute_transfer_bound_us(len(planned_pairs) + extra_flow_count, 200_000)
    )
    assert max(
        harness.measure_delay_us(source, target, 5_000) for source in members for target in members
    ) <= bounds.compute_message_bound_us(5_000)


def test_bounds_on_uniform_links_are_tight(create_topology):
    bounds = DelayBounds(create_topology(nodes=21, bandwidth="1Gbit/s", node_bandwidth="8Mbit/s"))
    assert bounds.compute_message_bound_us(100) == 10_100
    assert bounds.compute_planned_bound_us(range(21), [0], 1_000_000) == pytest.approx(20_010_000, rel=1e-5)
    assert bounds.compute_planned_bound_us(range(21), [0], 1_000_000, extra_flow_count=2) == pytest.approx(
        22_010_000, rel=1e-5
    )
    assert bounds.compute_transfer_bound_us(3, 1_000_000) == pytest.approx(3_010_000, rel=1e-5)


@pytest.mark.parametrize("kind", ["ring", "line", "star", "scale_free"])
def test_message_bound_on_large_graph_is_within_twice_diameter(create_topology, kind):
    topology = create_topology(nodes=520, topology=kind, latency="1ms", jitter="1ms")
    max_delay_us = nx.diameter(topology.graph(), usebounds=True) * 2_000
    assert max_delay_us <= DelayBounds(topology).compute_message_bound_us(0) <= 2 * max_delay_us


def test_get_latencies_us_on_ring_returns_shortest_path_latencies(create_topology):
    bounds = DelayBounds(create_topology(nodes=6, topology="ring"))
    assert bounds.get_latencies_us(0, [0, 1, 3, 5]) == [0, 10_000, 30_000, 10_000]
