"""Executes sweep points on a Dask cluster, whose workers need not share a file system with the client."""

from collections.abc import Generator
from typing import Any

lazy from distributed import as_completed

from swarm.config.errors import ScenarioError
from swarm.experiments.sweeps.job import FileContents, PointOutcome, SerializedRun, read_files
from swarm.experiments.sweeps.plan import SweepTask

_CONNECT_TIMEOUT_SECONDS = 15


def connect_to_scheduler(address: str) -> Any:
    """Return a `distributed.Client`, or raise `ScenarioError`."""
    try:
        from distributed import Client
    except ImportError:
        raise ScenarioError("--scheduler", "needs Dask; install Swarmscope with its `dask` extra") from None
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"cannot connect to {address} ({error}); check the address"
        raise ScenarioError("--scheduler", message) from None


def run_on_cluster(
    client: Any, runs: dict[SweepTask, SerializedRun], use_cache: bool
) -> Generator[tuple[SweepTask, PointOutcome]]:
    """Yield each task with its outcome, in order of completion."""
    # Inputs are submitted, not scattered, so that the scheduler can recompute them when a worker dies.
    input_paths = {path for run in runs.values() for path in run.input_paths}
    input_futures = {path: client.submit(_OpaqueFiles(read_files(path)), pure=False) for path in input_paths}
    tasks_by_future = {}
    for task, run in runs.items():
        inputs = [input_futures[path] for path in run.input_paths]
        future = client.submit(SerializedRun.execute_run, run, 1, use_cache, *inputs, pure=False)
        tasks_by_future[future] = task
    for future in as_completed(list(tasks_by_future), loop=client.loop):
        task = tasks_by_future.pop(future)
        try:
            outcome = future.result()
        except Exception as error:  # for example, the point killed every worker that ran it
            outcome = f"{type(error).__name__}: {error}"
        future.release()
        yield task, outcome


class _OpaqueFiles:
    """A callable that returns `files`. It stops Dask from searching thousands of filenames for task keys."""

    def __init__(self, files: FileContents) -> None:
        self._files = files

    def __call__(self) -> FileContents:
        return self._files
