"""Verifies a run's tables against its ledger, and its summary against its tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from swarm.ledger import Block, Ledger
from swarm.ledger.election import Election
from swarm.results import filenames
from swarm.results.comparison import (
    Record,
    VerificationError,
    compare_cells,
    compare_values,
    pair_rows,
    parse_cell,
    parse_node_ids,
    read_rows,
    wrap_parse_errors,
)

# The ledger shows that a scheduled update is not in its block, but not for which of these reasons.
_MISSING_VERDICTS = ("late", "absent", "censored")
_BLOCK_VERDICTS = ("accepted", "rejected", "refused")
_MODEL_METRICS = (
    "accuracy",
    "balanced_accuracy",
    "auc",
    "attack_success",
    "attack_free_success",
    "divergence",
)


class TableVerifier:
    """Each method raises `VerificationError` at the first mismatch. Call them in order of definition."""

    def __init__(self, directory: Path, ledger: Ledger, summary: Record) -> None:
        self._directory, self._ledger, self._summary = directory, ledger, summary
        self.tampered_rounds: list[int] = []
        self.commit_seconds: list[float] = []
        self._missing_verdicts: dict[tuple[int, int], str] = {}  # by round and node
        self._counts_by_node: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._samples_by_node: dict[int, int] = {}
        self._honest_verdict_counts: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by round

    def check_rounds(self) -> None:
        election, durations = Election(self._ledger.genesis), []
        defended_round_count = message_count = 0
        metrics: dict[str, list[Any]] = defaultdict(list)
        with wrap_parse_errors(self._directory / filenames.ROUNDS) as path:
            for row, entry in pair_rows(path, self._ledger.entries, "the ledger"):
                block, location = entry.block, f"{path.name} round {entry.block.round}"
                expected = {
                    "round": block.round,
                    "aggregator": block.aggregator,
                    "skipped": block.skipped or "",
                }
                expected["attempts"] = entry.certificate.attempt + 1
                compare_cells(location, row, expected | _group_verdicts(block))
                self._check_missing_updates(location, row, block)
                commit_seconds = float(row["committed_at_seconds"])
                durations.append(round(commit_seconds - sum(self.commit_seconds[-1:]), 6))
                compare_cells(location, row, {"round_seconds": durations[-1]}, "committed_at_seconds")
                self.commit_seconds.append(commit_seconds)
                self.tampered_rounds += [block.round] if parse_cell(row["tampered"]) else []
                defended_round_count += bool(parse_cell(row["defense_active"]))
                message_count += parse_cell(row["messages"])
                for field in filter(row.__contains__, _MODEL_METRICS):
                    metrics[field].append(parse_cell(row[field]))
                for node_id in election.get_committee(block.round):
                    self._counts_by_node[node_id]["validated"] += 1
                self._counts_by_node[block.aggregator]["aggregated"] += 1
                self._counts_by_node[parse_cell(row["waited_for"])]["waited_for"] += 1
        self._check_round_totals(durations, metrics)
        self._check_activity_totals(defended_round_count, message_count)

    def check_updates(self) -> None:
        poisoned_counts: Counter[str] = Counter()
        with wrap_parse_errors(self._directory / filenames.UPDATES) as path:
            for row, expected in pair_rows(path, self._generate_update_rows(), "the ledger"):
                node_id, verdict = expected["node"], expected["verdict"]
                source = filenames.ROUNDS if verdict in _MISSING_VERDICTS else "the ledger"
                compare_cells(f"{path.name} round {expected['round']}, node {node_id}", row, expected, source)
                self._counts_by_node[node_id].update(("called", verdict))
                is_poisoned = bool(parse_cell(row["poisoned"]))
                poisoned_counts[verdict] += is_poisoned
                self._honest_verdict_counts[expected["round"]][verdict] += not is_poisoned
                if "samples" in expected:
                    self._samples_by_node[node_id] = expected["samples"]
        rejected_count = sum(len(block.rejected) for block in self._ledger)
        true_positives, false_negatives = poisoned_counts["rejected"], poisoned_counts["accepted"]
        rates = {"detection_precision": _divide_or_none(true_positives, rejected_count)}
        if rejected_count or self._summary.get("detection_recall") is not None:  # null if no defense filters
            rates["detection_recall"] = _divide_or_none(true_positives, true_positives + false_negatives)
        compare_values(filenames.SUMMARY, self._summary, rates, filenames.UPDATES)

    def check_nodes(self, node_count: int) -> None:
        members, sent_bytes = {member.node for member in self._ledger.genesis.members}, 0
        if (last_member := max(members)) >= node_count:
            raise VerificationError(
                f"{filenames.SCENARIO} says nodes = {node_count}, and the ledger has node {last_member}"
            )
        columns = ("called", *_BLOCK_VERDICTS, *_MISSING_VERDICTS, "validated", "aggregated", "waited_for")
        with wrap_parse_errors(self._directory / filenames.NODES) as path:
            for row, node_id in pair_rows(path, range(node_count), filenames.SCENARIO):
                counts = self._counts_by_node[node_id]
                delivered_count = counts["called"] - sum(counts[verdict] for verdict in _MISSING_VERDICTS)
                expected: dict[str, Any] = {"node": node_id} | {column: counts[column] for column in columns}
                expected["participation"] = _divide_or_none(delivered_count, counts["called"])
                if node_id in self._samples_by_node:
                    expected["samples"] = self._samples_by_node[node_id]
                if (row["role"] == "router") == (node_id in members):
                    expected["role"] = "member" if node_id in members else "router"
                compare_cells(
                    f"{path.name} node {node_id}", row, expected, f"the ledger with {filenames.ROUNDS}"
                )
                sent_bytes += parse_cell(row["sent_bytes"])
        compare_values(filenames.SUMMARY, self._summary, {"bytes_sent": sent_bytes}, filenames.NODES)

    def check_membership(self) -> None:
        """The ledger holds no membership result, so only the attacks' names are compared."""
        expected = {"attacks": sorted(self._summary.get("membership") or ())}
        for filename in (filenames.MEMBERSHIP, filenames.ROC) if expected["attacks"] else ():
            with wrap_parse_errors(self._directory / filename) as path:
                attacks = sorted({row["name"] for row in read_rows(path)})
            if filename == filenames.MEMBERSHIP:  # an attack without scores has no ROC curve
                compare_values(filename, {"attacks": attacks}, expected, filenames.SUMMARY)

    def check_false_positive_rate(self, rounds_with_verdicts: Iterable[int]) -> None:
        """`rounds_with_verdicts` are those in which a defense step classified the updates."""
        field, counts = "detection_false_positive_rate", Counter[str]()
        for round_number in rounds_with_verdicts:
            counts.update(self._honest_verdict_counts[round_number])
        has_rejections = any(block.rejected for block in self._ledger)
        # The field is absent in early summaries, and null if no defense filters.
        if field in self._summary and (has_rejections or self._summary[field] is not None):
            rate = _divide_or_none(counts["rejected"], counts["rejected"] + counts["accepted"])
            compare_values(filenames.SUMMARY, self._summary, {field: rate}, filenames.UPDATES)

    def _check_activity_totals(self, defended_round_count: int, message_count: int) -> None:
        if "defense_active_rounds" in self._summary:  # absent in early summaries
            expected = {
                "defense_active_rounds": defended_round_count if self._ledger.genesis.defenses else None
            }
            compare_values(filenames.SUMMARY, self._summary, expected, filenames.ROUNDS)
        # Messages sent after the last commit are in no row, so the rows give only a lower bound.
        if (messages_sent := self._summary["messages_sent"]) < message_count:
            raise VerificationError(
                f"{filenames.SUMMARY} says messages_sent = {messages_sent}, "
                f"and {filenames.ROUNDS} says at least {message_count}"
            )

    def _check_missing_updates(self, location: str, row: Record, block: Block) -> None:
        missing_updates = sorted(
            (node_id, verdict) for verdict in _MISSING_VERDICTS for node_id in parse_node_ids(row[verdict])
        )
        field, expected = "late, absent or censored", _list_missing_trainers(block)
        compare_values(location, {field: [node_id for node_id, _ in missing_updates]}, {field: expected})
        self._missing_verdicts |= {(block.round, node_id): verdict for node_id, verdict in missing_updates}

    def _check_round_totals(self, durations: list[float], metrics: dict[str, list[Any]]) -> None:
        summary, verdict_counts = self._summary, Counter(self._missing_verdicts.values())
        expected: dict[str, Any] = {
            f"{verdict}_updates": verdict_counts[verdict] for verdict in _MISSING_VERDICTS
        }
        expected["tampered_rounds"] = len(self.tampered_rounds)
        expected |= {field: values[-1] for field, values in metrics.items()}
        if summary["status"] == "finished":
            expected["simulated_seconds"] = self.commit_seconds[-1]
        compare_values(filenames.SUMMARY, summary, expected, filenames.ROUNDS)
        for field in metrics:
            if (peak := summary.get(f"peak_{field}")) is not None:
                nearest = min(metrics[field], key=lambda value: abs((value or 0) - peak))
                compare_values(
                    filenames.SUMMARY,
                    summary,
                    {f"peak_{field}": nearest},
                    f"the nearest row of {filenames.ROUNDS}",
                )
        if durations:
            actual = summary["round_seconds"]
            statistics = [np.mean(durations), *np.percentile(durations, [50, 90, 99, 100])]
            for field, value in zip(("mean", "p50", "p90", "p99", "max"), statistics, strict=True):
                expected = {field: round(float(value), 6)}
                compare_values(f"{filenames.SUMMARY} round_seconds", actual, expected, filenames.ROUNDS)

    def _generate_update_rows(self) -> Iterator[dict[str, Any]]:
        for block in self._ledger:
            rows: dict[int, dict[str, Any]] = {
                record.node: {"verdict": "skipped", "samples": record.samples, "score": record.score}
                for record in block.updates
            }
            for verdict, node_ids in _group_verdicts(block).items():
                for node_id in node_ids:
                    rows[node_id]["verdict"] = verdict
            for node_id in _list_missing_trainers(block):
                rows[node_id] = {"verdict": self._missing_verdicts[block.round, node_id]}
            yield from ({"round": block.round, "node": node_id} | rows[node_id] for node_id in sorted(rows))


def _group_verdicts(block: Block) -> dict[str, list[int]]:
    groups = block.accepted, block.rejected, [update.node for update in block.refused]
    return dict(zip(_BLOCK_VERDICTS, map(sorted, groups), strict=True))


def _list_missing_trainers(block: Block) -> list[int]:
    return sorted(set(block.trainers).difference(record.node for record in block.updates))


def _divide_or_none(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
