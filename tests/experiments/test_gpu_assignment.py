import os
from types import SimpleNamespace

import pytest
import torch

import swarm
from swarm.experiments.sweeps import local
from swarm.experiments.sweeps.gpus import assign_gpus


@pytest.mark.parametrize(
    ("visible", "memory_gib", "worker_count", "expected"),
    [
        (None, [24], None, ["0", "0"]),
        (None, [4], None, ["0"]),
        (None, [141], None, ["0"] * 8),
        (None, [80, 80, 80], None, ["0", "1", "2"] * 4),
        ("3, GPU-ab12", [16, 80], None, ["3", "GPU-ab12"]),
        (None, [4, 4], 3, ["0", "1", "0"]),
        (None, [], 3, []),
    ],
)
def test_assign_gpus_distributes_processes_over_visible_gpus(
    monkeypatch, visible, memory_gib, worker_count, expected
):
    properties = [SimpleNamespace(total_memory=gib * 2**30) for gib in memory_gib]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(properties))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(properties))
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties.__getitem__)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert assign_gpus(12, worker_count) == expected


def test_sweep_process_sees_only_its_assigned_gpu(monkeypatch, tmp_path):
    def record_gpu(updates):
        (tmp_path / os.environ["CUDA_VISIBLE_DEVICES"]).touch()
        return updates

    monkeypatch.setattr(local, "assign_gpus", lambda *_: ["GPU-first", "GPU-second"])
    scenario = {"rounds": 1, "training": {"device": "auto"}, "defenses": [{"kind": record_gpu}]}
    swarm.sweep(scenario | {"sweep": {"seed": [1, 2]}}, cache=False)
    assert {path.name for path in tmp_path.iterdir()} == {"GPU-first", "GPU-second"}
