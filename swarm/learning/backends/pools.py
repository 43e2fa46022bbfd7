"""Worker processes that hold a run's `TrainingContext`: forked where that is safe, and otherwise spawned."""

import threading
from concurrent.futures import Future
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

import cloudpickle
import torch
lazy import joblib

from swarm.learning.backends.cache import ResultCache
from swarm.learning.backends.jobs import Arrays, Job
from swarm.learning.context import TrainingContext
from swarm.parallel import ProcessPool, can_fork
from swarm.scratch import create_temporary_directory

KeyedJob = tuple[Job, str | None]
"""A job and its cache key."""
ReferenceResult = tuple[Job, Arrays]
"""A job and its result in the main process."""

_IDLE_TIMEOUT_SECONDS = 120
_inherited_contexts: list[TrainingContext] = []
"""In a forked worker, the one context of its run."""
_idle_pools: dict[int, tuple[ProcessPool, threading.Timer]] = {}
"""By worker count: spawned workers that the next run may reuse, and the timer that shuts them down."""


def run_job(context: TrainingContext, job: Job, cache_key: str | None, cache: ResultCache | None) -> Arrays:
    return cache.get_or_compute(cache_key, lambda: job(context)) if cache and cache_key else job(context)


def can_fork_workers(context: TrainingContext) -> bool:
    """Autograd refuses to run in a fork on a machine with a GPU. A user's code may hold files or threads."""
    return can_fork() and not torch.accelerator.is_available() and not _has_user_code(context)


def _has_user_code(context: TrainingContext) -> bool:
    return not all(plugin.is_builtin for plugin in (context.model_builder, *context.attacks.values()))


class ForkedPool:
    """Its workers are ready at once, since they import and load nothing."""

    def __init__(self, context: TrainingContext, worker_count: int) -> None:
        self._executor = ProcessPool(worker_count, lambda: _initialize_forked_worker(context))
        self.warm_up_futures: list[Future[bool]] = []

    def submit_jobs(self, jobs: list[KeyedJob], cache: ResultCache | None) -> Future[list[Arrays]]:
        return self._executor.submit(_run_jobs_in_worker, None, jobs, cache)

    def close(self) -> None:
        self._executor.shutdown()


class SpawnedPool:
    """Each worker takes seconds to import torch, so the workers are kept for the next run.

    A worker imports a user's modules itself, perhaps in another version than this process has. A run with a
    user's code therefore gets new workers, which are used only if they reproduce `reference` bit for bit.
    """

    def __init__(self, context: TrainingContext, worker_count: int, reference: ReferenceResult) -> None:
        has_user_code = _has_user_code(context)
        with ExitStack() as stack:
            self._directory = stack.enter_context(create_temporary_directory())
            _save_context(context, self._directory)
            if has_user_code:
                self._executor = stack.enter_context(ProcessPool(worker_count))
            else:
                self._executor = _pop_idle_pool(worker_count) or ProcessPool(worker_count)
                stack.callback(_store_idle_pool, self._executor)
            self.warm_up_futures: list[Future[bool]] = [
                self._executor.submit(_warm_up_worker, self._directory, reference if has_user_code else None)
                for _ in range(worker_count)
            ]
            self._resources = stack.pop_all()

    def submit_jobs(self, jobs: list[KeyedJob], cache: ResultCache | None) -> Future[list[Arrays]]:
        return self._executor.submit(_run_jobs_in_worker, self._directory, jobs, cache)

    def close(self) -> None:
        self._resources.close()


def _pop_idle_pool(worker_count: int) -> ProcessPool | None:
    if not (entry := _idle_pools.pop(worker_count, None)):
        return None
    pool, timer = entry
    timer.cancel()
    return None if pool.is_broken else pool


def _store_idle_pool(pool: ProcessPool) -> None:
    close_idle_pools()
    timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, close_idle_pools)
    timer.daemon = True
    _idle_pools[pool.worker_count] = pool, timer
    timer.start()


def close_idle_pools() -> None:
    """Shut down the spawned workers that earlier runs left for reuse."""
    for worker_count in list(_idle_pools):
        if pool := _pop_idle_pool(worker_count):
            pool.shutdown()


def _initialize_forked_worker(context: TrainingContext) -> None:
    torch.set_num_threads(1)  # OpenMP would wait for threads that do not exist in a fork
    _inherited_contexts.append(context)


def _run_jobs_in_worker(
    context_directory: Path | None, jobs: list[KeyedJob], cache: ResultCache | None
) -> list[Arrays]:
    context = _load_context(context_directory) if context_directory else _inherited_contexts[0]
    return [run_job(context, job, cache_key, cache) for job, cache_key in jobs]


def _warm_up_worker(context_directory: Path, reference: ReferenceResult | None) -> bool:
    """Load the context, and return whether this worker reproduces `reference`, if there is one."""
    context = _load_context(context_directory)
    if reference is None:
        return True
    job, expected = reference
    return all(array.tobytes() == expected[name].tobytes() for name, array in job(context).items())


def _save_context(context: TrainingContext, directory: Path) -> None:
    """The data set gets a file of its own, which all workers memory-map instead of copying."""
    joblib.dump(context.dataset, directory / "dataset")
    (directory / "fields").write_bytes(cloudpickle.dumps(context.__getstate__() | {"dataset": None}))


@lru_cache(maxsize=1)
def _load_context(directory: Path) -> TrainingContext:
    fields = cloudpickle.loads((directory / "fields").read_bytes())
    context = TrainingContext(**fields | {"dataset": joblib.load(directory / "dataset", mmap_mode="r")})
    _ = context.model  # initializes the GPU before any job, even in a worker that missed the warm-up
    return context
