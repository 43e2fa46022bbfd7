"""Robust aggregation rules and filters. Each maps a round's updates to an aggregate and their verdicts."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from swarm.defenses.api import Context, Outcome, PreconditionError, defense
from swarm.defenses.averaging import fedavg, rfa
from swarm.defenses.clipping import centered_clip, norm_clip, weak_dp
from swarm.defenses.clustering import deepsight, flame
from swarm.defenses.coordinatewise import median, trimmed_mean
from swarm.defenses.demac import demac
from swarm.defenses.dnc import dnc
from swarm.defenses.fldetector import fldetector
from swarm.defenses.krum import bulyan, krum, multi_krum, nnm
from swarm.defenses.linalg import compute_max_abs
from swarm.defenses.pipeline import Step, run_pipeline
from swarm.defenses.signs import alignins, rlr
from swarm.defenses.trust import fltrust, foolsgold
from swarm.defenses.witness import witness

__all__ = ["BUILTINS", "Context", "Outcome", "PreconditionError", "aggregate", "defense"]

# A built-in's function name is its `kind`, and its keyword parameters are scenario keys.
BUILTINS = {
    function.__name__: function
    for function in (
        fedavg, demac, krum, multi_krum, median, trimmed_mean, rfa, bulyan, norm_clip, weak_dp, centered_clip,
        nnm, dnc, foolsgold, flame, fltrust, rlr, deepsight, fldetector, alignins, witness,
    )
}  # fmt: skip

_MAX_MAGNITUDE = 1e140


def aggregate(
    kind: str,
    updates: Tensor,
    *,
    weights: Sequence[float] | Tensor | None = None,
    scores: Sequence[float] | None = None,
    unchecked: bool = False,
    **parameters: Any,
) -> Tensor:
    """Run the built-in defense `kind` on (n, d) `updates`, outside a simulation, and return a (d,) tensor.

    `weights` and `scores` give each update's averaging weight and reported GradScore. With `unchecked`, the
    defense runs on fewer updates than its guarantee requires. `parameters` are the defense's own keys.

    >>> import torch
    >>> aggregate("median", torch.tensor([[1.0], [2.0], [90.0]]))
    tensor([2.])
    """
    if kind not in BUILTINS:
        raise ValueError(f"unknown defense {kind!r}; choose from {', '.join(BUILTINS)}")
    is_float_matrix = isinstance(updates, Tensor) and updates.ndim == 2 and updates.is_floating_point()
    if not is_float_matrix or not math.isfinite(max_abs := compute_max_abs(updates)):
        raise ValueError("updates must be an (n, d) tensor of finite floating-point numbers")
    if max_abs > _MAX_MAGNITUDE:
        raise ValueError(
            f"updates has a value of magnitude {max_abs:g}, and distances overflow above {_MAX_MAGNITUDE:g}; "
            "scale the updates down"
        )
    context = Context.create_standalone(len(updates), weights, scores)
    step = Step.from_builtin(kind, BUILTINS[kind], parameters, unchecked)
    return run_pipeline([step], updates, context, [{}]).aggregate
