import errno
import hashlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from swarm.learning.backends.cache import ResultCache


def create_key(index, prefix=""):
    return (prefix + hashlib.sha256(bytes(index)).hexdigest())[:64]


def create_computation(fill_value=1):
    return lambda: {"value": np.full(100, fill_value, dtype=np.int64)}


def create_failing_function(error_code):
    def raise_os_error(*_, **__):
        raise OSError(error_code, os.strerror(error_code))

    return raise_os_error


@pytest.fixture
def cache(tmp_path):
    return ResultCache(tmp_path / "results", 256 * 3000)  # three entries per subdirectory


def test_get_or_compute_computes_each_key_once(cache):
    cache.get_or_compute(create_key(0), create_computation(1))
    assert cache.get_or_compute(create_key(0), create_computation(2))["value"][0] == 1


def test_cached_arrays_keep_dtype_shape_and_bits_and_are_writable(cache):
    expected = {
        "odd_bytes": np.array([True, False, True]),
        "scalar": np.array(np.nan),
        "transposed": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "strided": np.arange(9, dtype=np.int16)[::2],
        "empty": np.zeros((0, 4), np.int64),
    }
    cache.get_or_compute(create_key(0), lambda: expected)
    assert create_key(0) in cache and create_key(1) not in cache
    actual = cache.get(create_key(0))
    assert list(actual) == list(expected)
    for name, array in actual.items():
        np.testing.assert_array_equal(array, expected[name], strict=True)
        assert array.flags.writeable and array.flags.aligned


def test_cache_size_stays_within_limit(cache):
    for index in range(1200):
        cache.get_or_compute(create_key(index), create_computation())
    assert (
        cache.limit_bytes / 2 < sum(path.stat().st_size for path in cache.list_entries()) <= cache.limit_bytes
    )


def test_eviction_removes_least_recently_used_entry(cache):
    for index in range(3):
        cache.get_or_compute(create_key(index, "aa"), create_computation())
        os.utime(next(cache.directory.rglob(f"{create_key(index, 'aa')}*")), (index, index))
    cache.get(create_key(0, "aa"))
    cache.get_or_compute(create_key(3, "aa"), create_computation())
    assert [cache.get(create_key(index, "aa")) is not None for index in range(4)] == [True, False, True, True]


@pytest.mark.parametrize(
    "corrupt", [lambda _: b"", lambda content: content[:-1], lambda content: content[:-1] + b"\x01"]
)
def test_truncated_or_corrupt_entry_is_a_miss_and_is_replaced(cache, corrupt):
    cache.get_or_compute(create_key(0), create_computation(1))
    (entry,) = cache.list_entries()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert cache.get(create_key(0)) is None
    cache.get_or_compute(create_key(0), create_computation(2))
    assert cache.get(create_key(0))["value"][0] == 2


def test_full_disk_returns_the_result_without_storing_it(cache, monkeypatch):
    monkeypatch.setattr(Path, "open", create_failing_function(errno.ENOSPC))
    assert cache.get_or_compute(create_key(0), create_computation(5))["value"][0] == 5
    assert create_key(0) not in cache


def test_read_only_cache_returns_hits_and_computes_misses(cache, monkeypatch):
    cache.get_or_compute(create_key(0), create_computation(1))
    for owner, name in ((os, "utime"), (os, "open"), (os, "mkdir"), (Path, "open")):
        monkeypatch.setattr(owner, name, create_failing_function(errno.EROFS))
    assert [
        cache.get_or_compute(create_key(index), create_computation(2))["value"][0] for index in (0, 1)
    ] == [1, 2]


def test_uncreatable_cache_directory_does_not_change_results(small_scenario, run_scenario, monkeypatch):
    monkeypatch.setenv("SWARM_CACHE", "small.npz/cache")
    assert run_scenario(small_scenario) == run_scenario(small_scenario, cache=False)


CONCURRENT_SCRIPT = """
import sys, time, numpy
from pathlib import Path
from swarm.learning.backends.cache import ResultCache

def compute_slowly():
    Path("computed-" + sys.argv[1]).touch()
    time.sleep(0.5)
    return {"value": numpy.ones(1)}

Path("ready-" + sys.argv[1]).touch()
while len(list(Path().glob("ready-*"))) < 2:
    time.sleep(0.01)
assert ResultCache(Path("results"), 10**8).get_or_compute("ab" * 32, compute_slowly)["value"] == 1
"""


def test_concurrent_processes_compute_an_entry_once():
    processes = [subprocess.Popen([sys.executable, "-c", CONCURRENT_SCRIPT, name]) for name in "ab"]
    assert [process.wait(60) for process in processes] == [0, 0]
    assert len(list(Path().glob("computed-*"))) == 1


LOCK_HOLDER_SCRIPT = """
import os, signal
from pathlib import Path
from swarm.learning.backends.cache import ResultCache

cache = ResultCache(Path("results"), 10**8)
cache.get_or_compute("abc" + "0" * 61, lambda: os.kill(os.getpid(), signal.SIGSTOP))
"""


def test_suspended_lock_holder_delays_another_process_only_once(monkeypatch):
    monkeypatch.setattr("swarm.learning.backends.cache._LOCK_TIMEOUT_SECONDS", 0.2)
    cache = ResultCache(Path("results").resolve(), 10**8)
    with subprocess.Popen([sys.executable, "-c", LOCK_HOLDER_SCRIPT]) as holder:
        try:
            assert os.WIFSTOPPED(os.waitpid(holder.pid, os.WUNTRACED)[1])
            assert cache.get_or_compute("abc" + "0" * 61, create_computation(4))["value"][0] == 4
            monkeypatch.setattr("swarm.learning.backends.cache._LOCK_TIMEOUT_SECONDS", 60)
            start_time = time.monotonic()
            assert cache.get_or_compute("abc" + "1" * 61, create_computation(5))["value"][0] == 5
            assert time.monotonic() - start_time < 30
        finally:
            holder.kill()
