"""Rules that weight each update by cosine similarity: to a trusted update, or to other senders' histories."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from swarm.defenses.api import Context, Outcome, PreconditionError, defense
from swarm.defenses.averaging import compute_masked_mean
from swarm.defenses.linalg import (
    compute_cosines_to,
    compute_median,
    compute_pairwise_cosines,
    compute_row_norms,
    scale_rows,
    select_output_layer,
)

_ROUNDING_TOLERANCE = 1e-12


@defense(aggregates=True, supports_device=True, trains_on_validation=True)
def fltrust(updates: Tensor, context: Context, *, root_samples: Annotated[int, Field(ge=1)] = 100) -> Outcome:
    """The mean of the updates rescaled to a trusted update's norm, weighted by their cosines with it.

    An update with a cosine of 0 or less is rejected. It tolerates any number of attackers. The aggregator
    trains the trusted update on the same `root_samples` of the validation split each round, or on all of
    a smaller split. It repeats them up to the median trainer's sample count, to take as many steps.

    Source: Cao et al., 2021. With a trusted update of (5, 0), updates (1, 0), (6, 8) and (-1, 0)
    have trust 1, 0.6 and 0, and give ((5, 0) + 0.6 (3, 4)) / 1.6 = (4.25, 1.5).
    """
    inputs, labels = context.lab.validation
    root_count = min(root_samples, len(labels))
    # Evenly spaced, because the split may be sorted by class.
    root_indices = torch.arange(root_count) * len(labels) // root_count
    training_count = max(root_count, int(compute_median(context.samples)))
    sample_indices = root_indices[torch.arange(training_count) % root_count]
    trusted_update = context.lab.train(inputs[sample_indices], labels[sample_indices])
    trusted_update = trusted_update.to(updates.device).double()
    if not trusted_update.isfinite().all():
        raise PreconditionError("fltrust's own training gave a non-finite update")
    trust_scores = compute_cosines_to(updates, trusted_update).clamp(min=0)
    keep = trust_scores > 0
    scale_factors = torch.where(keep, trusted_update.norm().cpu() / compute_row_norms(updates), 0.0)
    aggregate = compute_masked_mean(scale_rows(updates, scale_factors), keep, trust_scores)
    diagnostics = {"trust": trust_scores, "root_samples": root_count}
    return Outcome(keep=keep, aggregate=aggregate, diagnostics=diagnostics)


@defense(aggregates=True, needs=lambda: 2, supports_device=True)
def foolsgold(updates: Tensor, context: Context) -> Outcome:
    """Down-weight senders whose histories have the same direction. Needs n >= 2; any number may attack.

    A history is the sum of a sender's last-layer updates, and only this round's senders are compared.
    With v the maximum cosine of each, the source's pardoning step multiplies cosine(i, j) by v_i / v_j
    where v_i < v_j. A weight is 1 minus the maximum pardoned cosine, divided by the largest such value,
    mapped through logit + 0.5 and clamped to [0, 1]. An update of weight 0 is rejected. The aggregate is the
    weighted sum divided by n. It detects two or more similar attackers (Sybils) among honest nodes with
    non-IID data, but not a single attacker.

    Source: Fung, Yoon and Beschastnikh, 2020. Updates (3, 0), (0, 1) and (0, 2) have weights 1, 0 and 0,
    and give (1, 0).
    """
    output_updates = select_output_layer(updates, context.lab).cpu().double()
    histories = {
        str(sender): context.state.get(str(sender), 0) + output_update
        for sender, output_update in zip(context.senders.tolist(), output_updates, strict=True)
    }
    weights = _compute_foolsgold_weights(compute_pairwise_cosines(torch.stack(list(histories.values()))))
    keep = weights > 0
    return Outcome(
        keep=keep,
        aggregate=compute_masked_mean(updates, keep, weights) * weights.mean().item(),
        state={**context.state, **histories},
        diagnostics={"weights": weights},
    )


def _compute_foolsgold_weights(cosines: Tensor) -> Tensor:
    max_cosines = cosines.fill_diagonal_(0).amax(dim=1)
    pardon_factors = torch.where(max_cosines[:, None] < max_cosines, max_cosines[:, None] / max_cosines, 1.0)
    weights = 1 - (cosines * pardon_factors).amax(dim=1)
    # If all histories are parallel, normalization would amplify rounding error to a weight of 1.
    if weights.max() < _ROUNDING_TOLERANCE:
        return torch.zeros_like(weights)
    return ((weights / weights.max()).logit() + 0.5).clamp(0, 1)
