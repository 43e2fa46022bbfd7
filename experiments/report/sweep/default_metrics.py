"""Selects the metrics that a sweep report shows initially, and groups the notes of its points."""

from collections import defaultdict

from swarm.experiments.report.formatting import format_count, get_attack_name
from swarm.experiments.report.io import Record

ALL_LEAKAGE_METRIC = "membership.*.leakage"
"""A pseudo-metric that plots the leakage of every attack in one figure."""

_HEADLINE_METRIC_TITLES = {
    "attack_success": "Attack success",
    "accuracy": "Accuracy",
    "round_seconds.mean": "Mean round time",
    "simulated_seconds": "Simulated time",
}
"""In order of preference."""
_TIMING_SECTIONS = ("network", "protocol", "faults")
_MAX_LISTED_POINTS = 4


def get_mean(row: Record, metric: str) -> float | None:
    """Return the mean of `metric` in a row of the sweep's `means`, or None if it was not measured."""
    mean: float | None = row["fields"].get(metric, {}).get("mean")
    return mean


def group_notes(sweep: Record) -> list[str]:
    """Return each distinct note of the points, prefixed with the settings that it applies to."""
    points_by_note = defaultdict(list)
    for point in sweep["points"]:
        for note in point.get("notes", []):
            points_by_note[note].append(point)
    run_count = sum(point["folder"] is not None for point in sweep["points"])
    return [
        f"{'Every run' if len(points) == run_count else _describe_points(points)}: {note}"
        for note, points in points_by_note.items()
    ]


def _describe_points(points: list[Record]) -> str:
    labels = [
        ", ".join(filter(None, [point["case"], *(f"{key}={value}" for key, value in point["swept"].items())]))
        for point in points[:_MAX_LISTED_POINTS]
    ]
    if omitted_count := len(points) - len(labels):
        labels.append(f"{omitted_count:,} more")
    return f"{format_count(len(points), 'run')} ({'; '.join(labels)})"


def get_headline_title(metric: str) -> str:
    """`metric` is a result of `select_default_metric`."""
    return _HEADLINE_METRIC_TITLES.get(metric) or f"Leakage to the attack “{get_attack_name(metric)}”"


def list_measured_metrics(sweep: Record) -> list[str]:
    metrics = dict.fromkeys(metric for row in sweep["means"] for metric in row["fields"])
    return [metric for metric in metrics if metric != "format" and _get_distinct_means(sweep, metric)]


def list_leakage_metrics(sweep: Record) -> list[str]:
    return [
        metric
        for metric in list_measured_metrics(sweep)
        if get_attack_name(metric) and metric.endswith(".leakage")
    ]


def select_default_metric(sweep: Record) -> str | None:
    """Return the first candidate metric that varies across the sweep or, if none does, that is measured."""
    candidates = sorted(
        list_leakage_metrics(sweep), key=lambda metric: -max(_get_distinct_means(sweep, metric))
    )
    if _sweeps_only_sections(sweep, *_TIMING_SECTIONS):
        candidates.append("round_seconds.mean")
    return next(iter(_sort_varying_first(sweep, [*candidates, *_HEADLINE_METRIC_TITLES])), None)


def select_scatter_metrics(sweep: Record) -> tuple[str, str] | None:
    """Return the x and y metrics, or None if the sweep measured fewer than two metrics or two settings."""
    measured_metrics, leakage_metrics = list_measured_metrics(sweep), list_leakage_metrics(sweep)
    if len(measured_metrics) < 2 or sum(bool(row["fields"]) for row in sweep["means"]) < 2:
        return None
    if leakage_metrics:
        leakage_metric = ALL_LEAKAGE_METRIC if len(leakage_metrics) > 1 else leakage_metrics[0]
        # Protocol keys change which nodes receive an update, and the traffic, but barely affect accuracy.
        if _sweeps_only_sections(sweep, "protocol"):
            return "bytes_sent", leakage_metric
        return leakage_metric, "accuracy"
    preferred_metrics = ["accuracy", "attack_success", "round_seconds.mean", "bytes_sent"]
    y_metric, x_metric, *_ = _sort_varying_first(sweep, [*preferred_metrics, *measured_metrics])
    return x_metric, y_metric


def _get_distinct_means(sweep: Record, metric: str) -> set[float]:
    return {mean for row in sweep["means"] if (mean := get_mean(row, metric)) is not None}


def _sort_varying_first(sweep: Record, metrics: list[str]) -> list[str]:
    """Return the measured `metrics` without duplicates, with those whose mean is constant last."""
    distinct_counts = {metric: len(_get_distinct_means(sweep, metric)) for metric in metrics}
    return sorted(
        filter(distinct_counts.get, distinct_counts), key=lambda metric: distinct_counts[metric] == 1
    )


def _sweeps_only_sections(sweep: Record, *sections: str) -> bool:
    """Return whether a key other than `seed` is swept, and all such keys are in the scenario `sections`."""
    swept_keys = [key for key in sweep["keys"] if key != "seed"]
    return bool(swept_keys) and all(key.split(".")[0] in sections for key in swept_keys)
