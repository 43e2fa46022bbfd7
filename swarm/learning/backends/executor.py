"""Runs jobs in this process or, once that proves slow, in single-threaded worker processes.

Where a job runs changes when its result is ready, never its bits. So if the workers fail in any way, the
executor warns and falls back to this process.
"""

import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from weakref import WeakKeyDictionary

import loky

from swarm.learning.backends import pools
from swarm.learning.backends.cache import ResultCache
from swarm.learning.backends.device import CPU
from swarm.learning.backends.jobs import Arrays, Job
from swarm.learning.context import TrainingContext
from swarm.parallel import WORKER_DIED_MESSAGE

_MIN_ROUND_SECONDS = 0.025  # a round with less work gains nothing from workers
_MIN_FORK_SECONDS, _MIN_SPAWN_SECONDS = 0.5, 3.0  # the remaining work that justifies starting a pool
_MAX_WARM_UP_SECONDS = 1.0  # the first jobs include torch's initialization, which never takes this long
_JOB_BATCH_SECONDS = 0.03  # shorter jobs are sent in batches
_MIN_BATCHES_PER_WORKER = 2  # in each round
_GPU_WORKER_COUNT = 4


@dataclass(eq=False)
class _PendingJob:
    job: Job
    cache_key: str | None
    batch_future: Future[list[Arrays]] | None = None
    batch_index: int = 0


class ProcessExecutor:
    """Implements `JobExecutor`."""

    def __init__(
        self, context: TrainingContext, worker_count: int | None, round_count: int, jobs_per_round: int,
        result_cache: ResultCache | None,
    ) -> None:  # fmt: skip
        self._context, self._cache = context, result_cache
        self._worker_count = worker_count or (
            loky.cpu_count() if context.device == CPU else _GPU_WORKER_COUNT
        )
        self._jobs_per_round, self._remaining_job_count = jobs_per_round, round_count * jobs_per_round
        self.cache_hit_count = 0
        self._recent_job_seconds: list[float] = []
        self._jobs_per_batch = 1
        self._pool: pools.ForkedPool | pools.SpawnedPool | None = None
        self._unsent_jobs: WeakKeyDictionary[_PendingJob, None] = WeakKeyDictionary()  # an ordered set
        self._batch_futures: set[Future[list[Arrays]]] = set()

    def submit_job(self, job: Job, cache_key: str | None) -> Callable[[], Arrays]:
        self._remaining_job_count -= 1
        if self._cache and cache_key and (arrays := self._cache.get(cache_key)) is not None:
            self.cache_hit_count += 1
            return lambda: arrays
        self._unsent_jobs[pending := _PendingJob(job, cache_key)] = None
        if len(self._unsent_jobs) >= self._jobs_per_batch:
            self._send_jobs()
        return cache(partial(self._wait_for_job, pending))

    def close(self) -> None:
        for future in self._batch_futures:
            future.cancel()
        if self._pool:
            self._pool.close()

    def _wait_for_job(self, pending: _PendingJob) -> Arrays:
        self._send_jobs()
        self._unsent_jobs.pop(pending, None)
        if pending.batch_future and (results := self._wait_for_batch(pending.batch_future)):
            return results[pending.batch_index]
        return self._run_job_locally(pending.job, pending.cache_key)

    def _send_jobs(self) -> None:
        while self._unsent_jobs and self._pool and self._is_pool_ready(self._pool.warm_up_futures):
            batch = list(islice(self._unsent_jobs, self._jobs_per_batch))
            jobs = [(pending.job, pending.cache_key) for pending in batch]
            try:
                batch_future = self._pool.submit_jobs(jobs, self._cache)
            except BrokenExecutor:
                return self._disable_workers(WORKER_DIED_MESSAGE)
            self._batch_futures = {future for future in self._batch_futures if not future.done()} | {
                batch_future
            }
            for index, pending in enumerate(batch):
                pending.batch_future, pending.batch_index = batch_future, index
                del self._unsent_jobs[pending]

    def _run_job_locally(self, job: Job, cache_key: str | None) -> Arrays:
        start_time = time.perf_counter()
        arrays = pools.run_job(self._context, job, cache_key, self._cache)
        if self._worker_count > 1 and not self._pool:
            self._recent_job_seconds = [*self._recent_job_seconds[-8:], time.perf_counter() - start_time]
            median_seconds = statistics.median_low(self._recent_job_seconds)
            is_warmed_up = len(self._recent_job_seconds) > 2 or median_seconds > _MAX_WARM_UP_SECONDS
            if is_warmed_up and median_seconds * self._jobs_per_round > _MIN_ROUND_SECONDS:
                self._start_pool_if_faster(median_seconds, (job, arrays))
        return arrays

    def _start_pool_if_faster(self, job_seconds: float, reference: pools.ReferenceResult) -> None:
        context, worker_count = self._context, self._worker_count
        should_fork = pools.can_fork_workers(context)
        remaining_seconds = job_seconds * (self._remaining_job_count + len(self._unsent_jobs))
        if remaining_seconds <= (_MIN_FORK_SECONDS if should_fork else _MIN_SPAWN_SECONDS):
            return
        max_jobs_per_batch = self._jobs_per_round // (_MIN_BATCHES_PER_WORKER * worker_count)
        self._jobs_per_batch = max(1, min(max_jobs_per_batch, int(_JOB_BATCH_SECONDS / job_seconds)))
        try:
            if should_fork:
                self._pool = pools.ForkedPool(context, worker_count)
            else:
                self._pool = pools.SpawnedPool(context, worker_count, reference)
        except Exception as error:  # a full disk, or whatever pickling a user's objects raises
            self._disable_workers(f"the jobs could not be sent to workers ({error})")

    def _is_pool_ready(self, warm_up_futures: list[Future[bool]]) -> bool:
        """Whether every worker has passed its warm-up. A failure disables the workers."""
        if self._worker_count == 1 or not all(future.done() for future in warm_up_futures):
            return False
        if error := next(filter(None, (future.exception() for future in warm_up_futures)), None):
            has_died = isinstance(error, BrokenExecutor)
            self._disable_workers(WORKER_DIED_MESSAGE if has_died else f"a worker could not start ({error})")
        elif not all(future.result() for future in warm_up_futures):
            self._disable_workers(
                "a worker's result differed: a plug-in keeps state, or a module that it imports changed"
            )
        return self._worker_count > 1

    def _wait_for_batch(self, batch_future: Future[list[Arrays]]) -> list[Arrays] | None:
        """Return None if any job failed. Each then runs locally, so that only the failing one raises."""
        if isinstance(error := batch_future.exception(), BrokenExecutor):
            self._disable_workers(WORKER_DIED_MESSAGE)
        return None if error else batch_future.result()

    def _disable_workers(self, reason: str) -> None:
        if self._worker_count > 1:
            warnings.warn(f"{reason}; the run continues in one process", RuntimeWarning, stacklevel=2)
        self._worker_count = 1
