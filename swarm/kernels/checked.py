"""The only caller of compiled code. It validates each array before it passes the array's raw address."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from swarm.kernels.builder import CompiledFunction

Array = Any
"""A NumPy array or a torch tensor. This module does not import torch."""
ArraySpec = tuple[str, Any, tuple[int, ...]]
"""An argument's name, dtype and shape. A plain tuple, because some are created in hot loops."""


@dataclass(frozen=True)
class CheckedKernel:
    """A compiled function, with checks of each array's dtype, shape, contiguity and device.

    A kernel's own range assertions check the values that it uses as indices. Overlap is not checked: an
    array that the kernel writes must share no memory with another argument.
    """

    name: str
    function: CompiledFunction
    get_array_specs: Callable[..., Sequence[ArraySpec]]
    """Takes the sizes, and returns the specification of each array."""

    def __call__(self, sizes: tuple[int, ...], *arrays: Array) -> None:
        """Run the kernel once. Raises `ValueError` if an argument is invalid."""
        self._call_function(self._get_checked_arguments(sizes, arrays), arrays)

    def bind_arguments(self, sizes: tuple[int, ...], *arrays: Array) -> Callable[[], None]:
        """Check the arguments once, and return a function that runs the kernel on their current contents."""
        return partial(self._call_function, self._get_checked_arguments(sizes, arrays), arrays)

    def _call_function(self, arguments: Sequence[int], _owners: Sequence[Array]) -> None:
        """`_owners` keeps the memory at the addresses in `arguments` allocated."""
        if status := self.function.call(*arguments):
            raise ValueError(f"kernel {self.name}: {self.function.assertion_messages[status - 1]}")

    def _get_checked_arguments(self, sizes: tuple[int, ...], arrays: Sequence[Array]) -> list[int]:
        """Return `sizes`, followed by the address of each array."""
        if min(sizes) < 1:  # an emitted loop runs at least once
            raise ValueError(f"kernel {self.name}: sizes must be at least 1, but are {sizes}")
        arguments = list(sizes)
        for array, (name, dtype, shape) in zip(arrays, self.get_array_specs(*sizes), strict=True):
            if array.dtype != dtype or array.shape != shape:
                raise ValueError(
                    f"kernel {self.name}: {name} must have dtype {dtype} and shape {shape}, "
                    f"but has dtype {array.dtype} and shape {tuple(array.shape)}"
                )
            if type(array) is np.ndarray:
                address = array.ctypes.data if array.flags.c_contiguous else None
            else:
                address = array.data_ptr() if array.is_cpu and array.is_contiguous() else None
            if address is None:
                raise ValueError(f"kernel {self.name}: {name} must be contiguous and in CPU memory")
            arguments.append(address)
        return arguments
