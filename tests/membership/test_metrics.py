"""Compares the metrics with scikit-learn's, and their confidence intervals with known true values."""

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn import metrics

from swarm.attacks.membership import Guess
from swarm.learning.membership_inference.metrics import (
    FALSE_POSITIVE_RATES,
    LabeledPredictions,
    compute_confidence_intervals,
    compute_mean_metrics,
)

EQUAL_WEIGHTS = np.array([0.5, 0.5])


def compute_tpr(rate, true_classes, scores, weights):
    fpr, tpr, _ = metrics.roc_curve(true_classes, scores, sample_weight=weights, drop_intermediate=False)
    return tpr[fpr <= rate * (1 + 1e-9)].max()


@pytest.mark.parametrize(
    ("victim_count", "counts", "class_weights"),
    [
        (1, [1500, 2000], [1, 1]),
        (1, [1500, 1000], [1, 4]),
        (3, [400, 500, 600, 700], [1, 1, 1, 2]),
        (3, [600, 700, 800], [1, 1, 1]),
    ],
)
def test_metrics_equal_those_of_scikit_learn(victim_count, counts, class_weights):
    true_classes = np.repeat(np.arange(len(counts)), counts)
    class_weights = np.array(class_weights) / sum(class_weights)
    noise = np.random.default_rng(0).normal(size=(len(true_classes), len(counts)))
    scores = (np.eye(len(counts))[true_classes] + noise).round(1)  # rounding creates ties
    guess = Guess.from_scores(scores, victim_count)
    predictions = LabeledPredictions(np.arange(len(true_classes)), true_classes, guess, class_weights)
    weights, victim_classes = (class_weights / counts)[true_classes], list(range(victim_count))
    pair, weighted = (true_classes, guess.predictions), {"sample_weight": weights}
    binary_problems = [(true_classes == victim, guess.scores[:, victim]) for victim in victim_classes]
    assert predictions.compute_metrics(np.ones(len(true_classes))) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(*pair, **weighted),
            "balanced_accuracy": metrics.balanced_accuracy_score(*pair),
            "precision": metrics.precision_score(*pair, labels=victim_classes, average="macro", **weighted),
            "recall": metrics.recall_score(*pair, labels=victim_classes, average="macro"),
            "macro_precision": metrics.precision_score(*pair, average="macro", **weighted),
            "auc": np.mean([metrics.roc_auc_score(*problem, **weighted) for problem in binary_problems]),
            "tpr_at_1pct_fpr": np.mean([compute_tpr(0.01, *problem, weights) for problem in binary_problems]),
            "tpr_at_0_1pct_fpr": np.mean(
                [compute_tpr(0.001, *problem, weights) for problem in binary_problems]
            ),
        }
    )
    curve = [
        np.mean([compute_tpr(rate, *problem, weights) for problem in binary_problems])
        for rate in FALSE_POSITIVE_RATES[10::5]
    ]
    assert predictions.compute_roc()[10::5] == pytest.approx(curve)


def create_trials(members, non_members, controls, threshold):
    """Return the trials of an attack and of its control, given their scores."""
    scores = np.concatenate([members, non_members, controls])
    true_classes = np.repeat([0, 1, 0], [len(members), len(non_members), len(controls)])
    trial_indices = np.arange(len(scores) - len(controls)), np.arange(len(members), len(scores))
    return [
        [
            LabeledPredictions(
                indices, true_classes[indices], Guess.whether(scores[indices], threshold), EQUAL_WEIGHTS
            )
        ]
        for indices in trial_indices
    ]


def compute_intervals(*scores, threshold=0.5):
    return compute_confidence_intervals(
        *create_trials(*scores, threshold), sum(map(len, scores)), np.random.default_rng(0)
    )


def test_leakage_is_the_accuracy_minus_the_control_accuracy():
    actual = compute_mean_metrics(
        *create_trials([1, 1, 1, 0], [0, 0, 0, 0, 1], [1, 0], threshold=0.5), np.ones(11)
    )
    assert (actual["accuracy"], actual["control_accuracy"], actual["leakage"]) == (0.775, 0.65, 0.125)


@pytest.mark.parametrize(("negative_count", "expected_rate_count"), [(99, 0), (100, 1), (999, 1), (1000, 2)])
def test_true_positive_rate_with_too_few_negatives_is_omitted(negative_count, expected_rate_count):
    (attack,), _ = create_trials(np.ones(5000), np.zeros(negative_count), [0], threshold=0.5)
    metric_names = attack.compute_metrics(np.ones(5000 + negative_count))
    assert sum(name.startswith("tpr") for name in metric_names) == expected_rate_count
    assert list(np.isnan(attack.compute_roc())) == list(negative_count * FALSE_POSITIVE_RATES < 0.999_999)


def test_confidence_intervals_cover_the_true_value_95_percent_of_the_time():
    """Members score N(1, 1), the rest N(0, 1), and the threshold is at 0.5."""
    rng, accuracy = np.random.default_rng(0), norm.cdf(0.5)
    true_values = dict.fromkeys(("accuracy", "precision", "recall"), accuracy) | {
        "control_accuracy": 0.5,
        "leakage": accuracy - 0.5,
        "auc": norm.cdf(2**-0.5),
        "tpr_at_1pct_fpr": norm.sf(norm.isf(0.01) - 1),
    }
    actual = [compute_intervals(*rng.normal([[1], [0], [0]], size=(3, 150))) for _ in range(60)]
    for name, true_value in true_values.items():
        coverage = np.mean([interval[name][0] <= true_value <= interval[name][1] for interval in actual])
        assert coverage >= 0.88, name
    width = np.mean([np.ptp(interval["accuracy"]) for interval in actual])
    assert width == pytest.approx(2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 300), rel=0.1)


def test_precision_of_three_correct_predictions_has_a_wide_interval():
    low, high = compute_intervals(np.arange(1000) < 3, np.zeros(1000), np.zeros(1000))["precision"]
    assert (low, high) == pytest.approx(binomtest(3, 3).proportion_ci(method="wilson"), abs=0.15)


def test_perfect_attack_on_fifty_queries_has_a_nonzero_interval_width():
    actual = compute_intervals(np.ones(50), np.zeros(50), np.ones(50))
    assert actual["leakage"][0] < -0.01 < 0.01 < actual["leakage"][1]
    for name in ("accuracy", "recall", "auc", "control_accuracy"):
        assert 0.9 < actual[name][0] < 0.98 < actual[name][1] == 1


def test_repeated_samples_do_not_narrow_an_interval():
    attacks, controls = create_trials(*np.random.default_rng(0).normal([[1], [0], [0]], size=(3, 100)), 0.5)
    once, repeated = (
        compute_confidence_intervals(attacks * count, controls * count, 300, np.random.default_rng(0))
        for count in (1, 3)
    )
    assert once["leakage"] == pytest.approx(repeated["leakage"])
