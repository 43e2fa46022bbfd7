"""Krum and the other rules that rank updates by the distances to their nearest neighbors."""

import torch
from torch import Tensor

from swarm.defenses.api import (
    AttackerCount,
    Context,
    Outcome,
    PreconditionError,
    compute_min_updates_for_honest_majority,
    defense,
)
from swarm.defenses.averaging import compute_weighted_mean
from swarm.defenses.coordinatewise import compute_mean_near_median
from swarm.defenses.linalg import compute_squared_distances


def _compute_min_updates_for_krum(assumed_attackers: int, **_: object) -> int:
    return 2 * assumed_attackers + 3


@defense(aggregates=True, needs=_compute_min_updates_for_krum, supports_device=True)
def krum(updates: Tensor, context: Context, *, assumed_attackers: AttackerCount = 1) -> Outcome:
    """The update with the smallest summed squared distance to its n - f - 2 nearest neighbors.

    Needs n >= 2f + 3. Ties select the lower node ID. Source: Blanchard et al., 2017.
    With f = 1, updates 0, 2, 3, 7 and 90 score 13, 5, 10, 41 and 14,458, which gives 2.
    """
    return _average_lowest_scores(updates, assumed_attackers, selected_count=1)


@defense(aggregates=True, needs=_compute_min_updates_for_krum, supports_device=True)
def multi_krum(updates: Tensor, context: Context, *, assumed_attackers: AttackerCount = 1) -> Outcome:
    """The unweighted mean of the n - f updates with the lowest Krum scores.

    Needs n >= 2f + 3. Source: Blanchard et al., 2017. With f = 1, updates 0, 2, 3, 7 and 90 give 3.
    """
    return _average_lowest_scores(updates, assumed_attackers, selected_count=len(updates) - assumed_attackers)


@defense(aggregates=True, needs=lambda assumed_attackers: 4 * assumed_attackers + 3, supports_device=True)
def bulyan(updates: Tensor, context: Context, *, assumed_attackers: AttackerCount = 1) -> Outcome:
    """Select n - 2f updates by repeated Krum, then average each coordinate's n - 4f nearest its median.

    Each selected update is removed before the next selection, which always counts at least one neighbor.
    Ties select the update with the smaller summed distance to all n. The remaining 2f are rejected.
    Needs n >= 4f + 3.

    Source: El Mhamdi, Guerraoui and Rouault, 2018. With f = 1, updates 0, 1, 3, 7, 12, 40 and 90 reject
    the last two. The three nearest the median of the rest are 0, 1 and 3, which gives 4/3.
    """
    update_count = len(updates)
    if update_count <= 4 * assumed_attackers:
        raise PreconditionError(f"{update_count} updates leave Bulyan nothing with f = {assumed_attackers}")
    distances = compute_squared_distances(updates)
    # The last two mutual nearest neighbors always tie, and node IDs should not break that tie.
    remaining_indices, selected_indices = distances.sqrt().sum(dim=1).argsort(stable=True).tolist(), []
    while len(remaining_indices) > 2 * assumed_attackers:
        neighbor_count = max(1, len(remaining_indices) - assumed_attackers - 2)
        scores = _compute_krum_scores(distances[remaining_indices][:, remaining_indices], neighbor_count)
        selected_indices.append(remaining_indices.pop(int(scores.argmin())))
    keep = torch.zeros(update_count, dtype=torch.bool)
    keep[selected_indices] = True
    selected_updates = updates[torch.tensor(selected_indices)]
    aggregate = compute_mean_near_median(selected_updates, update_count - 4 * assumed_attackers)
    return Outcome(keep=keep, aggregate=aggregate)


@defense(needs=compute_min_updates_for_honest_majority, supports_device=True)
def nnm(updates: Tensor, context: Context, *, assumed_attackers: AttackerCount = 1) -> Tensor:
    """Nearest-neighbor mixing: replace each update by the mean of its n - f nearest, itself included.

    It preprocesses updates for a robust rule, so list one after it: alone, it does not remove an attacker's
    contribution. Needs n > 2f.

    Source: Allouah et al., 2023. With f = 1, updates 0, 2 and 90 become 1, 1 and 46.
    """
    if len(updates) <= assumed_attackers:
        raise PreconditionError(f"{len(updates)} updates leave nothing to mix with f = {assumed_attackers}")
    ranks = compute_squared_distances(updates).argsort(dim=1, stable=True).argsort(dim=1)
    neighbor_masks = (ranks < len(updates) - assumed_attackers).double()
    return torch.stack([compute_weighted_mean(updates, mask) for mask in neighbor_masks])


def _compute_krum_scores(squared_distances: Tensor, neighbor_count: int) -> Tensor:
    """Overwrites the diagonal of `squared_distances`."""
    return squared_distances.fill_diagonal_(torch.inf).sort(dim=1).values[:, :neighbor_count].sum(dim=1)


def _average_lowest_scores(updates: Tensor, attacker_count: int, selected_count: int) -> Outcome:
    neighbor_count = len(updates) - attacker_count - 2
    if neighbor_count < 1:
        raise PreconditionError(f"{len(updates)} updates leave Krum no neighbours with f = {attacker_count}")
    scores = _compute_krum_scores(compute_squared_distances(updates), neighbor_count)
    keep = torch.zeros(len(updates), dtype=torch.bool)
    keep[scores.argsort(stable=True)[:selected_count]] = True
    if selected_count > 1:
        aggregate = compute_weighted_mean(updates, keep.double())
    else:
        aggregate = updates[int(scores.argmin())].clone()
    return Outcome(keep=keep, aggregate=aggregate, diagnostics={"scores": scores})
