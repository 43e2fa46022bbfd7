"""Accumulates round reports into a run's summary. `swarm.scenario.metric_specs` specifies each field."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from swarm.learning.backends.base import Metrics
from swarm.ledger.records import Block, Genesis
from swarm.protocols.committee.monitoring.reports import CommitReport
from swarm.results import filenames
from swarm.results.activity import ActivityTracker
from swarm.results.notes import compose_notes
from swarm.results.rows import to_seconds
from swarm.scenario import Scenario
from swarm.scenario.metric_specs import MEMBERSHIP_METRICS, SUMMARY_METRICS
from swarm.simulation.events import RunOutcome

_PEAK_FIELDS = ("attack_success", "attack_free_success")


class SummaryAccumulator:
    def __init__(self, scenario: Scenario, genesis: Genesis) -> None:
        self.counts_by_node: defaultdict[int, Counter[str]] = defaultdict(Counter)
        """For each node ID, the counts of nodes.csv, by column name."""
        self._scenario, self._activity = scenario, ActivityTracker(scenario)
        trigger_rounds = (attack.first_round for attack in scenario.attacks if attack.has_trigger)
        self._first_peak_round = min(trigger_rounds, default=1)
        start_rounds = (defense.config.from_round for defense in scenario.defenses)
        self._first_fully_defended_round = max(start_rounds, default=1)
        self._head: Block | Genesis = genesis
        self._counts: Counter[str] = Counter()
        self._round_seconds: list[float | None] = []
        self._defense_seconds: list[float | None] = []
        self._peaks: dict[str, float] = {}

    def on_round(self, report: CommitReport, metrics: Metrics) -> None:
        block, counts = report.entry.block, self._counts
        self._head = block
        self._round_seconds.append(to_seconds(report.committed_us - report.started_us))
        if block.round >= self._first_fully_defended_round and block.skipped is None:
            self._defense_seconds.append(report.defense_seconds)
        for field in _PEAK_FIELDS if block.round >= self._first_peak_round else ():
            if (success_rate := getattr(metrics, field)) is not None:
                self._peaks[field] = max(self._peaks.get(field, 0.0), success_rate)
        self._activity.record_round(report)
        counts["failed_attempts"] += report.entry.certificate.attempt
        counts["skipped_rounds"] += block.skipped is not None
        counts["tampered_rounds"] += report.tampered
        counts["equivocations"] += len(block.evidence)
        has_verdicts = any(step["rejected"] is not None for step in report.defenses)
        counts["filtered_rounds"] += bool(block.rejected) or any(
            step["acted"] and step["rejected"] is not None for step in report.defenses
        )
        for update in report.updates:
            self.counts_by_node[update.node].update(("called", update.status))
            counts[update.status] += 1
            counts[f"poisoned_{update.status}"] += update.poisoned
            counts[f"honest_{update.status}"] += has_verdicts and not update.poisoned
        for node_id in report.committee:
            self.counts_by_node[node_id]["validated"] += 1
        self.counts_by_node[block.aggregator]["aggregated"] += 1
        self.counts_by_node[report.waited_for]["waited_for"] += 1

    def build_summary(self, outcome: RunOutcome, wall_seconds: float) -> dict[str, Any]:
        """Return the content of summary.json."""
        counts = self._counts
        return {
            "format": filenames.FORMAT,
            "status": "stalled" if outcome.stall_reason else "finished",
            "stall_reason": outcome.stall_reason,
            "rounds_committed": len(self._round_seconds),
            **{field: value for field, value in vars(outcome.metrics).items() if field in SUMMARY_METRICS},
            **{f"peak_{field}": self._peaks.get(field) for field in _PEAK_FIELDS},
            "defense_active_rounds": self._activity.defended_round_count if self._scenario.defenses else None,
            "defense_steps": [
                {"kind": step.defense.plugin.name, "active_rounds": step.active_rounds}
                for step in self._activity.steps
            ],
            **self._compute_detection_rates(),
            "epsilon": _compute_max_honest_epsilon(outcome),
            "simulated_seconds": to_seconds(outcome.ended_us),
            "round_seconds": self._compute_round_time_statistics(),
            "wall_seconds": round(wall_seconds, 3),
            "defense_wall_seconds": self._compute_median_defense_seconds(),
            "messages_sent": outcome.messages,
            "bytes_sent": sum(node.sent_bytes for node in outcome.nodes),
            "failed_attempts": counts["failed_attempts"] + outcome.unfinished_attempts,
            **{f"{status}_updates": counts[status] for status in ("late", "absent", "censored", "refused")},
            **{field: counts[field] for field in ("skipped_rounds", "tampered_rounds", "equivocations")},
            "faults_applied": outcome.faults_applied,
            "forks": outcome.forks,
            "contested_rounds": outcome.contested_rounds,
            "nodes_in_sync": sum(node.up and node.in_sync and not node.attacker for node in outcome.nodes),
            "ledger_head": self._head.hash,
            "model_hash": self._head.model if self._scenario.data else None,
            "membership": {
                result.name: {field: result.metrics.get(field) for field in MEMBERSHIP_METRICS}
                for result in outcome.inference_results
            }
            or None,
            "notes": compose_notes(self._scenario, self._activity, outcome),
        }

    def _compute_detection_rates(self) -> dict[str, float | None]:
        counts, has_filtered = self._counts, self._counts["filtered_rounds"] > 0
        true_positives, false_positives = counts["poisoned_rejected"], counts["honest_rejected"]
        poisoned_count = true_positives + counts["poisoned_accepted"]
        honest_count = false_positives + counts["honest_accepted"]
        return {
            "detection_precision": true_positives / counts["rejected"] if counts["rejected"] else None,
            "detection_recall": true_positives / poisoned_count if poisoned_count and has_filtered else None,
            "detection_false_positive_rate": (
                false_positives / honest_count if honest_count and has_filtered else None
            ),
        }

    def _compute_round_time_statistics(self) -> dict[str, float | None]:
        labels, durations = ("mean", "p50", "p90", "p99", "max"), np.array(self._round_seconds)
        if not len(durations):
            return dict.fromkeys(labels)
        values = [durations.mean(), *np.percentile(durations, [50, 90, 99, 100])]
        return {label: round(float(value), 6) for label, value in zip(labels, values, strict=True)}

    def _compute_median_defense_seconds(self) -> float | None:
        """Return None unless every round was timed. A round that used the cache is not."""
        durations = [seconds for seconds in self._defense_seconds if seconds is not None]
        is_complete = durations and len(durations) == len(self._defense_seconds)
        return round(float(np.median(durations)), 6) if is_complete else None


def _compute_max_honest_epsilon(outcome: RunOutcome) -> float | None:
    """Return None if the privacy loss of any honest member is unbounded."""
    epsilons = [node.epsilon for node in outcome.nodes if node.samples is not None and not node.attacker]
    return max(filter(None, epsilons), default=0.0) if epsilons and None not in epsilons else None
