"""Rounds of learning against the peers'. Ours are uncached, and include the network, votes and ledger.

Every side trains the same model from the same weights on the same shards, and scores the test set each
round. Each runs in turn, in a process of its own, with every core.
"""

import json
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from peers.environment import run_module

PLAIN, ONE_THREAD, PFL, FLOWER = (
    ("plain loop", "peers.plain"),
    ("plain loop, one thread", "peers.plain", "1"),
    ("pfl", "peers.with_pfl"),
    ("Flower", "peers.with_flower"),
)
ON_CPU = {"training.device": "cpu"}


@dataclass(frozen=True)
class Comparison:
    overrides: dict
    """Overrides of the scenario `speed-mnist`."""
    peers: tuple
    variants: dict = field(default_factory=lambda: {"Swarmscope": {}})


RESNET = {
    "rounds": 4, "data.dataset": "cifar10", "data.samples_per_node": 200, "data.test_samples": 1000,
    "model.kind": "resnet18_slim", "training.learning_rate": 0.02, "training.momentum": 0.9,
}  # fmt: skip
MLP = {"model.kind": "mlp", "training.trainers_per_round": 100, "training.batch_size": 32}
BY_PROTOCOL = {"Swarmscope": {}, "Swarmscope, signatures": {"protocol.verify": "signatures"}}
WORKLOAD_PATH = Path(__file__).resolve().parent / "peers/workload.py"
BOTH_STYLES = {
    "Swarmscope": {},
    "Swarmscope, as layers": {"model.kind": f"{WORKLOAD_PATH}:build_user_sequential"},
}
HAS_BFLOAT16 = "bf16" in Path("/proc/cpuinfo").read_text()  # emulated, it is far slower than float32
BOTH_PRECISIONS = {"Swarmscope": {}} | (
    {"Swarmscope, bfloat16": {"training.precision": "bfloat16"}} if HAS_BFLOAT16 else {}
)
COMPARISONS = {
    "mnist": Comparison({}, (PLAIN, PFL, FLOWER)),
    "resnet": Comparison(RESNET, (PLAIN,), BOTH_PRECISIONS),
    "mlp": Comparison(MLP, (PLAIN, ONE_THREAD), BY_PROTOCOL),
    "own": Comparison({"model.kind": f"{WORKLOAD_PATH}:UserNet"}, (PLAIN,), BOTH_STYLES),
}  # fmt: skip


def build_scenario(overrides):
    from swarm.scenario import ScenarioFile

    return (
        ScenarioFile.from_source("speed-mnist").with_overrides(ON_CPU | overrides).resolve_single_scenario()
    )


def save_workload(overrides, directory: Path) -> None:
    from swarm.learning.setup import create_training_context
    from swarm.simulation.client_sampler import ClientSampler

    scenario = build_scenario(overrides)
    context = create_training_context(scenario, scenario.data, scenario.model.builder)
    layout, sampler = context.parameter_layout, ClientSampler(scenario)
    train, test, extra = context.dataset.train, context.dataset.test, {}
    for attack in context.attacks.values():
        extra = {
            "trigger": attack.instance.get_trigger_mask(context.probe_inputs).numpy(),
            "validation": context.validation_indices,
        }
    np.savez(
        directory / "data.npz", x=train.inputs, y=train.labels, x_test=test.inputs, y_test=test.labels,
        parameters=layout.read_vector()[: layout.parameter_count].cpu().numpy(),
        schedule=[sampler.get_trainers(round_number) for round_number in range(1, scenario.rounds + 1)],
        **{f"shard_{node}": indices for node, indices in context.shards.items()}, **extra,
    )  # fmt: skip
    (directory / "settings.json").write_text(
        json.dumps(scenario.training.to_dict() | {"model": context.model_builder.name})
    )


def time_module(*command, in_peer_environment=True):
    """Time a module. Round 1 is a warm-up, and round 2 has no evaluation yet, so both are excluded."""
    started = time.perf_counter()
    output = run_module(*command, in_peer_environment=in_peer_environment)
    process_seconds = time.perf_counter() - started
    return {
        "round": statistics.mean(output["rounds"][2:]),
        "whole": process_seconds,
        "accuracy": output["accuracy"],
    }


def run_comparison(name: str, repeats: int) -> None:
    settings = COMPARISONS[name]
    with tempfile.TemporaryDirectory() as directory:
        save_workload(settings.overrides, Path(directory))
        repetitions = [
            {label: time_module(module, directory, *rest) for label, module, *rest in settings.peers}
            | {
                label: time_module(
                    "rounds", json.dumps(settings.overrides | variant), in_peer_environment=False
                )
                for label, variant in settings.variants.items()
            }
            for _ in range(repeats)
        ]
    print(f"\n{f'{name}, median of {repeats}':<26}  round, s  process, s  accuracy  against the fastest peer")
    medians = {
        label: {
            metric: statistics.median(repetition[label][metric] for repetition in repetitions)
            for metric in repetitions[0][label]
        }
        for label in repetitions[0]
    }
    for label, metrics in medians.items():
        ratios = [
            _format_ratio(repetitions, settings.peers, label, metric)
            for metric in ("round", "whole")
            if label in settings.variants
        ]
        numbers = f"{metrics['round']:10.3f}{metrics['whole']:12.1f}{metrics['accuracy']:10.3f}"
        print(f"{label:<26}{numbers}  {'; '.join(ratios)}", flush=True)


def _format_ratio(repetitions, peers, label, metric) -> str:
    ratios = [
        min(repetition[peer][metric] for peer, *_ in peers) / repetition[label][metric]
        for repetition in repetitions
    ]
    return f"{metric} {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def measure_protocol_fraction(repeats: int) -> None:
    """The same network, trainers, model size and results, with no learning, each time beside a full run."""
    timing = {"description": "", "seed": 1, "rounds": 100, "model": {"kind": "none", "size": "61260 B"}}
    network = build_scenario({}).network.to_dict()
    raw_config = timing | {"network": network, "training": {"trainers_per_round": 10, "duration": "600ms"}}
    for _ in range(repeats):
        round_seconds, protocol_seconds = (
            time_module("rounds", "{}", *variant, in_peer_environment=False)["round"]
            for variant in ([], [json.dumps(raw_config)])
        )
        print(
            f"Protocol, network and ledger alone: {protocol_seconds:.4f} s of {round_seconds:.3f} s, "
            f"{protocol_seconds / round_seconds:.1%}"
        )


def measure_witness_cost(repeats: int) -> None:
    defended = json.dumps({"defenses": [{"kind": "witness"}]})
    repetitions = [
        [time_module("rounds", metric, in_peer_environment=False)["round"] for metric in ("{}", defended)]
        for _ in range(repeats)
    ]
    for fedavg_seconds, defended_seconds in repetitions:
        print(
            f"FedAvg {fedavg_seconds:.3f} s, witness {defended_seconds:.3f} s: "
            f"{defended_seconds / fedavg_seconds:.2f}x",
            flush=True,
        )


def compare_precisions() -> None:
    """The timed run is too short to learn much, so this trains a narrower network for longer."""
    import swarm
    from swarm.scenario import ScenarioFile

    if not HAS_BFLOAT16:
        return print("This processor has no bfloat16 instructions.")
    longer = {
        "rounds": 5, "model.width": 8, "network": {"nodes": 2}, "training.trainers_per_round": 2,
        "data.partition": "iid", "data.samples_per_node": 2000, "data.test_samples": 5000,
    }  # fmt: skip
    raw_config = {
        key: value
        for key, value in ScenarioFile.from_source("speed-mnist").raw_config.items()
        if key != "data"
    }
    for precision in ("float32", "bfloat16"):
        runs = [RESNET | longer | {"seed": seed, "training.precision": precision} for seed in (1, 2, 3)]
        print(
            precision, *(f"{swarm.run(raw_config, run).summary['accuracy']:.3f}" for run in runs), flush=True
        )


if __name__ == "__main__":
    import swarm

    overrides, *raw_config = map(json.loads, sys.argv[1:])
    result = (
        swarm.run(raw_config[0], cache=False)
        if raw_config
        else swarm.run("speed-mnist", ON_CPU | overrides, cache=False)
    )
    print(
        json.dumps(
            {"rounds": result.read_round_column("wall_seconds"), "accuracy": result.summary["accuracy"]}
        )
    )
