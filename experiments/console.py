"""Terminal output. Most lines can contain user text, so each goes through `print_line`, which escapes it."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from swarm.config.terminal import escape_control_characters, print_line
from swarm.config.units import SECOND_US
from swarm.experiments.report.formatting import describe_defense_steps, is_accuracy_skewed
from swarm.experiments.report.sweep.default_metrics import get_mean, group_notes
from swarm.experiments.sweeps.output_directory import SweepDirectory
from swarm.experiments.sweeps.plan import SweepPlan
from swarm.experiments.sweeps.result import SweepResult
from swarm.learning.backends.base import Metrics
from swarm.ledger import Ledger
from swarm.results import filenames
from swarm.results.notes import describe_ignored_keys, get_setup_notes, predict_notes
from swarm.results.result import Result
from swarm.results.writer import ProgressCallback
from swarm.scenario import Scenario
from swarm.scenario.grid import SweepPoint
from swarm.simulation import SimulationSetup

_ATTACK_FIELDS = ("attack_success", "attack_free_success", "peak_attack_success", "peak_attack_free_success")
_FIELDS_PRINTED_UNLESS_NULL = (
    "status", "rounds_committed", "accuracy", "balanced_accuracy", *_ATTACK_FIELDS, "detection_precision",
    "detection_recall", "divergence", "epsilon", "simulated_seconds", "wall_seconds", "bytes_sent",
    "failed_attempts", "late_updates", "forks", "nodes_in_sync",
)  # fmt: skip
_FIELDS_PRINTED_UNLESS_ZERO = (
    "absent_updates", "censored_updates", "refused_updates", "skipped_rounds", "tampered_rounds",
    "equivocations", "contested_rounds",
)  # fmt: skip
_MEMBERSHIP_LABELS = {"accuracy": "accuracy", "chance": "chance", "control_accuracy": "control", "auc": "AUC"}
_MAX_TABLE_ROWS = 40
_MAX_NOTES = 5
_MAX_LISTED_POISONED_UPDATES = 5


def create_progress_bar(label: str, auto_refresh: bool = True) -> progress.Progress:
    """Return a progress bar on stderr. It is disabled unless stderr is a terminal."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    return progress.Progress(
        label, progress.MofNCompleteColumn(), progress.BarColumn(), "{task.description}",
        progress.TimeRemainingColumn(), "left",
        console=console, transient=True, auto_refresh=auto_refresh, disable=not console.is_terminal,
    )  # fmt: skip


@contextmanager
def track_round_progress(round_count: int) -> Iterator[ProgressCallback]:
    def on_progress(round_number: int, metrics: Metrics) -> None:
        description = "" if metrics.accuracy is None else f"accuracy {metrics.accuracy:.3f}"
        progress_bar.update(task_id, completed=round_number, description=description, refresh=True)

    # Automatic refresh starts a thread, after which workers cannot be forked.
    with create_progress_bar("round", auto_refresh=False) as progress_bar:
        task_id = progress_bar.add_task("", total=round_count)
        yield on_progress


@contextmanager
def track_point_progress(plan: SweepPlan, directory: SweepDirectory) -> Iterator[Callable[[], None]]:
    """Print the notes of `plan`, and yield the function to call after each finished point."""
    overrides = [f"--set {key} overrides its value in the cases" for key in plan.file.case_overriding_keys]
    notes = [*describe_ignored_keys(plan.ignored_keys), *overrides, *list(plan.notes)[:_MAX_NOTES]]
    _print_notes(notes, stderr=True)
    runnable_tasks = [task for task in plan.tasks if not task.skip_reason]
    if finished_count := sum(map(directory.has_current_results, runnable_tasks)):
        status = f"{finished_count} of {len(runnable_tasks)} points are done"
        print_line(f"Resuming in {_shorten_path(directory.path)}: {status}.", stderr=True)
    with create_progress_bar("point") as progress_bar:
        task_id = progress_bar.add_task("", total=len(runnable_tasks), completed=finished_count)
        yield lambda: progress_bar.advance(task_id)


def format_value(value: Any) -> str:
    """Format a number with at most four decimals, and any other value with `str`."""
    return f"{value:,.4f}".rstrip("0").rstrip(".") if isinstance(value, int | float) else str(value)


def print_key_values(pairs: Iterable[tuple[str, object]]) -> None:
    for key, value in pairs:
        print_line(f"  {key:<24} {value}")


def print_setup_notes(setup: SimulationSetup) -> None:
    notes = [*get_setup_notes(setup.scenario), *setup.protocol.describe_risks(only_notable=True)]
    _print_notes(notes, stderr=True)


def print_run_result(result: Result, scenario: Scenario, ledger: Ledger) -> None:
    summary = result.summary
    fields = [field for field in _FIELDS_PRINTED_UNLESS_NULL if summary[field] is not None]
    fields += filter(summary.get, _FIELDS_PRINTED_UNLESS_ZERO)
    print_key_values((field, format_value(summary[field])) for field in fields)
    _print_membership_metrics(summary["membership"] or {})
    for sentence in describe_defense_steps(summary):
        print_line(sentence)
    if summary["stall_reason"]:
        print_line(summary["stall_reason"])
    _print_poisoned_updates(scenario, ledger)
    already_printed = get_setup_notes(scenario)
    _print_notes(note for note in summary["notes"] if note not in already_printed)
    print_line(f"Ledger verified: {len(ledger)} blocks, head {ledger.head.hash[:16]}.")
    _print_output_directory(result.folder)


def print_expectations(result: Result) -> bool:
    """Print the outcome of the run's expectations, and return whether they all hold."""
    failures, expectations = result.failures, result.expectations
    if unchecked_keys := [expectation.key for expectation in expectations if expectation.spans_runs]:
        print_line(f"Not checked, as that requires `swarm sweep`: {', '.join(unchecked_keys)}")
    for failure in failures:
        print_line(f"FAILED: {failure}")
    explicit_count = sum(not (item.is_implicit or item.spans_runs) for item in expectations)
    if explicit_count and not failures:
        print_line(f"Expectations met: {explicit_count} of {explicit_count}.")
    return not failures


def print_sweep_result(result: SweepResult, expect: bool) -> bool:
    """Print the means, and return whether every point ran and, with `expect`, met its expectations."""
    points = result.record["points"]
    _print_means_table(result.record)
    status_counts = Counter(point["status"] for point in points)
    print_line(f"Points: {', '.join(f'{count} {status}' for status, count in status_counts.items())}.")
    for reason in dict.fromkeys(point["reason"] for point in points if point["status"] == "skipped"):
        print_line(f"Skipped: {reason}")
    notes = group_notes(result.record)
    _print_notes(notes[:_MAX_NOTES])
    if len(notes) > _MAX_NOTES:
        print_line(f"... and {len(notes) - _MAX_NOTES} more notes in the report")
    _print_output_directory(result.folder)
    failures = result.failures if expect else result.errors
    for failure in failures:
        print_line(f"FAILED: {failure}")
    return not failures


def print_derived_settings(setup: SimulationSetup, point: SweepPoint) -> None:
    """Print the output of `swarm check` for one point."""
    scenario, protocol, genesis = setup.scenario, setup.protocol, setup.protocol.genesis
    round_number = min(2, scenario.rounds)
    timeouts, training_times_us = protocol.get_plan(round_number).timeouts, setup.training_us.values()
    training_time_range = " to ".join(map(_format_seconds, (min(training_times_us), max(training_times_us))))
    risks, data_lines = protocol.describe_risks(), setup.backend.describe_data()
    if timeouts.forward_us is not None:
        censorship_check = "on"
    elif protocol.recomputes:
        censorship_check = "off: grace is too short"
    else:
        censorship_check = "off: validators see no updates"
    if point.label:
        print_line(point.label)
    print_key_values([
        ("nodes", f"{scenario.topology.node_count}, of which {len(genesis.members)} train"),
        ("trainers_per_round", scenario.training.trainers_per_round),
        ("validators", f"{genesis.validators}, with a quorum of {protocol.quorum}"),
        ("min_updates", genesis.min_updates),
        ("model size", f"{setup.backend.initial_checkpoint.size_bytes:,} bytes"),
        ("training time", training_time_range),
        ("grace", f"{_format_seconds(timeouts.grace_us)} in round {round_number}"),
        ("attempt_timeout", f"{_format_seconds(timeouts.attempt_us)} in round {round_number}"),
        ("censorship check", censorship_check),
        *((defense.key, f"{defense.plugin.name} can act from round {defense.step.first_active_round}")
          for defense in scenario.defenses if defense.step.first_active_round > 1),
        *(("ignored key", key) for key in scenario.ignored_keys),
        *(("risk", risk) for risk in risks or ["no committee can be a third faulty"]),
        *(("note", note) for note in predict_notes(scenario)),
    ])  # fmt: skip
    for line in data_lines:
        print_line(f"  {line}")


def _print_notes(notes: Iterable[str], stderr: bool = False) -> None:
    for note in notes:
        print_line(f"note: {note}", stderr)


def _print_output_directory(directory: Path) -> None:
    report_path = directory / filenames.REPORT
    hint = f"; open {_shorten_path(report_path)}" if report_path.exists() else ""
    print_line(f"Results are in {_shorten_path(directory)}{hint}")


def _print_poisoned_updates(scenario: Scenario, ledger: Ledger) -> None:
    poisoned_updates = [
        (block, record.node)
        for block in ledger
        for record in block.updates
        if scenario.get_poisoning_attack(record.node, block.round)
    ]
    if len(poisoned_updates) > _MAX_LISTED_POISONED_UPDATES:
        return
    for block, node_id in poisoned_updates:
        status = (
            "rejected" if node_id in block.rejected else "accepted" if node_id in block.accepted else None
        )
        sender = f"Round {block.round}: node {scenario.topology.names[node_id]}"
        print_line(f"{sender} sent a poisoned update, which was {status or 'not used'}.")


def _print_membership_metrics(metrics_by_attack: dict[str, dict[str, float | None]]) -> None:
    for name, metrics in metrics_by_attack.items():
        if metrics["accuracy"] is None:
            text = "not measured: a model's answers were not finite"
        else:
            text = ", ".join(
                f"{label} {format_value(metrics[key])}" for key, label in _MEMBERSHIP_LABELS.items()
            )
        print_key_values([(f"membership.{name}", text)])
    if metrics_by_attack:
        print_line("Only the gap between a membership attack's accuracy and its control is leakage.")


def _print_means_table(record: dict[str, Any]) -> None:
    groups = record["means"]
    measured_fields = dict.fromkeys(field for group in groups for field in group["fields"])
    is_skewed = any(
        is_accuracy_skewed(get_mean(group, "accuracy"), get_mean(group, "balanced_accuracy"))
        for group in groups
    )
    candidate_fields = (
        "accuracy", *["balanced_accuracy"] * is_skewed, *_ATTACK_FIELDS, "divergence", "epsilon",
        *(field for field in measured_fields if field.endswith(".leakage")),
        "simulated_seconds", "late_updates",
    )  # fmt: skip
    fields = [field for field in candidate_fields if field in measured_fields]
    keys = ["case"] * bool(record["cases"]) + list(groups[0]["swept"])
    headers = [*keys, "runs", *(field.removeprefix("membership.") for field in fields)]
    table = Table(*(Column(_to_cell(header), overflow="fold") for header in headers), box=None)
    for group in groups[:_MAX_TABLE_ROWS]:
        labels = {"case": group["case"]} | group["swept"]
        estimates = [_format_estimate(group["fields"].get(field)) for field in fields]
        table.add_row(*map(_to_cell, [*(str(labels[key]) for key in keys), str(group["runs"]), *estimates]))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)
    if len(groups) > _MAX_TABLE_ROWS:
        print_line(f"... and {len(groups) - _MAX_TABLE_ROWS} more rows in means.csv")


def _to_cell(text: str) -> Text:
    return Text(escape_control_characters(text))


def _format_estimate(estimate: dict[str, Any] | None) -> str:
    if estimate is None:
        return ""
    margin = "" if estimate["high"] is None else f" +/- {format_value(estimate['high'] - estimate['mean'])}"
    return format_value(estimate["mean"]) + margin


def _format_seconds(time_us: int) -> str:
    return f"{format_value(time_us / SECOND_US)} s"


def _shorten_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
