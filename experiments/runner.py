"""Executes one run, for `swarm.run` and the command line: scenario, simulation, results, report."""

import time
import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from swarm.config.errors import ScenarioError
from swarm.experiments.report import write_report
from swarm.results import filenames
from swarm.results.inventory import RunFiles, is_report
from swarm.results.output_directory import (
    check_run_directory,
    create_staging_directory,
    has_equal_results,
    is_empty_directory,
    publish_run,
)
from swarm.results.result import Result
from swarm.results.writer import ProgressCallback, RunWriter
from swarm.scenario import ScenarioFile
from swarm.scratch import create_result_directory
from swarm.simulation import Simulation, SimulationSetup

ScenarioSource = str | Path | Mapping[str, Any]


def run(
    scenario: ScenarioSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    case: str | None = None,
    workers: int | None = None,
    cache: bool = True,
    force: bool = False,
) -> Result:
    """Run a scenario file, a shipped scenario's name, or a dict. Invalid input raises `ScenarioError`.

    `overrides` maps dotted keys to values. Without `out`, the output directory is temporary, and is deleted
    with the result. A failed expectation raises nothing: it is listed in the result's `failures`.
    """
    start_time = time.perf_counter()
    scenario_file = ScenarioFile.from_source(scenario).with_overrides(overrides)

    def run_in_directory(output_directory: Path) -> Result:
        with scenario_file.add_error_source():
            resolved_scenario = scenario_file.resolve_single_scenario(case)
            run_files = RunFiles.from_scenario(resolved_scenario, scenario_file)
            check_run_directory(output_directory, run_files, force)
            setup = SimulationSetup(resolved_scenario, workers, cache)
            return execute_run(setup, run_files, output_directory, start_time, force)

    if out is None:
        return run_in_temporary_directory(run_in_directory, scenario_file.name)
    return run_in_directory(Path(out))


def execute_run(
    setup: SimulationSetup,
    run_files: RunFiles,
    output_directory: Path,
    start_time: float,
    force: bool = False,
    on_progress: ProgressCallback | None = None,
) -> Result:
    """Simulate `setup` and publish the results. `start_time` is `time.perf_counter()` before loading."""
    directory = output_directory.resolve()
    was_empty = is_empty_directory(directory)
    with create_staging_directory(directory) as staging_directory:
        simulate_and_write_results(staging_directory, setup, start_time, on_progress)
        if not force and has_equal_results(staging_directory, directory):
            published_directory = directory
            message = f"{directory} already holds these results, and keeps their wall-clock times"
            warnings.warn(f"{message}; add --force to replace them", RuntimeWarning, stacklevel=2)
        else:
            published_directory = publish_run(staging_directory, directory, run_files, force)
    write_missing_report(published_directory)
    if published_directory != directory and not was_empty:
        reason = "can no longer be replaced safely" if force else "holds different results of this scenario"
        hint = "" if force else "; add --force to replace the old results"
        message = f"{directory} {reason}, so the new results are in {published_directory}{hint}"
        raise ScenarioError("--out", message)
    return Result(published_directory, setup.scenario.expectations, setup.backend.model_factory)


def write_missing_report(directory: Path) -> None:
    """Write the report of the published results in `directory`. A failure is only a warning."""
    path = directory / filenames.REPORT
    try:
        if not is_report(path):
            if path.exists(follow_symlinks=False):
                raise FileExistsError("Swarmscope did not write the file of that name")
            write_report(directory)
    except Exception as error:
        message = f"{path} was not written ({type(error).__name__}: {error}), but the results are complete"
        warnings.warn(f"{message}; `swarm report` tries again", RuntimeWarning, stacklevel=2)


def simulate_and_write_results(
    directory: Path, setup: SimulationSetup, start_time: float, on_progress: ProgressCallback | None = None
) -> None:
    """Simulate `setup`, and write every result file except the report to the existing `directory`."""
    with RunWriter(directory, setup, on_progress) as writer:
        writer.finalize_run(Simulation(setup, writer).run(), time.perf_counter() - start_time)


def run_in_temporary_directory[R](create_result: Callable[[Path], R], directory_name: str) -> R:
    """Return `create_result(directory)`. The directory is deleted when that result is garbage-collected."""
    with ExitStack() as stack:
        result = create_result(stack.enter_context(create_result_directory()) / directory_name)
        weakref.finalize(result, stack.pop_all().close)
    return result
