"""Verifies a sweep's points and tables against its record, and each point against its own ledger."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from swarm.experiments.sweeps.marker import SweepMarker, compute_identity
from swarm.experiments.sweeps.statistics import (
    compute_scenario_digest,
    estimate_mean,
    flatten_means,
    flatten_point,
)
from swarm.ledger import LedgerError
from swarm.results import filenames
from swarm.results.comparison import (
    Record,
    VerificationError,
    compare_cells,
    compare_values,
    pair_rows,
    wrap_parse_errors,
)
from swarm.results.verification import VerifiedRun, verify_run
from swarm.scenario.grid import SweepPoint
from swarm.scenario.overrides import flatten_keys

_SeedGroupKey = tuple[str | None, tuple[tuple[str, object], ...]]
"""A case, and the labels of the swept keys except the seed."""


class SweepVerifier:
    """Call `verify_points`, then `verify_tables`. Each raises `VerificationError` at the first mismatch."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._record_path = directory, directory / filenames.SWEEP
        if not self._record_path.exists():
            hint = "repeat its command to complete it, or verify each point's directory"
            raise VerificationError(f"{filenames.SWEEP} is missing, so the sweep is incomplete; {hint}")
        if (directory / filenames.LEDGER).exists():
            raise VerificationError(
                f"it holds both a sweep's {filenames.SWEEP} and a run's {filenames.LEDGER}"
            )
        with wrap_parse_errors(self._record_path) as path:
            self._record = json.loads(path.read_bytes())
            compare_values(path.name, self._record, {"format": filenames.FORMAT}, "this release")
            self.points = [dict(point) for point in self._record["points"]]
            if not self.points:
                raise ValueError("it lists no points")
        self.has_checked_labels = False
        """Whether each point's case and swept values are known to be those of its scenario.toml."""

    def verify_points(self) -> Iterator[tuple[str, VerifiedRun]]:
        """Yield the name and the verified run of each point that has results."""
        identity_parts = []
        with wrap_parse_errors(self._record_path):
            for position, point in enumerate(self.points, start=1):
                name = filenames.format_point_name(position)
                label = SweepPoint(point["case"], {}, point["swept"], {}).label
                has_results = point["status"] not in ("skipped", "error")
                expected: Record = {"folder": name} if has_results else {"folder": None, "summary": {}}
                compare_values(
                    f"{filenames.SWEEP} point {position}", point, expected, "its position and status"
                )
                if has_results:
                    run, scenario_text = self._verify_point(name, point, label)
                    identity_parts.append((label, scenario_text, None))
                    yield name, run
                else:
                    identity_parts.append((label, "", point["reason"]))
        self.has_checked_labels = all("scenario_digest" in point for point in self.points)
        if marker := SweepMarker.from_directory(self._directory):
            expected = {"points": marker.point_count or len(self.points)}
            compare_values(filenames.SWEEP, {"points": len(self.points)}, expected, "the sweep's marker file")
            # A failed point has no scenario.toml, so the identity cannot be recomputed.
            if all(point["status"] != "error" for point in self.points):
                if compute_identity(identity_parts) != marker.identity:
                    raise VerificationError(
                        "its points or their scenarios are not those that its marker file names"
                    )
                self.has_checked_labels = True

    def verify_tables(self) -> None:
        with wrap_parse_errors(self._record_path):
            self._check_means()
            tables = {
                filenames.RESULTS: list(map(flatten_point, self.points)),
                filenames.MEANS: list(map(flatten_means, self._record["means"])),
            }
            required_columns = {
                filenames.RESULTS: [
                    {*point["swept"], *point["summary"], "folder"} - {"stall_reason"} for point in self.points
                ],
                filenames.MEANS: [
                    row.keys() - {"case", "swept", "fields"} for row in tables[filenames.MEANS]
                ],
            }
        for filename, expected_rows in tables.items():
            with wrap_parse_errors(self._directory / filename) as path:
                required = set().union(*required_columns[filename])
                for position, (row, expected) in enumerate(
                    pair_rows(path, expected_rows, filenames.SWEEP), start=1
                ):
                    cells = {
                        column: expected.get(column) for column in [*row, *sorted(required - row.keys())]
                    }
                    compare_cells(f"{filename} row {position}", row, cells, filenames.SWEEP)

    def list_unrecorded_points(self) -> list[str]:
        recorded = {point["folder"] for point in self.points}
        return sorted({path.name for path in self._directory.glob("point-*")} - recorded)

    def _verify_point(self, name: str, point: Record, label: str) -> tuple[VerifiedRun, str]:
        directory, location = self._directory / name, f"{filenames.SWEEP} {name}"
        if not directory.is_dir():
            raise VerificationError(f"{name} is missing")
        try:
            run = verify_run(directory)
        except (LedgerError, VerificationError) as error:
            raise VerificationError(f"{name}: {error}") from None
        summary = dict(flatten_keys(run.summary))
        fields = dict.fromkeys(["ledger_head", *point["summary"]])
        source = f"{name}/{filenames.SUMMARY}"
        compare_values(location, point["summary"], {field: summary.get(field) for field in fields}, source)
        compare_values(
            location, point, {"status": summary["status"], "reason": summary["stall_reason"]}, source
        )
        if "seed" in point["swept"]:
            compare_values(
                location, point["swept"], {"seed": run.ledger.genesis.seed}, f"{name}/{filenames.LEDGER}"
            )
        scenario_text = (directory / filenames.SCENARIO).read_text(encoding="utf-8-sig")
        if point.get("scenario_digest") not in (None, compute_scenario_digest(label, scenario_text)):
            raise VerificationError(
                f"{name}/{filenames.SCENARIO} is not the scenario in {filenames.SWEEP} for {label!r}"
            )
        return run, scenario_text

    def _check_means(self) -> None:
        summaries_by_group: defaultdict[_SeedGroupKey, list[Record]] = defaultdict(list)
        for point in self.points:
            swept = tuple((key, label) for key, label in point["swept"].items() if key != "seed")
            summaries_by_group[point["case"], swept] += (
                [point["summary"]] if point["status"] == "finished" else []
            )
        all_means, source = self._record["means"], "the list of points"
        compare_values(filenames.SWEEP, {"means": len(all_means)}, {"means": len(summaries_by_group)}, source)
        for position, (means, ((case, swept), summaries)) in enumerate(
            zip(all_means, summaries_by_group.items(), strict=True), start=1
        ):
            location = f"{filenames.SWEEP} means {position}"
            compare_values(
                location, means, {"case": case, "swept": dict(swept), "runs": len(summaries)}, source
            )
            for field, estimate in means["fields"].items():
                values = [summary[field] for summary in summaries if summary.get(field) is not None]
                compare_values(f"{location}, {field}", estimate, estimate_mean(values), source)
