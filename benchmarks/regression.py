"""Checks that a refactoring changes no result: records, then compares, the files of many small runs.

    python benchmarks/regression.py record DIRECTORY
    python benchmarks/regression.py compare DIRECTORY [NAME_PREFIX]...

The runs cover every built-in. Hashes depend on the processor and the libraries, so record on the machine
that compares. Wall-clock times are left out.
"""

import argparse
import csv
import io
import json
import sys
from difflib import unified_diff
from hashlib import sha256
from itertools import islice
from pathlib import Path

import numpy as np

import swarm
from swarm import attacks, defenses
from swarm.experiments.fuzzer import generate_scenario

LEARNING = {
    "rounds": 3,
    "data": {"dataset": "digits", "samples_per_node": 40, "test_samples": 100},
    "model": {"hidden": [8]},
    "training": {"device": "cpu"},
    "network": {"nodes": 7},
    "protocol": {"validators": 4},
}
TIMING = {"rounds": 3, "model": {"kind": "none", "size": "1MB"}, "network": {"nodes": 12}}
DEFENSE_KEYS = {"demac": {"window": 1, "threshold": 100}, "fldetector": {"window": 1}}
MODELS = ("mlp", "demac_cnn", "mlleaks_cnn", "news_mlp", "resnet18_slim", "resnet18", "resnet50")
METHODS = ("shadow", "entropy", "confidence", "modified_entropy", "loss", "lira", "rmia", "source")
TOPOLOGIES = (
    "complete", "ring", "line", "star", "grid", "tree", "regular", "erdos_renyi", "small_world", "scale_free",
    "geometric",
)  # fmt: skip
FUZZER_SEEDS = range(40)  # these cover the faults, the election rules and the attacks on the protocol


def load_images():
    generator = np.random.default_rng(0)
    images, labels = generator.integers(256, size=(40, 3, 16, 16), dtype=np.uint8), np.arange(40) % 2
    return {"x_train": images[:30], "y_train": labels[:30], "x_test": images[30:], "y_test": labels[30:]}


def list_runs():
    """Yield the name, the scenario and the overrides of each run."""
    backdoor = {"kind": "backdoor", "nodes": [0], "rounds": [3]}
    for kind in defenses.BUILTINS:
        defense = {"kind": kind} | DEFENSE_KEYS.get(kind, {})
        yield f"defense-{kind}", LEARNING, {"rounds": 4, "defenses": [defense], "attacks": [backdoor]}
    for kind in attacks.BUILTINS:
        victims = {"victims": [2]} if kind == "censor" else {}
        yield f"attack-{kind}", LEARNING, {"attacks": [{"kind": kind, "nodes": [0, 1]} | victims]}
    invalid = {"attacks": [{"kind": "non_finite", "nodes": [0]}], "defenses": [{"kind": "bulyan"}]}
    yield "defense-skipped", LEARNING, invalid
    for kind in MODELS:
        overrides = {"rounds": 1, "data": {"dataset": load_images}, "model": {"kind": kind}}
        yield f"model-{kind}", LEARNING, overrides | {"network.nodes": 2, "protocol.validators": 1}
    membership = {"kind": "membership", "nodes": [0], "victims": [1, 2]}
    for method in METHODS:
        yield f"membership-{method}", LEARNING, {"attacks": [membership | {"method": method}]}
    for method in ("differential_1", "differential_2"):
        attack = membership | {"method": method, "references": 10}
        yield f"membership-{method}", LEARNING, {"attacks": [attack]}
    for kind in ("dp_sgd", "noisy_update"):
        yield f"privacy-{kind}", LEARNING, {"privacy": {"kind": kind, "noise": 0.5}}
    yield "data-dirichlet", LEARNING, {"data": {"partition": "dirichlet", "node_test": 0.2}}
    yield "data-trace", LEARNING, {"trace": {"node": 0, "samples": 5, "rounds": [2]}}
    yield "training-adam", LEARNING, {"training.optimizer": "adam", "training.trainers_per_round": 3}
    for topology in TOPOLOGIES:
        yield f"topology-{topology}", TIMING, {"network.topology": topology}
    for seed in FUZZER_SEEDS:
        yield f"protocol-{seed}", generate_scenario(seed), {}
    for name in ("demo", "partition", "crooked-aggregator"):
        yield f"shipped-{name}", name, {"training.device": "cpu"} if name == "demo" else {}
    yield "shipped-hospitals", "hospitals", {"sweep": {}, "cases": [], "expect": {}}


def normalize_file(path: Path) -> str:
    if path.suffix == ".safetensors":
        return sha256(path.read_bytes()).hexdigest()
    text = path.read_text().replace(str(Path(swarm.__file__).parents[1]), "")
    if path.name == "summary.json":
        return json.dumps(json.loads(text) | {"wall_seconds": None, "defense_wall_seconds": None}, indent=2)
    if path.suffix == ".csv":
        header, *rows = csv.reader(io.StringIO(text))
        indices = [index for index, name in enumerate(header) if "wall_seconds" not in name]
        return "\n".join(",".join(row[index] for index in indices) for row in (header, *rows))
    return text


def read_run(scenario, overrides) -> dict[str, str]:
    result = swarm.run(scenario, overrides, workers=1, cache=False)
    return {path.name: normalize_file(path) for path in result.folder.iterdir() if path.suffix != ".html"}


def compare_run(name: str, expected: dict[str, str], actual: dict[str, str]) -> bool:
    for filename in sorted(expected.keys() | actual.keys()):
        lines = (files.get(filename, "").splitlines() for files in (expected, actual))
        for line in islice(unified_diff(*lines, f"{name}/{filename}", "now", n=0, lineterm=""), 8):
            print(line[:200])
    return actual == expected


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("prefixes", nargs="*", default=[""])
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    matches = []
    for name, scenario, overrides in list_runs():
        if name.startswith(tuple(arguments.prefixes)):
            path, actual = arguments.directory / f"{name}.json", read_run(scenario, overrides)
            if arguments.action == "record":
                path.write_text(json.dumps(actual))
            matches.append(compare_run(name, json.loads(path.read_text()), actual))
    print(f"{sum(matches)} of {len(matches)} runs match the record")
    sys.exit(not (matches and all(matches)))
