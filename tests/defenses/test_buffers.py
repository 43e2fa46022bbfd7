"""Under every built-in defense, a minority controls none of a BatchNorm model's buffers."""

import numpy as np
import pytest
import torch
from torch import nn

import swarm
from swarm.defenses import BUILTINS

ATTACKER_COUNT = 4
PARAMETERS = {"demac": {"gate": False}, "fldetector": {"window": 1}}


def build_model():
    return nn.Sequential(nn.BatchNorm1d(6, momentum=1.0), nn.Linear(6, 2))


def load_data():
    inputs = np.random.default_rng(0).random((500, 6), np.float32)
    labels = (inputs[:, 0] > 0.5).astype(int)
    return {"x_train": inputs[:400], "y_train": labels[:400], "x_test": inputs[400:], "y_test": labels[400:]}


def poison_buffers(node):
    """Send the mean of the honest parameters, which filters accept, with statistics of scaled inputs."""
    node.train(poison=lambda inputs, labels: (1000 * inputs, labels), epochs=9)
    return node.known_updates().mean(dim=0)


def run_attack(kind):
    attack = {"kind": poison_buffers, "nodes": list(range(ATTACKER_COUNT)), "rounds": [4]}
    scenario = {
        "rounds": 4,
        "data": {"dataset": load_data},
        "model": {"kind": build_model},
        "training": {"batch_size": 400},
        "network": {"nodes": 2 * ATTACKER_COUNT + 1},
        "protocol": {"validators": 1},
        "defenses": [{"kind": kind} | PARAMETERS.get(kind, {})],
        "attacks": [attack | {"knows": "honest_updates"}],
    }
    return swarm.run(scenario, workers=1).weights


@pytest.mark.parametrize("kind", [kind for kind in BUILTINS if kind != "fedavg"])
def test_defense_minority_poisons_buffers_they_stay_in_honest_range(kind):
    weights = run_attack(kind)
    # Honest inputs are uniform on [0, 1], with a variance of 1/12.
    torch.testing.assert_close(weights["0.running_mean"], torch.full((6,), 0.5), atol=0.15, rtol=0)
    torch.testing.assert_close(weights["0.running_var"], torch.full((6,), 1 / 12), atol=0.04, rtol=0)
    assert weights["0.num_batches_tracked"] <= 4


def test_fedavg_minority_poisons_buffers_they_leave_honest_range():
    assert (run_attack("fedavg")["0.running_mean"] > 100).all()
