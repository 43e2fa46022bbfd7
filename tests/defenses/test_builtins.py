import doctest
import importlib
import pkgutil

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import torch
from scipy.spatial.distance import cdist

import swarm.defenses
from swarm.defenses import BUILTINS, Context, PreconditionError, aggregate
from swarm.defenses.linalg import compute_squared_distances

ROBUST_KINDS = ["krum", "multi_krum", "median", "trimmed_mean", "rfa"]


def create_column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def create_gaussian(update_count, column_count, seed=0):
    return torch.randn(update_count, column_count, generator=torch.Generator().manual_seed(seed))


def run_builtin(kind, updates, **parameters):
    if kind == "demac":
        parameters = {"gate": False, "scores": updates[:, 0].tolist()} | parameters
    return aggregate(kind, updates, **parameters)


@pytest.mark.parametrize(
    ("kind", "values", "parameters", "expected"),
    [
        ("fedavg", (1, 4), {"weights": [2, 1]}, 2),
        ("demac", (1, 50, 4), {"scores": [2, 9, 3], "weights": [2, 1, 1]}, 2),
        ("krum", (0, 2, 3, 7, 90), {}, 2),
        ("krum", (90, 1, 2, 3, 4), {}, 2),  # 2 and 3 tie
        ("multi_krum", (0, 2, 3, 7, 90), {"weights": [9, 1, 1, 1, 1]}, 3),
        ("median", (1, 2, 90), {}, 2),
        ("median", (1, 2, 4, 90), {}, 3),
        ("trimmed_mean", (0, 1, 2, 6, 90), {}, 3),
        ("trimmed_mean", (0, 1, 2, 7, 90), {"assumed_attackers": 0}, 20),
        ("demac", (1, 50, 4, 8, 7), {"prune_rate": 0.5}, 4),
        ("bulyan", (0, 1, 3, 7, 12, 40, 90), {}, 4 / 3),
        ("norm_clip", (1, 2, 90), {}, 5 / 3),
        ("norm_clip", (1, 2, 4, 90), {}, 9 / 4),
        ("norm_clip", (1, -90), {"radius": 3, "weights": [1, 3]}, -2),
        ("weak_dp", (1, 2, 90), {"noise": 0}, 5 / 3),
        ("centered_clip", (1, 2, 90), {"radius": 3}, 2),
        ("centered_clip", (1, 2, 90), {"radius": 3, "iterations": 2}, 8 / 3),
        ("centered_clip", (1, 2, 90), {}, 5 / 3),
        ("nnm", (0, 2, 90), {}, 16),
        ("dnc", (1, 2, 9), {"weights": [9, 1, 1]}, 1.5),
        ("rlr", (1, 1, 1, 1, 3, -1), {}, 1),
        ("rlr", (1, 1, 1, 5, -1, -1), {}, -1),
        ("rfa", (0, 1, 5), {"iterations": 1}, 16 / 11),  # from 2, with weights 1/2, 1 and 1/3
        ("rfa", (1, 2, 90), {"iterations": 500, "tolerance": 0}, 2),
        ("rfa", (1, 2, 90), {"iterations": 500, "tolerance": 0, "weights": [5, 1, 1]}, 1),
    ],
)
def test_aggregate_worked_example_gives_expected_value(kind, values, parameters, expected):
    assert run_builtin(kind, create_column(*values), **parameters).item() == pytest.approx(expected, abs=1e-4)


def test_krum_scores_exclude_distance_to_self():
    outcome = BUILTINS["krum"](create_column(0, 2, 3, 7, 90), Context.create_standalone(5))
    assert outcome.diagnostics["scores"].tolist() == [13, 5, 10, 41, 14_458]
    assert outcome.keep.tolist() == [False, True, False, False, False]


def rank_by_krum_score(points, attacker_count):
    nearest_distances = np.sort(cdist(points, points, "sqeuclidean"))[:, 1 : len(points) - attacker_count - 1]
    return nearest_distances.sum(axis=1).argsort()


REFERENCES = {
    "demac": lambda points, f: points[points[:, 0].argsort()[:-f]].mean(axis=0),
    "krum": lambda points, f: points[rank_by_krum_score(points, f)[0]],
    "multi_krum": lambda points, f: points[rank_by_krum_score(points, f)[:-f]].mean(axis=0),
    "median": lambda points, f: np.median(points, axis=0),
    "trimmed_mean": lambda points, f: scipy.stats.trim_mean(points, (f + 0.5) / len(points)),
}


@pytest.mark.parametrize("kind", REFERENCES)
@pytest.mark.parametrize(
    ("update_count", "attacker_count", "column_count"), [(5, 1, 3), (10, 3, 30_000), (23, 4, 50)]
)
def test_aggregate_random_updates_matches_numpy_and_scipy(kind, update_count, attacker_count, column_count):
    updates = create_gaussian(update_count, column_count)
    expected = REFERENCES[kind](updates.double().numpy(), attacker_count)
    np.testing.assert_allclose(
        run_builtin(kind, updates, assumed_attackers=attacker_count), expected, atol=1e-6
    )


def test_fedavg_random_updates_matches_numpy():
    updates, weights = create_gaussian(6, 40), [1, 5, 2, 9, 3, 3]
    expected = np.average(updates.numpy(), axis=0, weights=weights)
    np.testing.assert_allclose(aggregate("fedavg", updates, weights=weights), expected, atol=1e-6)


def test_rfa_converged_matches_scipy_minimizer():
    updates, weights = create_gaussian(9, 4).double(), np.arange(1.0, 10)
    optimum = scipy.optimize.minimize(
        lambda point: weights @ cdist(updates, [point])[:, 0], np.zeros(4), tol=1e-9
    )
    actual = aggregate("rfa", updates, weights=weights, iterations=500, tolerance=0)
    np.testing.assert_allclose(actual, optimum.x, atol=1e-5)


def test_squared_distances_large_common_offset_stay_accurate():
    updates = create_gaussian(7, 20).double()
    updates[1:6] += 1e9
    np.testing.assert_allclose(
        compute_squared_distances(updates), cdist(updates, updates, "sqeuclidean"), rtol=1e-9
    )


@pytest.mark.parametrize("kind", [*ROBUST_KINDS, "demac"])
def test_robust_rule_two_scaled_updates_in_ten_stays_near_honest_mean(kind):
    updates = 1 + 0.1 * create_gaussian(10, 50)
    updates[[3, 8]] = 100.0
    assert aggregate("fedavg", updates).min() > 20
    assert (run_builtin(kind, updates, assumed_attackers=2) - 1).abs().max() < 0.4


def test_demac_forged_score_accepts_attacker():
    assert run_builtin("demac", create_column(1, 1, 99), scores=[2, 3, 1]).item() == 50


@pytest.mark.parametrize("kind", ROBUST_KINDS)
def test_robust_rule_one_huge_update_stays_near_honest_mean(kind):
    updates = 1 + 0.1 * create_gaussian(7, 30)
    updates[0] = -3e38
    parameters = {"iterations": 100, "tolerance": 0} if kind == "rfa" else {}
    assert (run_builtin(kind, updates, **parameters) - 1).abs().max() < 0.4


def test_rfa_published_defaults_huge_update_moves_result():
    assert aggregate("rfa", create_column(0, 0, 0, 0, 1e12)).item() == pytest.approx(1e12 / 4**11, rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "min_updates"),
    [
        *{"krum": 7, "multi_krum": 7, "median": 5, "trimmed_mean": 5, "rfa": 5, "demac": 5}.items(),
        *{
            "bulyan": 11,
            "norm_clip": 5,
            "weak_dp": 5,
            "centered_clip": 5,
            "nnm": 5,
            "dnc": 5,
            "rlr": 8,
        }.items(),
    ],
)
def test_aggregate_below_min_updates_raises(kind, min_updates):
    assert run_builtin(kind, create_gaussian(min_updates, 3), assumed_attackers=2).shape == (3,)
    with pytest.raises(
        PreconditionError, match=f"{kind} needs {min_updates} updates and was left {min_updates - 1}"
    ):
        run_builtin(kind, create_gaussian(min_updates - 1, 3), assumed_attackers=2)


def test_krum_unchecked_four_attackers_in_ten_selects_lowest_score():
    updates = create_gaussian(10, 5)
    selected_update = aggregate("krum", updates, assumed_attackers=4, unchecked=True)
    assert torch.equal(selected_update, updates[rank_by_krum_score(updates.numpy(), 4)[0]])


@pytest.mark.parametrize(
    ("kind", "expected_message"),
    [("krum", "no neighbours"), ("trimmed_mean", "leaves nothing"), ("bulyan", "leave Bulyan nothing")],
)
def test_aggregate_unchecked_undefined_result_raises(kind, expected_message):
    with pytest.raises(PreconditionError, match=expected_message):
        aggregate(kind, create_gaussian(4, 3), assumed_attackers=2, unchecked=True)


@pytest.mark.parametrize(
    ("kind", "updates", "parameters", "expected_message"),
    [
        ("crum", create_gaussian(5, 2), {}, "unknown defense 'crum'; choose from fedavg"),
        ("median", torch.ones(5), {}, r"an \(n, d\) tensor"),
        ("median", [[1.0]] * 3, {}, r"an \(n, d\) tensor"),
        ("median", torch.ones(5, 2).long(), {}, "floating-point"),
        ("median", create_column(1, 2, torch.nan), {}, "finite"),
        ("rfa", create_gaussian(5, 2).double() * 1e200, {}, "overflow"),
        ("fedavg", create_gaussian(0, 2), {}, "no usable update"),
        ("fedavg", create_gaussian(2, 2), {"weights": [1]}, "weight"),
        ("fedavg", create_gaussian(2, 2), {"weights": [1, 0]}, "weight"),
        ("fedavg", create_gaussian(2, 2), {"weights": [1, torch.inf]}, "weight"),
        ("krum", create_gaussian(5, 2), {"f": 1}, "no parameter 'f'; it takes assumed_attackers"),
        ("krum", create_gaussian(5, 2), {"assumed_attackers": -1}, "assumed_attackers cannot be -1"),
        ("krum", create_gaussian(5, 2), {"assumed_attackers": "two"}, "assumed_attackers cannot be 'two'"),
        ("rfa", create_gaussian(5, 2), {"smoothing": torch.inf}, "smoothing cannot be inf"),
        ("demac", create_gaussian(5, 2), {"gate": False}, "needs a reported score"),
        ("demac", create_gaussian(3, 2), {"scores": [1, 2, 3]}, "run it in a scenario"),
    ],
)
def test_aggregate_invalid_input_raises(kind, updates, parameters, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        aggregate(kind, updates, **parameters)


def test_docstring_examples_pass():
    module_names = [
        module.name for module in pkgutil.iter_modules(swarm.defenses.__path__, "swarm.defenses.")
    ]
    results = [doctest.testmod(importlib.import_module(name)) for name in ["swarm.defenses", *module_names]]
    assert any(result.attempted for result in results)
    assert not any(result.failed for result in results)
