"""Defenses that need a real model, or a state that passes from one aggregator to the next."""

import pytest
import torch

import swarm
from swarm.defenses import BUILTINS
from swarm.defenses.linalg import select_output_layer

SCENARIO = {
    "rounds": 5,
    "data": {"samples_per_node": 60, "partition": "dirichlet"},
    "model": {"hidden": [8]},
    "training": {"trainers_per_round": 6},
    "network": {"nodes": 8},
}
STATEFUL_DEFENSES = [
    {"kind": "demac", "window": 2, "threshold": 100.0, "score": "observed"},
    {"kind": "centered_clip"},
    {"kind": "foolsgold"},
    {"kind": "fldetector", "window": 2},
]
RANDOMIZED_DEFENSES = [
    {"kind": kind} for kind in ("weak_dp", "dnc", "flame", "fltrust", "deepsight", "witness")
]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def elect_first_node(topology):
    return [1] + [0] * (topology.node_count - 1)


@pytest.mark.parametrize(
    "defense", STATEFUL_DEFENSES + RANDOMIZED_DEFENSES, ids=lambda defense: defense["kind"]
)
def test_defense_rotating_aggregators_match_fixed_server(defense):
    rotating, fixed = (
        swarm.run(SCENARIO | {"defenses": [defense], "protocol": protocol}, workers=1, cache=False)
        for protocol in (
            {"election": "round_robin", "validators": 4},
            {"election": elect_first_node, "validators": 1},
        )
    )
    assert (rotating.rounds.aggregator.nunique(), fixed.rounds.aggregator.nunique()) == (5, 1)
    assert rotating.rounds.defense_active.iloc[-1]
    assert rotating.summary["model_hash"] == fixed.summary["model_hash"]


@pytest.mark.parametrize(
    ("kind", "parameters", "from_round", "expected"),
    [
        ("demac", {"window": 2, "threshold": 100.0}, 1, 3),
        ("demac", {"window": 2, "threshold": 100.0}, 3, 5),
        ("demac", {"gate": False}, 2, 2),
        ("fldetector", {"window": 1}, 1, 3),
        ("fldetector", {"window": 2}, 2, 5),
        ("fldetector", {"window": 1, "start": 4}, 1, 4),
    ],
)
def test_defense_first_acts_in_declared_round(kind, parameters, from_round, expected):
    step = {"kind": kind, "from_round": from_round} | parameters
    rounds = swarm.run(SCENARIO | {"training": {}, "defenses": [step]}, workers=1).rounds
    assert rounds["round"][rounds.defense_active].min() == expected
    function = BUILTINS[kind]
    declared_round = function.traits.get_first_active_round(
        from_round=from_round, **function.__kwdefaults__ | parameters
    )
    assert declared_round == expected


@pytest.mark.parametrize("global_learning_rate", [0.1, 2.0])
def test_flame_model_noise_is_independent_of_global_learning_rate(global_learning_rate):
    def run_flame(noise):
        steps = [{"kind": lambda updates: torch.full_like(updates, 0.01)}, {"kind": "flame", "noise": noise}]
        overrides = {
            "rounds": 1,
            "model": {"hidden": [64]},
            "training": {"global_learning_rate": global_learning_rate},
        }
        model = swarm.run(SCENARIO | overrides | {"defenses": steps}, workers=1).model
        return torch.nn.utils.parameters_to_vector(model.parameters()).detach()

    added_noise = run_flame(0.1) - run_flame(0.0)
    median_norm = 0.01 * len(added_noise) ** 0.5
    assert added_noise.std().item() == pytest.approx(0.1 * median_norm, rel=0.05)


class HeadFirst(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.body = torch.nn.Linear(8, 10), torch.nn.Linear(64, 8)

    def forward(self, inputs):
        return self.head(self.body(inputs.flatten(1)))


def run_first_round(defense, **overrides):
    swarm.run(SCENARIO | {"rounds": 1, "defenses": [{"kind": defense}]} | overrides, workers=1, cache=False)


def test_select_output_layer_uses_execution_order_not_declaration_order():
    matches = []

    def recording_defense(updates, context):
        matches.append(torch.equal(select_output_layer(updates, context.lab), updates[:, :90]))
        return updates

    run_first_round(recording_defense, model={"kind": HeadFirst})
    assert matches and all(matches)


def test_fltrust_small_root_set_gives_norm_similar_to_trainers():
    norm_ratios = []

    def recording_defense(updates, context):
        outcome = BUILTINS["fltrust"](updates, context, root_samples=30)
        norm_ratios.append(outcome.aggregate.norm() / updates.mean(dim=0).norm())
        return outcome

    run_first_round(recording_defense, data={"samples_per_node": 150})
    assert 0.5 < norm_ratios[0] < 3


@pytest.mark.parametrize("kind", ["foolsgold", "deepsight", "alignins"])
def test_defense_two_backdoor_nodes_in_ten_on_digits_prevents_backdoor(kind):
    attack_scenario = {
        "rounds": 30,
        "data": {"partition": "dirichlet"},
        "protocol": {"validators": 1},
        "attacks": [{"kind": "backdoor", "nodes": [3, 4], "rounds": {"from": 15}}],
        "twin": False,
    }
    assert swarm.run(attack_scenario, workers=1).summary["attack_success"] > 0.4
    summary = swarm.run(attack_scenario | {"defenses": [{"kind": kind}]}, workers=1).summary
    assert summary["attack_success"] < 0.1 and summary["accuracy"] > 0.8
