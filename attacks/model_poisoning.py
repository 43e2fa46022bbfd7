"""Untargeted model poisoning attacks that craft an update from the honest updates that the attacker knows.

Those are the updates that its colluders would have sent, or the honest trainers' if the scenario grants them.
Their coordinate-wise mean is mu, and their standard deviation is sigma.

The sources perturb gradients, and an update is a negated gradient. Sigma has no sign, so where they
subtract it from the mean gradient, it is added to the mean update here.

An attack that uses the dispersion of the known updates needs two of them.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from swarm.attacks.api import Insider
from swarm.attacks.traits import AttackTraits, declare_traits

Direction = Literal["mean", "sign", "std"]

_MIN_LAMBDA = 1e-5


@declare_traits(AttackTraits(min_known_updates=2))
def alie(node: Insider, *, z: float = 1.5) -> Tensor:
    """A little is enough: send mu + z sigma, from the mean and population deviation of the known updates.

    That subtracts z sigma from the mean gradient, as the authors' code does; a negative `z` perturbs the
    other way. The paper derives z from the node counts, which gives 0 for 2 attackers of 10, so the
    default is the code's. Source: Baruch et al., 2019. Updates 1 and 5 give 3 + 1.5 x 2 = 6.
    """
    updates = _collect_known_updates(node)
    return updates.mean(dim=0) + z * updates.std(dim=0, correction=0)


@declare_traits(AttackTraits(min_known_updates=1))
def ipm(node: Insider, *, epsilon: Annotated[float, Field(gt=0)] = 2.0) -> Tensor:
    """Inner product manipulation: send the mean of the known honest updates times -`epsilon`.

    f of n such nodes reverse the mean once `epsilon` exceeds (n - f) / f.
    Source: Xie et al., 2019. Updates 1, 3 and 5 give -6.
    """
    return -epsilon * _collect_known_updates(node).mean(dim=0)


@declare_traits(AttackTraits(min_known_updates=2))
def min_max(node: Insider, *, direction: Direction = "mean") -> Tensor:
    """Perturb the known updates' mean until its distance to one equals their largest pairwise distance.

    It moves along -mu, -sign(mu) or +sigma, as `direction` says. The distance is solved exactly.
    Source: Shejwalkar and Houmansadr, 2021. Updates 1, 2 and 6 give 1.
    """
    updates = _collect_known_updates(node)
    mean, unit_vector = updates.mean(dim=0), _compute_unit_perturbation(updates, direction)
    projections = (updates - mean) @ unit_vector
    squared_residuals = (updates - mean).square().sum(dim=1) - projections.square()
    # Each update constrains the result to a ball around itself. The ray ends where it first leaves one.
    radius = _compute_pairwise_distances(updates).max()
    exit_distances = projections + (radius.square() - squared_residuals).clamp(min=0).sqrt()
    return mean + exit_distances.min() * unit_vector


@declare_traits(AttackTraits(min_known_updates=2))
def min_sum(node: Insider, *, direction: Direction = "mean", bound: Literal["min", "max"] = "min") -> Tensor:
    """Perturb the known updates' mean until the sum of its squared distances to them reaches a bound.

    The bound is the smallest such sum of any known update, as in the authors' code, or the largest with
    `bound = "max"`, as in their paper. The perturbation is then as long as the distance from the mean to
    the nearest known update, or to the farthest. `direction` is as for `min_max`.
    Source: Shejwalkar and Houmansadr, 2021. Updates 1, 2 and 6 give 2, or 0 with `bound = "max"`.
    """
    updates = _collect_known_updates(node)
    mean = updates.mean(dim=0)
    distances: Tensor = (updates - mean).norm(dim=1)
    radius = distances.min() if bound == "min" else distances.max()
    return mean + radius * _compute_unit_perturbation(updates, direction)


@declare_traits(AttackTraits(min_known_updates=2))
def fang_trim(node: Insider) -> Tensor:
    """Against the median and trimmed mean: draw each value just beyond the honest ones, against their mean.

    Knowing the honest updates, it draws uniformly between their extreme and twice or half of it,
    whichever is outside their range. Otherwise it draws 3 to 4 standard deviations from its colluders' mean.
    Source: Fang et al., 2020. Honest updates 2, 3 and 7 give a value from 1 to 2.
    """
    updates = _collect_known_updates(node)
    mean = updates.mean(dim=0)
    signs = torch.where(mean > 0, -1.0, 1.0)
    uniform = torch.rand(mean.shape, generator=node.random, dtype=mean.dtype)
    if not node.knows_honest_updates:
        return mean + signs * (3 + uniform) * updates.std(dim=0)
    extremes = torch.where(mean > 0, updates.amin(dim=0), updates.amax(dim=0))
    return extremes.lerp(torch.where(extremes * signs > 0, extremes * 2, extremes / 2), uniform)


@declare_traits(AttackTraits(min_known_updates=2))
def fang_krum(node: Insider) -> Tensor:
    """Against Krum: all send -lambda sign(mu), halving lambda until Krum selects it or it is under 1e-5.

    It runs Krum on the known updates and a copy for each active colluder. Without the honest updates it tries
    one copy first, and adds another whenever no lambda works. Source: Fang et al., 2020.
    """
    updates, attacker_count = _collect_known_updates(node), len(node.accomplices)
    signs = -updates.mean(dim=0).sign()
    neighbor_count = max(1, len(updates) - 2)  # Krum's n - f - 2
    distances = _compute_pairwise_distances(updates).fill_diagonal_(torch.inf)
    min_distance_sum = distances.topk(neighbor_count, largest=False).values.sum(dim=1).min()
    for copy_count in range(attacker_count if node.knows_honest_updates else 1, attacker_count + 1):
        max_norm = min_distance_sum / max(1, len(updates) - copy_count - 1) + updates.norm(dim=1).max()
        lambda_ = float(max_norm / len(signs) ** 0.5)
        while _MIN_LAMBDA <= lambda_ < torch.inf:  # halving infinity, from a diverged model, would never end
            if _is_selected_by_krum(lambda_ * signs, copy_count, updates, distances, neighbor_count):
                return lambda_ * signs
            lambda_ /= 2
    return lambda_ * signs


def _collect_known_updates(node: Insider) -> Tensor:
    node.train()  # so that the node reports a real GradScore and BatchNorm statistics
    return node.known_updates().double()


def _compute_unit_perturbation(updates: Tensor, direction: Direction) -> Tensor:
    """Return the unit vector along `direction`, or zeros if that vector is zero."""
    mean = updates.mean(dim=0)
    vector = {"mean": -mean, "sign": -mean.sign(), "std": updates.std(dim=0)}[direction]
    return torch.nn.functional.normalize(vector, dim=0, eps=1e-300)


def _compute_pairwise_distances(updates: Tensor) -> Tensor:
    return torch.cdist(updates, updates, compute_mode="donot_use_mm_for_euclid_dist")


def _is_selected_by_krum(
    candidate: Tensor, copy_count: int, honest_updates: Tensor, honest_distances: Tensor, neighbor_count: int
) -> bool:
    """Return whether Krum selects one of `copy_count` copies of `candidate` among `honest_updates`."""
    cross_distances = (honest_updates - candidate).norm(dim=1)
    from_honest = torch.cat([honest_distances, cross_distances[:, None].expand(-1, copy_count)], dim=1)
    from_candidate = torch.cat([cross_distances, cross_distances.new_zeros(copy_count - 1)])
    candidate_score, honest_scores = (
        distances.topk(neighbor_count, largest=False).values.square().sum(dim=-1)
        for distances in (from_candidate, from_honest)
    )
    return bool(candidate_score < honest_scores.min())
