from types import SimpleNamespace

import pytest
import torch

from swarm.attacks.backdoors import (
    Backdoor,
    ConstrainAndScale,
    Dba,
    LearnedTrigger,
    ModelReplacement,
    MultiPoisoning,
    Neurotoxin,
)
from swarm.attacks.triggers import create_trigger_mask

# The four parts in the code of Xie et al. (2020), as (row, first column, last column).
MNIST_BARS = [(0, 0, 3), (0, 6, 9), (3, 0, 3), (3, 6, 9)]
CIFAR_BARS = [(0, 0, 5), (0, 9, 14), (4, 0, 5), (4, 9, 14)]


@pytest.mark.parametrize(("shape", "bars"), [((1, 28, 28), MNIST_BARS), ((3, 32, 32), CIFAR_BARS)])
def test_default_trigger_sets_the_published_pixels_in_every_channel(shape, bars):
    inputs = torch.full((2, *shape), 0.25)
    expected = inputs.clone()
    for row, first, last in bars:
        expected[:, :, row, first : last + 1] = 1
    assert torch.equal(Backdoor().apply_trigger(inputs), expected)
    assert (inputs == 0.25).all()


@pytest.mark.parametrize(
    ("shape", "expected_count"), [((1, 8, 8), 8), ((64,), 8), ((12,), 3), ((2,), 1), ((8, 5), 2)]
)
def test_default_trigger_fits_small_images_and_tables(shape, expected_count):
    mask = create_trigger_mask(shape)
    assert (mask.shape, mask.sum()) == (shape, expected_count)


def test_trigger_position_is_row_then_column():
    assert create_trigger_mask((2, 3, 4), [[1, 3]]).nonzero().tolist() == [[0, 1, 3], [1, 1, 3]]


@pytest.mark.parametrize("position", [[3, 0], [0, 4], [-1, 0], [1], [0, 0, 0]])
def test_trigger_outside_the_sample_is_rejected(position):
    with pytest.raises(ValueError, match=r"is outside samples of size \[3, 4\]"):
        create_trigger_mask((2, 3, 4), [position])


@pytest.mark.parametrize(
    ("keys", "expected_pixels"),
    [
        ({"trigger_shape": "square", "trigger_size": 2}, "##... ##... ..... ....."),
        ({"trigger_shape": "cross", "trigger_position": "bottom_right"}, "..... ...#. ..### ...#."),
        ({"trigger_size": 2, "trigger_position": "center"}, "..... ..#.. ..#.. ....."),
        ({"trigger_size": 1, "trigger_position": "top_right"}, "....# ..... ..... ....."),
        ({"trigger_size": 1, "trigger_position": "bottom_left"}, "..... ..... ..... #...."),
        ({"trigger_shape": "bars", "trigger_size": 1, "trigger_position": [0, 1]}, ".#..# ..... ..... .#..#"),
    ],
)
def test_trigger_keys_set_shape_size_and_position(keys, expected_pixels):
    triggered_image = Backdoor(**keys).apply_trigger(torch.zeros(1, 1, 4, 5))[0, 0]
    assert " ".join("".join(".#"[int(pixel)] for pixel in row) for row in triggered_image) == expected_pixels


def test_trigger_on_a_table_sets_consecutive_features():
    assert Backdoor(trigger_size=2, trigger_position=[1]).apply_trigger(torch.zeros(1, 4)).tolist() == [
        [0, 1, 1, 0]
    ]


@pytest.mark.parametrize(
    ("keys", "shape", "message"),
    [
        ({"trigger": [[0, 0]], "trigger_size": 2}, (1, 8, 8), "lists every position"),
        ({"trigger_shape": "square"}, (12,), "are for images"),
        ({"trigger_position": [1]}, (1, 8, 8), "one number for each"),
        ({"trigger_size": 9, "trigger_position": "center"}, (1, 8, 8), "is outside"),
    ],
)
def test_invalid_trigger_keys_are_rejected(keys, shape, message):
    with pytest.raises(ValueError, match=message):
        Backdoor(**keys).apply_trigger(torch.zeros(1, *shape))


def count_poisoned_per_batch(rate, batch_sizes):
    poison, counts = Backdoor(poison_rate=rate, target_label=7, trigger=[[1]]).create_poison_function(), []
    for size in batch_sizes:
        inputs, labels = poison(torch.zeros(size, 2), torch.zeros(size, dtype=torch.int64))
        count = int(labels.count_nonzero())
        assert labels.tolist() == [7] * count + [0] * (size - count)
        assert inputs.tolist() == [[0, 1]] * count + [[0, 0]] * (size - count)
        counts.append(count)
    return counts


@pytest.mark.parametrize(("rate", "counts"), [(30 / 64, [30, 30, 15]), (1, [64, 64, 32]), (0, [0, 0, 0])])
def test_poison_function_poisons_the_first_fraction_of_each_batch(rate, counts):
    assert count_poisoned_per_batch(rate, [64, 64, 32]) == counts


def test_poison_rate_under_one_sample_per_batch_accumulates():
    assert sum(count_poisoned_per_batch(0.01, [10] * 100)) == 10


def create_fake_insider(attacker_count=1):
    calls = []

    def train(**arguments):
        calls.append(arguments)
        return torch.tensor([1.0, -2.0])

    return SimpleNamespace(
        train=train, calls=calls, accomplices=range(attacker_count), replacement_scale=100.0
    )


def test_backdoor_trains_once_on_poisoned_batches_without_scaling():
    node = create_fake_insider(attacker_count=2)
    assert Backdoor(local_epochs=6, learning_rate=0.05)(node).tolist() == [1, -2]
    (call,) = node.calls
    assert (call["epochs"], call["learning_rate"]) == (6, 0.05)
    assert call["poison"](torch.zeros(4, 8), torch.zeros(4, dtype=torch.int64))[1].tolist() == [2, 2, 0, 0]


@pytest.mark.parametrize(
    ("scale", "attacker_count", "expected_factor"), [(None, 1, 100), (None, 4, 25), (30, 1, 30), (30, 2, 15)]
)
def test_model_replacement_divides_the_scale_among_active_colluders(scale, attacker_count, expected_factor):
    node = create_fake_insider(attacker_count)
    assert ModelReplacement(scale=scale)(node).tolist() == [expected_factor, -2 * expected_factor]
    assert node.calls[0]["decay_at"] == (0.2, 0.8)


@pytest.mark.parametrize(("keys", "expected_factor"), [({}, 1), ({"scale": 3}, 3)])
def test_multi_poisoning_applies_the_full_scale(keys, expected_factor):
    assert MultiPoisoning(**keys)(create_fake_insider(attacker_count=4)).tolist() == [
        expected_factor,
        -2 * expected_factor,
    ]


@pytest.mark.parametrize(("shape", "bars"), [((1, 28, 28), MNIST_BARS), ((3, 32, 32), CIFAR_BARS)])
@pytest.mark.parametrize(("node_id", "part"), [(9, 0), (2, 1), (5, 2), (7, 3), (1, 0)])
def test_dba_node_trains_its_published_part_and_the_complete_trigger_is_measured(shape, bars, node_id, part):
    node, zeros = create_fake_insider(), torch.zeros(1, *shape)
    node.node, node.colluders = node_id, (9, 2, 5, 7, 1)
    assert Dba(poison_rate=1, scale=30)(node).tolist() == [30, -60]
    inputs, _ = node.calls[0]["poison"](zeros.clone(), torch.zeros(1, dtype=torch.int64))
    row, first, last = bars[part]
    assert inputs[0, -1].nonzero().tolist() == [[row, column] for column in range(first, last + 1)]
    assert torch.equal(Dba().apply_trigger(zeros), Backdoor().apply_trigger(zeros))


@pytest.mark.parametrize(("scale", "expected_factor"), [(1, 1), (30, 30), (None, 100)])
def test_simultaneous_dba_attackers_each_apply_the_full_scale(scale, expected_factor):
    node = create_fake_insider(attacker_count=4)
    node.node, node.colluders = 2, range(4)
    assert Dba(scale=scale)(node).tolist() == [expected_factor, -2 * expected_factor]


def test_dba_with_more_parts_than_positions_is_rejected():
    with pytest.raises(ValueError, match="3 positions cannot be split into 4"):
        Dba().apply_trigger(torch.zeros(1, 12))


def test_neurotoxin_masks_the_largest_absolute_gradient():
    node = create_fake_insider()
    node.validation_gradient = lambda: torch.tensor([-5.0, 1.0])
    assert Neurotoxin(keep=0.5, scale=2)(node).tolist() == [0, -4]
    assert node.calls[0]["steer"](torch.tensor([3.0, 4.0]), None).tolist() == [0, 4]


def test_neurotoxin_with_own_mask_data_ranks_by_its_own_gradient():
    node = create_fake_insider()
    node.gradient = lambda: torch.tensor([1.0, 5.0])
    assert Neurotoxin(keep=0.5, mask_data="own")(node).tolist() == [1, 0]


def test_learned_trigger_follows_the_gradient_and_is_used_for_training():
    node, weights = create_fake_insider(), torch.tensor([[0.0, 0.0, 0.0], [1.0, -1.0, 1.0]])
    node.colluders, node.data = (0, 1), lambda colluder: (torch.zeros(5, 3), None)
    node.logits = lambda inputs: inputs @ weights.T
    attack = LearnedTrigger(target_label=1, trigger=[[0], [1]], poison_rate=1, steps=2, step_size=0.125)
    attack(node)
    inputs, _ = node.calls[0]["poison"](torch.full((1, 3), 7.0), torch.zeros(1, dtype=torch.int64))
    assert inputs.tolist() == [[0.75, 0.25, 7]]


@pytest.mark.parametrize(
    "attack", [Backdoor, ModelReplacement, MultiPoisoning, ConstrainAndScale, Dba, Neurotoxin, LearnedTrigger]
)
def test_backdoor_with_zero_poison_rate_sends_the_honest_update(attack):
    node = create_fake_insider()
    assert attack(poison_rate=0, local_epochs=6, learning_rate=0.05)(node).tolist() == [1, -2]
    assert node.calls == [{}]


@pytest.mark.parametrize(
    ("rate", "expected_counts"), [(0.001, [1, 0, 0]), (0.004, [0, 1, 0]), (0.1, [6, 7, 0])]
)
def test_positive_poison_rate_poisons_at_least_one_sample(rate, expected_counts):
    def count_poisoned(poison, **_):
        batches = [(torch.zeros(size, 8), torch.zeros(size, dtype=torch.int64)) for size in (64, 62, 4)]
        return torch.stack([poison(*batch)[1].count_nonzero() for batch in batches])

    assert Backdoor(poison_rate=rate)(SimpleNamespace(train=count_poisoned)).tolist() == expected_counts
