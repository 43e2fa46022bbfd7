"""Streams a run to its output directory during the simulation, so memory does not grow with the rounds."""

import json
import math
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import tomli_w

from swarm.learning.backends.base import InferenceResult, Metrics
from swarm.ledger.io import encode_line
from swarm.network import Topology
from swarm.protocols.committee.monitoring.reports import CommitReport
from swarm.protocols.trace import MessageRefused, TraceEvent
from swarm.results import filenames, rows
from swarm.results.csv_io import TableWriter
from swarm.results.summary import SummaryAccumulator
from swarm.scenario import Scenario
from swarm.scenario.metric_specs import (
    NODE_METRICS,
    ROC_METRICS,
    ROUND_METRICS,
    TRIAL_METRICS,
    UPDATE_METRICS,
)
from swarm.simulation import SimulationSetup
from swarm.simulation.events import RunOutcome

_MAX_LINKS_PER_COMMIT = 200
_MAX_NETWORK_LINKS = 50_000

ProgressCallback = Callable[[int, Metrics], None]
"""Receives the number and the metrics of each committed round."""


def serialize_scenario(scenario: Scenario) -> str:
    """Return the text of scenario.toml."""
    return tomli_w.dumps(_to_toml_value(scenario.to_dict()))


class RunWriter(ExitStack):
    """The observer that writes a simulation's results. As a context manager, it closes their files."""

    def __init__(
        self, output_directory: Path, setup: SimulationSetup, on_progress: ProgressCallback | None
    ) -> None:
        super().__init__()
        scenario, genesis = setup.scenario, setup.protocol.genesis
        self._directory, self._scenario, self._on_progress = output_directory, scenario, on_progress
        self._accumulator = SummaryAccumulator(scenario, genesis)
        self._open_file(filenames.SCENARIO).write(serialize_scenario(scenario))
        for filename, content in scenario.network.attachments.items():
            (output_directory / filename).write_bytes(content)
        json.dump(_serialize_topology(scenario.topology), self._open_file(filenames.NETWORK))
        self._ledger_file = self.enter_context((output_directory / filenames.LEDGER).open("wb"))
        self._ledger_file.write(encode_line(genesis))
        self._events_file = self._open_file(filenames.EVENTS)
        self._rounds_table = TableWriter(self._open_file(filenames.ROUNDS), ROUND_METRICS)
        self._updates_table = TableWriter(self._open_file(filenames.UPDATES), UPDATE_METRICS)

    def on_trace(self, time_us: int, event: TraceEvent) -> None:
        self._write_event(time_us, event.name, event.to_dict())

    def on_commit(self, report: CommitReport) -> None:
        block, time_us = report.entry.block, report.committed_us
        self._ledger_file.write(encode_line(report.entry))
        for update in report.updates:
            self._updates_table.write_row(rows.build_update_row(block.round, update))
        for step in report.defenses:
            self._write_event(time_us, "defense", {"round": block.round} | step)
        for refused in block.refused:
            event = MessageRefused(block.round, block.aggregator, "update", refused.node, refused.reason)
            self.on_trace(time_us, event)
        commit_fields = {
            "round": block.round,
            "block": block.hash,
            "committee": report.committee,
            "messages": report.messages,
            "links": rows.list_busiest_links(report, _MAX_LINKS_PER_COMMIT),
            "receipts": report.receipts,
        }
        self._write_event(time_us, "commit", commit_fields)

    def on_round(self, report: CommitReport, metrics: Metrics) -> None:
        self._rounds_table.write_row(rows.build_round_row(report, metrics))
        self._accumulator.on_round(report, metrics)
        if self._on_progress:
            self._on_progress(report.round, metrics)

    def finalize_run(self, outcome: RunOutcome, wall_seconds: float) -> None:
        """Write the files that depend on the end of the run, the summary last."""
        if outcome.stall_reason:
            self._write_event(outcome.ended_us, "stalled", {"reason": outcome.stall_reason})
        if outcome.model_file is not None:
            (self._directory / filenames.MODEL).write_bytes(outcome.model_file)
        nodes_table = TableWriter(self._open_file(filenames.NODES), NODE_METRICS)
        for report, name in zip(outcome.nodes, self._scenario.topology.names, strict=True):
            counts = self._accumulator.counts_by_node[report.node]
            nodes_table.write_row(rows.build_node_row(report, name, counts))
        if outcome.inference_results:
            self._write_inference_results(outcome.inference_results)
        summary = self._accumulator.build_summary(outcome, wall_seconds)
        self._open_file(filenames.SUMMARY).write(json.dumps(summary, indent=2) + "\n")

    def _write_event(self, time_us: int, name: str, fields: dict[str, Any]) -> None:
        record = _replace_non_finite({"seconds": rows.to_seconds(time_us), "event": name} | fields)
        self._events_file.write(json.dumps(record, separators=(",", ":"), default=str) + "\n")

    def _write_inference_results(self, results: list[InferenceResult]) -> None:
        membership_table = TableWriter(self._open_file(filenames.MEMBERSHIP), TRIAL_METRICS)
        roc_table = TableWriter(self._open_file(filenames.ROC), ROC_METRICS)
        for result in results:
            for trial in result.trials:
                membership_table.write_row(trial | {"name": result.name})
            for point in _replace_non_finite(result.roc):
                roc_table.write_row(dict(zip(ROC_METRICS, (result.name, *point), strict=True)))

    def _open_file(self, filename: str) -> TextIO:
        return self.enter_context((self._directory / filename).open("w", encoding="utf-8", newline=""))


def _to_toml_value(value: Any) -> Any:
    """An object passed from Python as a parameter has no TOML form, so its type's name is written."""
    if isinstance(value, dict):
        return {str(key): _to_toml_value(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_to_toml_value(item) for item in value]
    return value if isinstance(value, str | int | float) else f"<{type(value).__name__} passed from Python>"


def _serialize_topology(topology: Topology) -> dict[str, Any]:
    """Return the content of network.json, from which a report draws the graph without running user code."""
    links = list(islice(topology.iter_links(), _MAX_NETWORK_LINKS + 1))
    return {"nodes": topology.node_count, "links": links if len(links) <= _MAX_NETWORK_LINKS else None}


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON cannot represent, with None."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], float | list | dict):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
