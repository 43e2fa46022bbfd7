"""The tables of a sweep: one row per point, and means over seeds with 95% confidence intervals."""

import io
import json
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from scipy.special import stdtrit

from swarm.experiments.sweeps.expectations import ExpectationChecker
from swarm.experiments.sweeps.plan import SweepPlan, SweepTask
from swarm.ledger.encoding import compute_digest
from swarm.results import filenames
from swarm.results.csv_io import TableWriter
from swarm.results.result import Result
from swarm.scenario.grid import SweepPoint
from swarm.scenario.metric_specs import SUMMARY_METRICS
from swarm.scenario.overrides import flatten_keys

Row = dict[str, Any]

_TEXT_FIELDS = frozenset(name for name, spec in SUMMARY_METRICS.items() if spec.is_text)


def build_sweep_tables(
    plan: SweepPlan, results: Mapping[SweepPoint, Result], errors: Mapping[SweepTask, str]
) -> dict[str, str]:
    """Return the text of results.csv, means.csv and sweep.json, by filename."""
    checker = ExpectationChecker(plan.file.points)
    point_records = {
        task.point: _build_point_record(task, results.get(task.point), errors.get(task))
        for task in plan.tasks
    }
    means_records = [_build_means_record(points, point_records) for points in checker.seed_groups.values()]
    swept_keys = list(plan.tasks[0].point.labels)
    cases = list(dict.fromkeys(point.case for point in point_records if point.case))
    error_lines = [
        f"{task.point.label or task.name}: {errors[task]}" for task in plan.tasks if task in errors
    ]
    sweep_record = {
        "format": filenames.FORMAT,
        "name": plan.file.name,
        "description": plan.file.raw_config.get("description", ""),
        "keys": swept_keys,
        "cases": cases,
        "points": list(point_records.values()),
        "means": means_records,
        "errors": error_lines,
        "failures": [*error_lines, *_find_failures(plan, checker, results)],
    }
    label_columns = ["case"] * bool(cases) + swept_keys
    summaries = (record["summary"] for record in point_records.values())
    fields = [field for field in _list_fields(summaries) if field not in ("status", "stall_reason")]
    averaged_fields = [field for field in fields if any(field in means["fields"] for means in means_records)]
    results_columns = ["folder", *label_columns, "status", "reason", *fields]
    means_columns = [
        *(column for column in label_columns if column != "seed"),
        "runs",
        *(f"{field}_{suffix}" for field in averaged_fields for suffix in ("mean", "low", "high", "count")),
    ]
    return {
        filenames.RESULTS: _format_csv(results_columns, map(flatten_point, point_records.values())),
        filenames.MEANS: _format_csv(means_columns, map(flatten_means, means_records)),
        filenames.SWEEP: json.dumps(sweep_record, indent=1) + "\n",
    }


def flatten_point(point: Row) -> Row:
    """Return the row of results.csv for one of the record's `points`."""
    row: Row = point["summary"] | point | point["swept"]
    return row


def flatten_means(means: Row) -> Row:
    """Return the row of means.csv for one of the record's `means`."""
    estimates = {
        f"{field}_{suffix}": value
        for field, estimate in means["fields"].items()
        for suffix, value in estimate.items()
    }
    row: Row = means | means["swept"] | estimates
    return row


def compute_scenario_digest(label: str, scenario_text: str) -> str:
    """Return the digest that binds a point's case and swept values to its scenario.toml."""
    return compute_digest([label, scenario_text])


def estimate_mean(values: Sequence[float]) -> Row:
    """Return the mean and, for two or more `values`, its 95% confidence interval by Student's t."""
    mean, value_count = statistics.fmean(values), len(values)
    if value_count < 2:
        return {"mean": mean, "low": None, "high": None, "count": value_count}
    margin = float(stdtrit(value_count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(value_count)
    return {"mean": mean, "low": mean - margin, "high": mean + margin, "count": value_count}


def _list_fields(summaries: Iterable[Row]) -> list[str]:
    """Return the standard summary fields, then the membership fields of the flattened `summaries`."""
    membership_fields = (
        field for summary in summaries for field in summary if field.startswith("membership.")
    )
    return [*SUMMARY_METRICS, *dict.fromkeys(membership_fields)]


def _build_point_record(task: SweepTask, result: Result | None, error: str | None) -> Row:
    summary = dict(flatten_keys(result.summary)) if result else {}
    return {
        "folder": task.name if result else None,
        "case": task.point.case,
        "swept": task.point.labels,
        "status": summary.get("status", "skipped" if task.skip_reason else "error"),
        "reason": task.skip_reason or error or summary.get("stall_reason"),
        "scenario_digest": compute_scenario_digest(task.point.label, task.scenario_text),
        "notes": result.summary.get("notes", []) if result else [],
        "summary": {field: summary[field] for field in _list_fields([summary]) if field in summary},
    }


def _build_means_record(seed_group: Sequence[SweepPoint], point_records: Mapping[SweepPoint, Row]) -> Row:
    """The metrics of a stalled run cover fewer rounds, so only finished runs are averaged."""
    records = [point_records[point] for point in seed_group]
    summaries = [record["summary"] for record in records if record["status"] == "finished"]
    values_by_field = {
        field: [summary[field] for summary in summaries if summary.get(field) is not None]
        for field in _list_fields(summaries)
        if field not in _TEXT_FIELDS and not field.endswith(("_low", "_high"))
    }
    return {
        "case": seed_group[0].case,
        "swept": {key: label for key, label in seed_group[0].labels.items() if key != "seed"},
        "runs": len(summaries),
        "fields": {field: estimate_mean(values) for field, values in values_by_field.items() if values},
    }


def _find_failures(
    plan: SweepPlan, checker: ExpectationChecker, results: Mapping[SweepPoint, Result]
) -> Iterator[str]:
    for task in plan.tasks:
        for expectation in task.expectations:
            point, is_mean = task.point, expectation.is_mean
            is_checkable = checker.is_checked_at(expectation, point) and (is_mean or point in results)
            if is_checkable and (failure := checker.find_failure(expectation, point, results.get)):
                yield ": ".join(filter(None, (point.format_label(include_seed=not is_mean), failure)))


def _format_csv(columns: Sequence[str], rows: Iterable[Row]) -> str:
    buffer = io.StringIO()
    writer = TableWriter(buffer, columns)
    for row in rows:
        writer.write_row(row)
    return buffer.getvalue()
