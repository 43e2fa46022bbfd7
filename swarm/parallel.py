"""The process pool behind training, sweeps and the fuzzer.

The executors of `concurrent.futures` and loky share one result pipe, whose write end the parent keeps
open, so they block forever if a worker is killed while it sends a result. Here each worker is the only
writer of its own result pipe, so its death is always an end of file.
"""

import ctypes
import faulthandler
import gc
import multiprocessing
import os
import pickle
import platform
import signal
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future, InvalidStateError
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from queue import SimpleQueue
from typing import Any

import cloudpickle
lazy import loky

# glibc would return each large activation's pages to the kernel, and fault them in on the next step.
_TRIM_THRESHOLD_BYTES = 2**31 - 1
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(_TRIM_THRESHOLD_BYTES),
}
WORKER_DIED_MESSAGE = "a worker process died, perhaps for lack of memory"


def can_fork() -> bool:
    """Forking needs glibc, and no other Python thread, whose locks would stay held in the child."""
    return threading.active_count() == 1 and platform.libc_ver()[0] == "glibc"


class ProcessPool(Executor):
    """Single-threaded workers that ignore Ctrl-C and exit with their parent.

    If one dies, all are killed, and every unfinished future raises `BrokenExecutor`.
    """

    def __init__(
        self,
        worker_count: int,
        fork_initializer: Callable[[], None] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Workers are spawned with `environment`, or forked if `fork_initializer` is given.

        That function must disable native threads.
        """
        self._environment = {**_WORKER_ENVIRONMENT, **(environment or {})}
        self.worker_count, self.is_broken = worker_count, False
        self._lock, self._call_ids = threading.Lock(), count()
        self._futures: dict[int, Future[Any]] = {}
        self._unsent_calls: SimpleQueue[tuple[int, Callable[[], Any]] | None] = SimpleQueue()
        self._workers: dict[Connection, BaseProcess] = {}
        # At exit, this runs before `multiprocessing` joins its child processes.
        self._kill_workers = Finalize(None, _kill_processes, [self._workers], exitpriority=10)
        call_reader, self._call_writer = Pipe(duplex=False)
        try:
            with call_reader:
                self._start_workers(call_reader, fork_initializer)
        except BaseException:
            self._kill_workers()
            raise
        self._threads = [
            threading.Thread(target=target, daemon=True)
            for target in (self._send_calls, self._receive_results)
        ]
        for thread in self._threads:
            thread.start()

    def submit[**P, R](self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        future: Future[R] = Future()
        with self._lock:
            if self.is_broken:
                raise BrokenExecutor(WORKER_DIED_MESSAGE)
            self._futures[call_id := next(self._call_ids)] = future
        self._unsent_calls.put((call_id, partial(function, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kill the workers, even if busy. No thread is left, so that the next pool can fork."""
        self._kill_workers()
        for thread in self._threads:
            thread.join()

    def _start_workers(self, call_reader: Connection, fork_initializer: Callable[[], None] | None) -> None:
        if fork_initializer:
            create_process: Any = multiprocessing.get_context("fork").Process
            initialize = partial(_initialize_fork, fork_initializer)
        else:  # unlike "spawn", loky does not run the caller's main module again
            create_process = partial(loky.backend.get_context("loky").Process, env=self._environment)
            initialize = partial(faulthandler.enable)
        # The holder of the token may read a call. Unlike a semaphore, a pipe cannot outlive a killed run.
        token_reader, token_writer = Pipe(duplex=False)
        with (
            token_reader,
            token_writer,
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
        ):
            token_writer.send_bytes(b"")
            for _ in range(self.worker_count):
                result_reader, result_writer = Pipe(duplex=False)
                with result_writer:
                    pipes = token_reader, token_writer, call_reader, result_writer
                    worker = create_process(target=_run_worker, args=(os.getpid(), initialize, *pipes))
                    worker.start()
                self._workers[result_reader] = worker

    def _send_calls(self) -> None:
        with self._call_writer, suppress(OSError):  # every worker is dead, which the other thread reports
            while queued_call := self._unsent_calls.get():
                self._send_call(*queued_call)

    def _send_call(self, call_id: int, call: Callable[[], Any]) -> None:
        with self._lock:
            if call_id not in self._futures or not self._futures[call_id].set_running_or_notify_cancel():
                self._futures.pop(call_id, None)
                return
        try:
            payload = cloudpickle.dumps(call)
        except Exception as error:
            self._complete_future(call_id, error, None)
        else:
            self._call_writer.send(call_id)
            self._call_writer.send_bytes(payload)

    def _receive_results(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    ready_readers: list[Any] = wait(list(self._workers))
                    for reader in ready_readers:
                        self._complete_future(reader.recv(), *_decode_outcome(reader.recv_bytes()))
        finally:
            with self._lock:
                self.is_broken = True
            self._kill_workers()
            self._unsent_calls.put(None)
            for call_id in list(self._futures):
                self._complete_future(call_id, BrokenExecutor(WORKER_DIED_MESSAGE), None)
            for reader, worker in self._workers.items():
                reader.close()
                worker.join()

    def _complete_future(self, call_id: int, error: BaseException | None, value: object) -> None:
        with self._lock:
            future = self._futures.pop(call_id, None)
        if future:
            with suppress(InvalidStateError):  # it was canceled
                future.set_result(value) if error is None else future.set_exception(error)


def _decode_outcome(payload: bytes) -> tuple[BaseException | None, object]:
    try:
        error, value = pickle.loads(payload)
    except Exception as unpickling_error:
        return unpickling_error, None
    return error, value


def _kill_processes(workers: dict[Connection, BaseProcess]) -> None:
    for worker in workers.values():
        if worker.pid and worker.is_alive():
            with suppress(OSError):  # loky's processes have no `kill`, and Windows has no SIGKILL
                os.kill(worker.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def _run_worker(parent_pid: int, initialize: Callable[[], None], *pipes: Connection) -> None:
    token_reader, token_writer, call_reader, result_writer = pipes
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    initialize()
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()
    if os.name == "posix":  # a child process of a plug-in must not keep a dead worker's pipes open
        for pipe in pipes:
            os.set_inheritable(pipe.fileno(), False)
            os.register_at_fork(after_in_child=pipe.close)
    with suppress(EOFError, OSError):  # the parent has exited
        while True:
            token_reader.recv_bytes()
            call_id, payload = call_reader.recv(), call_reader.recv_bytes()
            token_writer.send_bytes(b"")
            payload = _execute_call(payload)
            result_writer.send(call_id)
            result_writer.send_bytes(payload)
    os._exit(1)


def _execute_call(payload: bytes) -> bytes:
    """Return the pickled (exception, value) of the pickled call `payload`."""
    try:
        outcome: bytes = cloudpickle.dumps((None, pickle.loads(payload)()))
    except BaseException as error:
        try:
            outcome = cloudpickle.dumps((error, None))
        except Exception:
            outcome = cloudpickle.dumps((RuntimeError(repr(error)), None))
    return outcome


def _initialize_fork(initializer: Callable[[], None]) -> None:
    os.nice(10)  # the simulation's single thread is the critical path
    gc.freeze()  # collecting the parent's objects would run their finalizers and copy their pages
    for option in (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES):
        ctypes.CDLL(None).mallopt(*option)
    for signal_number in signal.valid_signals():
        if callable(signal.getsignal(signal_number)):  # a handler of the parent must not run in a worker
            signal.signal(signal_number, signal.SIG_DFL)
    initializer()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)
