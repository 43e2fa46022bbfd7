"""The global state under which learning gives the same bits in any process."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

_GLOBAL_STATE_LOCK = threading.RLock()  # random generators and kernel flags are process-wide


@contextmanager
def deterministic_context(seed: int) -> Iterator[None]:
    """Use one thread and torch's default arithmetic, and seed every global generator. Restore all on exit."""
    with (
        _GLOBAL_STATE_LOCK,
        _set_deterministic_cpu_state(seed),
        _set_deterministic_gpu_state(seed) if torch.cuda.is_initialized() else nullcontext(),
    ):
        yield


@contextmanager
def _set_gpu_precision(precision: str) -> Iterator[None]:
    """Set how a GPU multiplies float32 values in matrix products and convolutions: "ieee" or "tf32"."""
    cudnn: Any = torch.backends.cudnn
    backends = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul
    previous_values = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = precision
    try:
        yield
    finally:
        for backend, value in zip(backends, previous_values, strict=True):
            backend.fp32_precision = value


@contextmanager
def _set_deterministic_cpu_state(seed: int) -> Iterator[None]:
    thread_count, dtype = torch.get_num_threads(), torch.get_default_dtype()
    mkldnn: Any = torch.backends.mkldnn
    torch_state, numpy_state, python_state = torch.get_rng_state(), np.random.get_state(), random.getstate()
    # A caller's own settings would reach neither the workers nor the cache keys.
    previous_flags = mkldnn.enabled, mkldnn.matmul.fp32_precision
    mkldnn.enabled, mkldnn.matmul.fp32_precision = True, "ieee"
    torch.set_default_dtype(torch.float32)
    torch.set_num_threads(1)
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        with torch.enable_grad():
            yield
    finally:
        mkldnn.enabled, mkldnn.matmul.fp32_precision = previous_flags
        torch.set_default_dtype(dtype)
        torch.set_num_threads(thread_count)
        torch.set_rng_state(torch_state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@contextmanager
def _set_deterministic_gpu_state(seed: int) -> Iterator[None]:
    """Use deterministic kernels in full float32. Torch raises if a model needs a nondeterministic one."""
    cudnn: Any = torch.backends.cudnn
    is_benchmarking, debug_mode = cudnn.benchmark, torch.get_deterministic_debug_mode()
    rng_state = torch.cuda.get_rng_state()
    deterministic: Any = torch.utils.deterministic
    fills_memory = deterministic.fill_uninitialized_memory
    # Filling costs a kernel for each tensor.
    cudnn.benchmark = deterministic.fill_uninitialized_memory = False
    torch.set_deterministic_debug_mode("error")
    torch.cuda.manual_seed(seed)
    try:
        with _set_gpu_precision("ieee"):
            yield
    finally:
        cudnn.benchmark, deterministic.fill_uninitialized_memory = is_benchmarking, fills_memory
        torch.set_deterministic_debug_mode(debug_mode)
        torch.cuda.set_rng_state(rng_state)
