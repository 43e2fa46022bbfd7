"""The header of a run report: the headline sentences, the key metrics and the incident counts."""

from collections import Counter
from collections.abc import Sequence

from swarm.experiments.report.formatting import (
    format_count,
    format_metric,
    format_percent,
    format_percentage_points,
    format_seconds,
    is_accuracy_skewed,
)
from swarm.experiments.report.io import Record
from swarm.experiments.report.run.membership import find_strongest_attack
from swarm.scenario.metric_specs import SUMMARY_METRICS

_KEY_METRICS = (
    "accuracy",
    "balanced_accuracy",
    "auc",
    "attack_success",
    "attack_free_success",
    "peak_attack_success",
    "peak_attack_free_success",
    "detection_false_positive_rate",
    "divergence",
    "epsilon",
    "simulated_seconds",
    "round_seconds.p50",
    "bytes_sent",
    "defense_wall_seconds",
)
_INCIDENT_NOUNS = {
    "forks": "fork",
    "contested_rounds": "contested round",
    "tampered_rounds": "tampered round",
    "skipped_rounds": "skipped round",
    "equivocations": "proven equivocation",
    "faults_applied": "fault",
    "failed_attempts": "failed attempt",
    "late_updates": "late update",
    "absent_updates": "absent update",
    "censored_updates": "censored update",
    "refused_updates": "refused update",
}


def format_headline(
    summary: Record,
    planned_round_count: int,
    updates_by_round: list[Record],
    membership_attacks: Sequence[Record] = (),
) -> str:
    """Return the run's outcome in up to three sentences. `summary` is flat, with dotted keys."""
    sentences = (
        _describe_outcome(summary, planned_round_count),
        _describe_verdicts(summary, updates_by_round),
        _describe_leakage(membership_attacks),
    )
    return " ".join(filter(None, sentences))


def format_key_metrics(summary: Record) -> list[tuple[str, str]]:
    """Return the label and the formatted value of each key metric that is not null."""
    return [
        (SUMMARY_METRICS[metric].label, format_metric(metric, summary[metric]))
        for metric in _KEY_METRICS
        if summary.get(metric) is not None
    ]


def format_incident_counts(summary: Record) -> list[str]:
    return [
        format_count(summary[metric], noun) for metric, noun in _INCIDENT_NOUNS.items() if summary.get(metric)
    ]


def _describe_outcome(summary: Record, planned_round_count: int) -> str:
    committed_count, duration = summary["rounds_committed"], format_seconds(summary["simulated_seconds"])
    if summary["status"] == "finished":
        text = f"The swarm finished {format_count(committed_count, 'round')} in {duration} of simulated time"
    else:
        progress = f"{committed_count:,} of {format_count(planned_round_count, 'round')}"
        text = f"The swarm stalled with {progress} committed, and gave up at {duration} of simulated time"
    if committed_count and summary["accuracy"] is not None:
        text += f", ending at {format_percent(summary['accuracy'])} accuracy"
        if is_accuracy_skewed(summary["accuracy"], summary["balanced_accuracy"]):
            text += f" ({format_percent(summary['balanced_accuracy'])} balanced over the classes)"
        if summary["attack_success"] is not None:
            text += f" and {format_percent(summary['attack_success'])} attack success"
        if summary.get("attack_free_success") is not None:
            text += f" ({format_percent(summary['attack_free_success'])} without the attack)"
    return f"{text}."


def _describe_verdicts(summary: Record, updates_by_round: list[Record]) -> str:
    counts: Counter[tuple[bool, str]] = Counter()
    for updates in updates_by_round:
        counts.update(zip(updates["poisoned"], updates["verdict"], strict=True))
    true_positives, false_negatives = counts[True, "rejected"], counts[True, "accepted"]
    false_positives, true_negatives = counts[False, "rejected"], counts[False, "accepted"]
    positives, negatives = true_positives + false_negatives, false_positives + true_negatives
    clauses = []
    # A rule such as the median rejects no individual update, so "rejected 0" would imply that it failed.
    if false_negatives and summary["detection_recall"] is None:
        clauses.append(f"{format_count(false_negatives, 'poisoned update')} reached aggregation unfiltered")
    elif positives or false_positives:
        honest_text = f"{false_positives:,} of {format_count(negatives, 'honest update')}"
        poisoned_text = f"{true_positives:,} of {format_count(positives, 'poisoned update')} and "
        clauses.append(f"The defense rejected {poisoned_text if positives else ''}{honest_text}")
    clauses += [
        f"{format_count(count, 'poisoned update')} {'was' if count == 1 else 'were'} {verdict}"
        for (is_poisoned, verdict), count in counts.items()
        if is_poisoned and verdict not in ("accepted", "rejected")
    ]
    return "; ".join(clauses) + "." if clauses else ""


def _describe_leakage(attacks: Sequence[Record]) -> str:
    if not (attack := find_strongest_attack(attacks)):
        return "Leakage could not be measured." if attacks else ""
    metrics = attack["metrics"]
    subject = f"The membership attack “{attack['name']}”"
    if len(attacks) > 1:
        subject = f"The strongest of {len(attacks):,} membership attacks, “{attack['name']}”,"
    grant = "was granted reference samples and " if attack["grant"] else ""
    accuracy, control_accuracy = (
        format_percent(metrics["accuracy"]),
        format_percent(metrics["control_accuracy"]),
    )
    conclusion = "a leakage of" if metrics["leakage_low"] > 0 else "no clear leakage, at"
    interval = f"95%: {100 * metrics['leakage_low']:+.1f} to {100 * metrics['leakage_high']:+.1f}"
    return (
        f"{subject} {grant}scored {accuracy} against {control_accuracy} for its control: "
        f"{conclusion} {format_percentage_points(metrics['leakage'])} ({interval})."
    )
