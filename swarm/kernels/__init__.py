"""LLVM-compiled kernels for the few loops that NumPy and torch run slowly. No other package imports llvmlite.

Every kernel has a reference implementation in plain Python, NumPy or torch. `SWARM_KERNELS=reference` selects
the references, which are slower and may round differently.
"""

import os
from functools import cache

import llvmlite

_MODES = ("compiled", "reference")


@cache
def get_kernel_mode() -> str:
    """Return the value of `SWARM_KERNELS`. It is read once per process, so cache keys and kernels agree."""
    mode = os.environ.get("SWARM_KERNELS") or "compiled"
    if mode not in _MODES:
        raise ValueError(f"SWARM_KERNELS is {mode!r}; expected {' or '.join(map(repr, _MODES))}")
    return mode


def describe_kernels() -> list[str]:
    """Return the settings, other than the source and the CPU, that determine the results of the kernels."""
    return [get_kernel_mode(), llvmlite.__version__]
