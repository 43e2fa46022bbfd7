"""Time and memory of timing-only runs as the swarm grows, and as the run gets longer.

    python benchmarks/scaling.py nodes      100, 1,000 and 10,000 nodes, on equal and unequal links
    python benchmarks/scaling.py rounds     memory over 1,000 rounds

Each run has 100 trainers, 31 validators and a 10 MB model, in a process of its own.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

UNEQUAL = {
    "latency": {"distribution": "uniform", "low": "5ms", "high": "80ms"},
    "bandwidth": {"distribution": "lognormal", "median": "200Mbit/s"},
    "node_bandwidth": {"distribution": "lognormal", "median": "100Mbit/s"},
    "speed": {"distribution": "uniform", "low": 0.5, "high": 2},
}
NETWORKS = {
    "small_world, equal": {"topology": "small_world"},
    "small_world, unequal": {"topology": "small_world"} | UNEQUAL,
    "complete, equal": {"topology": "complete"},
    "complete, unequal": {"topology": "complete", "routing": "direct"} | UNEQUAL,
}


def get_peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB


def measure_run(network: str, nodes: int, rounds: int) -> None:
    from swarm.experiments.runner import simulate_and_write_results
    from swarm.scenario import ScenarioFile
    from swarm.simulation import SimulationSetup

    started, peaks = time.perf_counter(), []
    raw_config = {
        "rounds": rounds,
        "model": {"kind": "none", "size": "10MB"},
        "training": {"trainers_per_round": 100},
    }
    setup = SimulationSetup(
        ScenarioFile.from_source(
            raw_config | {"network": NETWORKS[network] | {"nodes": nodes}}
        ).resolve_single_scenario()
    )
    with tempfile.TemporaryDirectory() as directory:
        simulate_and_write_results(Path(directory), setup, started, lambda *_: peaks.append(get_peak_mib()))
        summary = json.loads(Path(directory, "summary.json").read_bytes())
        ledger_mb = Path(directory, "ledger.jsonl").stat().st_size / 2**20
    actual = [
        summary[field] for field in ("rounds_committed", "nodes_in_sync", "late_updates", "failed_attempts")
    ]
    if actual != [rounds, nodes, 0, 0]:
        sys.exit(f"the run was not healthy: {summary}")
    print(
        json.dumps(
            {"seconds": summary["wall_seconds"], "mb": get_peak_mib(), "peaks": peaks, "ledger": ledger_mb}
        )
    )


def measure_in_subprocess(*arguments: object) -> dict:
    command = [sys.executable, __file__, "one", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def measure_node_scaling() -> None:
    print("10 rounds             nodes  seconds  peak MiB  growth in time and memory")
    for network in NETWORKS:
        previous = None
        for nodes in (100, 1000, 10_000):
            run = measure_in_subprocess(network, nodes, 10)
            growth = (
                f"{run['seconds'] / previous['seconds']:.1f}x  {run['mb'] / previous['mb']:.1f}x"
                if previous
                else ""
            )
            print(f"{network:<21}{nodes:>6}{run['seconds']:>9.1f}{run['mb']:>10.0f}  {growth}", flush=True)
            previous = run


def measure_round_scaling() -> None:
    run = measure_in_subprocess("small_world, equal", 100, 1000)
    for round_number in (100, 250, 500, 750, 1000):
        print(f"round {round_number:>4}: peak {run['peaks'][round_number - 1]:.0f} MiB")
    print(f"ledger file: {run['ledger']:.0f} MiB; {run['seconds']:.0f} s")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["one", network, nodes, rounds]:
            measure_run(network, int(nodes), int(rounds))
        case ["nodes"]:
            measure_node_scaling()
        case ["rounds"]:
            measure_round_scaling()
        case _:
            sys.exit(__doc__)
