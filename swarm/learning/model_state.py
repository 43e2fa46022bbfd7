"""Finds which entries of a model's `state_dict` training can change, by running a copy of the model.

Only those are sent, stored and aggregated. All other entries keep the dtype and bits that they were built
or loaded with.
"""

import copy
import pickle
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_MIN_PROBE_STEPS = 2
_MAX_PROBE_STEPS = 100  # for a buffer that a counter in the same module updates periodically
_PERTURBATION_STD = 0.01


@dataclass(frozen=True)
class StateLayout:
    mutable_names: tuple[str, ...] = ()
    """The entries other than trainable parameters that training changes, such as BatchNorm statistics."""
    frozen_modules: tuple[str, ...] = ()
    """The modules that keep statistics and have only frozen parameters. They stay in evaluation mode."""


def find_state_layout(model: nn.Module, probe_inputs: Tensor) -> StateLayout:
    """Return the layout of `model`. Raises `ValueError` if training changes state that cannot be averaged."""
    if not get_untrained_state(model):
        return StateLayout()
    names = _find_mutable_names(model, probe_inputs, ())
    owner_names = dict.fromkeys(map(get_owner_name, names))
    if frozen_modules := tuple(owner_name for owner_name in owner_names if _is_frozen(model, owner_name)):
        names = _find_mutable_names(model, probe_inputs, frozen_modules)
    state = model.state_dict()
    for name in names:
        if not isinstance(state[name], Tensor) or state[name].is_complex():
            raise ValueError(f"training changes {name}, which is not a real tensor; keep it in a buffer")
    return StateLayout(names, frozen_modules)


def set_training_mode(model: nn.Module, frozen_modules: Collection[str]) -> nn.Module:
    model.train()
    for name in frozen_modules:
        model.get_submodule(name).training = False
    return model


def copy_model(model: nn.Module) -> nn.Module:
    """Return a deep copy, also where weight or spectral norm has left a computed tensor on a module."""
    computed_tensors = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed_tensors)


def load_tensors(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load a safetensors file's content. The model keeps any extra state that is not a tensor."""
    state = model.state_dict()  # its metadata tells spectral norm and BatchNorm which version this is
    for name in [name for name, value in state.items() if isinstance(value, Tensor)]:
        del state[name]
    state.update(tensors)
    model.load_state_dict(state)


def get_untrained_state(model: nn.Module) -> dict[str, Any]:
    """Return the `state_dict` without trainable parameters. A tied tensor appears under its first name."""
    seen_ids = {id(parameter) for parameter in model.parameters() if parameter.requires_grad}
    state = {}
    for name, value in model.state_dict(keep_vars=True).items():
        if id(value) not in seen_ids:
            seen_ids.add(id(value))
            state[name] = value
    return state


def get_owner_name(entry_name: str) -> str:
    return entry_name.rpartition(".")[0]


def view_as_bytes(tensor: Tensor) -> Tensor:
    """Return the bytes of `tensor`, in which a NaN equals itself."""
    return tensor.detach().contiguous().view(-1).view(torch.uint8)


def is_bitwise_equal(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.equal(view_as_bytes(first), view_as_bytes(second))
    return type(first) is type(second) and pickle.dumps(first) == pickle.dumps(second)


@torch.no_grad()
def perturb_parameters(model: nn.Module) -> None:
    """Add noise to the trainable parameters, as a substitute for an optimizer step."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(torch.randn_like(parameter), alpha=_PERTURBATION_STD)


def _find_mutable_names(
    model: nn.Module, probe_inputs: Tensor, frozen_modules: Collection[str]
) -> tuple[str, ...]:
    trained = set_training_mode(copy_model(model), frozen_modules)
    initial = get_untrained_state(model)
    buffer_names = initial.keys() & dict(model.named_buffers()).keys()
    changed_names: set[str] = set()
    for step in range(1, _MAX_PROBE_STEPS + 1):
        perturb_parameters(trained)
        trained(probe_inputs.roll(step, 0)[step % 2 :].clone())
        state = trained.state_dict()
        changed_names |= {
            name
            for name in initial.keys() - changed_names
            if not is_bitwise_equal(state[name], initial[name])
        }
        may_be_periodic = {*map(get_owner_name, changed_names)} & {
            *map(get_owner_name, buffer_names - changed_names)
        }
        if step >= _MIN_PROBE_STEPS and not may_be_periodic:
            break
    return tuple(name for name in initial if name in changed_names)


def _is_frozen(model: nn.Module, module_name: str) -> bool:
    """Whether the nearest module at or above `module_name` that has parameters trains none of them."""
    while not (parameters := list(model.get_submodule(module_name).parameters())):
        module_name = get_owner_name(module_name)
    return not any(parameter.requires_grad for parameter in parameters)
