"""Each method's arithmetic, on synthetic model outputs."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.special import log_softmax, logit
from scipy.stats import entropy

from swarm.attacks.membership import Guess, ModelOutputs, likelihood_ratio, mmd, threshold
from swarm.attacks.membership.differential import differential_1, differential_2
from swarm.attacks.membership.shadow import shadow
from swarm.attacks.membership.source import source
from swarm.attacks.membership.threshold import fit_threshold

OWN_DATA_METHODS = [
    shadow, threshold.confidence, threshold.entropy, threshold.modified_entropy, threshold.loss,
    likelihood_ratio.lira, likelihood_ratio.rmia,
]  # fmt: skip


def create_fake_model(seed, sample_count=400, class_count=5):
    logs = log_softmax(2 * np.random.default_rng(seed).normal(size=(sample_count, class_count)), axis=1)
    return lambda sample_ids, victim=0: ModelOutputs(logs[sample_ids], sample_ids % class_count)


def create_fake_spy(**overrides):
    """Samples 0 to 59 are its members, and 60 to 119 its non-members."""
    defaults = {
        "victims": [0],
        "has_non_member_queries": True,
        "non_members_per_member": 1.0,
        "group_size": 1,
        "references": [],
        "own_members": np.arange(60),
        "own_non_members": np.arange(60, 120),
        "query_shadow_model": create_fake_model(1),
        "target": create_fake_model(2),
        "random": np.random.default_rng(0),
        "query_reference_models": lambda training_sets, sample_ids: [
            create_fake_model(10 + model_index)(sample_ids) for model_index in range(len(training_sets))
        ],
    }
    return SimpleNamespace(**defaults | overrides)


QUERIES = np.arange(200, 260)


def test_threshold_scores_match_the_published_formulas():
    p = np.array([0.7, 0.2, 0.1])
    spy = create_fake_spy(target=lambda sample_ids: ModelOutputs(np.log([p, p]), np.array([0, 2])))
    expected = {
        threshold.loss: np.log([0.7, 0.1]),
        threshold.confidence: logit([0.7, 0.1]),
        threshold.entropy: [-entropy(p)] * 2,
        threshold.modified_entropy: [
            0.3 * np.log(0.7) + 0.2 * np.log(0.8) + 0.1 * np.log(0.9),
            0.9 * np.log(0.1) + 0.7 * np.log(0.3) + 0.2 * np.log(0.8),
        ],
    }
    for method, scores in expected.items():
        assert method(spy, np.arange(2)).scores[:, 0] == pytest.approx(scores)


@pytest.mark.parametrize("method", OWN_DATA_METHODS, ids=lambda method: method.__name__)
def test_prediction_does_not_depend_on_the_other_queries(method):
    """It would if anything were fitted on the queries."""
    full_guess = method(create_fake_spy(), QUERIES)
    top_indices = full_guess.scores[:, 0].argsort()[-20:]
    assert list(method(create_fake_spy(), QUERIES[top_indices]).predictions) == list(
        full_guess.predictions[top_indices]
    )


@pytest.mark.parametrize("ratio", [0.25, 1, 4])
def test_fitted_threshold_maximizes_weighted_accuracy(ratio):
    rng = np.random.default_rng(0)
    member_scores, non_member_scores = rng.normal(1, size=70).round(1), rng.normal(size=50).round(1)

    def compute_weighted_accuracy(cutoff):
        return np.mean(member_scores > cutoff) + ratio * np.mean(non_member_scores <= cutoff)

    assert compute_weighted_accuracy(fit_threshold(member_scores, non_member_scores, ratio)) == max(
        map(compute_weighted_accuracy, np.arange(-5, 5, 0.01))
    )


def test_class_with_enough_samples_gets_its_own_threshold():
    """Class 0's non-members look more like members than class 1's members do."""
    labels, confidences = np.tile([0, 1], 100), np.array([0.99, 0.7] * 50 + [0.9, 0.6] * 50)
    logs = np.log(np.where(labels[:, None] == [0, 1], confidences[:, None], 1 - confidences[:, None]))

    def query_model(sample_ids):
        return ModelOutputs(logs[sample_ids], labels[sample_ids])

    spy = create_fake_spy(
        query_shadow_model=query_model,
        target=query_model,
        own_members=np.arange(100),
        own_non_members=np.arange(100, 200),
    )
    assert list(threshold.confidence(spy, np.array([0, 1, 100, 101])).predictions) == [0, 0, 1, 1]


def test_lira_scores_are_pooled_deviations_from_the_reference_median():
    reference_values = np.array(
        [logit(np.exp(-create_fake_model(10 + model_index)(QUERIES).loss)) for model_index in range(4)]
    )
    target_odds = logit(np.exp(-create_fake_model(2)(QUERIES).loss))
    expected = (target_odds - np.median(reference_values, axis=0)) / np.sqrt(
        reference_values.var(axis=0).mean()
    )
    assert likelihood_ratio.lira(create_fake_spy(), QUERIES).scores[:, 0] == pytest.approx(expected)


def test_rmia_scores_are_the_fraction_of_lower_population_ratios():
    def compute_ratios(sample_ids, a):
        reference_values = np.mean(
            [np.exp(-create_fake_model(10 + model_index)(sample_ids).loss) for model_index in range(4)],
            axis=0,
        )
        return np.exp(-create_fake_model(2)(sample_ids).loss) / (((1 + a) * reference_values + 1 - a) / 2)

    population, scores = np.arange(60, 120), likelihood_ratio.rmia(create_fake_spy(), QUERIES).scores[:, 0]
    candidates = [
        (compute_ratios(QUERIES, a)[:, None] > compute_ratios(population, a)).mean(1)
        for a in np.linspace(0, 1, 11)
    ]
    assert any(np.allclose(scores, expected) for expected in candidates)


def test_source_predicts_the_lowest_loss_among_updates_of_one_round():
    spy = create_fake_spy(
        victims=[4, 5, 6],
        target=lambda sample_ids, victim: create_fake_model(victim)(sample_ids),
        query_base_model=create_fake_model(9),
    )
    losses = [create_fake_model(victim)(QUERIES).loss for victim in range(3)]
    assert list(source(spy, QUERIES).predictions) == list(np.argmin(losses, axis=0))


def test_victim_score_is_its_margin_over_the_best_other_column():
    guess = Guess.from_scores(np.array([[5.0, 1, 3], [0, 1, 4]]), victim_count=2)
    assert (guess.scores.tolist(), guess.predictions.tolist()) == ([[2, -4], [-4, -3]], [0, 2])


def compute_brute_force_mmd(first, second, bandwidth):
    def compute_kernel_mean(a, b):
        return np.exp(-cdist(a, b, "sqeuclidean") / (2 * bandwidth**2)).mean()

    return np.sqrt(
        compute_kernel_mean(first, first)
        + compute_kernel_mean(second, second)
        - 2 * compute_kernel_mean(first, second)
    )


@pytest.mark.parametrize("features", ["probabilities", "sorted"])
@pytest.mark.parametrize("has_non_member_queries", [True, False])
@pytest.mark.parametrize("group_size", [1, 5])
def test_differential_attacks_match_a_brute_force_mmd(
    monkeypatch, group_size, has_non_member_queries, features
):
    monkeypatch.setattr(mmd, "_BLOCK_SIZE", 16)  # several blocks, and a ragged last one
    reference_ids = np.split(np.arange(120), 3)
    spy = create_fake_spy(
        victims=[0, 1],
        references=reference_ids,
        group_size=group_size,
        has_non_member_queries=has_non_member_queries,
    )
    points = spy.target(np.arange(400)).probabilities
    points = np.sort(points) if features == "sorted" else points
    (*victims, unseen), bandwidth = (
        [points[sample_ids] for sample_ids in reference_ids],
        np.median(pdist(points[:120])),
    )
    groups, column_count = points[QUERIES].reshape(-1, group_size, 5), 2 + has_non_member_queries

    def compute_mmd_increase(members, group):
        return compute_brute_force_mmd(
            np.vstack([members, group]), unseen, bandwidth
        ) - compute_brute_force_mmd(members, unseen, bandwidth)

    expected_scores = {
        differential_1: [
            [compute_mmd_increase(members, group) for members in victims] + [0] for group in groups
        ],
        differential_2: [
            [-compute_brute_force_mmd(group, references, bandwidth) for references in (*victims, unseen)]
            for group in groups
        ],
    }
    for method, scores in expected_scores.items():
        guess, expected = method(spy, QUERIES, features=features), np.array(scores)[:, :column_count]
        assert list(guess.predictions) == list(expected.argmax(axis=1))
        assert guess.scores[:, 0] == pytest.approx(expected[:, 0] - expected[:, 1:].max(axis=1), abs=1e-10)


def test_kernel_sums_stay_accurate_when_nearly_all_points_coincide():
    points = np.vstack([[0, 1] + 1e-10 * np.random.default_rng(0).normal(size=(50, 2)), [[0.5, 0.5]] * 5])
    kernel = mmd.GaussianKernel.from_points(points)
    expected = np.exp(-cdist(points[:50], points, "sqeuclidean") / (2 * kernel.bandwidth**2)).sum(axis=1)
    assert kernel.compute_row_sums(points[:50], points) == pytest.approx(expected)


@pytest.mark.parametrize(("method", "expected_passes"), [(differential_1, 5), (differential_2, 4)])
def test_differential_attacks_on_ten_thousand_queries_take_few_kernel_passes(
    monkeypatch, method, expected_passes
):
    """M with M, T with T, the queries with each and, for the first, M with T. The matrix would be 800 MB."""
    *reference_ids, queries = np.split(np.arange(30_000), 3)
    spy, block_sizes = create_fake_spy(target=create_fake_model(0, 30_000), references=reference_ids), []

    def record_block_size(first, second):
        block_sizes.append(len(first) * len(second))
        return np.ones((len(first), 1))

    monkeypatch.setattr(mmd, "_compute_kernel_block", record_block_size)
    tracemalloc.start()
    method(spy, queries)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(block_sizes) == expected_passes * 10_000**2
    assert peak_bytes + 8 * max(block_sizes) < 30e6
