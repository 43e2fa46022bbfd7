"""DeMAC: once training has converged, reject the updates whose senders report the highest GradScore."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from swarm.defenses.api import (
    AttackerCount,
    Context,
    Outcome,
    PreconditionError,
    compute_min_updates_for_honest_majority,
    defense,
    floor_fraction,
)
from swarm.defenses.linalg import compute_row_norms, select_output_layer


def _compute_min_updates_for_pruning(assumed_attackers: int, prune_rate: float | None, **_: object) -> int:
    """The fraction `prune_rate` of the updates must amount to at least `assumed_attackers`."""
    count_for_rate = math.ceil(round(assumed_attackers / prune_rate, 9)) if prune_rate else 0
    return max(compute_min_updates_for_honest_majority(assumed_attackers), count_for_rate)


def _get_unused_parameters(gate: bool, **_: object) -> dict[str, str]:
    return {} if gate else dict.fromkeys(("window", "threshold"), "with gate = false")


@defense(
    needs=_compute_min_updates_for_pruning,
    max_dropped_count=lambda assumed_attackers, prune_rate, **_: 0 if prune_rate else assumed_attackers,
    max_dropped_fraction=lambda prune_rate, **_: prune_rate or 0.0,
    supports_device=True,
    first_active_round=lambda from_round, gate, window, **_: from_round + window if gate else from_round,
    delay_parameters=("window",),
    unused_parameters=_get_unused_parameters,
)
def demac(
    updates: Tensor,
    context: Context,
    *,
    assumed_attackers: AttackerCount = 1,
    window: Annotated[int, Field(ge=1)] = 15,
    threshold: Annotated[float, Field(gt=0, le=100)] = 0.5,
    gate: bool = True,
    prune_rate: Annotated[float, Field(gt=0, lt=1)] | None = None,
    score: Literal["reported", "observed"] = "reported",
) -> Outcome:
    """While the gate is open, reject the f updates with the highest reported GradScore. Needs n > 2f.

    The gate is open when each of the last `window` changes in validation accuracy is below
    `threshold` percentage points. It does not latch, and with `gate = false` it is always open.
    A node reports its own score, so an attacker can forge it. Ties reject the lower node ID.

    With `prune_rate` it rejects that fraction of the updates instead, rounded down, which must be
    at least f. With `score = "observed"`, which is not in the paper, the score is the norm of the
    update's last layer: that cannot be forged, but an attacker can keep it small.

    Source: Algorithm 1 of the DeMAC paper. With f = 1, scores 2, 9 and 3 reject the second update.
    """
    is_reported = score == "reported"
    scores = context.scores if is_reported else compute_row_norms(select_output_layer(updates, context.lab))
    if scores.isnan().any():
        raise PreconditionError("demac needs a reported score for each update")
    state, max_change, is_gate_open = None, None, True
    if gate:
        accuracy = torch.tensor([100 * context.lab.accuracy(context.lab.parent)], dtype=torch.float64)
        history = torch.cat([context.state.get("accuracies", accuracy[:0]), accuracy])[-(window + 1) :]
        state = {"accuracies": history}
        if len(history) > window:
            # Rounded, so that floating-point error never puts a change of exactly `threshold` below it.
            max_change = round(history.diff().abs().max().item(), 9)
        is_gate_open = max_change is not None and max_change < threshold
    keep = torch.ones(len(updates), dtype=torch.bool)
    if is_gate_open:
        rejected_count = floor_fraction(len(updates), prune_rate) if prune_rate else assumed_attackers
        keep[scores.argsort(descending=True, stable=True)[:rejected_count]] = False
    diagnostics = {"gate_open": is_gate_open, "largest_change": max_change, "scores": scores}
    return Outcome(keep=keep, acted=is_gate_open, state=state, diagnostics=diagnostics)
