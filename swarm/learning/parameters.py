"""The part of a model that training changes, as one flat float32 vector.

The vector holds the trainable parameters, then the floating-point buffers, then the integer buffers.
Defenses and attacks see only the first part. Each integer is split into three signed digits in base 2^22,
which float32 holds, adds and subtracts exactly.

A delta is the trained vector minus its parent. Where a buffer of the parent is not finite, as a running
minimum is at first, no difference exists. There the delta holds the trained value itself: 0.0 means
unchanged, and -0.0 means a trained value of zero.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from swarm.learning.model_state import get_owner_name, get_untrained_state, view_as_bytes

Vector = NDArray[np.float32]

_DIGIT_COUNT, _DIGIT_BASE = 3, 2**22
_EXTRA_STATE_KEY = "_extra_state"  # the `state_dict` key of `get_extra_state`


class ParameterLayout:
    """Maps the tensors of one model instance to and from the vector."""

    def __init__(self, model: nn.Module, mutable_names: Sequence[str] = ()) -> None:
        """`mutable_names` are the entries that the vector holds beside the trainable parameters."""
        self._model, state = model, get_untrained_state(model)
        trainable = {name: value for name, value in model.named_parameters() if value.requires_grad}
        float_names = [name for name in mutable_names if state[name].is_floating_point()]
        integer_names = [name for name in mutable_names if not state[name].is_floating_point()]
        self._float_entries = [_StateEntry(model, name) for name in (*trainable, *float_names)]
        self._integer_entries = [_StateEntry(model, name) for name in integer_names]
        self._constant_buffers = {
            name: (_StateEntry(model, name), view_as_bytes(buffer).clone())
            for name, buffer in model.named_buffers()
            if name in state and name not in mutable_names
        }
        self._float_sizes = [entry.get_tensor().numel() for entry in self._float_entries]
        self._integer_sizes = [entry.get_tensor().numel() for entry in self._integer_entries]
        self.parameter_count = sum(self._float_sizes[: len(trainable)])
        self.vector_length = sum(self._float_sizes) + _DIGIT_COUNT * sum(self._integer_sizes)
        self.size_bytes = 4 * sum(self._float_sizes) + sum(state[name].nbytes for name in integer_names)
        """The size on the simulated network."""
        self.parameter_slices = {
            name: (slice(end - value.numel(), end), tuple(value.shape))
            for (name, value), end in zip(trainable.items(), accumulate(self._float_sizes), strict=False)
        }
        """By name, the slice of the vector and the shape of each trainable parameter."""

    @torch.no_grad()
    def read_vector(self) -> Tensor:
        """Return the vector, on the model's device."""
        parts = [entry.get_tensor().reshape(-1).float() for entry in self._float_entries]
        if self._integer_entries:
            integers = torch.cat([entry.get_tensor().reshape(-1).long() for entry in self._integer_entries])
            for _ in range(_DIGIT_COUNT):
                parts.append(integers.fmod(_DIGIT_BASE).float())
                integers = integers.div(_DIGIT_BASE, rounding_mode="trunc")
        return torch.cat(parts)

    @torch.no_grad()
    def load_vector(self, vector: Tensor) -> None:
        """Copy `vector` into the model. Averaged integers are rounded to the nearest integer."""
        floats, digits = vector.tensor_split([sum(self._float_sizes)])
        _write_entries(self._float_entries, floats.split(self._float_sizes))
        if self._integer_entries:
            _write_entries(self._integer_entries, _decode_integer_digits(digits).split(self._integer_sizes))

    def compute_deltas(self, trained: Tensor, parent: Tensor) -> tuple[Tensor, Tensor]:
        """Return the delta of the parameters and that of the buffers, without waiting for a GPU."""
        parameter_delta, buffer_delta = (trained - parent).tensor_split([self.parameter_count])
        if not len(buffer_delta):
            return parameter_delta, buffer_delta
        trained, parent = trained[self.parameter_count :], parent[self.parameter_count :]
        buffer_delta = buffer_delta.where(parent.isfinite(), trained.masked_fill(trained == 0, -0.0))
        is_unchanged = (trained == parent) | (trained.isnan() & parent.isnan())
        return parameter_delta, buffer_delta.masked_fill_(is_unchanged, 0.0)

    def apply_delta(self, parent: Vector, delta: Vector) -> Vector:
        """Return the trained vector, given the `parent` and `delta` of `compute_deltas`."""
        trained, buffers = parent + delta, slice(self.parameter_count, None)
        is_value = (
            ~np.isfinite(parent[buffers]) & get_assignment_mask(torch.from_numpy(delta[buffers])).numpy()
        )
        np.copyto(trained[buffers], delta[buffers], where=is_value)
        return trained

    def compare_constant_buffers(self) -> dict[str, Tensor]:
        """Return, by name, whether each buffer outside the vector is unchanged, without waiting for a GPU."""
        return {
            name: (view_as_bytes(entry.get_tensor()) == expected).all()
            for name, (entry, expected) in self._constant_buffers.items()
        }

    def serialize_model(self) -> bytes:
        """Return a safetensors file of every tensor in the `state_dict`, each in its own dtype."""
        return safetensors.torch.save(
            {
                name: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
                for name, value in self._model.state_dict().items()
                if isinstance(value, Tensor)
            }
        )


def get_assignment_mask(buffer_delta: Tensor) -> Tensor:
    """Return which elements of `buffer_delta` assign a value, if those of the parent are not finite."""
    return (buffer_delta != 0) | buffer_delta.signbit()


class _StateEntry:
    """One tensor of the `state_dict`, looked up on each access since a module may rebind it."""

    def __init__(self, model: nn.Module, name: str) -> None:
        self.module, self._attribute = model.get_submodule(get_owner_name(name)), name.rpartition(".")[2]
        self.is_extra_state = self._attribute == _EXTRA_STATE_KEY

    def get_tensor(self) -> Any:
        return self.module.get_extra_state() if self.is_extra_state else getattr(self.module, self._attribute)


def _write_entries(entries: Sequence[_StateEntry], values: Sequence[Tensor]) -> None:
    for entry, value in zip(entries, values, strict=True):
        tensor = entry.get_tensor()
        tensor.copy_(value.view(tensor.shape))
        if entry.is_extra_state:
            entry.module.set_extra_state(tensor)


def _decode_integer_digits(digits: Tensor) -> Tensor:
    """Return the integers. A mean's digits have fractions, each carried into the next lower digit."""
    integers = remainder = digits.new_zeros(len(digits) // _DIGIT_COUNT, dtype=torch.int64)
    for digit in reversed(digits.double().view(_DIGIT_COUNT, -1).unbind()):
        total = digit + _DIGIT_BASE * remainder
        remainder = total - total.round()
        integers = _DIGIT_BASE * integers + total.round().long()
    return integers
