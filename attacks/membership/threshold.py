"""Threshold attacks: compare one score, computed from the model's outputs, with a threshold.

A threshold is fitted on the attacker's own samples, never on the queries that evaluate the attack.
"""

from collections.abc import Callable

import numpy as np

from swarm.attacks.membership.api import Guess, ModelOutputs, SampleIds, Scores, Spy
from swarm.attacks.traits import MembershipTraits, declare_traits

_MIN_SAMPLES_FOR_CLASS_THRESHOLD = 50
_TRAITS = MembershipTraits(references="unused", supports_groups=False)


@declare_traits(_TRAITS)
def confidence(spy: Spy, queries: SampleIds) -> Guess:
    """A member if the probability of the true label is high.

    The threshold is fitted on the attacker's own samples, for each class that has 50 members and 50
    non-members there, and otherwise for all together. Source: Song and Mittal, 2021.
    """
    return _predict_with_class_thresholds(spy, queries, lambda outputs: outputs.log_odds)


@declare_traits(_TRAITS)
def entropy(spy: Spy, queries: SampleIds) -> Guess:
    """A member if the entropy of the predicted distribution is low. Thresholds are as for `confidence`."""
    return _predict_with_class_thresholds(spy, queries, lambda outputs: -outputs.entropy)


@declare_traits(_TRAITS)
def modified_entropy(spy: Spy, queries: SampleIds) -> Guess:
    """A member if -(1 - p) ln p for the true label, minus p ln(1 - p) for each other label, is low.

    Unlike entropy, that is high for a confident misclassification. Thresholds are as for `confidence`.
    Source: Song and Mittal, 2021.
    """
    return _predict_with_class_thresholds(spy, queries, lambda outputs: -_compute_modified_entropy(outputs))


@declare_traits(_TRAITS)
def loss(spy: Spy, queries: SampleIds) -> Guess:
    """A member if its loss is under the mean for the attacker's own members. Source: Yeom et al., 2018."""
    return Guess.whether(-spy.target(queries).loss, -spy.query_shadow_model(spy.own_members).loss.mean())


def fit_threshold(
    member_scores: Scores, non_member_scores: Scores, non_members_per_member: float = 1.0
) -> float:
    """Return the threshold with the highest accuracy, midway between the two adjacent scores."""
    member_scores, non_member_scores = np.sort(member_scores), np.sort(non_member_scores)
    scores = np.unique(np.concatenate([member_scores, non_member_scores]))
    thresholds = np.concatenate([[-np.inf], scores[:-1] + np.diff(scores) / 2, [np.inf]])
    false_negative_rates = member_scores.searchsorted(thresholds, side="right") / len(member_scores)
    true_negative_rates = non_member_scores.searchsorted(thresholds, side="right") / len(non_member_scores)
    return float(thresholds[np.argmax(non_members_per_member * true_negative_rates - false_negative_rates)])


def _compute_modified_entropy(outputs: ModelOutputs) -> Scores:
    is_label = outputs.labels[:, None] == np.arange(outputs.logs.shape[1])
    complements = -np.expm1(outputs.logs)  # 1 - p
    other_label_terms = outputs.probabilities * np.log(complements.clip(min=1e-30))
    return np.asarray(-np.sum(np.where(is_label, complements * outputs.logs, other_label_terms), axis=1))


def _predict_with_class_thresholds(
    spy: Spy, queries: SampleIds, compute_scores: Callable[[ModelOutputs], Scores]
) -> Guess:
    members, non_members = map(spy.query_shadow_model, (spy.own_members, spy.own_non_members))
    member_scores, non_member_scores = compute_scores(members), compute_scores(non_members)
    ratio, query_outputs = spy.non_members_per_member, spy.target(queries)
    thresholds = np.full(len(queries), fit_threshold(member_scores, non_member_scores, ratio))
    for label in np.flatnonzero(np.bincount(members.labels) >= _MIN_SAMPLES_FOR_CLASS_THRESHOLD):
        positives = member_scores[members.labels == label]
        negatives = non_member_scores[non_members.labels == label]
        if len(negatives) >= _MIN_SAMPLES_FOR_CLASS_THRESHOLD:
            thresholds[query_outputs.labels == label] = fit_threshold(positives, negatives, ratio)
    return Guess.whether(compute_scores(query_outputs), thresholds)
