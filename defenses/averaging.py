"""The weighted mean, and the geometric median as an iteratively reweighted mean."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from swarm.defenses.api import (
    AttackerCount,
    Context,
    Outcome,
    compute_min_updates_for_honest_majority,
    defense,
)
from swarm.defenses.linalg import CANCELLATION_THRESHOLD, compute_gram_matrix, compute_max_abs, split_columns


def compute_weighted_mean(updates: Tensor, weights: Tensor) -> Tensor:
    mean = (weights / weights.sum()).to(updates) @ updates
    # Rounded normalized weights can sum to more than 1, which overflows on the largest finite values.
    has_overflowed = math.isinf(compute_max_abs(mean)) and math.isfinite(compute_max_abs(updates))
    max_finite = torch.finfo(mean.dtype).max
    return mean.clamp(-max_finite, max_finite) if has_overflowed else mean


def compute_masked_mean(updates: Tensor, keep: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the mean of the updates that the mask `keep` selects, or zero if it selects none."""
    if not keep.any():
        return updates.new_zeros(updates.shape[1])
    return compute_weighted_mean(updates, keep.double() if weights is None else keep * weights)


@defense(aggregates=True, supports_device=True)
def fedavg(updates: Tensor, context: Context) -> Outcome:
    """Federated averaging: the weighted mean, which tolerates no attacker.

    Source: McMahan et al., 2017. Updates 1 and 4 with weights 2 and 1 give 2.
    """
    return Outcome(aggregate=compute_weighted_mean(updates, context.weights), acted=False)


@defense(aggregates=True, needs=compute_min_updates_for_honest_majority, supports_device=True)
def rfa(
    updates: Tensor,
    context: Context,
    *,
    assumed_attackers: AttackerCount = 1,
    iterations: Annotated[int, Field(ge=1, le=100_000)] = 10,
    tolerance: Annotated[float, Field(ge=0)] = 1e-6,
    smoothing: Annotated[float, Field(gt=0)] = 1e-5,
) -> Outcome:
    """The weighted geometric median, by the smoothed Weiszfeld iteration. Needs n > 2f.

    Starting from the weighted mean v, recompute the mean with weights w / max(smoothing, |v - u|) until the
    relative change in the summed distance is below `tolerance`. Attackers must have less than half the total
    weight. An outlier's influence shrinks by a factor of about f / (n - f) per iteration, and its distance
    dominates the stopping criterion, so a very large one still moves the result unless `tolerance` is 0 and
    `iterations` is high.

    Source: Pillutla, Kakade and Harchaoui, 2022. Updates 1, 2 and 90 converge to 2.
    """
    gram = compute_gram_matrix(updates)
    weights = influence = context.weights.to(gram)
    distances = _compute_distances_to_mean(updates, gram, weights)
    for _ in range(iterations):
        previous_objective = weights @ distances
        influence = weights / distances.clamp(min=smoothing)
        distances = _compute_distances_to_mean(updates, gram, influence)
        objective = weights @ distances
        if abs(previous_objective - objective) < tolerance * objective:
            break
    coefficients = influence / influence.sum()
    device_coefficients = coefficients.to(updates.device)
    median_chunks = [(device_coefficients @ chunk.double()).to(updates) for chunk in split_columns(updates)]
    return Outcome(aggregate=torch.cat(median_chunks), diagnostics={"influence": coefficients})


def _compute_distances_to_mean(updates: Tensor, gram: Tensor, weights: Tensor) -> Tensor:
    """Use only `gram`, unless the weighted mean is so close to an update that its terms would cancel."""
    coefficients, norms = weights / weights.sum(), gram.diagonal().sqrt()
    products_with_mean = gram @ coefficients
    squared_distances = gram.diagonal() - 2 * products_with_mean + coefficients @ products_with_mean
    if (squared_distances < CANCELLATION_THRESHOLD * (norms + coefficients @ norms).square()).any():
        chunks = (chunk.double() for chunk in split_columns(updates))
        coefficients = coefficients.to(updates.device)
        partial_sums = [(chunk - coefficients @ chunk).square().sum(dim=1) for chunk in chunks]
        squared_distances = torch.stack(partial_sums).sum(dim=0)
    return squared_distances.cpu().sqrt()
