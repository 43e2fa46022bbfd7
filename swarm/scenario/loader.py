"""Loads a scenario file, and resolves each of its sweep points into a `Scenario`.

A key that has no effect in one point is ignored if it has an effect in another point, or in the file
without its overrides. Otherwise it is an error.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from swarm.config.base import normalize_keys
from swarm.config.errors import ScenarioError, UnusedKeyError, format_suggestion
from swarm.config.text import decode_text
from swarm.config.unused_keys import collect_unused_keys
from swarm.scenario.expectations import Expectation, parse_expectations
from swarm.scenario.grid import SweepPoint, expand_grid
from swarm.scenario.overrides import has_key, has_key_prefix, set_key, to_toml_value
from swarm.scenario.schema import FILE_LEVEL_KEYS, Scenario
from swarm.scenario.sections.defenses import InactiveDefenseError
from swarm.scenario.shipped import SCENARIO_SUFFIX, find_scenario_file

MAX_FILE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class ScenarioFile:
    """An unvalidated scenario with its overrides. It defines one run for each sweep point."""

    raw_config: dict[str, Any]
    directory: Path
    """The base directory of the relative paths in `raw_config`."""
    source: str = ""
    overrides: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_source(cls, source: str | Path | Mapping[str, Any]) -> Self:
        """Load `source`: a path, the name of a shipped scenario, or a mapping of tables."""
        if isinstance(source, Mapping):
            return cls(normalize_keys(to_toml_value(source), FILE_LEVEL_KEYS, ""), Path.cwd())
        with _add_error_source(str(source)):
            try:
                raw_config = _load_toml(path := find_scenario_file(source))
            except OSError as error:
                raise ScenarioError("", f"cannot be read: {error.strerror}") from None
            raw_config = normalize_keys(to_toml_value(raw_config), FILE_LEVEL_KEYS, "")
            return cls(raw_config, path.resolve().parent, str(source))

    @property
    def name(self) -> str:
        return Path(self.source).name.removesuffix(SCENARIO_SUFFIX).removesuffix(".toml") or "scenario"

    @cached_property
    def points(self) -> list[SweepPoint]:
        with self.add_error_source():
            raw_config = to_toml_value(self.raw_config)
            for key, value in self.overrides.items():
                if has_key_prefix(key, FILE_LEVEL_KEYS):
                    set_key(raw_config, key, value)
            return expand_grid(raw_config.get("sweep", {}), raw_config.get("cases", []), self.overrides)

    @property
    def marks(self) -> list[str]:
        marks = self.raw_config.get("marks", [])
        if not isinstance(marks, list) or not all(
            isinstance(mark, str) and mark.isidentifier() for mark in marks
        ):
            raise ScenarioError("marks", 'must be a list of pytest marks, such as ["slow"]', self.source)
        return marks

    @property
    def case_overriding_keys(self) -> list[str]:
        """The keys in `overrides` that replace a value set by a case."""
        case_keys = {key for point in self.points for key in point.overrides if key not in point.swept_values}
        return [
            key for key in self.overrides if any(has_key_prefix(case_key, [key]) for case_key in case_keys)
        ]

    def with_overrides(self, overrides: Mapping[str, Any] | None) -> Self:
        return replace(self, overrides=self.overrides | dict(overrides or {}))

    def add_error_source(self) -> AbstractContextManager[None]:
        """Return a context manager that makes this file the `source` of any `ScenarioError` without one."""
        return _add_error_source(self.source)

    def select_points(self, case: str | None) -> list[SweepPoint]:
        """Return the points of `case`, or all points if it is None."""
        if case is not None and case not in self._case_names:
            raise ScenarioError("--case", self._describe_unknown_case(case), self.source)
        return [point for point in self.points if case in (None, point.case)]

    def resolve_single_scenario(self, case: str | None = None) -> Scenario:
        """Return the scenario of the only point in `case`. Several points are an error."""
        points = self.select_points(case)
        if len(points) > 1:
            options = ["--case"] if points[0].case != points[-1].case else []
            options += [f"--set {key}=..." for key in points[0].swept_values]
            hint = f"use `swarm sweep`, or choose one with {' '.join(options)}"
            raise ScenarioError("sweep", f"this file stands for {len(points)} runs; {hint}", self.source)
        return self.resolve_scenario(points[0])

    def resolve_scenario(self, point: SweepPoint) -> Scenario:
        """Validate `point` and return its scenario, with the unused keys in `ignored_keys`."""
        _ = self.marks, self.parse_expectations(point)
        with self.add_error_source():
            self._reject_empty_tables()
            unused_key_errors: list[UnusedKeyError] = []
            try:
                with collect_unused_keys() as unused_key_errors:
                    scenario = Scenario.from_dict(self._build_point_config(point), self.directory)
            finally:  # a misspelled key takes precedence, as it is the likely cause of any other error
                for error in unused_key_errors:
                    if not self._can_ignore_key(error):
                        raise error from None
            return replace(scenario, ignored_keys=tuple(error.key for error in unused_key_errors))

    def parse_expectations(self, point: SweepPoint) -> tuple[Expectation, ...]:
        """Return the expectations of `point`. The other tables, which may import torch, are not validated."""
        with self.add_error_source():
            raw_config = normalize_keys(self._build_point_config(point), ["expect"], "")
            expectations = parse_expectations(raw_config.get("expect", {}))
            for expectation in expectations:
                key = f"expect.{expectation.key}"
                for case in expectation.cases:
                    if case not in self._case_names:
                        raise ScenarioError(key, self._describe_unknown_case(case))
                if point.case in expectation.cases:
                    message = f"compares case {point.case} with itself; move it into another case"
                    raise ScenarioError(key, message)
                if (
                    expectation.is_mean
                    and "seed" not in point.swept_values
                    and "seed" not in self._without_overrides.points[0].swept_values
                ):
                    raise ScenarioError(key, "is a mean over seeds; add seed = [1, 2, 3] to [sweep]")
            return expectations

    @cached_property
    def _case_names(self) -> list[str]:
        return list(dict.fromkeys(point.case for point in self.points if point.case))

    @cached_property
    def _overridden_keys(self) -> set[str]:
        """The keys that an override, a case or a swept value sets."""
        return set(self.overrides).union(*(point.overrides for point in self.points))

    @cached_property
    def _without_overrides(self) -> Self:
        return replace(self, overrides={})

    @cached_property
    def _key_usage_cache(self) -> dict[str, bool]:
        return {}

    def _describe_unknown_case(self, case: str) -> str:
        return f"there is no case {case!r}; {format_suggestion(case, self._case_names)}"

    def _build_point_config(self, point: SweepPoint) -> dict[str, Any]:
        """Return a copy of `raw_config` with the overrides of `point` and of this file applied."""
        raw_config = to_toml_value(self.raw_config)
        for key, value in (*point.overrides.items(), *self.overrides.items()):
            for axis, swept_value in point.swept_values.items():
                if key != axis and has_key_prefix(key, [axis]) and has_key(swept_value, key[len(axis) + 1 :]):
                    raise ScenarioError(key, f"would overrule the values swept in {axis}; set it only once")
            list_item = re.match(r".*?\.\d+(?=\.)", key)
            is_removed_by_case = (
                list_item and has_key(self.raw_config, list_item[0]) and not has_key(raw_config, list_item[0])
            )
            if not (key in point.swept_values and is_removed_by_case):
                set_key(raw_config, key, value)
        return {key: value for key, value in raw_config.items() if not has_key_prefix(key, FILE_LEVEL_KEYS)}

    def _reject_empty_tables(self) -> None:
        """An override or a swept value of `{}` disables these tables, so a bare header would do so too."""
        for name, example in (("privacy", 'kind = "dp_sgd"'), ("trace", "node and rounds")):
            is_empty = normalize_keys(self.raw_config, [name], "").get(name) == {}
            if is_empty and not _overlaps_keys(name, self._overridden_keys):
                raise ScenarioError(name, f"is empty, so it has no effect; add {example}, or remove it")

    def _can_ignore_key(self, error: UnusedKeyError) -> bool:
        if isinstance(error, InactiveDefenseError):
            # Only when an override has shortened the run. A point that is labeled with a defense, or with
            # its round count, must not run undefended beside points that are defended.
            return (
                "rounds" in map(str.lower, self.overrides)
                and not _overlaps_keys(error.key, self._overridden_keys)
                and self._without_overrides._is_used_by_any_point(error.key)
            )
        return self._is_used_by_any_point(error.key) or (
            bool(self.overrides)
            and not _overlaps_keys(error.key, self.overrides)
            and self._without_overrides._is_used_by_any_point(error.key)
        )

    def _is_used_by_any_point(self, key: str) -> bool:
        if key not in self._key_usage_cache:
            self._key_usage_cache[key] = any(self._is_used_by_point(key, point) for point in self.points)
        return self._key_usage_cache[key]

    def _is_used_by_point(self, key: str, point: SweepPoint) -> bool:
        try:
            raw_config = self._build_point_config(point)
            if not has_key(raw_config, key):
                return False
            with collect_unused_keys() as unused_key_errors:
                Scenario.from_dict(raw_config, self.directory)
        except ScenarioError:
            return False
        return not has_key_prefix(key, [error.key for error in unused_key_errors])


def _load_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ScenarioError("", f"is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        return tomllib.loads(re.sub(r"\r\n?", "\n", decode_text(path.read_bytes())))
    except tomllib.TOMLDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1]  # its repr shows characters such as a no-break space
        hint = 'text and units go in straight quotes, as in latency = "20ms"'
        raise ScenarioError("", f"is not valid TOML: {error} in {line!r:.80}; {hint}") from None
    except (ValueError, RecursionError) as error:
        raise ScenarioError("", f"cannot be read: {error}") from None


def _overlaps_keys(key: str, other_keys: Iterable[str]) -> bool:
    """Return whether `key` equals, contains or is nested in one of `other_keys`."""
    return any(
        has_key_prefix(key, [other_key]) or has_key_prefix(other_key, [key]) for other_key in other_keys
    )


@contextmanager
def _add_error_source(source: str) -> Iterator[None]:
    try:
        yield
    except ScenarioError as error:
        error.source = error.source or source
        raise
