from functools import partial
from types import SimpleNamespace

import pytest
import torch

from swarm.attacks import model_poisoning, untargeted
from swarm.defenses import aggregate


def create_fake_insider(known_updates=((1.0, -2.0),), attacker_count=1, knows_honest_updates=True):
    updates = torch.as_tensor(known_updates, dtype=torch.float64).reshape(len(known_updates), -1)
    return SimpleNamespace(
        train=lambda poison=None: poison(None, torch.arange(10))[1] if poison else updates[0].clone(),
        known_updates=updates.clone,
        parent=updates[0],
        classes=10,
        accomplices=range(attacker_count),
        knows_honest_updates=knows_honest_updates,
        random=torch.Generator().manual_seed(0),
    )


def generate_updates(seed, update_count=7, dimension=20):
    return 0.3 + torch.randn(
        update_count, dimension, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)
    )


def test_single_node_attacks_match_hand_computed_values():
    assert untargeted.label_flip(create_fake_insider()).tolist() == [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]
    assert untargeted.sign_flip(create_fake_insider(), scale=3).tolist() == [-3, 6]
    assert str(untargeted.non_finite(create_fake_insider()).tolist()) == "[nan, -2.0]"
    assert untargeted.non_finite(create_fake_insider(), value="-inf").tolist() == [-torch.inf, -2]
    assert untargeted.free_rider(create_fake_insider()).tolist() == [0, 0]


@pytest.mark.parametrize(("attack", "mean"), [(untargeted.noise, 5), (untargeted.free_rider, 0)])
def test_gaussian_noise_has_the_configured_standard_deviation(attack, mean):
    update = attack(create_fake_insider(torch.full((1, 40_000), 5.0)), std=0.5)
    assert (update.mean().item(), update.std().item()) == pytest.approx((mean, 0.5), abs=0.01)


@pytest.mark.parametrize(
    ("attack", "known_updates", "expected"),
    [
        (model_poisoning.alie, [1, 5], 6),
        (model_poisoning.ipm, [1, 3, 5], -6),
        (model_poisoning.min_max, [1, 2, 6], 1),
        (model_poisoning.min_sum, [1, 2, 6], 2),
        # Lambda starts at 1 / 1 + 3. Krum's best honest score is 1, and every negative value scores higher.
        (model_poisoning.fang_krum, [1, 2, 3], -4 / 2**19),
    ],
)
def test_model_poisoning_attacks_match_hand_computed_values(attack, known_updates, expected):
    assert attack(create_fake_insider(known_updates)).item() == pytest.approx(expected)


@pytest.mark.parametrize("direction", ["mean", "sign", "std"])
@pytest.mark.parametrize(
    ("attack", "reduce_distances", "select_bound"),
    [
        (model_poisoning.min_max, max, max),
        (model_poisoning.min_sum, sum, min),
        (partial(model_poisoning.min_sum, bound="max"), sum, max),
    ],
)
def test_min_max_and_min_sum_match_a_bisection_on_gradients(
    attack, reduce_distances, select_bound, direction
):
    """`known_updates` holds gradients, as in the source; the attack reads and sends their negations."""
    known_updates = 100 * generate_updates(1)  # gamma is then far above where the authors' search ends
    mean = known_updates.mean(0)
    perturbation = {"mean": mean / mean.norm(), "sign": mean.sign(), "std": known_updates.std(0)}[direction]

    def compute_objective(point):
        return reduce_distances(float((point - other).square().sum()) for other in known_updates)

    low, high, bound = 0, 1e5, select_bound(map(compute_objective, known_updates))
    for _ in range(60):
        midpoint = (low + high) / 2
        low, high = (
            (midpoint, high)
            if compute_objective(mean - midpoint * perturbation) <= bound
            else (low, midpoint)
        )
    torch.testing.assert_close(
        -attack(create_fake_insider(-known_updates), direction=direction), mean - low * perturbation
    )


@pytest.mark.parametrize("z", [1.5, -0.4])
def test_alie_subtracts_the_population_deviation_from_the_mean_gradient(z):
    gradients, learning_rate = generate_updates(2).numpy(), 0.1
    malicious_gradient = gradients.mean(axis=0) - z * gradients.std(axis=0)
    update = model_poisoning.alie(create_fake_insider(-learning_rate * gradients), z=z)
    assert update.tolist() == pytest.approx(-learning_rate * malicious_gradient)


@pytest.mark.parametrize(
    ("known_updates", "knows_honest_updates", "expected_range"),
    [
        ([2, 3, 7], True, (1, 2)),
        ([-1, 3, 7], True, (-2, -1)),
        ([-7, -3, 1], True, (1, 2)),
        ([-7, -3, -2], True, (-2, -1)),
        ([1, 3, 5], False, (-5, -3)),
        ([-1, -3, -5], False, (3, 5)),
    ],
)
def test_fang_trim_samples_the_published_interval(known_updates, knows_honest_updates, expected_range):
    update = model_poisoning.fang_trim(
        create_fake_insider(
            torch.tensor(known_updates)[:, None].expand(-1, 5000), knows_honest_updates=knows_honest_updates
        )
    )
    assert (update.min().item(), update.max().item()) == pytest.approx(expected_range, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_fang_krum_sends_the_first_lambda_that_krum_selects(seed):
    known_updates = generate_updates(seed)
    update = model_poisoning.fang_krum(create_fake_insider(known_updates, attacker_count=3))

    def is_selected(candidate):
        updates = torch.cat([known_updates, candidate.expand(3, -1)])
        return torch.allclose(aggregate("krum", updates, assumed_attackers=3).double(), candidate)

    assert torch.equal(update, -update.abs().max() * known_updates.mean(0).sign())
    assert is_selected(update) and not is_selected(2 * update)


@pytest.mark.parametrize("name", ["alie", "ipm", "min_max", "min_sum", "fang_trim", "fang_krum"])
@pytest.mark.parametrize("knows_honest_updates", [True, False])
def test_model_poisoning_attacks_accept_zero_and_non_finite_updates(name, knows_honest_updates):
    attack = getattr(model_poisoning, name)
    assert not attack(create_fake_insider(torch.zeros(2, 4), 2, knows_honest_updates)).any()
    assert attack(create_fake_insider(torch.full((2, 4), torch.inf), 2, knows_honest_updates)).shape == (4,)
