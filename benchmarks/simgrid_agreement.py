"""Compare transfer times with SimGrid's on seeded random cases.

    python benchmarks/simgrid_agreement.py [--cases 48] [--python /usr/bin/python3]

`--python` must be able to import simgrid (Debian: python3-simgrid). SimGrid is given networkx's shortest
paths, not ours. Exits with 1 if any transfer differs by more than 0.1%.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

TOLERANCE = 0.001
TCP_CORRECTIONS_OFF = [
    "network/model:CM02",
    "network/crosstraffic:0",
    "network/TCP-gamma:0",
    "network/weight-S:0",
]


def simulate_case(seed):
    """Return the case for `seed` in SimGrid's terms, and the seconds that each flow takes in Swarmscope."""
    import networkx as nx
    import simpy

    from swarm.network import TOPOLOGIES, Network, NetworkConfig, build_topology

    generator, kinds = random.Random(seed), list(TOPOLOGIES.builtins)
    raw_config = {
        "nodes": generator.randint(6, 30),
        "topology": kinds[seed % len(kinds)],
        "latency": {"distribution": "uniform", "low": "1ms", "high": "80ms"},
        "bandwidth": {"distribution": "lognormal", "median": "100Mbit/s", "sigma": 0.8},
        "node_bandwidth": {"distribution": "uniform", "low": "20Mbit/s", "high": "400Mbit/s"},
    }
    topology, env = build_topology(NetworkConfig.from_dict(raw_config, Path()), seed), simpy.Environment()
    network, graph = Network(env, topology, seed), topology.graph()
    case, seconds = {"capacities_bps": {}, "flows": []}, {}

    def run_transfer(index, source, target, size_bytes, start_us):
        def record_duration(_):
            seconds[index] = (env.now - start_us) / 1e6

        yield env.timeout(start_us)
        network.start_transfer(source, target, size_bytes, record_duration)

    for index in range(generator.randint(5, 60)):
        source, target = generator.sample(range(topology.node_count), 2)
        size_bytes, start_us = (
            generator.randint(10**6, 5 * 10**7),
            generator.choice([0, generator.randint(0, 5 * 10**6)]),
        )
        env.process(run_transfer(index, source, target, size_bytes, start_us))
        latency_us, path = nx.single_source_dijkstra(graph, source, target, weight="latency_us")
        resources = {f"{a}>{b}": graph.edges[a, b]["bandwidth_bps"] for a, b in pairwise(path)}
        resources[f"up {source}"] = topology.uploads_bps[source]
        resources[f"down {target}"] = topology.downloads_bps[target]
        case["capacities_bps"] |= resources
        case["flows"].append([list(resources), latency_us / 1e6, size_bytes, start_us / 1e6])
    env.run()
    return case, [seconds[index] for index in sorted(seconds)]


def simulate_with_simgrid(case):
    """SimGrid favors flows of low latency, so it is max-min fair only without `native_latency`."""
    import simgrid

    engine = simgrid.Engine(
        ["simgrid", "--log=root.thres:error", *(f"--cfg={value}" for value in TCP_CORRECTIONS_OFF)]
    )
    zone, seconds = simgrid.NetZone.create_full_zone("world"), {}
    links = {name: zone.create_link(name, bps / 8).seal() for name, bps in case["capacities_bps"].items()}

    def send_flow(index, source, target):
        _, latency, size_bytes, start = case["flows"][index]
        simgrid.this_actor.sleep_until(start)
        simgrid.Comm.sendto(source, target, size_bytes)
        seconds[index] = simgrid.Engine.clock - start + (0 if case["native_latency"] else latency)

    endpoints = []
    for index, (resources, latency, _, _) in enumerate(case["flows"]):
        source, target = (zone.create_host(f"{end} {index}", 1).seal() for end in ("from", "to"))
        delay = zone.create_link(f"delay {index}", 1e15).set_latency(latency * case["native_latency"]).seal()
        route = [simgrid.LinkInRoute(link) for link in (delay, *(links[name] for name in resources))]
        zone.add_route(source.netpoint, target.netpoint, None, None, route, False)
        endpoints.append((source, target))
    zone.seal()
    for index, (source, target) in enumerate(endpoints):
        simgrid.Actor.create(f"flow {index}", source, send_flow, index, source, target)
    engine.run()
    return [seconds[index] for index in sorted(seconds)]


def compute_relative_errors(python, case, swarmscope_seconds):
    """SimGrid allows one engine to a process, and its bindings belong to the system's Python."""
    process = subprocess.run(
        [python, __file__, "--serve"], input=json.dumps(case), capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(f"SimGrid failed under {python}; is python3-simgrid installed?\n{process.stderr}")
    return [
        abs(actual / expected - 1)
        for actual, expected in zip(swarmscope_seconds, json.loads(process.stdout), strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=48)
    parser.add_argument("--python", default="/usr/bin/python3")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        print(json.dumps(simulate_with_simgrid(json.load(sys.stdin))))
        return 0
    cases, max_errors = [simulate_case(seed) for seed in range(options.cases)], {}
    for native, label in (False, "latency added after the last byte"), (True, "SimGrid's own latency"):
        errors = [
            value
            for case, swarmscope_seconds in cases
            for value in compute_relative_errors(
                options.python, case | {"native_latency": native}, swarmscope_seconds
            )
        ]
        median, max_errors[native] = statistics.median(errors), max(errors)
        print(f"{label}: {len(errors)} transfers, median difference {median:.5%}, largest {max(errors):.5%}")
    return int(max_errors[False] > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
