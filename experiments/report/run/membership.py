"""Reads a run's membership-inference attacks: their configuration, metrics, trials and ROC curves."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from swarm.experiments.report.formatting import format_count
from swarm.experiments.report.io import (
    Record,
    parse_float,
    read_csv_rows,
    validate_record_count,
    wrap_file_errors,
)
from swarm.results import filenames
from swarm.results.csv_io import unescape_cell

_NON_MEMBER_DESCRIPTIONS = {
    "unseen": "Samples that nobody trained on.",
    "others": "Samples that nobody trained on, and those of the nodes that are neither attacker nor victim.",
    "none": "None: every sample is some victim's.",
}


def read_membership_attacks(run_directory: Path, scenario: Record, metrics_by_attack: Record) -> list[Record]:
    """`metrics_by_attack` is from the summary. If it is empty, the run has no membership or ROC file."""
    if not metrics_by_attack:
        return []
    with wrap_file_errors(run_directory / filenames.SCENARIO):
        configs = {config["name"]: config for config in scenario["attacks"] if config["kind"] == "membership"}
        attacks = [_describe_attack(configs[name]) for name in metrics_by_attack]
    for attack in attacks:
        attack["metrics"] = metrics_by_attack[attack["name"]]
    measured_attacks = [attack for attack in attacks if attack["metrics"]["accuracy"] is not None]
    with wrap_file_errors(run_directory / filenames.MEMBERSHIP) as path:
        trials = _read_trials(path, measured_attacks)
    with wrap_file_errors(run_directory / filenames.ROC) as path:
        curves = _read_roc_curves(path, measured_attacks)
    return [attack | {"trials": trials[attack["name"]], "roc": curves[attack["name"]]} for attack in attacks]


def find_strongest_attack(attacks: Sequence[Record]) -> Record | None:
    """Return the attack with the highest leakage, preferring those whose 95% interval is above zero."""
    return max(
        (attack for attack in attacks if attack["metrics"]["leakage"] is not None),
        key=lambda attack: (attack["metrics"]["leakage_low"] > 0, attack["metrics"]["leakage"]),
        default=None,
    )


def _describe_attack(config: Record) -> Record:
    """`config` is from the stored scenario, which omits the keys that the attack does not use."""
    reference_count = int(config.get("references", 0))
    members = format_count(reference_count, "training sample")
    grant = f"{members} of each victim, and {reference_count:,} that nobody trained on"
    return {
        "name": config["name"],
        "method": str(config["method"]),
        "nodes": list(map(int, config["nodes"])),
        "victims": list(map(int, config["victims"])),
        "grant": grant if reference_count else None,
        "target": _describe_target(config),
        "question": _describe_inference_goal(config),
        "non_members": _NON_MEMBER_DESCRIPTIONS[config.get("non_members", "none")],
    }


def _describe_target(config: Record) -> str:
    round_limit = f"up to round {config['at_round']:,}"
    if config["target"] == "global":
        return f"The last global model that reached it, {round_limit}."
    role = f" as {config['seen_as']}" if "seen_as" in config else ""
    return f"The victim's last update that reached it{role}, {round_limit}; failing that, the global model."


def _describe_inference_goal(config: Record) -> str:
    group_size = config.get("group_size", 1)
    query = "this sample" if group_size == 1 else f"this group of {group_size:,} samples"
    if config.get("non_members", "none") == "none":
        return f"Which victim trained on {query}?"
    if config.get("references") and len(config["victims"]) > 1:
        return f"Which victim, if any, trained on {query}?"
    return f"Did the victim train on {query}?"


def _read_trials(path: Path, measured_attacks: list[Record]) -> defaultdict[str, list[Record]]:
    trials = defaultdict[str, list[Record]](list)
    for row in read_csv_rows(path):
        name, attacker, victims = unescape_cell(row.pop("name")), row.pop("attacker"), row.pop("victims")
        trials[name].append({
            "attacker": int(attacker),
            "victims": list(map(int, victims.split())),
            "metrics": {column: parse_float(cell) for column, cell in row.items()},
        })  # fmt: skip
    for attack in measured_attacks:
        pair_count = sum(len(trial["victims"]) for trial in trials[attack["name"]])
        expected_count = len(attack["nodes"]) * len(attack["victims"])
        validate_record_count(pair_count, expected_count, f"attacker-victim pairs for {attack['name']}")
    return trials


def _read_roc_curves(path: Path, measured_attacks: list[Record]) -> defaultdict[str, list[Record]]:
    curves = defaultdict[str, list[Record]](list)
    for row in read_csv_rows(path):
        curves[unescape_cell(row["name"])].append({
            "fpr": float(row["false_positive_rate"]),
            "tpr": parse_float(row["true_positive_rate"]),
            "control_tpr": parse_float(row["control_true_positive_rate"]),
        })  # fmt: skip
    for attack in measured_attacks:
        if not any(point["fpr"] == 1 for point in curves[attack["name"]]):
            raise ValueError(f"the ROC curve of {attack['name']} has no row with false_positive_rate 1")
    return curves
