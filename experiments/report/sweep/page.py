"""Assembles the report of a sweep. `assets/sweep/types.d.ts` declares the data that it embeds."""

from collections import Counter
from pathlib import Path
from urllib.parse import quote

from swarm.experiments.report.formatting import (
    abbreviate_labels,
    format_count,
    format_metric,
    format_swept_value,
    get_unit,
)
from swarm.experiments.report.io import Record, read_versioned_json
from swarm.experiments.report.render import render_page
from swarm.experiments.report.sweep.default_metrics import (
    ALL_LEAKAGE_METRIC,
    get_headline_title,
    get_mean,
    group_notes,
    list_leakage_metrics,
    list_measured_metrics,
    select_default_metric,
    select_scatter_metrics,
)
from swarm.results import filenames

_SWEEP_FORMAT = 1
_STATUS_PHRASES = {"stalled": "stalled", "skipped": "skipped", "error": "ended in an error"}

type _Abbreviations = dict[str, dict[str, str]]
"""For each swept key, the abbreviation of each of its string values."""


def render_sweep_page(sweep_directory: Path) -> str:
    sweep = read_versioned_json(sweep_directory / filenames.SWEEP, _SWEEP_FORMAT)
    default_metric = select_default_metric(sweep)
    points: list[Record] = [
        {name: point[name] for name in ("case", "swept", "status", "reason", "summary")}
        | {"directory": point["folder"], "report_url": _get_report_url(point["folder"])}
        for point in sweep["points"]
    ]
    abbreviations = {key: abbreviate_labels(point["swept"][key] for point in points) for key in sweep["keys"]}
    summary_metrics = {metric for point in points for metric in point["summary"]}
    measured_metrics = list_measured_metrics(sweep)
    units = {
        metric: get_unit(metric)
        for metric in sorted({*summary_metrics, *measured_metrics, ALL_LEAKAGE_METRIC})
    }
    data = {
        "keys": sweep["keys"],
        "cases": sweep["cases"],
        "points": points,
        "means": [
            {"case": row["case"], "swept": row["swept"], "estimates": _get_estimates(row)}
            for row in sweep["means"]
        ],
        "abbreviations": {key: list(mapping.items()) for key, mapping in abbreviations.items()},
        "metrics": measured_metrics,
        "units": units,
        "default_metric": default_metric,
        "scatter_metrics": select_scatter_metrics(sweep),
        "leakage_metrics": list_leakage_metrics(sweep),
        "all_leakage_metric": ALL_LEAKAGE_METRIC,
    }
    sentences = [_describe_range(sweep["means"], default_metric, abbreviations)] if default_metric else []
    return render_page(
        "sweep",
        data,
        title=sweep["name"],
        description=sweep["description"],
        headline=" ".join([*sentences, _describe_statuses(sweep)]),
        notes=group_notes(sweep),
        failures=sweep["failures"],
    )


def _get_report_url(directory_name: str | None) -> str | None:
    """Quote `directory_name` as one path segment, so that the URL is always relative to the page."""
    return None if directory_name is None else f"./{quote(directory_name, safe='')}/{filenames.REPORT}"


def _get_estimates(row: Record) -> Record:
    """Return the estimates of the metrics that have a mean in `row`."""
    return {
        metric: estimate for metric, estimate in row["fields"].items() if get_mean(row, metric) is not None
    }


def _describe_range(means: list[Record], metric: str, abbreviations: _Abbreviations) -> str:
    rows = [row for row in means if get_mean(row, metric) is not None]
    min_row, max_row = (select(rows, key=lambda row: row["fields"][metric]["mean"]) for select in (min, max))
    min_estimate, max_estimate = min_row["fields"][metric], max_row["fields"][metric]
    title = get_headline_title(metric)
    if len(rows) == 1:
        return f"{title} is {_describe_mean(min_row, metric, rows, abbreviations)}."
    if min_estimate["mean"] == max_estimate["mean"]:
        mean_text = format_metric(metric, min_estimate["mean"])
        return f"{title} is {mean_text} in all {len(rows):,} settings that measured it."
    min_text, max_text = (_describe_mean(row, metric, rows, abbreviations) for row in (min_row, max_row))
    text = f"{title} ranges from {min_text} to {max_text}"
    has_intervals = None not in (min_estimate["high"], max_estimate["low"])
    if has_intervals and min_estimate["high"] >= max_estimate["low"]:
        return f"{text}; their 95% intervals overlap."
    return f"{text}."


def _describe_mean(row: Record, metric: str, all_rows: list[Record], abbreviations: _Abbreviations) -> str:
    estimate = row["fields"][metric]
    settings = [] if row["case"] is None else [f"case {row['case']}"]
    settings += [
        f"{key} = {abbreviations[key].get(value, format_swept_value(value))}"
        for key, value in row["swept"].items()
    ]
    details = [
        ", ".join(settings),
        f"mean of {estimate['count']:,} seeds" if estimate["count"] > 1 else "one run",
    ]
    if metric == "attack_success" and (baseline := get_mean(row, "attack_free_success")) is not None:
        details.append(f"{format_metric(metric, baseline)} without the attack")
    if tie_count := sum(get_mean(other_row, metric) == estimate["mean"] for other_row in all_rows) - 1:
        details.append(f"tied with {format_count(tie_count, 'other setting')}")
    return f"{format_metric(metric, estimate['mean'])} ({'; '.join(filter(None, details))})"


def _describe_statuses(sweep: Record) -> str:
    status_counts = Counter(point["status"] for point in sweep["points"])
    parts = [f"{status_counts['finished']:,} of {format_count(len(sweep['points']), 'point')} finished"]
    parts += [
        f"{status_counts[status]:,} {phrase}"
        for status, phrase in _STATUS_PHRASES.items()
        if status_counts[status]
    ]
    failures = f"; {format_count(len(sweep['failures']), 'expectation')} failed" if sweep["failures"] else ""
    return f"{', '.join(parts)}{failures}."
