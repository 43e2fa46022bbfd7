"""Rules that bound how far any one update can move the model. They reject no update."""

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
from swarm.defenses.averaging import compute_weighted_mean
from swarm.defenses.linalg import clip_rows, compute_clip_factors, compute_median, compute_row_norms

Radius = Annotated[float, Field(gt=0)] | None
NoiseLevel = Annotated[float, Field(ge=0)]


def _compute_min_updates_for_radius(assumed_attackers: int, radius: float | None, **_: object) -> int:
    """Only the default radius, a median, requires an honest majority."""
    return compute_min_updates_for_honest_majority(assumed_attackers) if radius is None else 1


@defense(needs=_compute_min_updates_for_radius, supports_device=True)
def norm_clip(
    updates: Tensor, context: Context, *, assumed_attackers: AttackerCount = 1, radius: Radius = None
) -> Outcome:
    """Scale each update whose norm exceeds `radius` down to that norm.

    The source fixes the radius for each model. Here the default is the round's median norm,
    which needs n > 2f. Source: Sun et al., 2019. Updates 1, 2 and 90 become 1, 2 and 2.
    """
    radius = _resolve_radius(radius, compute_row_norms(updates))
    return Outcome(updates=clip_rows(updates, radius), diagnostics={"radius": radius})


@defense(aggregates=True, needs=_compute_min_updates_for_radius, supports_device=True)
def weak_dp(
    updates: Tensor,
    context: Context,
    *,
    assumed_attackers: AttackerCount = 1,
    radius: Radius = None,
    noise: NoiseLevel = 0.005,
) -> Outcome:
    """The weighted mean after `norm_clip`, plus Gaussian noise of standard deviation `noise` x `radius`.

    The default radius is the round's median norm, which needs n > 2f. The default noise is the
    ratio of the common settings, 0.025 to 5. It gives no privacy guarantee.

    Source: Sun et al., 2019. Updates 1, 2 and 90 give 5/3, plus noise of standard deviation 0.01.
    """
    radius = _resolve_radius(radius, compute_row_norms(updates))
    mean = compute_weighted_mean(clip_rows(updates, radius), context.weights)
    aggregate = add_gaussian_noise(mean, noise * radius, context.random)
    return Outcome(aggregate=aggregate, diagnostics={"radius": radius})


@defense(aggregates=True, needs=compute_min_updates_for_honest_majority, supports_device=True)
def centered_clip(
    updates: Tensor,
    context: Context,
    *,
    assumed_attackers: AttackerCount = 1,
    radius: Radius = None,
    iterations: Annotated[int, Field(ge=1, le=100_000)] = 1,
) -> Outcome:
    """Move a center v by the unweighted mean of the differences u - v, each clipped to `radius`.

    The center starts at zero, persists between rounds, and is the aggregate. The source's radius
    of 100 is for gradients, so the default here is the median of |u - v|, recomputed in each
    iteration. Needs n > 2f.

    Source: Karimireddy, He and Jaggi, 2021. With radius 3, updates 1, 2 and 90 give 2, and the same
    updates in the next round give 2 + (-1 + 0 + 3) / 3.
    """
    center = context.state.get("center", updates.new_zeros(updates.shape[1])).to(updates.device).double()
    for _ in range(iterations):
        distances = torch.stack([torch.dist(update.double(), center) for update in updates]).cpu()
        resolved_radius = _resolve_radius(radius, distances)
        factors = compute_clip_factors(distances, resolved_radius) / len(updates)
        center = center + sum(
            factor * (update.double() - center) for factor, update in zip(factors, updates, strict=True)
        )
    aggregate = center.to(updates)
    state = {"center": aggregate.to("cpu", copy=True)}
    return Outcome(aggregate=aggregate, state=state, diagnostics={"radius": resolved_radius})


def add_gaussian_noise(aggregate: Tensor, noise_std: float, generator: torch.Generator) -> Tensor:
    """The noise is sampled on the host, so that every device gets the same values."""
    noise = noise_std * torch.randn(len(aggregate), generator=generator).to(aggregate.device).double()
    max_finite = torch.finfo(aggregate.dtype).max
    return (aggregate + noise).clamp(-max_finite, max_finite).to(aggregate)


def _resolve_radius(radius: float | None, norms: Tensor) -> float:
    return compute_median(norms) if radius is None else radius
