"""`Result`: a finished run, whose files are loaded from its output directory on first access."""

import csv
import json
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

lazy from pandas import DataFrame
lazy from safetensors.torch import load
lazy from torch import Tensor, nn

from swarm.config.errors import ScenarioError
from swarm.ledger import Ledger, read_ledger
from swarm.results import filenames
from swarm.results.csv_io import read_table
lazy from swarm.learning.model_state import load_tensors
lazy from swarm.scenario.expectations import Expectation

_NODE_LIST_COLUMNS = ("accepted", "rejected", "refused", "late", "absent", "censored")


class Result:
    def __init__(
        self,
        folder: Path | str,
        expectations: Sequence[Expectation] = (),
        model_factory: Callable[[], nn.Module] | None = None,
    ) -> None:
        self.folder = Path(folder)
        """The run's output directory."""
        self.expectations = expectations
        self.summary = read_summary(self.folder)
        self._model_factory = model_factory

    @cached_property
    def rounds(self) -> DataFrame:
        return read_table(self.folder / filenames.ROUNDS, text_columns=_NODE_LIST_COLUMNS)

    @cached_property
    def nodes(self) -> DataFrame:
        return read_table(self.folder / filenames.NODES, text_columns=["name"])

    @cached_property
    def updates(self) -> DataFrame:
        return read_table(self.folder / filenames.UPDATES)

    @cached_property
    def membership(self) -> DataFrame | None:
        """One row per attacker and trial, or None if the run had no membership inference attack."""
        if not self.summary.get("membership"):
            return None
        return read_table(self.folder / filenames.MEMBERSHIP, text_columns=["name", "victims"])

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        with (self.folder / filenames.EVENTS).open(encoding="utf-8") as lines:
            return list(map(json.loads, lines))

    @cached_property
    def ledger(self) -> Ledger:
        return read_ledger(self.folder / filenames.LEDGER)

    @cached_property
    def weights(self) -> dict[str, Tensor] | None:
        """The state dict of the final global model, or None for a timing-only run."""
        if self.summary["model_hash"] is None:
            return None
        return load((self.folder / filenames.MODEL).read_bytes())

    @cached_property
    def model(self) -> nn.Module | None:
        """The final global model in evaluation mode, or None for a timing-only run."""
        if self.weights is None:
            return None
        if self._model_factory is None:
            raise AttributeError(
                "opening a stored run executes no scenario code; load `weights` into your own model"
            )
        model = self._model_factory()
        load_tensors(model, self.weights)
        return model.eval()

    @property
    def failures(self) -> list[str]:
        """One message per failed expectation. Only a sweep checks the expectations that span runs."""
        messages = (
            expectation.find_failure(self.summary, self.read_round_column)
            for expectation in self.expectations
            if not expectation.spans_runs
        )
        return list(filter(None, messages))

    def read_round_column(self, name: str) -> list[float | None]:
        """Return the column `name` of rounds.csv. It is all None if an earlier release did not write it."""
        with (self.folder / filenames.ROUNDS).open(encoding="utf-8", newline="") as file:
            return [json.loads(row.get(name) or "null") for row in csv.DictReader(file)]

    def __repr__(self) -> str:
        return f"Result({str(self.folder)!r})"


def read_summary(directory: Path) -> dict[str, Any]:
    """Return the content of summary.json in `directory`, or raise `ScenarioError`."""
    path = directory / filenames.SUMMARY
    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        message = f"cannot be read ({error}); give the output directory of a finished run"
        raise ScenarioError("", message, str(path)) from None
    if not isinstance(summary, dict) or summary.get("format") != filenames.FORMAT:
        raise ScenarioError("format", f"this release reads summaries of format {filenames.FORMAT}", str(path))
    return summary
