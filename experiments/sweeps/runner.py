"""Executes a sweep, for `swarm.sweep` and the command line."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from swarm.experiments.runner import ScenarioSource, run_in_temporary_directory
from swarm.experiments.sweeps.dask import connect_to_scheduler, run_on_cluster
from swarm.experiments.sweeps.job import PointOutcome
from swarm.experiments.sweeps.local import run_locally
from swarm.experiments.sweeps.output_directory import SweepDirectory
from swarm.experiments.sweeps.plan import SweepPlan, SweepTask
from swarm.experiments.sweeps.result import SweepResult
from swarm.results.result import Result
from swarm.scenario import ScenarioFile
lazy from swarm.experiments.sweeps.statistics import build_sweep_tables  # loads SciPy


def sweep(
    scenario: ScenarioSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    cache: bool = True,
    scheduler: str | None = None,
    force: bool = False,
) -> SweepResult:
    """Run every point of a scenario's [sweep] and [[cases]]. The arguments are those of `swarm.run`.

    `scheduler` is the address of a Dask scheduler. A point that fails is listed in the result's
    `failures`, and the other points still run.
    """
    scenario_file = ScenarioFile.from_source(scenario).with_overrides(overrides)

    def run_in_directory(output_directory: Path) -> SweepResult:
        with scenario_file.add_error_source():
            plan = SweepPlan(scenario_file)
            directory = SweepDirectory(plan, output_directory, force, cache)
            return execute_plan(plan, directory, workers, cache, scheduler)

    if out is None:
        return run_in_temporary_directory(run_in_directory, scenario_file.name)
    return run_in_directory(Path(out))


def execute_plan(
    plan: SweepPlan,
    directory: SweepDirectory,
    worker_count: int | None,
    use_cache: bool,
    scheduler_address: str | None,
    on_progress: Callable[[], None] = lambda: None,
) -> SweepResult:
    """Run the points that have no current results in `directory`, then write the sweep's tables."""
    errors: dict[SweepTask, str] = {}
    with ExitStack() as stack:
        client = None
        if scheduler_address:
            client = stack.enter_context(closing(connect_to_scheduler(scheduler_address)))

        def run_tasks(tasks: Iterable[SweepTask]) -> Iterator[tuple[SweepTask, PointOutcome]]:
            runs = {task: task.serialized_run for task in tasks if task.serialized_run}
            if client:
                return stack.enter_context(closing(run_on_cluster(client, runs, use_cache)))
            return stack.enter_context(closing(run_locally(runs, worker_count, use_cache)))

        stack.enter_context(directory.open_for_writing())
        compared_tasks = dict.fromkeys(directory.list_tasks_to_compare())
        for task, outcome in run_tasks(compared_tasks):  # first, so that stale and new points never mix
            directory.compare_point(task, outcome)
            on_progress()
        remaining_tasks = [
            task for task in plan.tasks if not (task in compared_tasks or directory.has_current_results(task))
        ]
        for task, outcome in run_tasks(remaining_tasks):
            if isinstance(outcome, str):
                errors[task] = outcome
            else:
                directory.add_point(task, outcome)
            on_progress()
        completed_tasks = [task for task in plan.tasks if task.serialized_run and task not in errors]
        results = {task.point: Result(directory.path / task.name) for task in completed_tasks}
        directory.add_tables(build_sweep_tables(plan, results, errors))
    return SweepResult(directory.path)
