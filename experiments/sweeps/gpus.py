"""Assigns the processes of a local sweep to this machine's GPUs."""

import os
from itertools import cycle, islice

import torch

_BYTES_PER_PROCESS = 10 * 2**30
_MAX_PROCESSES_PER_GPU = 8  # processes time-slice a GPU, so more would only use more memory


def assign_gpus(core_count: int, worker_count: int | None) -> list[str]:
    """Return `CUDA_VISIBLE_DEVICES` for each process, in round-robin order. Empty without a GPU."""
    if not torch.cuda.is_available():
        return []
    indices, visible_devices = range(torch.cuda.device_count()), os.environ.get("CUDA_VISIBLE_DEVICES")
    device_names = [
        visible_devices.split(",")[index].strip() if visible_devices else str(index) for index in indices
    ]
    memory_bytes = min(torch.cuda.get_device_properties(index).total_memory for index in indices)
    processes_per_gpu = max(1, min(_MAX_PROCESSES_PER_GPU, memory_bytes // _BYTES_PER_PROCESS))
    return list(
        islice(cycle(device_names), worker_count or min(core_count, processes_per_gpu * len(device_names)))
    )
