"""Executes sweep points on this machine. Each worker is a separate pool, so a crash fails only one point."""

from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self

import loky

from swarm.experiments.sweeps.job import PointOutcome, SerializedRun
from swarm.experiments.sweeps.plan import SweepTask
from swarm.parallel import ProcessPool
lazy from swarm.experiments.sweeps.gpus import assign_gpus  # loads torch

_PROCESS_DIED_MESSAGE = "its process died: it may have run out of memory, or a plug-in crashed"


def run_locally(
    runs: dict[SweepTask, SerializedRun], worker_count: int | None, use_cache: bool
) -> Generator[tuple[SweepTask, PointOutcome]]:
    """Yield each task with its outcome, in order of completion.

    Concurrent points of one cache group would block on the rounds that they share. So the first point of each
    group runs first to warm the cache and, if cores would otherwise be idle, trains on several.
    """
    core_count = worker_count or loky.cpu_count()
    gpus = assign_gpus(core_count, worker_count) if any(task.may_use_gpu for task in runs) else []
    environments = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] or [{}] * core_count
    first_by_group = {task.cache_group: task for task in reversed(runs) if task.cache_group and use_cache}
    cache_warmers = [task for task in runs if first_by_group.get(task.cache_group or "") is task]
    other_tasks = [task for task in runs if first_by_group.get(task.cache_group or "") is not task]
    has_idle_workers = len(cache_warmers) < len(environments)
    with ExitStack() as stack:
        workers = [stack.enter_context(_Worker(environment)) for environment in environments[: len(runs)]]
        for tasks in (cache_warmers, other_tasks) if has_idle_workers else (cache_warmers + other_tasks,):
            cores_per_task = core_count // max(1, min(core_count, len(tasks)))
            yield from _run_tasks(tasks, runs, workers, cores_per_task, use_cache)


def _run_tasks(
    tasks: Sequence[SweepTask],
    runs: dict[SweepTask, SerializedRun],
    workers: list[_Worker],
    cores_per_task: int,
    use_cache: bool,
) -> Generator[tuple[SweepTask, PointOutcome]]:
    pending, idle_workers = deque(tasks), workers[::-1]
    running: dict[Future[PointOutcome], tuple[SweepTask, _Worker]] = {}
    finished: list[tuple[SweepTask, PointOutcome]] = []
    while pending or running or finished:
        while pending and idle_workers:
            task, worker = pending.popleft(), idle_workers.pop()
            future = worker.submit_call(partial(runs[task].execute_run, cores_per_task, use_cache))
            running[future] = task, worker
        yield from finished  # after submitting, so that no worker is idle while the caller writes results
        finished = []
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            task, worker = running.pop(future)
            idle_workers.append(worker)
            try:
                finished.append((task, future.result()))
            except BrokenExecutor:
                finished.append((task, _PROCESS_DIED_MESSAGE))


class _Worker:
    """One process, started on first use and restarted if it has died, whether busy or idle."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._pool: ProcessPool | None = None

    def submit_call(self, function: Callable[[], PointOutcome]) -> Future[PointOutcome]:
        if self._pool:
            with suppress(BrokenExecutor):
                return self._pool.submit(function)
        self.close()
        self._pool = ProcessPool(1, environment=self._environment)
        return self._pool.submit(function)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
            self._pool = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
