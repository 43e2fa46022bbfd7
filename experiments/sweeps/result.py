"""`SweepResult`: a finished sweep, loaded from its output directory."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

lazy from pandas import DataFrame

from swarm.results import filenames
from swarm.results.csv_io import read_table
from swarm.results.result import Result


class SweepResult:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        """The sweep's output directory."""
        self.record: dict[str, Any] = json.loads((self.folder / filenames.SWEEP).read_bytes())
        """The content of sweep.json."""
        self.errors: list[str] = self.record["errors"]
        """One message per point that could not run."""
        self.failures: list[str] = self.record["failures"]
        """`errors`, and one message per failed expectation."""

    @cached_property
    def results(self) -> DataFrame:
        """One row per point: its swept keys and its summary."""
        return read_table(self.folder / filenames.RESULTS, self._list_text_columns())

    @cached_property
    def means(self) -> DataFrame:
        """One row per configuration: the means over its seeds, with 95% confidence intervals."""
        return read_table(self.folder / filenames.MEANS, self._list_text_columns())

    @cached_property
    def runs(self) -> list[Result | None]:
        """In the order of `results`. None for a point that did not run."""
        runs = [
            Result(self.folder / point["folder"]) if point["folder"] else None
            for point in self.record["points"]
        ]
        for run in filter(None, runs):
            vars(run)["_sweep"] = self  # keeps a temporary directory alive, since the sweep's result owns it
        return runs

    def _list_text_columns(self) -> list[str]:
        """Return `case` and the swept keys whose labels are text, such as "007", but not booleans."""
        labels = {
            key: {point["swept"][key] for point in self.record["points"]} for key in self.record["keys"]
        }
        is_text = {key: all(isinstance(label, str) for label in labels[key]) for key in labels}
        return ["case", *(key for key in labels if is_text[key] and labels[key] - {"true", "false"})]

    def __repr__(self) -> str:
        return f"SweepResult({str(self.folder)!r})"
