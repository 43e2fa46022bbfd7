"""The `swarm` command. Subcommands import lazily, so that `--help` and `verify` start quickly.

The exit code is 0 for success, 1 for a failed expectation or verification, and 2 for invalid input.
"""

import json
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from swarm.config.errors import ScenarioError
from swarm.config.terminal import print_line
lazy from swarm.experiments import console, fuzzer
lazy from swarm.experiments.catalog import print_catalog
lazy from swarm.experiments.report import write_report
lazy from swarm.experiments.runner import execute_run
lazy from swarm.experiments.schema import build_json_schema
lazy from swarm.experiments.sweeps.output_directory import SweepDirectory
lazy from swarm.experiments.sweeps.plan import SweepPlan, add_point_label
lazy from swarm.experiments.sweeps.runner import execute_plan
lazy from swarm.experiments.verification import print_verification, verify_published_run
lazy from swarm.learning.backends.cache import ResultCache
lazy from swarm.results.inventory import RunFiles
lazy from swarm.results.output_directory import (
    check_run_directory,
    generate_numbered_paths,
    is_empty_directory,
)
lazy from swarm.scenario import ScenarioFile
lazy from swarm.scenario.overrides import parse_assignment
lazy from swarm.simulation import SimulationSetup

app = typer.Typer(
    help="Simulate a peer-to-peer learning swarm from a scenario file.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ScenarioArgument = Annotated[
    str, typer.Argument(metavar="FILE|NAME", help="A scenario file, or the name of a shipped scenario.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key. VALUE is TOML, or unquoted text."),
]
OutOption = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="The output directory. Default: runs/NAME.")
]
WorkersOption = Annotated[
    int | None, typer.Option("--workers", min=1, max=1024, help="Worker processes. Default: one per core.")
]
NoCacheOption = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the training cache.")]
NoExpectOption = Annotated[bool, typer.Option("--no-expect", help="Do not check [expect].")]
CaseOption = Annotated[str | None, typer.Option(metavar="NAME", help="Select one of the [[cases]].")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace the results that are in --out.")]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler.")]


@app.command("run")
def run_scenario(
    source: ScenarioArgument,
    output_directory: OutOption = None,
    assignments: SetOption = None,
    worker_count: WorkersOption = None,
    no_cache: NoCacheOption = False,
    no_expect: NoExpectOption = False,
    force: ForceOption = False,
    case: CaseOption = None,
) -> None:
    """Run a scenario, write its results, verify its ledger and check its expectations."""
    start_time = time.perf_counter()
    with _open_scenario_file(source, assignments) as scenario_file:
        scenario = scenario_file.resolve_single_scenario(case)
        default_directories = generate_numbered_paths(Path("runs", scenario_file.name))
        directory = output_directory or next(filter(is_empty_directory, default_directories))
        run_files = RunFiles.from_scenario(scenario, scenario_file)
        force = force and output_directory is not None
        check_run_directory(directory, run_files, force)
        setup = SimulationSetup(scenario, worker_count, not no_cache)
        console.print_setup_notes(setup)
        with console.track_round_progress(scenario.rounds) as on_progress:
            result = execute_run(setup, run_files, directory, start_time, force, on_progress)
    if (ledger := verify_published_run(result.folder)) is None:
        raise typer.Exit(1)
    console.print_run_result(result, scenario, ledger)
    if not no_expect and not console.print_expectations(result):
        raise typer.Exit(1)


@app.command("sweep")
def run_sweep(
    source: ScenarioArgument,
    output_directory: OutOption = None,
    assignments: SetOption = None,
    worker_count: WorkersOption = None,
    no_cache: NoCacheOption = False,
    no_expect: NoExpectOption = False,
    force: ForceOption = False,
    scheduler: SchedulerOption = None,
) -> None:
    """Run every point of [sweep] and [[cases]]. The same command resumes an interrupted sweep."""
    with _open_scenario_file(source, assignments) as scenario_file:
        plan = SweepPlan(scenario_file)
        directory = SweepDirectory.select_directory(plan, output_directory, force, use_cache=not no_cache)
        with console.track_point_progress(plan, directory) as on_progress:
            result = execute_plan(plan, directory, worker_count, not no_cache, scheduler, on_progress)
    if not console.print_sweep_result(result, expect=not no_expect):
        raise typer.Exit(1)


@app.command("check")
def check_scenario(source: ScenarioArgument, assignments: SetOption = None, case: CaseOption = None) -> None:
    """Validate a scenario without running it, and print its derived settings and risks."""
    with _open_scenario_file(source, assignments) as scenario_file:
        selected_points = scenario_file.select_points(case)
        plan = SweepPlan(scenario_file, points_without_data=selected_points)  # each setup loads its own
        for task in (task for task in plan.tasks if task.point in selected_points):
            if task.skip_reason:
                print_line(task.point.label)
                print_line(f"  skipped: {task.skip_reason}")
            else:
                with add_point_label(task.point):
                    setup = SimulationSetup(scenario_file.resolve_scenario(task.point), cache=False)
                console.print_derived_settings(setup, task.point)
    print_line(f"{source} is valid.")


@app.command("verify")
def verify_results(
    path: Annotated[Path, typer.Argument(metavar="DIR|LEDGER", help="A run, a sweep or a ledger.")],
) -> None:
    """Verify results against their ledger and sweep record. Runs none of the scenario's code."""
    with _handle_user_errors():
        if not print_verification(path):
            raise typer.Exit(1)


@app.command("report")
def regenerate_report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The output directory of a run or sweep.")],
) -> None:
    """Regenerate report.html. Runs none of the scenario's code."""
    with _handle_user_errors():
        print_line(str(write_report(directory)))


@app.command("explore")
def fuzz_protocol(
    seed_count: Annotated[int, typer.Option("--seeds", min=1, help="The number of random scenarios.")] = 300,
    first_seed: Annotated[int, typer.Option("--first", min=0, help="The first seed.")] = 0,
    worker_count: WorkersOption = None,
) -> None:
    """Fuzz the protocol with random networks, faults and Byzantine nodes. Prints a failure as a scenario."""
    totals: Counter[str] = Counter()
    with _handle_user_errors(), console.create_progress_bar("seed") as progress_bar:
        results = fuzzer.fuzz_seeds(range(first_seed, first_seed + seed_count), worker_count)
        for result in progress_bar.track(results, seed_count, description=""):
            if result.failures:
                typer.echo(str(result))
                raise typer.Exit(1)
            totals.update({field: result.summary[field] for field in fuzzer.COVERAGE_FIELDS})
    print_line(f"The protocol held in all {seed_count:,} scenarios. Together they had:")
    console.print_key_values((field, console.format_value(total)) for field, total in totals.items())


@app.command("cache")
def manage_cache(clear: Annotated[bool, typer.Option("--clear", help="Delete every entry.")] = False) -> None:
    """Show the directory and the size of the training cache."""
    with _handle_user_errors():
        cache = ResultCache.from_environment()
        for entry in cache.list_entries() if clear else ():
            entry.unlink(missing_ok=True)
        sizes_bytes = [entry.stat().st_size for entry in cache.list_entries()]
    usage = f"{len(sizes_bytes):,} entries, {sum(sizes_bytes) / 1e6:,.1f} MB"
    print_line(f"{cache.directory}: {usage} of at most {cache.limit_bytes / 1e6:,.0f} MB")


@app.command("schema")
def print_schema() -> None:
    """Print a JSON Schema of scenario files, for editors."""
    typer.echo(json.dumps(build_json_schema(), indent=1))


@app.command("list")
def list_builtins() -> None:
    """List the shipped scenarios and the built-in plug-ins, with their parameters."""
    print_catalog()


@contextmanager
def _handle_user_errors() -> Iterator[None]:
    """Print warnings, input errors and interrupts as single lines, and set the exit code."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_line(f"warning: {message}", stderr=True)
            yield
    except (ScenarioError, OSError, BrokenExecutor) as error:
        print_line(f"error: {error}", stderr=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        print_line("Interrupted. The same command resumes from the stored and cached results.", stderr=True)
        raise typer.Exit(130) from None


@contextmanager
def _open_scenario_file(source: str, assignments: list[str] | None) -> Iterator[ScenarioFile]:
    with _handle_user_errors():
        scenario_file = ScenarioFile.from_source(source)
        scenario_file = scenario_file.with_overrides(dict(map(parse_assignment, assignments or ())))
        with scenario_file.add_error_source():
            yield scenario_file
