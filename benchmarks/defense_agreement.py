"""Our robust rules against Flower's, and our geometric median against SciPy's BFGS, on random inputs.

    python -m venv /tmp/flower && /tmp/flower/bin/pip install flwr
    python benchmarks/defense_agreement.py /tmp/flower/bin/python

Flower runs under its own interpreter, with telemetry off, in a network namespace that has only loopback
(Linux's `unshare`). It starts no server. Exits 1 if a rule disagrees.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CASE_COUNT = 200
RULES = ("krum", "multi_krum", "median", "trimmed_mean", "bulyan")
ROUNDING_TOLERANCE, CONVERGENCE_TOLERANCE = 1e-12, 1e-6


def generate_case(seed):
    """Updates, of which f are shifted and scaled, and f. There are enough for Bulyan."""
    generator = np.random.default_rng(seed)
    attacker_count = int(generator.integers(1, 6))
    updates = generator.normal(
        size=(4 * attacker_count + generator.integers(3, 12), generator.integers(2, 300))
    )
    updates[:attacker_count] = generator.uniform(0.1, 10) * (updates[:attacker_count] + generator.normal())
    return generator.permutation(updates), attacker_count


def run_flower_rules(inputs, outputs):
    import flwr
    from flwr.server.strategy import aggregate as flower_rules

    def to_flower_results(rows):
        return [([row], 1) for row in rows]

    outputs_by_key, arrays = {}, np.load(inputs)
    for seed in range(CASE_COUNT):
        updates, f = arrays[f"updates/{seed}"], int(arrays[f"attackers/{seed}"])
        # Bulyan's last selections tie. Flower takes the earlier update, and we take the more central.
        central_first = updates[np.linalg.norm(updates[:, None] - updates, axis=2).sum(axis=1).argsort()]
        aggregates = {
            "krum": flower_rules.aggregate_krum(to_flower_results(updates), f, to_keep=0),
            "multi_krum": flower_rules.aggregate_krum(
                to_flower_results(updates), f, to_keep=len(updates) - f
            ),
            "median": flower_rules.aggregate_median(to_flower_results(updates)),
            "trimmed_mean": flower_rules.aggregate_trimmed_avg(
                to_flower_results(updates), (f + 0.5) / len(updates)
            ),
            "bulyan": flower_rules.aggregate_bulyan(
                to_flower_results(central_first), f, flower_rules.aggregate_krum, to_keep=0
            ),
            "as_drawn": flower_rules.aggregate_bulyan(
                to_flower_results(updates), f, flower_rules.aggregate_krum, to_keep=0
            ),
        }
        outputs_by_key |= {f"{rule}/{seed}": layers[0] for rule, layers in aggregates.items()}
    np.savez(outputs, version=flwr.__version__, **outputs_by_key)


def run_flower_subprocess(python, cases):
    with tempfile.TemporaryDirectory() as directory:
        inputs, outputs = Path(directory, "inputs.npz"), Path(directory, "outputs.npz")
        arrays = {f"updates/{seed}": updates for seed, (updates, _) in enumerate(cases)}
        np.savez(inputs, **arrays, **{f"attackers/{seed}": f for seed, (_, f) in enumerate(cases)})
        command = ["unshare", "--map-root-user", "--net", python, __file__, "--flower", inputs, outputs]
        subprocess.run(command, check=True, env=os.environ | {"FLWR_TELEMETRY_ENABLED": "0"})
        return dict(np.load(outputs))


def compute_geometric_median(points):
    from scipy.optimize import minimize

    def compute_distance_and_gradient(center):
        distances = np.linalg.norm(center - points, axis=1)
        return distances.sum(), ((center - points) / distances[:, None]).sum(axis=0)

    return minimize(compute_distance_and_gradient, points.mean(axis=0), jac=True, method="BFGS", tol=1e-12).x


def main(python):
    import torch

    from swarm.defenses import aggregate

    cases = [generate_case(seed) for seed in range(CASE_COUNT)]
    flower = run_flower_subprocess(python, cases)

    def compare_rule(label, rule, expected, max_error, **parameters):
        errors = [
            np.abs(
                aggregate(rule, torch.tensor(updates), assumed_attackers=f, **parameters).numpy() - reference
            ).max()
            for (updates, f), reference in zip(cases, expected, strict=True)
        ]
        agreed = sum(error <= max_error for error in errors)
        print(
            f"{label:<28}{agreed:>4} of {CASE_COUNT} within {max_error:g}; "
            f"largest difference {max(errors):.1e}"
        )
        return agreed == CASE_COUNT

    def get_flower_results(rule):
        return [flower[f"{rule}/{seed}"] for seed in range(CASE_COUNT)]

    print(f"Flower {flower['version']}")
    passed = [compare_rule(rule, rule, get_flower_results(rule), ROUNDING_TOLERANCE) for rule in RULES]
    medians = [compute_geometric_median(updates) for updates, _ in cases]
    passed.append(
        compare_rule("rfa, converged", "rfa", medians, CONVERGENCE_TOLERANCE, iterations=500, tolerance=0)
    )
    print("Expected to differ:")
    compare_rule("bulyan, ties in drawn order", "bulyan", get_flower_results("as_drawn"), ROUNDING_TOLERANCE)
    compare_rule("rfa, default stopping", "rfa", medians, CONVERGENCE_TOLERANCE)
    return all(passed)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--flower", inputs, outputs]:
            run_flower_rules(inputs, outputs)
        case [python]:
            sys.exit(not main(python))
        case _:
            sys.exit(__doc__)
