"""Times rounds on a GPU against a plain PyTorch loop that has its data on the same GPU.

    python benchmarks/gpu.py [--repeats N] [--rounds N] [WORKLOAD:PRECISION]...

WORKLOAD is `demac` (DeMAC's CIFAR-10 round) or `mnist` (`speed-mnist`). The two sides alternate, each in a
process of its own. Swarmscope is uncached, and also simulates the network, the votes and the ledger.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from peers.environment import run_module
from rounds import save_workload

WORKLOADS = {
    "mnist": {},
    "demac": {
        "data.dataset": "cifar10",
        "model.kind": "resnet18_slim",
        "training.local_epochs": 2,
        "training.momentum": 0.9,
        "training.global_learning_rate": 0.3,
        "protocol.validators": 4,
        "defenses": [{"kind": "demac", "window": 10, "threshold": 2}],
        "attacks": [{"kind": "backdoor", "nodes": [3], "poison_rate": 0}],  # only measures the trigger
    },
}


def time_process(module: str, *arguments: object) -> dict[str, float]:
    """A round's time is the mean of the last half, when both sides have met most sizes of batch."""
    started = time.perf_counter()
    output = run_module(module, *arguments, in_peer_environment=False)
    seconds = output["rounds"]
    return {
        "round": statistics.mean(seconds[len(seconds) // 2 :]),
        "process": time.perf_counter() - started,
        "accuracy": output["accuracy"],
    }


def compare_workload(workload: str, precision: str, round_count: int, repeat_count: int) -> None:
    overrides = WORKLOADS[workload] | {"rounds": round_count, "training.precision": precision}
    with tempfile.TemporaryDirectory() as directory:
        save_workload(overrides, Path(directory))
        for _ in range(repeat_count):
            plain = time_process("peers.plain", directory, "cuda")
            swarmscope = time_process("rounds", json.dumps(overrides | {"training.device": "cuda"}))
            ratios = [
                f"{name} {plain[name]:.4g} s / {swarmscope[name]:.4g} s"
                f" = {plain[name] / swarmscope[name]:.2f}"
                for name in ("round", "process")
            ]
            accuracies = f"accuracy {plain['accuracy']:.3f} and {swarmscope['accuracy']:.3f}"
            print(
                f"{workload}:{precision}, plain / Swarmscope:", "; ".join([*ratios, accuracies]), flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("cases", nargs="*", default=["demac:float32", "mnist:float32"])
    arguments = parser.parse_args()
    for case in arguments.cases:
        compare_workload(*case.split(":"), arguments.rounds, arguments.repeats)
