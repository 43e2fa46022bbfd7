"""Rules that take a majority vote on the sign of each coordinate."""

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
    floor_fraction,
)
from swarm.defenses.averaging import compute_masked_mean, compute_weighted_mean
from swarm.defenses.linalg import clip_rows, compute_cosines_to, compute_median, compute_row_norms

_PUBLISHED_THRESHOLD = 4


def _resolve_threshold(assumed_attackers: int, threshold: int | None) -> int:
    return max(_PUBLISHED_THRESHOLD, assumed_attackers + 1) if threshold is None else threshold


def _compute_min_updates_for_rlr(assumed_attackers: int, threshold: int | None) -> int:
    return _resolve_threshold(assumed_attackers, threshold) + 2 * assumed_attackers


@defense(aggregates=True, needs=_compute_min_updates_for_rlr, supports_device=True)
def rlr(
    updates: Tensor,
    context: Context,
    *,
    assumed_attackers: AttackerCount = 1,
    threshold: Annotated[int, Field(ge=1)] | None = None,
) -> Outcome:
    """Robust learning rate: the weighted mean, negated where the absolute sum of signs is below `threshold`.

    Needs n >= `threshold` + 2f, so that unanimous honest nodes reach the threshold. The threshold
    should exceed f, or the attackers alone can reach it. Its default is 4, the source's value for ten
    trainers, or f + 1 if that is larger. It does not bound norms, so list `norm_clip` before it.

    Source: Ozdayi, Kantarcioglu and Gel, 2021. With threshold 2, updates (1, 1), (2, -1) and (3, 6)
    have sign sums (3, 1) and give (2, -2).
    """
    is_negated = _sum_signs(updates).abs() < _resolve_threshold(assumed_attackers, threshold)
    mean = compute_weighted_mean(updates, context.weights)
    return Outcome(
        aggregate=torch.where(is_negated, -mean, mean), diagnostics={"negated": is_negated.double().mean()}
    )


@defense(aggregates=True, needs=compute_min_updates_for_honest_majority, supports_device=True)
def alignins(
    updates: Tensor,
    context: Context,
    *,
    assumed_attackers: AttackerCount = 1,
    coordinate_rate: Annotated[float, Field(gt=0, le=1)] = 0.3,
    deviations: Annotated[float, Field(gt=0)] = 1.0,
) -> Outcome:
    """Keep the updates that are inliers in two alignment scores, clip them, and take the weighted mean.

    One score is the cosine with the global model. The other is how many of the update's largest
    coordinates, a fraction `coordinate_rate` of all, have the majority's sign. An inlier is less than
    `deviations` standard deviations from the median. The radius is the median norm of the kept updates;
    with an even count, the lower of the middle two. Needs n > 2f.

    Source: Xu, Zhang and Hu, 2025. At a global model of 1, updates 1, 2, 9 and -3 have cosines
    1, 1, 1 and -1. The last is rejected and 9 is clipped to 2, which gives 5/3.
    """
    majority_signs = _sum_signs(updates).sign()
    top_count = max(1, floor_fraction(updates.shape[1], coordinate_rate))
    cosines = compute_cosines_to(updates, context.lab.parent)
    agreements = torch.stack(
        [_compute_sign_agreement(update, majority_signs, top_count) for update in updates]
    ).cpu()
    keep = _find_inliers(cosines, deviations) & _find_inliers(agreements, deviations)
    radius = compute_row_norms(updates)[keep].median().item() if keep.any() else 0.0
    return Outcome(
        keep=keep,
        aggregate=compute_masked_mean(clip_rows(updates, radius), keep, context.weights),
        diagnostics={"cosines": cosines, "sign_agreements": agreements, "radius": radius},
    )


def _sum_signs(updates: Tensor) -> Tensor:
    return updates.sign().sum(dim=0, dtype=torch.float32)


def _compute_sign_agreement(update: Tensor, majority_signs: Tensor, top_count: int) -> Tensor:
    top_indices = update.abs().topk(top_count, sorted=False).indices
    return (update[top_indices].sign() == majority_signs[top_indices]).double().mean()


def _find_inliers(values: Tensor, max_z_score: float) -> Tensor:
    distances = (values - compute_median(values)).abs()
    return (distances == 0) | (distances < max_z_score * values.std(correction=0))
