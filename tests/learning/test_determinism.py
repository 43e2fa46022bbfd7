import json
import os
import platform
import subprocess
import sys
import threading
from concurrent.futures import wait
from pathlib import Path

import pytest
import torch

import swarm
from swarm.learning.backends import executor, pools

# It has no __main__ guard. Jobs this short would run locally, so it zeroes the thresholds and awaits workers.
WORKER_SCRIPT = """
import json, sys, threading, time
from concurrent.futures import wait
import swarm
from swarm.learning.backends import executor

executor._MIN_ROUND_SECONDS = executor._MIN_FORK_SECONDS = executor._MIN_SPAWN_SECONDS = 0
submit_job, wait_for_batch = executor.ProcessExecutor.submit_job, executor.ProcessExecutor._wait_for_batch
pool_types = []
executor.ProcessExecutor.submit_job = lambda self, *arguments: (
    wait(getattr(self._pool, "warm_up_futures", ())) and submit_job(self, *arguments)
)
executor.ProcessExecutor._wait_for_batch = lambda self, future: (
    pool_types.append(type(self._pool).__name__) or wait_for_batch(self, future)
)
if sys.argv[2] == "SpawnedPool":  # beside another thread, a fork is unsafe
    threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
raw_config = json.loads(sys.argv[1])
summaries = [swarm.run(raw_config, workers=2, cache=cache).summary for cache in (False, True, True)]
results = [[summary["ledger_head"], summary["auc"]] for summary in summaries]
print(json.dumps({"results": results, "pool_types": pool_types}))
"""


needs_fork = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or torch.accelerator.is_available(), reason="cannot fork workers here"
)


@pytest.mark.parametrize("pool_type", [pytest.param("ForkedPool", marks=needs_fork), "SpawnedPool"])
def test_run_in_another_process_with_workers_and_cache_gives_same_bits(small_scenario, pool_type):
    raw_config = small_scenario | {
        "rounds": 4,
        "model": {"kind": "demac_cnn"},
        "defenses": [{"kind": "demac", "window": 1, "threshold": 50.0}],
        "attacks": [{"kind": "model_replacement", "nodes": [1], "rounds": [3]}],
    }
    Path("study.py").write_text(WORKER_SCRIPT)
    other_hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    command = [
        sys.executable,
        "-W",
        "error::RuntimeWarning",
        "-W",
        "error:This process",
        "study.py",
        json.dumps(raw_config),
        pool_type,
    ]
    actual = json.loads(
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": other_hash_seed})
    )
    expected = swarm.run(raw_config, workers=1, cache=False).summary
    assert actual["results"] == [[expected["ledger_head"], expected["auc"]]] * 3
    assert actual["pool_types"].count(pool_type) >= 20


WORKER_DEATH_SCRIPT = """
import json, multiprocessing, os, signal, sys
import swarm
from swarm.learning.backends import executor, pools
from swarm.learning.backends.jobs import TrainJob

signal.signal(signal.SIGTERM, lambda *_: None)
executor._MIN_ROUND_SECONDS = executor._MIN_FORK_SECONDS = 0
run_job, parent_pid, raw_config = pools.run_job, os.getpid(), json.loads(sys.argv[1])

def run_job_and_die(context, job, *arguments):
    if os.getpid() != parent_pid and isinstance(job, TrainJob) and (job.round_number, job.node_id) == (3, 1):
        multiprocessing.connection.Connection._send = lambda self, message: (
            os.write(self.fileno(), message[:-1]), os._exit(1)  # all but the last byte of its result
        )
    return run_job(context, job, *arguments)

for pools.run_job in (run_job, run_job_and_die, run_job):
    print(swarm.run(raw_config, workers=2, cache=False).summary["ledger_head"])
    assert not multiprocessing.active_children() and pools.can_fork()
"""


@needs_fork
def test_forked_worker_death_during_a_result_is_survived_and_workers_exit(small_scenario):
    command = [sys.executable, "-c", WORKER_DEATH_SCRIPT, json.dumps(small_scenario | {"rounds": 6})]
    process = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    ledger_heads = process.stdout.split()
    assert ledger_heads == ledger_heads[:1] * 3
    assert "a worker process died" in process.stderr and "Traceback" not in process.stderr


def test_callers_torch_settings_are_ignored_and_restored(small_scenario, run_scenario):
    raw_config = small_scenario | {"model": {"kind": "demac_cnn"}}
    expected, rng_state = run_scenario(raw_config, cache=False), torch.manual_seed(5).get_state()
    torch.set_default_dtype(torch.float64)
    torch.backends.mkldnn.enabled = False
    try:
        assert run_scenario(raw_config, cache=False) == expected
        assert torch.get_default_dtype() == torch.float64 and not torch.backends.mkldnn.enabled
        assert torch.equal(torch.get_rng_state(), rng_state)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.backends.mkldnn.enabled = True


@pytest.fixture
def eager_pool(monkeypatch):
    submit_job = executor.ProcessExecutor.submit_job
    monkeypatch.setattr(executor, "_MIN_ROUND_SECONDS", 0)
    monkeypatch.setattr(executor, "_MIN_SPAWN_SECONDS", 0)
    monkeypatch.setattr(
        executor.ProcessExecutor,
        "submit_job",
        lambda self, *arguments: (
            wait(self._pool.warm_up_futures if self._pool else ()) and submit_job(self, *arguments)
        ),
    )
    yield
    pools.close_idle_pools()


def test_killed_worker_warns_and_does_not_change_results(small_scenario, run_scenario, eager_pool):
    parent_pid = os.getpid()

    def kill_worker(node):
        if node.round == 3 and os.getpid() != parent_pid:
            os.kill(os.getpid(), 9)
        return node.train()

    overrides = {"rounds": 4, "attacks": [{"kind": kill_worker, "nodes": [0]}], "model.dropout": 0.2}
    with pytest.warns(RuntimeWarning, match="a worker process died"):
        assert run_scenario(small_scenario, overrides, workers=2) == run_scenario(small_scenario, overrides)


def test_workers_with_another_module_version_are_disabled(
    small_scenario, run_scenario, eager_pool, monkeypatch
):
    source = (
        "import torch\nclass Model(torch.nn.Linear):\n    def __init__(self): super().__init__(100, 3)\n"
        "    def forward(self, x): return super().forward(x.flatten(1) * 1.0)"
    )
    Path("library").mkdir()
    Path("library/user_model.py").write_text(source)
    monkeypatch.syspath_prepend(Path("library").resolve())
    overrides = {"rounds": 4, "model": {"kind": "user_model:Model"}}
    expected = run_scenario(small_scenario, overrides)
    Path("library/user_model.py").write_text(source.replace("1.0", "0.25"))
    with pytest.warns(RuntimeWarning, match="a worker's result differed"):
        assert run_scenario(small_scenario, overrides, workers=2) == expected


def test_unpicklable_plugin_runs_in_main_process(small_scenario, run_scenario, eager_pool):
    lock = threading.Lock()
    overrides = {"attacks": [{"kind": lambda node: lock and node.train(), "nodes": [0]}]}
    with pytest.warns(RuntimeWarning, match="could not be sent"):
        assert run_scenario(small_scenario, overrides, workers=2) == run_scenario(small_scenario, overrides)
