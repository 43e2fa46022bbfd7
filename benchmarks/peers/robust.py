"""One library's robust rules, timed. Arguments: the library, a directory that holds updates.npy, and f.

Each rule's result is saved there, to be compared.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

RFA_ITERATIONS, RFA_SMOOTHING, REPEATS = 10, 1e-5, 3


def get_swarmscope_rules(updates, attacker_count):
    from swarm.defenses import aggregate

    rule = partial(partial, aggregate, updates=torch.from_numpy(updates), assumed_attackers=attacker_count)
    rfa = rule("rfa", iterations=RFA_ITERATIONS, tolerance=0, smoothing=RFA_SMOOTHING)
    return {name: rule(name) for name in ("krum", "median", "trimmed_mean")} | {"rfa": rfa}


def get_byzfl_numpy_rules(updates, attacker_count):
    import byzfl

    rules = {
        # ByzFL counts n - f - 1 neighbors, where the paper has n - f - 2.
        "krum": byzfl.Krum(attacker_count + 1),
        "median": byzfl.Median(),
        "trimmed_mean": byzfl.TrMean(attacker_count),
        "rfa": byzfl.GeometricMedian(RFA_SMOOTHING, RFA_ITERATIONS),
    }
    return {name: partial(rule, updates) for name, rule in rules.items()}


def get_byzfl_torch_rules(updates, attacker_count):
    return get_byzfl_numpy_rules(torch.from_numpy(updates), attacker_count)


def get_flower_rules(updates, attacker_count):
    from flwr.server.strategy import aggregate

    results = [([row], 1) for row in updates]
    return {
        "krum": lambda: aggregate.aggregate_krum(results, attacker_count, to_keep=0)[0],
        "median": lambda: aggregate.aggregate_median(results)[0],
        "trimmed_mean": lambda: aggregate.aggregate_trimmed_avg(
            results, (attacker_count + 0.5) / len(results)
        )[0],
    }


LIBRARIES = {
    "swarmscope": get_swarmscope_rules,
    "byzfl_torch": get_byzfl_torch_rules,
    "byzfl_numpy": get_byzfl_numpy_rules,
    "flower": get_flower_rules,
}


def main(library: str, directory: str, attacker_count: str) -> None:
    best_seconds = {}
    updates = np.load(Path(directory, "updates.npy"))
    for name, rule in LIBRARIES[library](updates, int(attacker_count)).items():
        for _ in range(REPEATS):
            started = time.perf_counter()
            aggregate_result = rule()
            best_seconds[name] = min(best_seconds.get(name, np.inf), time.perf_counter() - started)
        np.save(Path(directory, f"{library}-{name}.npy"), np.asarray(aggregate_result))
    print(json.dumps(best_seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
