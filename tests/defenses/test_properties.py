"""Properties of every built-in defense."""

import json

import pytest
import torch
from torch.testing import assert_close

from swarm.defenses import BUILTINS

pytestmark = pytest.mark.parametrize("kind", BUILTINS)
PARAMETERS = {
    "demac": {"gate": False},
    "weak_dp": {"noise": 0},
    "flame": {"noise": 0},
    "witness": {"repair": 0},
}


def create_gaussian(update_count, column_count, seed=0):
    return torch.randn(update_count, column_count, generator=torch.Generator().manual_seed(seed))


@pytest.fixture
def compute_aggregate(kind, run_defense):
    return lambda updates, **parameters: (
        run_defense(kind, updates, **PARAMETERS.get(kind, {}) | parameters).aggregate
    )


def test_defense_is_deterministic_and_does_not_modify_updates(kind, run_defense):
    updates, parameters = create_gaussian(8, 30), {"gate": False} if kind == "demac" else {}
    first_aggregate = run_defense(kind, updates, **parameters).aggregate
    assert torch.equal(first_aggregate, run_defense(kind, updates, **parameters).aggregate)
    first_aggregate.zero_()
    assert torch.equal(updates, create_gaussian(8, 30))


@pytest.mark.parametrize("seed", range(3))
def test_defense_permuted_updates_give_same_aggregate(compute_aggregate, seed):
    updates, weights, permutation = (
        create_gaussian(8, 30, seed),
        torch.arange(1.0, 9),
        [5, 2, 7, 0, 3, 6, 1, 4],
    )
    parent = create_gaussian(1, 30, 9)[0]
    assert_close(
        compute_aggregate(updates[permutation], weights=weights[permutation], parent=parent),
        compute_aggregate(updates, weights=weights, parent=parent),
    )


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_defense_identical_updates_give_that_update(kind, compute_aggregate, scale):
    update = scale * create_gaussian(1, 30)
    expected = 0 * update[0] if kind == "foolsgold" else update[0]  # it rejects them all as Sybils
    assert_close(compute_aggregate(update.expand(7, -1)), expected, atol=0, rtol=1e-5)


@pytest.mark.parametrize("update_count", [6, 7, 10, 11, 14])
def test_defense_max_finite_updates_do_not_overflow(kind, compute_aggregate, update_count):
    updates = torch.full((update_count, 40), torch.finfo(torch.float32).max)
    assert_close(compute_aggregate(updates, unchecked=True), updates[0] * (kind != "foolsgold"))


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**100])
def test_defense_scaled_updates_give_scaled_aggregate(kind, compute_aggregate, scale):
    updates, parameters = create_gaussian(8, 30), {"smoothing": 1e-300} if kind == "rfa" else {}
    assert_close(
        compute_aggregate(scale * updates, **parameters) / scale, compute_aggregate(updates, **parameters)
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_defense_aggregate_has_dtype_of_updates(compute_aggregate, dtype):
    updates = create_gaussian(8, 30).to(dtype)
    assert_close(compute_aggregate(updates), compute_aggregate(updates.float()).to(dtype), atol=0.02, rtol=0)


def test_defense_zero_and_huge_updates_give_finite_outputs(kind, run_defense):
    result, parameters = None, PARAMETERS.get(kind, {}) | ({"window": 1} if kind == "fldetector" else {})
    for round_number in range(1, 4):
        updates = create_gaussian(8, 30, round_number)
        updates[0], updates[1] = 0, 3e38 * (-1) ** round_number
        parent = create_gaussian(1, 30, 10 + round_number)[0]
        result = run_defense(
            kind, updates, parent=parent, previous_result=result, round_number=round_number, **parameters
        )
        assert all(value.isfinite().all() for value in [result.aggregate, *result.states[0].values()])
        json.dumps(result.reports, allow_nan=False)
