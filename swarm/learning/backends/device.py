"""Chooses the device, and stores samples and model vectors in its memory."""

import math
import os
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor

from swarm.config.errors import ScenarioError
from swarm.learning.data.dataset import Indices, Samples, scale_inputs
from swarm.learning.parameters import Vector

CPU = torch.device("cpu")

_MAX_DATA_FRACTION = 0.25  # of a GPU's memory
_MAX_GATHER_VALUES = 2**25
_MAX_GATHER_SAMPLES = 8192  # CUDA queues a copy of up to 64 KiB from pageable memory without waiting


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    if not torch.cuda.is_available():
        raise ScenarioError("training.device", 'is "cuda", and torch finds no GPU; choose "auto" or "cpu"')
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # makes matrix products deterministic
    torch.cuda.init()  # `deterministic_context` configures only an initialized GPU
    return torch.device("cuda", torch.cuda.current_device())


def describe_device(device: torch.device) -> str:
    """Return all the properties of `device` that can change a result's bits."""
    if device.type != "cuda":
        return device.type
    properties = torch.cuda.get_device_properties(device)
    hardware = f"{properties.name}, {properties.multi_processor_count} SMs, {properties.total_memory} B"
    variables = [os.environ.get(name) for name in ("CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE")]
    return f"{hardware}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}, {variables}"


class DeviceVectors:
    """The device's copy of each host vector, freed together with that vector. Neither may be modified."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._tensors: dict[int, Tensor] = {}

    def get_tensor(self, vector: Vector) -> Tensor:
        if self._device == CPU:
            return torch.from_numpy(vector)
        if id(vector) not in self._tensors:
            self._tensors[id(vector)] = torch.from_numpy(vector).to(self._device)
            weakref.finalize(vector, self._tensors.pop, id(vector))
        return self._tensors[id(vector)]


def move_samples(samples: Samples, device: torch.device) -> Samples:
    """Return samples whose batches are on `device`. Sparse or very large inputs are copied batch by batch."""
    if device == CPU:
        return samples
    inputs, is_gpu = samples.inputs, device.type == "cuda"
    max_bytes = _MAX_DATA_FRACTION * torch.cuda.mem_get_info(device)[1] if is_gpu else math.inf
    fits_on_device = isinstance(inputs, np.ndarray) and inputs.nbytes <= max_bytes
    device_inputs = torch.tensor(inputs).to(device) if fits_on_device else None
    return _DeviceSamples(
        inputs,
        samples.labels,
        device_inputs=device_inputs,
        device_labels=torch.tensor(samples.labels).to(device),
    )


def iterate_batches(
    samples: Samples, batches: Sequence[Indices], keep_sparse: bool = False
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the inputs and labels of each batch. A device gathers many batches in one operation."""
    if not isinstance(samples, _DeviceSamples):
        yield from (samples.get_batch(batch, keep_sparse) for batch in batches)
        return
    sample_count = min(_MAX_GATHER_SAMPLES, _MAX_GATHER_VALUES // math.prod(samples.inputs.shape[1:]))
    for group in batched(batches, max(1, sample_count // len(batches[0]))):  # noqa: B911
        inputs, labels = samples.get_batch(np.concatenate(group))
        sizes = [len(batch) for batch in group]
        # If a model modified a batch in place, autograd would treat every ordinary view as modified.
        yield from zip(
            inputs.unsafe_split_with_sizes(sizes), labels.unsafe_split_with_sizes(sizes), strict=True
        )


@dataclass(frozen=True, kw_only=True)
class _DeviceSamples(Samples):
    device_inputs: Tensor | None
    device_labels: Tensor

    def get_batch(self, indices: Indices, keep_sparse: bool = False) -> tuple[Tensor, Tensor]:
        """Return dense tensors, since a GPU's sparse products are not deterministic."""
        device_indices = self._upload_array(indices)
        if self.device_inputs is not None:
            inputs = self.device_inputs[device_indices]
        elif isinstance(selected := self.inputs[indices], np.ndarray):
            inputs = self._upload_array(selected)
        else:
            (coo_matrix := selected.tocoo()).sum_duplicates()
            inputs = torch.zeros(coo_matrix.shape, device=device_indices.device)
            inputs[tuple(self._upload_array(np.stack(coo_matrix.coords)).long())] = self._upload_array(
                coo_matrix.data
            )
        return scale_inputs(inputs), self.device_labels[device_indices]

    def _upload_array(self, array: Any) -> Tensor:
        return torch.tensor(array).to(self.device_labels.device, non_blocking=True)
