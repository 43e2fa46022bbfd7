import math

import numpy as np
import pytest
import torch

from swarm.defenses.fldetector import _find_upper_cluster, create_hessian_product


def test_hessian_product_matches_compact_lbfgs_form():
    rng = np.random.default_rng(0)
    factor, model_changes, vector = rng.normal(size=(9, 9)), rng.normal(size=(9, 4)), rng.normal(size=9)
    gradient_changes = factor @ factor.T @ model_changes + 0.1 * rng.normal(size=(9, 4))
    products = model_changes.T @ gradient_changes
    scale, lower = products[-1, -1] / (model_changes[:, -1] @ model_changes[:, -1]), np.tril(products, -1)
    inner = np.block(
        [[scale * model_changes.T @ model_changes, lower], [lower.T, -np.diag(products.diagonal())]]
    )
    outer = np.hstack([scale * model_changes, gradient_changes])
    expected = scale * vector - outer @ np.linalg.solve(inner, outer.T @ vector)
    actual = create_hessian_product(torch.tensor(model_changes.T), torch.tensor(gradient_changes.T))(
        torch.tensor(vector)
    )
    np.testing.assert_allclose(actual, expected)


def test_fldetector_worked_example_gives_expected_scores(run_defense):
    result = None
    for round_number, updates in enumerate([[0, 0, 0], [0, 0, 0], [1, -1, 10]], 1):
        result = run_defense(
            "fldetector", updates, window=1, round_number=round_number, previous_result=result
        )
    assert (result.reports[0]["diagnostics"]["scores"], result.accepted) == ([0.25, 0.25, 2.5], [0, 1])


@pytest.fixture
def run_gradient_descent(run_defense):
    """Each node minimizes its own quadratic, and node 0 permutes its update in the attack rounds."""

    def run_rounds(schedule, first_attack_round=1, last_attack_round=math.inf, **parameters):
        rng = torch.Generator().manual_seed(0)
        optima, model, results = torch.randn(12, 40, generator=rng), torch.full((40,), 3.0), [None]
        for round_number, senders in enumerate(schedule, 1):
            updates = 0.2 * (optima - model)
            if first_attack_round <= round_number <= last_attack_round:
                updates[0] = updates[0][torch.randperm(40, generator=rng)]
            round_arguments = {
                "parent": model,
                "senders": senders,
                "round_number": round_number,
                "previous_result": results[-1],
            }
            results.append(
                run_defense("fldetector", updates[senders], window=3, **round_arguments, **parameters)
            )
            model = model + results[-1].aggregate
        return results[1:]

    return run_rounds


def list_rejections(results):
    return [result.reports[0]["rejected"] for result in results]


def test_fldetector_full_window_rejects_inconsistent_node(run_gradient_descent):
    assert list_rejections(run_gradient_descent([list(range(10))] * 7)) == [[]] * 4 + [[0]] * 3
    assert list_rejections(run_gradient_descent([list(range(10))] * 7, start=7)) == [[]] * 6 + [[0]]


def test_permanent_removal_attack_ends_node_stays_rejected(run_gradient_descent):
    results = run_gradient_descent([list(range(10))] * 14, last_attack_round=5)
    assert all(0 in rejected for rejected in list_rejections(results[4:]))
    assert "update/0" not in results[-1].states[0]


def test_one_round_removal_attack_ends_node_is_accepted(run_gradient_descent):
    results = run_gradient_descent([list(range(10))] * 14, last_attack_round=5, removal="one_round")
    assert list_rejections(results)[4] == [0] and 0 in results[-1].accepted


def test_permanent_removal_too_few_senders_to_cluster_node_stays_rejected(run_gradient_descent):
    last_result = run_gradient_descent([list(range(10))] * 5 + [[0, 10, 11]])[-1]
    assert last_result.accepted == [10, 11] and last_result.reports[0]["acted"]


@pytest.mark.parametrize(("removal", "expected"), [("permanent", [3, 4]), ("one_round", [2, 3, 4])])
def test_permanent_removal_is_limited_to_highest_scoring_minority(run_defense, removal, expected):
    result = None
    for round_number, updates in enumerate([[0] * 5, [0] * 5, [1, 1, 100, 101, 102]], 1):
        result = run_defense(
            "fldetector",
            updates,
            window=1,
            removal=removal,
            round_number=round_number,
            previous_result=result,
        )
    assert result.reports[0]["rejected"] == expected


def test_gap_statistic_uses_log_of_mean_reference_inertia():
    def compute_inertias(values):
        """Return the within-cluster sums of squares for one cluster and for the best two."""
        ordered = np.sort(values)
        splits = [np.split(ordered, [index]) for index in range(len(values))]
        sums = [sum(len(part) * part.var() for part in split if len(part)) for split in splits]
        return np.array([sums[0], min(sums[1:])])

    detections = []
    for seed in range(100):
        scores = np.random.default_rng(seed).exponential(size=6)
        uniform = torch.rand(10, 6, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
        references = np.array([compute_inertias(row) for row in uniform.numpy()])
        gaps = np.log(references.mean(axis=0)) - np.log(compute_inertias(scores / np.ptp(scores)))
        expected = gaps[0] - gaps[1] + math.sqrt(1.1) * np.log(references[:, 1]).std() < 0
        detected = _find_upper_cluster(torch.tensor(scores), torch.Generator().manual_seed(seed))
        assert bool(detected.any()) == expected
        detections.append(expected)
    assert 0 < sum(detections) < len(detections)


def test_fldetector_returning_node_is_predicted_across_its_absence(run_gradient_descent):
    all_senders = list(range(10))
    last_result = run_gradient_descent(
        [all_senders, all_senders, all_senders[:-1], all_senders[:-1], all_senders], first_attack_round=5
    )[-1]
    # The Hessian of these quadratics is learned exactly, so only the attacker is mispredicted.
    assert list_rejections([last_result]) == [[0]]
    assert last_result.states[0]["errors/0"][-1] == pytest.approx(10, abs=1e-3)


def test_fldetector_new_node_is_accepted_without_score(run_gradient_descent):
    last_result = run_gradient_descent([list(range(1, 10))] * 5 + [list(range(10))])[-1]
    assert 0 in last_result.accepted and last_result.reports[0]["diagnostics"]["scores"][0] is None


def test_fldetector_updates_older_than_window_are_evicted(run_gradient_descent):
    state = run_gradient_descent([[1, 2, 3]] * 2 + [[4, 5, 6]] * 9, removal="one_round")[-1].states[0]
    assert sorted(key for key in state if key.startswith("update")) == ["update/4", "update/5", "update/6"]
    assert (len(state["models"]), len(state["changes"]), len(state["errors/4"])) == (4, 3, 3)


@pytest.mark.parametrize("seed", range(5))
def test_permanent_removal_sampled_senders_persists_and_stays_minority(run_defense, seed):
    rng, result, removed = np.random.default_rng(seed), None, set()
    scales = 10.0 ** rng.integers(0, 4, size=(9, 1))
    for round_number in range(1, 21):
        senders = sorted(rng.choice(9, size=7, replace=False).tolist())
        updates, parent = torch.tensor(scales * rng.normal(size=(9, 6))), rng.normal(size=6)
        result = run_defense(
            "fldetector",
            updates[senders],
            parent=parent,
            senders=senders,
            window=2,
            round_number=round_number,
            previous_result=result,
        )
        assert removed.isdisjoint(result.accepted)
        removed.update(result.reports[0]["rejected"])
    assert 1 <= len(removed) <= 4
