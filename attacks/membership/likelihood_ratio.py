"""Likelihood ratio attacks, which calibrate each sample's score with reference models not trained on it.

Each reference model trains on half of the attacker's own data, so these are the offline variants.
Arrays over samples list the attacker's members, then its non-members, then the queries.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from swarm.attacks.membership.api import Guess, ModelOutputs, SampleIds, Scores, Spy
from swarm.attacks.membership.threshold import fit_threshold
from swarm.attacks.traits import MembershipTraits, declare_traits

ModelCount = Annotated[int, Field(ge=2, le=512, multiple_of=2)]

_MIN_MODELS_FOR_PER_SAMPLE_VARIANCE = 64
_TRAITS = MembershipTraits(references="unused", supports_groups=False)


class _ReferenceOutputs(NamedTuple):
    outputs: list[ModelOutputs]
    is_held_out: NDArray[np.bool_]
    """(models, samples): whether the model did not train on the sample."""
    boundaries: list[int]
    """The indices at which the attacker's non-members and the queries start."""


@declare_traits(_TRAITS)
def lira(spy: Spy, queries: SampleIds, *, models: ModelCount = 4) -> Guess:
    """A member if the true label's log-odds are far above their median under `models` reference models.

    The distance is in standard deviations, pooled over the queries below 64 models. The threshold is
    fitted on the attacker's own samples. Source: the offline attack of Carlini et al., 2022.
    """
    reference_outputs, is_held_out, boundaries = _query_reference_models(spy, queries, models)
    reference_odds = np.where(is_held_out, [outputs.log_odds for outputs in reference_outputs], np.nan)
    variance = np.nanvar(reference_odds, axis=0)
    if models < _MIN_MODELS_FOR_PER_SAMPLE_VARIANCE:
        variance[:] = variance[boundaries[-1] :].mean()
    observed_odds = np.concatenate([outputs.log_odds for outputs in _query_shadow_and_target(spy, queries)])
    scores = (observed_odds - np.nanmedian(reference_odds, axis=0)) / np.sqrt(variance.clip(min=1e-30))
    member_scores, non_member_scores, query_scores = np.split(scores, boundaries)
    threshold = fit_threshold(member_scores, non_member_scores, spy.non_members_per_member)
    return Guess.whether(query_scores, threshold)


@declare_traits(_TRAITS)
def rmia(spy: Spy, queries: SampleIds, *, models: ModelCount = 4) -> Guess:
    """A member if its likelihood ratio exceeds that of most samples which no node trained on.

    The ratio is p / (((1 + a) q + 1 - a) / 2), for the true label's probability p under the target and
    its mean q under `models` reference models. The attacker selects a from 0, 0.1, ..., 1, and the
    threshold, on its own samples. Source: the offline attack of Zarifzadeh et al., 2024.
    """
    reference_outputs, is_held_out, boundaries = _query_reference_models(spy, queries, models)
    reference_probabilities = [np.exp(-outputs.loss) for outputs in reference_outputs]
    q = np.nanmean(np.where(is_held_out, reference_probabilities, np.nan), axis=0)
    log_p = -np.concatenate([outputs.loss for outputs in _query_shadow_and_target(spy, queries)])

    def compute_log_marginal(a: float) -> Scores:
        return np.asarray(np.log((((1 + a) * q + 1 - a) / 2).clip(min=1e-300)))

    def compute_own_auc(a: float) -> float:
        member_ratios, non_member_ratios, _ = np.split(log_p - compute_log_marginal(a), boundaries)
        return float(_compute_fraction_below(member_ratios, non_member_ratios).mean())

    log_marginal = compute_log_marginal(max(np.linspace(0, 1, 11), key=compute_own_auc))
    member_ratios, non_member_ratios, query_ratios = np.split(log_p - log_marginal, boundaries)
    population_ratios = -spy.target(spy.own_non_members).loss - log_marginal[boundaries[0] : boundaries[1]]
    threshold = fit_threshold(
        _compute_fraction_below(member_ratios, non_member_ratios),
        _compute_fraction_below(non_member_ratios, non_member_ratios),
        spy.non_members_per_member,
    )
    return Guess.whether(_compute_fraction_below(query_ratios, population_ratios), threshold)


def _compute_fraction_below(ratios: Scores, population_ratios: Scores) -> Scores:
    """Return, for each of `ratios`, the fraction of `population_ratios` that are strictly lower."""
    return np.sort(population_ratios).searchsorted(ratios, side="left") / len(population_ratios)


def _query_shadow_and_target(spy: Spy, queries: SampleIds) -> list[ModelOutputs]:
    return [*map(spy.query_shadow_model, (spy.own_members, spy.own_non_members)), spy.target(queries)]


def _query_reference_models(spy: Spy, queries: SampleIds, model_count: int) -> _ReferenceOutputs:
    members = spy.own_members
    samples = np.concatenate([members, spy.own_non_members, queries])
    half_masks = [spy.random.permutation(len(members)) % 2 == 0 for _ in range(model_count // 2)]
    # Complementary pairs hold each member out of exactly half of the models.
    training_masks = [mask for half_mask in half_masks for mask in (half_mask, ~half_mask)]
    is_held_out = np.ones((model_count, len(samples)), dtype=bool)
    is_held_out[:, : len(members)] = ~np.array(training_masks)
    outputs = spy.query_reference_models([members[mask] for mask in training_masks], samples)
    return _ReferenceOutputs(outputs, is_held_out, [len(members), len(samples) - len(queries)])
