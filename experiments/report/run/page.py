"""Assembles the report of one run. `assets/run/types.d.ts` declares the data that it embeds."""

import json
import tomllib
from pathlib import Path

from swarm.experiments.report.formatting import describe_defense_steps
from swarm.experiments.report.io import Record, read_versioned_json, wrap_file_errors
from swarm.experiments.report.render import render_page
from swarm.experiments.report.run.events import read_blocks, read_events
from swarm.experiments.report.run.headline import (
    format_headline,
    format_incident_counts,
    format_key_metrics,
)
from swarm.experiments.report.run.membership import find_strongest_attack, read_membership_attacks
from swarm.experiments.report.run.tables import compute_detail_stride, read_nodes, read_rounds, read_updates
from swarm.results import filenames
from swarm.scenario.metric_specs import MEMBERSHIP_METRICS, NODE_METRICS, ROUND_METRICS


def render_run_page(run_directory: Path) -> str:
    nested_summary = read_versioned_json(run_directory / filenames.SUMMARY, filenames.FORMAT)
    summary = _flatten_keys(nested_summary)
    round_count, head_hash = summary["rounds_committed"], summary["ledger_head"]
    with wrap_file_errors(run_directory / filenames.SCENARIO) as path:
        scenario_text = path.read_text(encoding="utf-8-sig")
        scenario = tomllib.loads(scenario_text)
        planned_round_count = int(scenario["rounds"])
        attacks = [
            _parse_attack(config) for config in scenario.get("attacks", []) if _has_active_rounds(config)
        ]
        trace, privacy = _parse_trace(scenario.get("trace")), _parse_privacy(scenario.get("privacy"))
    membership_attacks = read_membership_attacks(
        run_directory, scenario, nested_summary.get("membership") or {}
    )
    with wrap_file_errors(run_directory / filenames.NETWORK) as path:
        network = json.loads(path.read_bytes())
        node_count, links = network["nodes"], network["links"]
    with wrap_file_errors(run_directory / filenames.NODES) as path:
        nodes = read_nodes(path, node_count)
    with wrap_file_errors(run_directory / filenames.ROUNDS) as path:
        rounds = read_rounds(path, round_count)
    detail_stride = compute_detail_stride(rounds)
    with wrap_file_errors(run_directory / filenames.UPDATES) as path:
        updates_by_round = read_updates(path, rounds, detail_stride)
    with wrap_file_errors(run_directory / filenames.EVENTS) as path:
        events = read_events(path, round_count, detail_stride)
    with wrap_file_errors(run_directory / filenames.LEDGER) as path:
        blocks = read_blocks(path, round_count, head_hash)
    data = events | {
        "summary": summary,
        "rounds": rounds,
        "updates": updates_by_round,
        "blocks": blocks,
        "nodes": nodes,
        "links": links,
        "detail_stride": detail_stride,
        "attacks": attacks,
        "membership": membership_attacks,
        "strongest_attack": (find_strongest_attack(membership_attacks) or {}).get("name"),
        "trace": trace,
        "privacy": privacy,
        "labels": {name: spec.label for name, spec in ROUND_METRICS.items() if spec.label},
        "node_units": {name: spec.unit for name, spec in NODE_METRICS.items()},
        "membership_units": {name: spec.unit for name, spec in MEMBERSHIP_METRICS.items()},
    }
    return render_page(
        "run",
        data,
        title="Run report",
        description=scenario.get("description", ""),
        headline=format_headline(summary, planned_round_count, updates_by_round, membership_attacks),
        key_metrics=format_key_metrics(summary),
        notes=summary.get("notes", []),
        defense_steps=describe_defense_steps(summary),
        incident_counts=format_incident_counts(summary),
        summary=summary,
        scenario=scenario_text,
    )


def _flatten_keys(record: Record, prefix: str = "") -> Record:
    flat_record: Record = {}
    for key, value in record.items():
        flat_record |= (
            _flatten_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat_record


def _has_active_rounds(config: Record) -> bool:
    """Return False for membership inference, and for a trigger that is measured but never trained on."""
    return config["kind"] != "membership" and "rounds" in config and config.get("poison_rate") != 0


def _parse_attack(config: Record) -> Record:
    """Convert `config["rounds"]` to inclusive `[first, last]` ranges."""
    rounds, round_ranges = config["rounds"], []
    if isinstance(rounds, dict):
        round_ranges.append([int(rounds["from"]), int(rounds["to"])])
    else:
        for round_number in sorted(set(map(int, rounds))):
            if round_ranges and round_ranges[-1][1] == round_number - 1:
                round_ranges[-1][1] = round_number
            else:
                round_ranges.append([round_number, round_number])
    return {
        "kind": str(config["kind"]),
        "nodes": list(map(int, config["nodes"])),
        "round_ranges": round_ranges,
    }


def _parse_trace(config: Record | None) -> Record | None:
    if not config:
        return None
    rounds = sorted(set(map(int, config["rounds"])))
    return {"node": int(config["node"]), "sample_count": int(config["samples"]), "rounds": rounds}


def _parse_privacy(config: Record | None) -> Record | None:
    return config and {key: str(config[key]) for key in ("kind", "clip", "noise", "delta")}
