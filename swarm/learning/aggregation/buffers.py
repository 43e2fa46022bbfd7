"""Aggregates the buffers of a round's updates: the weighted mean or, while a defense acts, the median.

No defense sees buffers, so its decisions say nothing about them, and attackers can be a majority of the
updates that it accepts. The median therefore includes the rejected updates.
"""

import torch
from torch import Tensor

from swarm.defenses.averaging import compute_weighted_mean
from swarm.defenses.coordinatewise import compute_trimmed_mean
from swarm.learning.parameters import get_assignment_mask


def aggregate_buffer_deltas(deltas: Tensor, weights: Tensor | None) -> Tensor:
    """Return the mean of the rows of `deltas` by float64 `weights`, or their median if that is None."""
    if weights is None:
        return compute_trimmed_mean(deltas, (len(deltas) - 1) // 2)
    return compute_weighted_mean(deltas.double(), weights).float()


def aggregate_assigned_values(parent_values: Tensor, deltas: Tensor, weights: Tensor | None) -> Tensor:
    """Return the next values of buffer elements that are not finite in the parent. Tensors are on the host.

    There, a delta holds a value and not a difference. Only the updates that assign an element count for it,
    and it keeps its entry of `parent_values` if there are none.
    """
    values = deltas.double().masked_fill(~get_assignment_mask(deltas), torch.nan)
    if weights is None:
        aggregate = values.nanquantile(0.5, dim=0)
    else:
        element_weights = weights[:, None] * ~values.isnan()
        aggregate = (values * element_weights).nansum(dim=0) / element_weights.sum(dim=0)
    return parent_values.where(aggregate.isnan(), aggregate.float())
