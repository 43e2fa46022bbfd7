"""Worked examples that need a model or a state, and the attack that each defense was designed against."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from swarm.defenses import BUILTINS, Context, PreconditionError, aggregate


def create_gaussian(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def get_diagnostics(result):
    return result.reports[0]["diagnostics"]


def test_demac_observed_score_rejects_attacker_with_lowest_reported_score(run_defense):
    updates = [[2, 0], [3, 4], [-5, 12]]  # the first coordinate is also the reported score
    assert run_defense("demac", updates, gate=False).accepted == [0, 2]
    observed_result = run_defense("demac", updates, gate=False, score="observed")
    assert (observed_result.accepted, get_diagnostics(observed_result)["scores"]) == ([0, 1], [2, 5, 13])


def test_demac_prune_rate_ignores_floating_point_error(run_defense):
    assert len(run_defense("demac", create_gaussian(100, 2), gate=False, prune_rate=0.29).accepted) == 71


def test_demac_prune_rate_below_attacker_count_raises(run_defense):
    with pytest.raises(PreconditionError, match="needs 20 updates"):
        run_defense("demac", create_gaussian(10, 2), gate=False, prune_rate=0.05)


def test_bulyan_single_coordinate_attack_is_removed_unlike_in_krum():
    updates = create_gaussian(11, 1000)
    updates[:2] = updates[2:].mean(dim=0)
    updates[:2, 0] = 20
    assert aggregate("krum", updates, assumed_attackers=2)[0] == 20
    assert aggregate("bulyan", updates, assumed_attackers=2)[0].abs() < 2


@pytest.mark.parametrize(
    ("kind", "parameters"), [("norm_clip", {}), ("weak_dp", {"noise": 0}), ("centered_clip", {})]
)
@pytest.mark.parametrize("scale", [100, 3e38])
def test_clipping_scaled_update_has_influence_of_one_update(kind, parameters, scale):
    updates = 1 + 0.01 * create_gaussian(10, 50)
    updates[0] = -scale
    assert_close(aggregate(kind, updates, **parameters), torch.full((50,), 0.8), atol=0.03, rtol=0)


@pytest.mark.parametrize(("kind", "noise_fraction"), [("weak_dp", 0.005), ("flame", 0.001)])
def test_noise_std_is_fraction_of_median_norm(run_defense, kind, noise_fraction):
    result = run_defense(kind, torch.ones(3, 40_000))  # each of length 200
    assert (result.aggregate - 1).std().item() == pytest.approx(200 * noise_fraction, rel=0.02)


def test_centered_clip_second_round_starts_from_previous_aggregate(run_defense):
    first_result = run_defense("centered_clip", [1, 2, 90], radius=3)
    assert run_defense(
        "centered_clip", [1, 2, 90], radius=3, previous_result=first_result
    ).aggregate.item() == pytest.approx(8 / 3)


def test_nnm_non_iid_updates_removes_bias_of_median():
    updates = torch.tensor([[-1.0], [-1], [-1], [1], [1], [1], [9], [9]])
    mixed_updates = BUILTINS["nnm"](updates, Context.create_standalone(8), assumed_attackers=2)
    assert (aggregate("median", updates), aggregate("median", mixed_updates)) == (
        1,
        pytest.approx(0, abs=1e-6),
    )


def test_dnc_scores_match_singular_value_decomposition(run_defense):
    updates = create_gaussian(9, 20).double()
    centered = (updates - updates.mean(dim=0)).numpy()
    expected = (centered @ np.linalg.svd(centered)[2][0]) ** 2
    np.testing.assert_allclose(
        get_diagnostics(run_defense("dnc", updates, coordinate_rate=1))["scores"], expected
    )


def test_dnc_colluders_within_honest_distances_are_rejected(run_defense):
    updates = create_gaussian(20, 2000)
    updates[:4] = updates[4:].mean(dim=0) - 0.9 * updates[4:].std(dim=0)
    assert run_defense("multi_krum", updates, assumed_attackers=4).accepted[:4] == [0, 1, 2, 3]
    assert run_defense("dnc", updates, assumed_attackers=4).accepted == list(range(4, 20))


def test_rlr_worked_example_gives_expected_aggregate(run_defense):
    result = run_defense("rlr", [[1, 1], [2, -1], [3, 6]], threshold=2, assumed_attackers=0)
    assert result.aggregate.tolist() == pytest.approx([2, -2])


def test_rlr_coordinate_changed_only_by_attackers_is_negated():
    updates = torch.tensor([[1.0, 0]] * 8 + [[1, 5]] * 2)
    assert aggregate("rlr", updates, assumed_attackers=2).tolist() == pytest.approx([1, -1])


def test_foolsgold_worked_example_gives_expected_aggregate(run_defense):
    assert run_defense("foolsgold", [[3, 0], [0, 1], [0, 2]]).aggregate.tolist() == [1, 0]


def test_foolsgold_honest_node_similar_to_sybils_is_pardoned(run_defense):
    # The third has cosine 0.8 with the Sybils, pardoned to 0.64, and logit(0.36) + 0.5 < 0. With 0.7 it
    # is pardoned to 0.49, and logit(0.51) + 0.5 = 0.54.
    for cosine, weight in [(0.8, 0), (0.7, 0.54)]:
        updates = [[1, 0, 0, 0], [1, 0, 0, 0], [cosine, (1 - cosine**2) ** 0.5, 0, 0], [0, 0, 1, 0]]
        assert get_diagnostics(run_defense("foolsgold", updates))["weights"] == pytest.approx(
            [0, 0, weight, 1], abs=1e-3
        )


def test_foolsgold_absent_sybils_keep_their_history(run_defense):
    first_result = run_defense("foolsgold", [[9, 0, 0, 0], [9, 0, 0, 0], [0, 1, 0, 0]], senders=[4, 7, 8])
    second_result = run_defense("foolsgold", torch.eye(4)[:2], senders=[1, 2], previous_result=first_result)
    orthogonal_updates = torch.eye(4)[1:]
    assert run_defense("foolsgold", orthogonal_updates, senders=[3, 4, 7]).accepted == [3, 4, 7]
    assert run_defense(
        "foolsgold", orthogonal_updates, senders=[3, 4, 7], previous_result=second_result
    ).accepted == [3]


def test_fltrust_worked_example_gives_expected_aggregate(run_defense):
    result = run_defense("fltrust", [[1, 0], [6, 8], [-1, 0]], trained_update=[5, 0])
    assert (result.aggregate.tolist(), result.accepted) == (pytest.approx([4.25, 1.5]), [0, 1])


def test_fltrust_attacker_majority_is_rejected(run_defense):
    updates = 1 + 0.1 * create_gaussian(10, 50)
    updates[:8] *= -100
    result = run_defense("fltrust", updates, trained_update=torch.ones(50))
    assert result.accepted == [8, 9]
    assert (result.aggregate - 1).abs().max() < 0.4


def test_fltrust_non_finite_trusted_update_raises(run_defense):
    with pytest.raises(PreconditionError, match="non-finite"):
        run_defense("fltrust", [[1, 0]], trained_update=[torch.nan, 0])


def test_flame_worked_example_gives_expected_aggregate(run_defense):
    result = run_defense("flame", [[1, 0], [4, 0], [0, 2]], noise=0)
    assert (result.aggregate.tolist(), result.accepted) == ([1.5, 0], [0, 1])


def test_flame_nearly_equal_models_rejects_four_colluders_in_ten(run_defense):
    updates = 1 + 0.3 * create_gaussian(10, 100)
    updates[:4] = create_gaussian(100, seed=1)
    accepted = run_defense(
        "flame", updates, parent=1000 * create_gaussian(100, seed=2), assumed_attackers=4
    ).accepted
    assert accepted == [4, 5, 6, 7, 8, 9]


def test_alignins_worked_example_gives_expected_aggregate(run_defense):
    result = run_defense("alignins", [1, 2, 9, -3], parent=[1])
    assert (result.aggregate.item(), result.accepted) == (pytest.approx(5 / 3), [0, 1, 2])


def test_alignins_even_count_clips_to_lower_median(run_defense):
    result = run_defense("alignins", [1, 2, 6, 9, -3], parent=[1])
    assert result.accepted == [0, 1, 2, 3]
    assert result.aggregate.item() == pytest.approx((1 + 2 + 2 + 2) / 4)


def test_alignins_top_coordinates_with_minority_signs_are_rejected(run_defense):
    updates = 1 + 0.1 * create_gaussian(10, 200)
    updates[:2, :20] = -3
    accepted = run_defense("alignins", updates, parent=create_gaussian(200, seed=1)).accepted
    assert len(accepted) >= 5 and min(accepted) >= 2


def test_deepsight_worked_example_gives_expected_suspects(run_defense):
    changes = torch.tensor([[1.0, 1, 1], [2, 2, 2], [0, 0, 9]])
    actual = get_diagnostics(run_defense("deepsight", changes.repeat(1, 2), class_count=3))
    assert (actual["classes_changed"], actual["suspect"]) == ([3, 3, 1], [0, 0, 1])


def test_deepsight_single_label_cluster_is_rejected(run_defense):
    updates = create_gaussian(110, seed=1).sign() * 0.1 + 0.01 * create_gaussian(10, 110)
    updates[:3] = 0.01 * create_gaussian(3, 110, seed=2)
    updates[:3, [*range(10), 100]] += 0.5
    assert run_defense("deepsight", updates, class_count=10, assumed_attackers=3).accepted == list(
        range(3, 10)
    )
