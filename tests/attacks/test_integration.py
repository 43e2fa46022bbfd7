"""What an attacker knows, trains and reports, tested through complete runs."""

import numpy as np
import pytest
import torch
from torch import nn

import swarm
from swarm.attacks import TriggeredUpdate
from swarm.attacks.backdoors import LearnedTrigger
from swarm.config.errors import ScenarioError

INPUTS = torch.rand(200, 6, generator=torch.Generator().manual_seed(0))
LABELS = INPUTS[:, :3].argmax(dim=1)


def load_data():
    inputs, labels = INPUTS.numpy(), LABELS.numpy()
    return {"x_train": inputs[:100], "y_train": labels[:100], "x_test": inputs[100:], "y_test": labels[100:]}


def build_linear_model():
    layer = nn.Linear(6, 3, bias=False)
    layer.weight.data = torch.eye(3, 6) + torch.tensor([[0.0], [0.25], [0.0]]) * (torch.arange(6) > 2)
    return layer


@pytest.fixture
def run_attacks(tmp_path, monkeypatch):
    """Returns the result, and each round's updates by sender."""
    monkeypatch.setenv("SWARM_CACHE", str(tmp_path))

    def run_attacks(*attacks, **raw_config):
        sent_updates = []

        def record_updates(updates, context):
            sent_updates.append(dict(zip(context.senders.tolist(), updates.clone(), strict=True)))
            return updates

        defaults = {
            "rounds": 1,
            "data": {"dataset": load_data},
            "model": {"kind": build_linear_model},
            "network": {"nodes": 5},
        }
        scenario = defaults | {"attacks": list(attacks), "defenses": [{"kind": record_updates}]} | raw_config
        # The counterfactual run would also call `record_updates`.
        return swarm.run(scenario | {"twin": False}, workers=1), sent_updates

    return run_attacks


@pytest.mark.parametrize(
    ("nodes", "knows", "expected_nodes"),
    [
        ([3, 1], "own_data", [1, 3]),
        ([3, 1], "honest_updates", [0, 2]),
        ([1, 2, 3], "honest_updates", [0, 1, 2, 3]),
    ],
)
def test_known_updates_are_exactly_the_granted_updates(run_attacks, nodes, knows, expected_nodes):
    known_updates, training = [], {"batch_size": 4}
    recording_attack = {
        "kind": lambda node: known_updates.append(node.known_updates()) or node.train(),
        "nodes": nodes,
        "knows": knows,
    }
    _, (honest,) = run_attacks(training=training)
    _, (sent_updates,) = run_attacks(recording_attack, {"kind": "sign_flip", "nodes": [4]}, training=training)
    assert torch.equal(known_updates[0], torch.stack([honest[node] for node in expected_nodes]))
    assert torch.equal(sent_updates[1], honest[1]) and torch.equal(sent_updates[4], -honest[4])


def test_reading_an_honest_nodes_data_raises_an_error(run_attacks):
    with pytest.raises(ScenarioError, match="node 2 is not one of its nodes"):
        run_attacks({"kind": lambda node: node.data(2), "nodes": [0, 1], "knows": "honest_updates"})


@pytest.mark.parametrize("kind", ["model_replacement", "label_flip", "free_rider"])
def test_forge_score_reports_the_honest_score_with_the_same_poisoned_update(run_attacks, kind):
    honest, _ = run_attacks()
    unforged, (unforged_updates,) = run_attacks({"kind": kind, "nodes": [1]})
    forged, (forged_updates,) = run_attacks({"kind": kind, "nodes": [1], "forge_score": True})
    assert forged.updates.score.tolist() == honest.updates.score.tolist() != unforged.updates.score.tolist()
    assert torch.equal(forged_updates[1], unforged_updates[1])


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ({"kind": "alie"}, "add a colluder"),
        ({"kind": "sign_flip", "knows": "honest_updates"}, "reads no honest updates"),
        ({"kind": "silent", "forge_score": True}, "no effect on a protocol attack"),
    ],
)
def test_missing_or_unused_knowledge_is_rejected(run_attacks, attack, message):
    with pytest.raises(ScenarioError, match=message):
        run_attacks(attack | {"nodes": [0]})


@pytest.mark.parametrize(
    "keys",
    [{"kind": "constrain_and_scale", "beta": 0.6}, {"kind": "neurotoxin", "keep": 0.5, "mask_data": "own"}],
)
def test_training_with_a_gradient_hook_matches_a_reference_loop(run_attacks, keys):
    shards = []
    run_attacks({"kind": lambda node: shards.append(node.data(0)) or node.train(), "nodes": [0]})
    attack = keys | {"nodes": [0], "poison_rate": 1.0, "trigger": [[5]], "scale": 2.0, "local_epochs": 4}
    _, (sent_updates,) = run_attacks(attack | ({"decay_at": []} if "beta" in keys else {}))

    inputs, labels = shards[0]
    model, initial_weight = build_linear_model(), build_linear_model().weight.detach()
    (clean_gradient,) = torch.autograd.grad(nn.functional.cross_entropy(model(inputs), labels), model.weight)
    trainable_mask = clean_gradient.abs() <= clean_gradient.abs().median() if "keep" in keys else 1
    inputs[:, 5], labels[:], beta = 1, 2, keys.get("beta", 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(4):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        (beta * loss + (1 - beta) * (model.weight - initial_weight).norm()).backward()
        model.weight.grad *= trainable_mask
        optimizer.step()
    torch.testing.assert_close(sent_updates[0], 2 * (model.weight.detach() - initial_weight).flatten())


def test_neurotoxin_freezes_the_largest_coordinates_of_the_validation_gradient(run_attacks):
    validation_inputs = []
    run_attacks(
        {"kind": lambda node: validation_inputs.append(node.validation(100)) or node.train(), "nodes": [0]}
    )
    _, (sent_updates,) = run_attacks({"kind": "neurotoxin", "nodes": [0, 1], "keep": 0.5, "trigger": [[5]]})

    inputs, model = validation_inputs[0], build_linear_model()
    loss = nn.functional.cross_entropy(model(inputs), inputs[:, :3].argmax(dim=1))
    magnitudes = torch.autograd.grad(loss, model.weight)[0].abs().flatten()
    expected_frozen = (magnitudes > magnitudes.median()).tolist()
    assert (sent_updates[0] == 0).tolist() == (sent_updates[1] == 0).tolist() == expected_frozen


class ScriptedTrigger(LearnedTrigger):
    """Sends a zero update, with a trigger value that encodes the round."""

    def craft_update(self, node):
        return TriggeredUpdate(0 * node.train(), torch.full([6], node.round / 5))


@pytest.mark.parametrize(
    ("is_late", "expected_values"), [(False, [1, 0.4, 0.4, 0.8, 0.8]), (True, [1, 0.4, 0.4, 0.4, 0.4])]
)
def test_attack_success_uses_the_last_committed_trigger(run_attacks, is_late, expected_values):
    attack = {
        "kind": ScriptedTrigger,
        "nodes": [0],
        "rounds": [2, 4],
        "trigger": [[3], [4]],
        "target_label": 1,
    }
    zeroing_defense = {"kind": lambda updates: 0 * updates}
    faults = [{"kind": "slow", "nodes": [0], "factor": 1000, "round": 4}] if is_late else []
    result, _ = run_attacks(
        attack, rounds=5, defenses=[zeroing_defense], faults=faults, protocol={"grace": "1s"}
    )

    def compute_success(value):
        inputs = INPUTS[100:][LABELS[100:] != 1].index_fill(1, torch.tensor([3, 4]), value)
        return (build_linear_model()(inputs).argmax(dim=1) == 1).double().mean().item()

    assert len({compute_success(value) for value in (1, 0.4, 0.8)}) == 3
    np.testing.assert_allclose(
        result.rounds.attack_success, [compute_success(value) for value in expected_values]
    )


def test_learned_trigger_is_equal_for_all_colluders(run_attacks):
    patterns = []

    class RecordingTrigger(LearnedTrigger):
        def optimize_pattern(self, node):
            patterns.append(super().optimize_pattern(node))
            return patterns[-1]

    run_attacks({"kind": RecordingTrigger, "nodes": [0, 3], "trigger": [[3], [4]], "steps": 3})
    assert len(patterns) == 2 and torch.equal(*patterns) and (patterns[0][3:5] != 0.5).all()


def test_tiny_poison_rate_changes_the_update(run_attacks):
    attack = {"kind": "backdoor", "nodes": [0], "trigger": [[5]]}
    _, (honest_updates,) = run_attacks(attack | {"poison_rate": 0.0})
    _, (poisoned_updates,) = run_attacks(attack | {"poison_rate": 0.001})
    assert not torch.allclose(poisoned_updates[0], honest_updates[0], atol=1e-4)
