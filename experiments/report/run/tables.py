"""Reads a run's CSV tables into the structures of `assets/run/types.d.ts`."""

import math
from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from swarm.experiments.report.io import Record, parse_bool, parse_float, read_csv_rows, validate_record_count
from swarm.results.csv_io import unescape_cell

_VERDICTS = ("accepted", "rejected", "refused", "late", "absent", "censored")
_ROUND_METRICS = (
    "accuracy", "balanced_accuracy", "attack_success", "distribution_seconds", "training_seconds",
    "upload_seconds", "waiting_seconds", "agreement_seconds",
)  # fmt: skip
_OPTIONAL_ROUND_METRICS = ("attack_free_success", "divergence", "trace_entropy", "trace_control_entropy")
"""Runs of earlier releases lack these columns."""
_NODE_COLUMN_PARSERS: dict[str, Callable[[str], Any]] = {
    "name": unescape_cell,
    "role": str,
    "up": parse_bool,
    "in_sync": parse_bool,
}
_MAX_DETAILED_UPDATES = 100_000


def read_rounds(path: Path, round_count: int) -> list[Record]:
    rounds = [
        {name: int(row[name]) for name in ("round", "aggregator", "attempts", "waited_for")}
        | {name: float(row[name]) for name in ("committed_at_seconds", "round_seconds")}
        | {name: parse_float(row[name]) for name in _ROUND_METRICS}
        | {name: parse_float(row[name]) for name in _OPTIONAL_ROUND_METRICS if row.get(name)}
        | {name: parse_bool(row[name]) for name in ("defense_active", "tampered")}
        | {"verdict_counts": {verdict: len(row[verdict].split()) for verdict in _VERDICTS}}
        for row in read_csv_rows(path)
    ]
    validate_record_count(len(rounds), round_count, "rounds")
    in_order_count = sum(row["round"] == round_number for round_number, row in enumerate(rounds, 1))
    validate_record_count(in_order_count, round_count, "rounds in sequence")
    return rounds


def read_nodes(path: Path, node_count: int) -> list[Record]:
    """Read every column, so that a column added to the file appears in the report."""
    nodes = [
        {column: _NODE_COLUMN_PARSERS.get(column, parse_float)(cell) for column, cell in row.items()}
        for row in read_csv_rows(path)
    ]
    validate_record_count(len(nodes), node_count, "nodes")
    return nodes


def compute_detail_stride(rounds: list[Record]) -> int:
    """To bound the page size, only one round in this many keeps its timestamps and diagnostics."""
    update_count = sum(sum(row["verdict_counts"].values()) for row in rounds)
    return max(1, math.ceil(update_count / _MAX_DETAILED_UPDATES))


def is_detailed_round(round_number: int, detail_stride: int) -> bool:
    return (round_number - 1) % detail_stride == 0


def read_updates(path: Path, rounds: list[Record], detail_stride: int) -> list[Record]:
    """Return each round's updates as columns."""
    updates_by_round: list[Record] = []
    for round_cell, group in groupby(read_csv_rows(path), itemgetter("round")):
        rows = list(group)
        verdicts = [row["verdict"] for row in rows]
        for verdict, expected_count in rounds[len(updates_by_round)]["verdict_counts"].items():
            validate_record_count(
                verdicts.count(verdict), expected_count, f"{verdict} updates in round {round_cell}"
            )
        columns: Record = {
            "node": [int(row["node"]) for row in rows],
            "verdict": verdicts,
            "poisoned": [parse_bool(row["poisoned"]) for row in rows],
            "score": [_parse_rounded_float(row["score"]) for row in rows],
        }
        if is_detailed_round(int(round_cell), detail_stride):
            columns["local_loss"] = [_parse_rounded_float(row["local_loss"]) for row in rows]
            columns["timestamps"] = {
                event: [parse_float(row[f"{event}_at_seconds"]) for row in rows]
                for event in ("started", "trained", "received")
            }
        updates_by_round.append(columns)
    validate_record_count(len(updates_by_round), len(rounds), "rounds")
    return updates_by_round


def _parse_rounded_float(cell: str) -> float | None:
    """Round to six significant digits."""
    value = parse_float(cell)
    return value and float(f"{value:.6g}")
