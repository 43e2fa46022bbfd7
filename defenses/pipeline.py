"""Runs defense steps in order. If no step aggregates, the result is the weighted mean of what remains."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, get_type_hints

import torch
from pydantic import ConfigDict, TypeAdapter, ValidationError
from torch import Tensor

from swarm.defenses.api import Context, Outcome, PreconditionError, State, Traits, floor_fraction
from swarm.defenses.averaging import compute_weighted_mean
from swarm.defenses.linalg import compute_max_abs


class StepError(ValueError):
    """A step returned a value that the plug-in API does not allow."""


@dataclass(frozen=True)
class Step:
    """A defense with its parameters bound, and its traits evaluated for them."""

    name: str
    run: Callable[[Tensor, Context], Any]
    aggregates: bool
    min_updates: int
    max_dropped_count: int
    max_dropped_fraction: float = 0.0
    supports_device: bool = False
    from_round: int = 1
    get_first_active_round: Callable[..., int] = Traits.get_first_active_round
    delay_parameters: tuple[str, ...] = ()
    unused_parameters: Mapping[str, str] = field(default_factory=dict)
    trains_on_validation: bool = False

    @property
    def first_active_round(self) -> int:
        return self.get_first_active_round(from_round=self.from_round)

    @classmethod
    def from_traits(
        cls,
        name: str,
        run: Callable[..., Any],
        target: object,
        parameters: Mapping[str, Any],
        unchecked: bool,
    ) -> Self:
        """Return a step that calls `run`, with the traits that `target` declares for `parameters`."""
        traits = getattr(target, "traits", Traits())
        return cls(
            name=name,
            run=run,
            aggregates=traits.aggregates,
            min_updates=1 if unchecked else traits.get_min_updates(**parameters),
            max_dropped_count=traits.get_max_dropped_count(**parameters),
            max_dropped_fraction=traits.get_max_dropped_fraction(**parameters),
            supports_device=traits.supports_device,
            get_first_active_round=partial(traits.get_first_active_round, **parameters),
            delay_parameters=traits.delay_parameters,
            unused_parameters=traits.get_unused_parameters(**parameters),
            trains_on_validation=traits.trains_on_validation,
        )

    @classmethod
    def from_builtin(
        cls, name: str, function: Callable[..., Any], parameters: Mapping[str, Any], unchecked: bool
    ) -> Self:
        """Return the step for a built-in `function`, validating `parameters` against its annotations."""
        arguments = dict(function.__kwdefaults__ or {})
        annotations = get_type_hints(function, include_extras=True)
        for key, value in parameters.items():
            if key not in arguments:
                raise ValueError(
                    f"{name} has no parameter {key!r}; it takes {', '.join(arguments) or 'none'}"
                )
            try:
                adapter = TypeAdapter(annotations[key], config=ConfigDict(allow_inf_nan=False))
                arguments[key] = adapter.validate_python(value)
            except ValidationError as error:
                raise ValueError(f"{name}'s {key} cannot be {value!r}: {error.errors()[0]['msg']}") from None
        return cls.from_traits(name, partial(function, **arguments), function, arguments, unchecked)


@dataclass(frozen=True)
class PipelineResult:
    aggregate: Tensor
    accepted: list[int]
    """The node IDs of the updates that no step rejected."""
    states: list[State]
    reports: list[dict[str, Any]]
    """For each step: its `kind`, whether it `acted`, the `senders` that it received, those that it
    `rejected` (None if it returns no mask) and its `diagnostics`."""


def compute_min_updates(steps: Sequence[Step]) -> int:
    """Return the minimum update count that satisfies every step, whatever earlier steps reject."""
    min_updates = 1
    for step in reversed(steps):
        min_inputs = _compute_min_inputs(step, min_updates) if min_updates > 1 else step.min_updates
        min_updates = max(step.min_updates, min_inputs)
    return min_updates


def _compute_min_inputs(step: Step, min_outputs: int) -> int:
    """Return the minimum update count of which `step` keeps at least `min_outputs`."""
    dropped_count, dropped_fraction = step.max_dropped_count, step.max_dropped_fraction
    input_count = math.floor((min_outputs + dropped_count - 1) / (1 - dropped_fraction))
    while input_count - dropped_count - floor_fraction(input_count, dropped_fraction) < min_outputs:
        input_count += 1
    return input_count


def run_pipeline(
    steps: Sequence[Step], updates: Tensor, context: Context, states: Sequence[State]
) -> PipelineResult:
    """Run `steps`, each with its entry of `states`. Raises `PreconditionError` if one has too few updates."""
    if not len(updates):
        raise PreconditionError("no usable update arrived")
    aggregate, new_states, reports = None, [], []
    for step, state in zip(steps, states, strict=True):
        if aggregate is not None:
            raise StepError(f"{reports[-1]['kind']} aggregates, so it must be the last defense")
        is_enabled = context.round >= step.from_round
        if is_enabled and len(updates) < step.min_updates:
            raise PreconditionError(
                f"{step.name} needs {step.min_updates} updates and was left {len(updates)}"
            )
        returned = step.run(updates, replace(context, state=state)) if is_enabled else Outcome(acted=False)
        outcome = _validate_outcome(step.name, returned, updates)
        aggregate, rejected = outcome.aggregate, None
        updates = updates if outcome.updates is None else outcome.updates
        if outcome.keep is not None:
            rejected = context.senders[~outcome.keep].tolist()
        diagnostics = {name: _to_json_value(value) for name, value in outcome.diagnostics.items()}
        reports.append(
            {"kind": step.name, "acted": bool(outcome.acted), "senders": context.senders.tolist()}
            | {"rejected": rejected, "diagnostics": diagnostics}
        )
        if rejected and outcome.keep is not None:
            context = context.select_updates(outcome.keep)
            updates = updates[outcome.keep] if aggregate is None else updates
        new_states.append(state if outcome.state is None else outcome.state)
        if not len(context.senders):
            # Rejecting every update is a valid result, not a failure. Later steps are skipped.
            all_states = [*new_states, *states[len(reports) :]]
            return PipelineResult(updates.new_zeros(updates.shape[1]), [], all_states, reports)
    if aggregate is None:
        aggregate = compute_weighted_mean(updates, context.weights)
    return PipelineResult(aggregate, context.senders.tolist(), new_states, reports)


def _validate_outcome(step_name: str, returned: object, updates: Tensor) -> Outcome:
    """Convert a step's return value to an `Outcome` in the dtype and on the device of `updates`."""
    row_count, column_count = updates.shape
    if isinstance(returned, Tensor):
        attribute = (
            "keep" if returned.dtype == torch.bool else "updates" if returned.ndim == 2 else "aggregate"
        )
        returned = Outcome(**{attribute: returned})  # type: ignore[arg-type]
    if not isinstance(returned, Outcome):
        raise StepError(f"{step_name} returned {type(returned).__name__}; return a tensor or an Outcome")
    shapes = {"keep": (row_count,), "updates": (row_count, column_count), "aggregate": (column_count,)}
    for attribute, expected_shape in shapes.items():
        value = getattr(returned, attribute)
        if value is None:
            continue
        if not isinstance(value, Tensor):
            raise StepError(f"{step_name} returned {type(value).__name__} as `{attribute}`; return a tensor")
        has_valid_dtype = value.dtype == torch.bool if attribute == "keep" else value.is_floating_point()
        if value.shape != expected_shape or not has_valid_dtype:
            raise StepError(
                f"{step_name} returned {value.dtype} of shape {tuple(value.shape)}; return a boolean mask "
                f"{shapes['keep']}, or floating-point updates {shapes['updates']} or aggregate "
                f"{shapes['aggregate']}"
            )
        if attribute != "keep":
            # If a non-finite model were committed, every later update would be refused.
            if not math.isfinite(compute_max_abs(value)):
                raise PreconditionError(f"{step_name} returned NaN or infinity")
            returned = replace(returned, **{attribute: value.to(updates)})  # type: ignore[arg-type]
    return returned


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
