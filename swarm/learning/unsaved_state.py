"""Rejects a model whose training changes state outside its `state_dict`.

Such state is never sent, reset or saved. It would leak from one job into the next, so the reported metrics
would not be those of the saved model.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from swarm.learning.determinism import deterministic_context
from swarm.learning.model_state import copy_model, is_bitwise_equal, perturb_parameters, set_training_mode

_PROBE_STEP_COUNT = 3
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-4, 1e-6


def validate_unsaved_state(model: nn.Module, probe_inputs: Tensor, frozen_modules: Collection[str]) -> None:
    """Run training passes on a copy of `model`, and raise `ValueError` if they change unsaved state.

    That is a non-persistent buffer that changes after the first pass, or any other unsaved value that
    changes the outputs in evaluation mode. A cache that is filled once or always recomputed is valid.
    """
    with deterministic_context(0):
        trained = set_training_mode(copy_model(model), frozen_modules)
        for step in range(_PROBE_STEP_COUNT):
            perturb_parameters(trained)
            # Every pass has the same shape, on which a cache may be keyed, but other samples.
            trained(probe_inputs.roll(step, 0)[1:].clone())
            if step == 0:
                first_buffers = {
                    name: buffer.clone() for name, buffer in _get_unsaved_buffers(trained).items()
                }
        if names := _find_changed_names(first_buffers, _get_unsaved_buffers(trained)):
            raise ValueError(
                f"training changes the non-persistent buffer {names[0]}, which is neither sent nor saved; "
                "register it with persistent=True"
            )
        names = _find_changed_names(_get_unsaved_values(model), _get_unsaved_values(trained))
        if names and not _has_same_outputs_after_reload(model, trained, probe_inputs):
            raise ValueError(
                f"training changes {', '.join(names)} outside the state_dict, so the saved model would give "
                "other outputs; keep that state in a persistent buffer"
            )


def _get_unsaved_buffers(model: nn.Module) -> dict[str, Tensor]:
    saved_ids = set(map(id, model.state_dict(keep_vars=True).values()))
    return {name: buffer for name, buffer in model.named_buffers() if id(buffer) not in saved_ids}


def _get_unsaved_values(model: nn.Module) -> dict[str, Any]:
    """Return the non-persistent buffers, and the plain attributes that are tensors or numbers."""
    return _get_unsaved_buffers(model) | {
        f"{module_name}.{name}".lstrip("."): value
        for module_name, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor | int | float) and name != "training"
    }


def _find_changed_names(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return [
        name
        for name, value in after.items()
        if name not in before
        or not is_bitwise_equal(_materialize_value(before[name]), _materialize_value(value))
    ]


def _materialize_value(value: Any) -> Any:
    """Return a sparse, conjugated or strided tensor as a plain one, whose bytes can be compared."""
    if isinstance(value, Tensor):
        return value.detach().to_dense().clone(memory_format=torch.contiguous_format)
    return value


def _has_same_outputs_after_reload(initial: nn.Module, trained: nn.Module, probe_inputs: Tensor) -> bool:
    reloaded = copy_model(initial).train()  # a model may drop its evaluation caches on a change of mode
    reloaded.load_state_dict(trained.state_dict())
    expected, actual = (_compute_outputs(model, probe_inputs) for model in (trained, reloaded))
    return torch.allclose(actual, expected, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE, equal_nan=True)


def _compute_outputs(model: nn.Module, probe_inputs: Tensor) -> Tensor:
    with deterministic_context(0), torch.no_grad():
        outputs: Tensor = model.eval()(probe_inputs.clone())
    return outputs
