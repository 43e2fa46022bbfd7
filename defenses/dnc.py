"""Divide and conquer: reject the updates that are outliers along the first principal component."""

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
from swarm.defenses.averaging import compute_masked_mean


@defense(aggregates=True, needs=compute_min_updates_for_honest_majority, supports_device=True)
def dnc(
    updates: Tensor,
    context: Context,
    *,
    assumed_attackers: AttackerCount = 1,
    coordinate_rate: Annotated[float, Field(gt=0, le=1)] = 0.2,
    repeats: Annotated[int, Field(ge=1, le=1000)] = 5,
) -> Outcome:
    """The unweighted mean of the updates that pass all `repeats` spectral tests. Needs n > 2f.

    A test samples a fraction `coordinate_rate` of the coordinates, centers the updates, and rejects
    the f with the largest squared projection on the top singular vector. Ties reject the lower node ID.
    Tests can disagree, so up to `repeats` x f are rejected. Blades' reimplementation samples 10,000
    coordinates instead of a fraction.

    Source: Shejwalkar and Houmansadr, 2021. With f = 1, updates 1, 2 and 9 score 9, 4 and 25, giving 1.5.
    """
    update_count, column_count = updates.shape
    sampled_count = math.ceil(coordinate_rate * column_count)
    keep = torch.ones(update_count, dtype=torch.bool)
    score_sums = torch.zeros(update_count, dtype=torch.float64)
    for _ in range(repeats):
        column_indices = torch.randperm(column_count, generator=context.random)[:sampled_count]
        scores = _compute_squared_projections(updates[:, column_indices].double())
        keep[scores.argsort(descending=True, stable=True)[:assumed_attackers]] = False
        score_sums += scores
    aggregate = compute_masked_mean(updates, keep)
    return Outcome(keep=keep, aggregate=aggregate, diagnostics={"scores": score_sums / repeats})


def _compute_squared_projections(points: Tensor) -> Tensor:
    centered = points - points.mean(dim=0)
    # The n x n Gram matrix has the same spectrum as the d x d covariance matrix, and is far smaller.
    eigenvalues, eigenvectors = torch.linalg.eigh((centered @ centered.T).cpu())
    scores: Tensor = eigenvalues[-1] * eigenvectors[:, -1].square()
    return scores
