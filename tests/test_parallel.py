import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor
from multiprocessing.connection import Connection

import pytest

from swarm.parallel import ProcessPool

TIMEOUT_SECONDS = 60


def test_pool_returns_values_and_exceptions_and_survives_unpicklable_ones():
    thread_count = threading.active_count()
    with ProcessPool(2) as pool:
        assert list(pool.map(pow, range(50), [2] * 50)) == [base**2 for base in range(50)]
        assert pool.submit(bytes.upper, b"a" * 10**6).result() == b"A" * 10**6
        assert isinstance(pool.submit(int, "x").exception(), ValueError)
        assert isinstance(pool.submit(str, threading.Lock()).exception(), TypeError)
        assert isinstance(pool.submit(threading.Lock).exception(), TypeError)
        assert pool.submit(os.getenv, "OMP_NUM_THREADS").result() == "1"
    assert threading.active_count() == thread_count


def test_spawned_worker_killed_while_sending_a_result_fails_every_future():
    def send_half_and_die(connection, payload):
        os.write(connection.fileno(), len(payload).to_bytes(4) + payload[: len(payload) // 2])
        os.kill(os.getpid(), signal.SIGKILL)

    def return_large_result():
        Connection.send_bytes = send_half_and_die
        return bytes(20_000)

    with ProcessPool(2) as pool:
        futures = [
            pool.submit(time.sleep, 600),
            pool.submit(return_large_result),
            pool.submit(len, bytes(10**6)),
        ]
        assert [type(future.exception(TIMEOUT_SECONDS)) for future in futures] == [BrokenExecutor] * 3
        with pytest.raises(BrokenExecutor):
            pool.submit(int)


def test_worker_death_is_detected_while_its_child_process_lives():
    def start_child():
        if (child_pid := os.fork()) == 0:
            time.sleep(2 * TIMEOUT_SECONDS)
            os._exit(0)
        return child_pid

    with ProcessPool(1) as pool:
        child_pid = pool.submit(start_child).result()
        try:
            assert isinstance(pool.submit(os._exit, 1).exception(TIMEOUT_SECONDS), BrokenExecutor)
        finally:
            os.kill(child_pid, signal.SIGKILL)


def test_interpreter_exits_silently_with_a_pool_still_open():
    script = "from swarm.parallel import ProcessPool; print(ProcessPool(1).submit(abs, -3).result())"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=TIMEOUT_SECONDS)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"3\n", b"")
