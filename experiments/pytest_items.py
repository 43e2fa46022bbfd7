"""Collects a scenario file as pytest items: one for each expectation at each sweep point."""

import hashlib
import os
import shlex
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, Self

import pytest
from filelock import FileLock

from swarm.config.errors import ScenarioError
from swarm.config.terminal import escape_control_characters
from swarm.experiments.pytest_session import RUNS_DIRECTORY_KEY, get_worker_count, is_xdist_worker
from swarm.experiments.runner import execute_run
from swarm.experiments.sweeps.expectations import ExpectationChecker
from swarm.results.inventory import RunFiles
from swarm.results.result import Result
from swarm.scenario import ScenarioFile
from swarm.scenario.expectations import Expectation
from swarm.scenario.grid import SweepPoint
from swarm.scenario.overrides import format_toml_value
from swarm.scenario.sections.data import MissingDataError
from swarm.scenario.sections.defenses import UnmetPreconditionError
from swarm.simulation import SimulationSetup


class ScenarioCollector(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            self.scenario_file = file = ScenarioFile.from_source(self.path)
            self.checker = ExpectationChecker(file.points)
            for mark in file.marks:
                self.add_marker(mark)
            expectations_by_point = {point: file.parse_expectations(point) for point in file.points}
        except ScenarioError as error:
            raise self.CollectError(str(error)) from None
        for point, expectations in expectations_by_point.items():
            implicit = [expectation for expectation in expectations if expectation.is_implicit]
            explicit = [
                expectation
                for expectation in expectations
                if not expectation.is_implicit and self.checker.is_checked_at(expectation, point)
            ]
            if len(implicit) == len(expectations):  # without any item, the point would never run
                explicit, implicit = implicit, []
            for expectation in explicit:
                yield ExpectationItem.from_expectation(self, point, expectation, implicit)

    def get_result(self, point: SweepPoint) -> Result:
        """Run `point` unless this session already has. A skip or an error is stored too, and raised again."""
        directory = self.get_output_directory(point)
        with FileLock(directory.with_suffix(".lock")):
            for suffix, end_test in ((".skip", pytest.skip), (".error", _fail_test)):
                if directory.with_suffix(suffix).exists():
                    end_test(directory.with_suffix(suffix).read_text(encoding="utf-8"))
            if directory.exists():
                return Result(directory)
            try:
                return self._run_point(point, directory)
            except ScenarioError as error:
                is_skipped = isinstance(error, MissingDataError) or (
                    isinstance(error, UnmetPreconditionError) and len(self.scenario_file.points) > 1
                )
                suffix = ".skip" if is_skipped else ".error"
                directory.with_suffix(suffix).write_text(str(error), encoding="utf-8")
        return self.get_result(point)

    def get_output_directory(self, point: SweepPoint) -> Path:
        runs_directory = self.config.stash[RUNS_DIRECTORY_KEY]
        runs_directory.mkdir(mode=0o700, exist_ok=True)
        return runs_directory / hashlib.sha256(repr((self.path, point.get_identity())).encode()).hexdigest()

    def _run_point(self, point: SweepPoint, output_directory: Path) -> Result:
        start_time = time.perf_counter()
        with self.scenario_file.add_error_source():
            scenario = self.scenario_file.resolve_scenario(point)
            run_files = RunFiles.from_scenario(scenario, self.scenario_file)
            setup = SimulationSetup(scenario, get_worker_count(self.config))
            return execute_run(setup, run_files, output_directory, start_time)


class ExpectationItem(pytest.Item):
    collector: ScenarioCollector
    point: SweepPoint
    expectation: Expectation
    implicit_expectations: list[Expectation]

    @classmethod
    def from_expectation(
        cls,
        collector: ScenarioCollector,
        point: SweepPoint,
        expectation: Expectation,
        implicit_expectations: list[Expectation],
    ) -> Self:
        label = point.format_label(include_seed=not expectation.is_mean)
        name = expectation.key + (f"[{label}]" if label else "")
        item = cls.from_parent(collector, name=escape_control_characters(name))
        item.collector, item.point = collector, point
        item.expectation, item.implicit_expectations = expectation, implicit_expectations
        return item

    def runtest(self) -> None:
        checker, get_result = self.collector.checker, self.collector.get_result
        points = checker.get_seed_group(self.point) if self.expectation.is_mean else [self.point]
        for point, expectation in product(points, self.implicit_expectations):
            if expectation.find_failure(get_result(point).summary):
                self._report_implicit_failure(point, expectation)
        if failure := checker.find_failure(self.expectation, self.point, get_result):
            _fail_test(failure, f"replay with: {self._format_replay_command()}")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}: {self.name}"

    def _format_replay_command(self) -> str:
        path = os.path.relpath(self.path, self.config.invocation_params.dir)
        command = ["swarm", "sweep" if self.expectation.spans_runs else "run", path]
        if self.point.case and not self.expectation.spans_runs:
            command += ["--case", self.point.case]
        for key, value in self.point.swept_values.items():
            if not (self.expectation.is_mean and key == "seed"):
                command += ["--set", f"{key}={format_toml_value(value)}"]
        return shlex.join(command)

    def _report_implicit_failure(self, point: SweepPoint, expectation: Expectation) -> None:
        """The implicit `status` expectation becomes a separate item only if it fails, and once per point."""
        try:
            self.collector.get_output_directory(point).with_suffix(".reported").touch(exist_ok=False)
        except FileExistsError:
            return
        item = self.from_expectation(self.collector, point, expectation, [])
        self.session.testscollected += 1
        report: Any = pytest.TestReport.from_item_and_call(
            item, pytest.CallInfo.from_call(item.runtest, "call")
        )
        if is_xdist_worker(self.config):  # xdist accepts reports only for the running test
            report.nodeid = self.nodeid
        self.ihook.pytest_runtest_logreport(report=report)


def _fail_test(*lines: str) -> None:
    pytest.fail("\n".join(map(escape_control_characters, lines)), pytrace=False)
