"""Expands the [sweep] and [[cases]] tables into sweep points, one for each run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from swarm.config.base import iterate_tables, join_key_path, normalize_keys
from swarm.config.errors import ScenarioError
from swarm.scenario.overrides import flatten_keys, has_key_prefix

MAX_POINTS = 10_000

Label = str | int | float


@dataclass(frozen=True, eq=False)
class SweepPoint:
    case: str | None
    swept_values: dict[str, Any]
    labels: dict[str, Label]
    """A short form of each swept value, unique among the values of its key."""
    overrides: dict[str, Any]
    """The case's overrides and the swept values, by key path, in the order of application."""

    @property
    def label(self) -> str:
        return self.format_label()

    def format_label(self, include_seed: bool = True) -> str:
        assignments = [f"{key}={label}" for key, label in self._get_labels(include_seed).items()]
        return ", ".join([self.case, *assignments] if self.case else assignments)

    def get_identity(self, case: str | None = None, include_seed: bool = True) -> tuple[object, ...]:
        """Return a hashable key of this point, or of the point with the same swept values in `case`.

        Without `include_seed`, points that differ only in their seed have the same key.
        """
        return (case or self.case, *self._get_labels(include_seed).values())

    def _get_labels(self, include_seed: bool) -> dict[str, Label]:
        return {key: label for key, label in self.labels.items() if include_seed or key != "seed"}


def expand_grid(raw_sweep: object, raw_cases: object, overrides: Mapping[str, Any]) -> list[SweepPoint]:
    """Return the Cartesian product of the cases and the swept values. A key in `overrides` is not swept."""
    flat_sweep = dict(flatten_keys(normalize_keys(raw_sweep, (), "sweep")))
    values_by_key = normalize_keys(flat_sweep, ["seed"], "sweep")
    axes = {
        key: _label_values(key, values)
        for key, values in values_by_key.items()
        if not has_key_prefix(key, overrides)
    }
    cases = _parse_cases(raw_cases, values_by_key) or {None: {}}
    if (point_count := len(cases) * math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ScenarioError("sweep", f"has {point_count:,} points, and the limit is {MAX_POINTS:,}; split it")
    points = []
    for (case, case_overrides), *point_labels in product(cases.items(), *axes.values()):
        labels = dict(zip(axes, point_labels, strict=True))
        swept_values = {key: axes[key][label] for key, label in labels.items()}
        # A table or list is set before any key nested in it.
        assignments = sorted((case_overrides | swept_values).items(), key=lambda item: item[0].count("."))
        points.append(SweepPoint(case, swept_values, labels, dict(assignments)))
    return points


def _label_values(key: str, values: object) -> dict[Label, Any]:
    key_path = join_key_path("sweep", key)
    if not isinstance(values, list) or not values:
        raise ScenarioError(key_path, "must be a list of the values to try, such as [1, 2]")
    values_by_label: dict[Label, Any] = {}
    for position, value in enumerate(values, start=1):
        label = value if type(value) in (int, float) else _format_value(value)
        if label in values_by_label:
            earlier_value = values_by_label[label]
            if earlier_value is value or repr(earlier_value) == repr(value) or label == value:
                raise ScenarioError(key_path, f"lists {label} twice; keep one")
            label = f"{label} #{position}"
        values_by_label[label] = value
    return values_by_label


def _format_value(value: Any) -> str:
    """Return a short label. A table is formatted as `kind(key=value, ...)`."""
    if isinstance(value, dict):
        arguments = ", ".join(f"{key}={_format_value(item)}" for key, item in value.items() if key != "kind")
        return _format_value(value.get("kind", "")) + (f"({arguments})" if arguments else "")
    if isinstance(value, list):
        return "+".join(map(_format_value, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else getattr(value, "__name__", str(value))


def _parse_cases(raw_cases: object, swept_keys: Mapping[str, Any]) -> dict[str | None, dict[str, Any]]:
    """Return each case's overrides, by case name."""
    cases: dict[str | None, dict[str, Any]] = {}
    for key_path, raw_case in iterate_tables(raw_cases, "cases"):
        overrides = normalize_keys(raw_case, ["name"], key_path)
        name = overrides.pop("name", None)
        if not isinstance(name, str) or not name or name in cases:
            raise ScenarioError(join_key_path(key_path, "name"), "each case needs a unique name, in quotes")
        cases[name] = dict(flatten_keys(overrides))
        for key in cases[name]:
            if key.lower() in map(str.lower, swept_keys):
                message = "is swept too, which would override it; remove one"
                raise ScenarioError(join_key_path(key_path, key), message)
    return cases
