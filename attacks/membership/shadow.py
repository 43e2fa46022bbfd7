"""The shadow model attack, which trains a classifier to distinguish outputs for members and non-members."""

import warnings
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.neural_network import MLPClassifier
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

from swarm.attacks.membership.api import Guess, ModelOutputs, SampleIds, Scores, Spy
from swarm.attacks.traits import MembershipTraits, declare_traits

_TOP_PROBABILITY_COUNT = 3


@declare_traits(MembershipTraits(fits_on_references=True, supports_groups=False))
def shadow(spy: Spy, queries: SampleIds, *, hidden: Annotated[int, Field(ge=1, le=4096)] = 64) -> Guess:
    """A network with `hidden` units predicts membership from the three highest probabilities.

    It trains on the attacker's own samples under its own model. Given `references`, it trains on those
    under the target model instead, also reads all probabilities in class order, and predicts the victim.
    Source: Salem et al., 2019, as the EdgeLeakage paper uses it.
    """
    if spy.references:
        *training_sets, query_features = (
            _extract_all_features(spy.target(samples)) for samples in (*spy.references, queries)
        )
    else:
        training_sets = [
            _extract_top_probabilities(spy.query_shadow_model(samples))
            for samples in (spy.own_members, spy.own_non_members)
        ]
        query_features = _extract_top_probabilities(spy.target(queries))
    # Subsample to the class balance of the evaluation. This drops the last set if no query is a non-member.
    weights = np.array([1.0] * len(spy.victims) + [spy.non_members_per_member] * spy.has_non_member_queries)
    weighted_sets = list(zip(training_sets, weights, strict=False))
    unit_size = min(len(features) / weight for features, weight in weighted_sets)
    training_sets = [features[: max(1, round(unit_size * weight))] for features, weight in weighted_sets]
    scores = _fit_and_predict(training_sets, query_features, hidden, int(spy.random.integers(2**31)))
    return Guess.from_scores(scores, len(spy.victims))


def _extract_top_probabilities(outputs: ModelOutputs) -> Scores:
    return np.sort(outputs.probabilities, axis=1)[:, : -_TOP_PROBABILITY_COUNT - 1 : -1]


def _extract_all_features(outputs: ModelOutputs) -> Scores:
    return np.hstack([_extract_top_probabilities(outputs), outputs.probabilities])


def _fit_and_predict(
    training_sets: Sequence[Scores], query_features: Scores, hidden_size: int, seed: int
) -> Scores:
    """Return the log-probability that each query belongs to each of `training_sets`."""
    classifier = make_pipeline(
        StandardScaler(), MLPClassifier((hidden_size,), max_iter=100, random_state=seed)
    )
    labels = np.repeat(np.arange(len(training_sets)), [len(features) for features in training_sets])
    with warnings.catch_warnings(
        action="ignore", category=ConvergenceWarning
    ):  # `max_iter` is a fixed budget
        classifier.fit(np.vstack(training_sets), labels)
    return np.asarray(np.log(np.clip(classifier.predict_proba(query_features), 1e-300, None)))
