"""Sweeps on a real Dask scheduler and workers, on the loopback interface."""

import json
import shutil
import subprocess
import threading
import time

import numpy as np
import pytest
from commands import BIN, write_file

import swarm
from swarm.experiments.sweeps import dask

PLUGIN_SOURCE = """
import os, pathlib, time
import helper_module

def hang_once(updates, *, flag: str):
    try:
        with open(flag, "x") as file:
            file.write(str(os.getpid()))
    except FileExistsError:
        return updates * helper_module.FACTOR
    time.sleep(600)
"""
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_for_text(path):
    deadline = time.monotonic() + 120
    while not (path.exists() and path.read_text()):
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.05)
    return path.read_text()


@pytest.fixture
def dask_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    common_options = [*LOOPBACK_OPTIONS, "--scheduler-file", directory / "scheduler.json"]
    worker_command = [
        BIN / "dask",
        "worker",
        *common_options,
        "--no-nanny",
        "--nthreads",
        "1",
        "--local-directory",
        directory,
    ]
    commands = [[BIN / "dask", "scheduler", *common_options, "--port", "0"], worker_command, worker_command]
    processes = [subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) for command in commands]
    try:
        yield (
            json.loads(wait_for_text(directory / "scheduler.json"))["address"],
            {process.pid: process for process in processes[1:]},
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_cluster_sweep_sends_user_files_and_survives_killed_worker(dask_cluster, tmp_path, monkeypatch):
    address, workers = dask_cluster
    user_directory, flag_path = tmp_path / "user", tmp_path / "flag"
    write_file(user_directory / "plugin.py", PLUGIN_SOURCE)
    write_file(user_directory / "helper_module.py", "FACTOR = 0.5")
    inputs = np.random.default_rng(0).normal(size=(200, 4))
    np.savez(
        user_directory / "data.npz",
        x_train=inputs,
        y_train=inputs[:, 0] > 0,
        x_test=inputs,
        y_test=inputs[:, 0] > 0,
    )
    text = 'rounds = 2\ndata.dataset = "data.npz"\nnetwork.nodes = 3\nsweep.seed = [1, 2, 3, 4]\n'
    path = write_file(
        user_directory / "s.toml", text + f'[[defenses]]\nkind = "plugin.py:hang_once"\nflag = "{flag_path}"'
    )
    flag_path.touch()
    local_result = swarm.sweep(path, workers=1)
    flag_path.unlink()

    def read_and_delete(path, read_files=dask.read_files):  # as if the workers had another file system
        files = read_files(path)
        shutil.rmtree(user_directory)
        return files

    monkeypatch.setattr(dask, "read_files", read_and_delete)
    kill_thread = threading.Thread(target=lambda: workers[int(wait_for_text(flag_path))].kill())
    kill_thread.start()
    cluster_result = swarm.sweep(path, scheduler=address)
    kill_thread.join()
    assert sorted(worker.poll() is None for worker in workers.values()) == [False, True]
    assert list(cluster_result.results.status) == ["finished"] * 4
    wall_clock_columns = ["wall_seconds", "defense_wall_seconds"]
    assert cluster_result.results.drop(columns=wall_clock_columns).equals(
        local_result.results.drop(columns=wall_clock_columns)
    )
    assert (
        str(user_directory / "data.npz")
        in (cluster_result.folder / "point-0001" / "scenario.toml").read_text()
    )


def test_cluster_sweep_invalid_address_raises_and_writes_nothing(tmp_path):
    with pytest.raises(swarm.ScenarioError, match="--scheduler"):
        swarm.sweep({"model": {"kind": "none", "size": "1kB"}}, out=tmp_path / "out", scheduler="nonsense://")
    assert not list(tmp_path.iterdir())
