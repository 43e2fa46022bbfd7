"""The EdgeLeakage paper's two attacks, which compare a query with references granted from each victim.

F is the maximum mean discrepancy between two sets of model outputs, X is a query or a group of queries,
M is a victim's references, and T the references that no node trained on.
"""

from typing import Literal

import numpy as np

from swarm.attacks.membership.api import Guess, SampleIds, Scores, Spy
from swarm.attacks.membership.mmd import GaussianKernel, compute_mmd
from swarm.attacks.traits import MembershipTraits, declare_traits

Features = Literal["probabilities", "sorted"]

_TRAITS = MembershipTraits(references="required", fits_on_references=True)


@declare_traits(_TRAITS)
def differential_1(spy: Spy, queries: SampleIds, *, features: Features = "probabilities") -> Guess:
    """Predict the victim with the greatest F(M with X, T) - F(M, T), or a non-member if none is positive.

    The kernel is Gaussian, and its bandwidth is the median distance among the references. `sorted`
    probabilities hide which class the model predicts. Source: Algorithm 1 of the EdgeLeakage paper.
    """
    *reference_sets, query_points = _extract_features(spy, queries, features)
    kernel = GaussianKernel.from_points(np.vstack(reference_sets))
    *member_sets, non_members = reference_sets
    groups = query_points.reshape(-1, spy.group_size, query_points.shape[1])
    sum_xx, sum_tt = kernel.compute_within_group_sums(groups), kernel.compute_sum(non_members, non_members)
    sum_xt = _compute_group_sums(kernel, query_points, spy.group_size, non_members)
    mmd_increases = []
    for members in member_sets:
        sum_mm, sum_mt = kernel.compute_sum(members, members), kernel.compute_sum(members, non_members)
        sum_xm = _compute_group_sums(kernel, query_points, spy.group_size, members)
        mmd_before = compute_mmd(sum_mm, len(members), sum_tt, len(non_members), sum_mt)
        union_sum, union_size = sum_mm + 2 * sum_xm + sum_xx, len(members) + spy.group_size
        mmd_after = compute_mmd(union_sum, union_size, sum_tt, len(non_members), sum_mt + sum_xt)
        mmd_increases.append(mmd_after - mmd_before)
    non_member_column = [np.zeros(len(groups))] * spy.has_non_member_queries
    return Guess.from_scores(np.column_stack(mmd_increases + non_member_column), len(member_sets))


@declare_traits(_TRAITS)
def differential_2(spy: Spy, queries: SampleIds, *, features: Features = "probabilities") -> Guess:
    """Predict the victim with the smallest F(X, M), or a non-member if F(X, T) is smaller still.

    The kernel and `features` are as for `differential_1`. Source: Algorithm 2 of the EdgeLeakage paper.
    """
    *reference_sets, query_points = _extract_features(spy, queries, features)
    kernel = GaussianKernel.from_points(np.vstack(reference_sets))
    sum_xx = kernel.compute_within_group_sums(query_points.reshape(-1, spy.group_size, query_points.shape[1]))
    distances = []
    for references in reference_sets[: len(spy.victims) + spy.has_non_member_queries]:
        sum_mm = kernel.compute_sum(references, references)
        sum_xm = _compute_group_sums(kernel, query_points, spy.group_size, references)
        distances.append(compute_mmd(sum_xx, spy.group_size, sum_mm, len(references), sum_xm))
    return Guess.from_scores(-np.column_stack(distances), len(spy.victims))


def _extract_features(spy: Spy, queries: SampleIds, features: Features) -> list[Scores]:
    """Return the target model's probabilities for each set of references, and last for `queries`."""
    point_sets = [spy.target(samples).probabilities for samples in (*spy.references, queries)]
    return [np.sort(points, axis=1) for points in point_sets] if features == "sorted" else point_sets


def _compute_group_sums(
    kernel: GaussianKernel, query_points: Scores, group_size: int, references: Scores
) -> Scores:
    """Return S(X, `references`) for each group X of `group_size` consecutive `query_points`."""
    return np.asarray(
        np.sum(kernel.compute_row_sums(query_points, references).reshape(-1, group_size), axis=1)
    )
