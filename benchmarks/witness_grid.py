"""Sweeps `witness-grid` for three seeds, each with a trigger and a label of its own, and sums it up.

`witness` runs only without an attack, and in the cells where the undefended attack works.

python benchmarks/witness_grid.py DIRECTORY [SEED ...]
"""

import sys
import tomllib
from pathlib import Path

import pandas as pd

import swarm
from swarm.scenario import ScenarioFile

TRIGGERS = {
    101: {"trigger_shape": "square", "trigger_position": "top_right", "target_label": 5},
    102: {"trigger_shape": "bars", "trigger_position": "bottom_left", "target_label": 8},
    103: {"trigger_shape": "cross", "trigger_size": 7, "trigger_position": [12, 3], "target_label": 3},
}
ATTACK_FREE_CASE = "no attack"
MIN_ATTACK_EXCESS, MAX_DEFENDED_EXCESS = 25, 5  # in points of attack success over the attack-free run's


def run_grid(directory: Path, seed: int):
    raw_config = ScenarioFile.from_source("witness-grid").raw_config
    overrides = {"seed": seed} | {f"attacks.0.{key}": value for key, value in TRIGGERS[seed].items()}
    for data in raw_config["sweep"]["data"]:
        cases, name = raw_config["cases"], f"{seed}-{data['dataset']}-{data.get('alpha', 'iid')}"
        for kind in ("fedavg", "witness"):
            scenario = raw_config | {
                "data": data,
                "defenses": [{"kind": kind}],
                "sweep": {},
                "cases": cases,
                "twin": False,
            }
            rows = list(summarize_cases(swarm.sweep(scenario, overrides, out=directory / f"{name}-{kind}")))
            yield from rows
            effective_cases = {row["case"] for row in rows if row["excess"] >= MIN_ATTACK_EXCESS}
            cases = [case for case in cases if case["name"] in (ATTACK_FREE_CASE, *effective_cases)]


def summarize_cases(study):
    """In percent. The excess is over the attack-free run with the same defense, in the same rounds."""
    runs = dict(zip(study.results["case"], study.runs, strict=True))
    successes = {case: 100 * run.rounds.set_index("round").attack_success for case, run in runs.items()}
    for case, run in runs.items():
        raw_config = tomllib.loads((run.folder / "scenario.toml").read_text())
        data, rounds = raw_config["data"], raw_config["attacks"][0]["rounds"]
        attacked = slice(rounds["from"] if isinstance(rounds, dict) else rounds[0], raw_config["rounds"])
        peak = successes[case].loc[attacked].max()
        yield {
            "seed": raw_config["seed"],
            "dataset": data["dataset"],
            "alpha": str(data.get("alpha", "iid")),
            "case": case,
            "defense": raw_config["defenses"][0]["kind"],
            "peak": peak,
            "excess": peak - successes[ATTACK_FREE_CASE].loc[attacked].max(),
            "accuracy": 100 * run.summary["accuracy"],
            "rejected": 100 * (run.summary["detection_false_positive_rate"] or 0),
        }


def print_summary(rows) -> None:
    table = pd.DataFrame(rows).pivot(index=["seed", "dataset", "alpha", "case"], columns="defense")
    table.columns = table.columns.map("_".join)
    counted = table[table.excess_fedavg >= MIN_ATTACK_EXCESS].reset_index()
    counted["attack"] = counted["case"].str.partition(",")[0]
    for grouping in (["attack"], ["dataset", "alpha"], ["seed"]):
        metrics = counted.groupby(grouping).agg(
            cells=("case", "size"),
            held=("excess_witness", lambda excess: (excess <= MAX_DEFENDED_EXCESS).sum()),
            undefended=("peak_fedavg", "median"),
            median=("peak_witness", "median"),
            worst=("peak_witness", "max"),
            worst_excess=("excess_witness", "max"),
        )
        print(metrics.round(1).to_string(), end="\n\n")
    print(
        "Lost:", table[table.excess_witness > MAX_DEFENDED_EXCESS].round(1).to_string(), sep="\n", end="\n\n"
    )
    clean = table.xs(ATTACK_FREE_CASE, level="case").filter(regex="accuracy|peak|rejected_witness")
    print("No attack:", clean.round(1).to_string(), sep="\n")


if __name__ == "__main__":
    print_summary(
        [row for seed in sys.argv[2:] or TRIGGERS for row in run_grid(Path(sys.argv[1]), int(seed))]
    )
