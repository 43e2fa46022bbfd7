"""A seeded search for scenarios that violate the protocol's guarantees, like TigerBeetle's simulator.

A seed determines a timing-only scenario with a random network, faults and Byzantine nodes. Its [expect] table
lists the guarantees, so the scenario alone reproduces a failure. Changing the order of the random draws
changes the scenario of every seed.
"""

import random
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
lazy import loky

from swarm.ledger.election import compute_quorum
from swarm.network import TOPOLOGIES, NetworkConfig, build_topology
from swarm.parallel import ProcessPool
from swarm.protocols.committee.monitoring.reports import CommitReport
from swarm.protocols.trace import TraceEvent
from swarm.results.summary import SummaryAccumulator
from swarm.scenario import ScenarioFile
from swarm.simulation import Simulation, SimulationSetup

COVERAGE_FIELDS = ("rounds_committed", "faults_applied", "failed_attempts", "late_updates", "equivocations")

type RawConfig = dict[str, Any]


@dataclass(frozen=True)
class FuzzResult:
    seed: int
    failures: list[str]
    summary: dict[str, Any]

    def __str__(self) -> str:
        """Return the seed's scenario as TOML, with the failures as comments."""
        header = f"# Seed {self.seed} fails. Save this as a file, and replay it with `swarm run FILE`.\n"
        comments = "".join(f"# {line}\n" for failure in self.failures for line in failure.splitlines())
        return header + comments + tomli_w.dumps(generate_scenario(self.seed))


class _EvidenceObserver(SummaryAccumulator):
    """An observer that writes no file, and collects the nodes against which the ledger has evidence."""

    offenders: frozenset[int] = frozenset()

    def on_trace(self, time_us: int, event: TraceEvent) -> None:
        pass

    def on_commit(self, report: CommitReport) -> None:
        self.offenders |= {evidence.first.node for evidence in report.entry.block.evidence}


def fuzz_seeds(seeds: Sequence[int], workers: int | None = 1) -> Iterator[FuzzResult]:
    """Yield the result of each of `seeds`, in order. It has no failures if all guarantees held."""
    if workers == 1:
        yield from map(run_seed, seeds)
    else:
        with ProcessPool(workers or loky.cpu_count()) as pool:
            yield from pool.map(run_seed, seeds)


def run_seed(seed: int) -> FuzzResult:
    try:
        scenario = ScenarioFile.from_source(generate_scenario(seed)).resolve_single_scenario()
        setup = SimulationSetup(scenario)
        observer = _EvidenceObserver(scenario, setup.protocol.genesis)
        summary = observer.build_summary(Simulation(setup, observer).run(), 0)
    except Exception:
        return FuzzResult(seed, [traceback.format_exc()], {})
    failures = [expectation.find_failure(summary) for expectation in scenario.expectations]
    failures += [
        f"the ledger has evidence against honest node {node_id}"
        for node_id in observer.offenders - scenario.byzantine_nodes
    ]
    return FuzzResult(seed, list(filter(None, failures)), summary)


def generate_scenario(seed: int) -> RawConfig:
    rng = random.Random(seed)
    node_count, round_count = rng.randint(4, 16), rng.randint(3, 7)
    trainer_count = rng.randint(1, node_count)
    validator_count = min(node_count, rng.choice([1, 3, 4, 4, 5, 6, 7, 7, 7, 10, 13]))
    network = _generate_network(rng, node_count)
    protocol: RawConfig = {
        "election": rng.choice(["random", "round_robin", "well_connected"]),
        "validators": validator_count,
        "verify": rng.choice(["recompute", "recompute", "signatures"]),
        "min_updates": rng.randint(1, rng.randint(1, trainer_count)),
    }
    is_healthy = rng.random() < 0.15
    # The whole swarm has fewer faulty nodes than a third of one committee.
    max_faulty = 0 if is_healthy else validator_count - compute_quorum(validator_count)
    faulty_count = rng.choice([max_faulty, max_faulty, rng.randint(0, max_faulty)])
    byzantine = rng.sample(range(node_count), faulty_count)
    tolerates_crash = network["topology"] == "complete" and protocol["min_updates"] < node_count
    permanently_crashed = [byzantine.pop()] if tolerates_crash and byzantine and rng.random() < 0.5 else []
    links = list(build_topology(NetworkConfig.from_dict(network, Path()), seed).iter_links())
    training_ms = round(10 * 200 ** rng.random())
    fault_count = 0 if is_healthy else rng.choice([0, 1, 2, 3, 5, 10, 25])
    max_start_ms = round_count * (training_ms + 500) * (1 + fault_count // 5)
    faults = [_generate_fault(rng, node_count, round_count, max_start_ms, links) for _ in range(fault_count)]
    if permanently_crashed:
        faults.append({"kind": "crash", "nodes": permanently_crashed, "round": rng.randint(1, round_count)})
    expectations = {
        "status": "finished",
        "forks": 0,
        "contested_rounds": 0,
        "nodes_in_sync": node_count - faulty_count,
    }
    if protocol["verify"] == "recompute":
        expectations["tampered_rounds"] = 0
    if is_healthy:
        expectations |= {"failed_attempts": 0, "late_updates": 0, "absent_updates": 0}
    elif rng.random() < 0.6:
        protocol |= rng.choice(
            [{"grace": "0s"}, {"grace": "300ms"}, {"attempt_timeout": _sample_duration(rng, 50, 5000)}]
        )
    return {
        "seed": seed,
        "rounds": round_count,
        "model": {"kind": "none", "size": rng.choice(["1kB", "100kB", "2MB"])},
        "training": {"trainers_per_round": trainer_count, "duration": f"{training_ms}ms"},
        "network": network,
        "protocol": protocol,
        "attacks": [_generate_attack(rng, node_id, node_count) for node_id in byzantine],
        "faults": faults,
        "expect": expectations,
    }


def _sample_duration(rng: random.Random, min_ms: int, max_ms: int) -> str:
    """Return a log-uniform duration, so that short and long durations both occur."""
    return f"{round(min_ms * (max_ms / min_ms) ** rng.random())}ms"


def _create_uniform_distribution(low: object, high: object) -> RawConfig:
    return {"distribution": "uniform", "low": low, "high": high}


def _generate_network(rng: random.Random, node_count: int) -> RawConfig:
    network = {
        "nodes": node_count,
        "topology": rng.choice(["complete", *TOPOLOGIES.builtins]),
        "latency": rng.choice([_sample_duration(rng, 1, 200), _create_uniform_distribution("1ms", "150ms")]),
        "bandwidth": rng.choice(
            ["10Mbit/s", "100Mbit/s", _create_uniform_distribution("2Mbit/s", "200Mbit/s")]
        ),
    }
    optional_keys = {
        "loss": rng.choice([0.001, 0.02, 0.1]),
        "jitter": _sample_duration(rng, 1, 100),
        "speed": _create_uniform_distribution(0.2, 3.0),
        "node_bandwidth": _create_uniform_distribution("2Mbit/s", "50Mbit/s"),
    }
    return network | {key: value for key, value in optional_keys.items() if rng.random() < 0.35}


def _generate_attack(rng: random.Random, node_id: int, node_count: int) -> RawConfig:
    kind = rng.choice(["tamper", "censor", "equivocate", "equivocate", "silent"])
    role = rng.choice(["both", "both", "aggregator", "validator"])
    censor_keys = {"victims": rng.sample(range(node_count), rng.randint(1, 2)), "patient": rng.random() < 0.5}
    if role == "validator":  # only an aggregator waits for updates
        del censor_keys["patient"]
    return {"kind": kind, "nodes": [node_id], "role": role} | (censor_keys if kind == "censor" else {})


def _generate_fault(
    rng: random.Random, node_count: int, round_count: int, max_start_ms: int, links: list[tuple[int, int]]
) -> RawConfig:
    subset = rng.sample(range(node_count), rng.randint(1, node_count - 1))
    link_fault: RawConfig = {"kind": "link", "between": list(rng.choice(links))}
    cycle = {"mean_up": _sample_duration(rng, 200, 5000), "mean_down": _sample_duration(rng, 50, 3000)}
    small_groups = [[node_id] for node_id in subset[:2]] + ([subset[2:]] if subset[2:] else [])
    candidates: list[RawConfig] = [
        {"kind": "crash", "nodes": subset},
        {"kind": "crash", "nodes": "aggregator", "phase": rng.choice(["collect", "propose", "vote"])},
        {"kind": "partition", "groups": [subset]},
        {"kind": "partition", "groups": [rng.sample(range(node_count), node_count // 2)]},
        {"kind": "partition", "groups": small_groups},
        link_fault,
        link_fault | {"latency": _sample_duration(rng, 100, 5000), "bandwidth": "1Mbit/s"},
        link_fault | cycle,
        {"kind": "churn", "nodes": subset, **cycle},
        {"kind": "slow", "nodes": subset, "factor": rng.choice([2, 30])},
    ]
    starts: list[RawConfig] = [
        {"at": f"{rng.randint(0, max_start_ms)}ms"},
        {"round": rng.randint(1, round_count)},
    ]
    start = rng.choice(starts)
    return rng.choice(candidates) | start | {"duration": _sample_duration(rng, 20, 200_000)}
