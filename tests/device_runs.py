"""Overrides of `small_scenario` that cover every built-in defense and poisoning attack."""

import torch

from swarm import attacks, defenses
from swarm.attacks.backdoors import Backdoor


class HostBackdoor(Backdoor):
    """Mixes its arguments with host tensors, as a user's attack may."""

    def apply_trigger(self, inputs):
        return inputs + torch.ones(inputs.shape[1:])

    def craft_update(self, node):
        update = self.train_update(
            node, self.create_poison_function(), steer=lambda gradient, _: gradient + 1e-3 * node.parent
        )
        return update + 1e-3 * node.gradient() * torch.ones(len(update))


class RunningMinimumModel(torch.nn.Linear):
    def __init__(self):
        super().__init__(100, 3)
        self.register_buffer("minimum", torch.tensor(torch.inf))

    def forward(self, inputs):
        if self.training:
            self.minimum.copy_(self.minimum.minimum(inputs.min()))
        return super().forward(inputs.flatten(1) - self.minimum.clamp(max=1))


def clip_on_host(updates, context):
    return updates.maximum(-context.lab.parent.abs())


_BATCH_NORM = {"model": {"kind": "resnet18_slim", "width": 2}, "training.learning_rate": 0.001}
_DEFENSE_KEYS = {"demac": {"window": 1, "threshold": 100}, "fldetector": {"window": 1}}
_POISONING_KINDS = [kind for kind, reference in attacks.BUILTINS.items() if ".byzantine:" not in reference]
DEVICE_OVERRIDES = {
    "dense": {},
    "convolutions": {"model": {"kind": "demac_cnn"}, "training.momentum": 0.9, "training.weight_decay": 0.01},
    "batch norm": _BATCH_NORM,
    "batch norm, defended": _BATCH_NORM | {"defenses": [{"kind": "median"}]},
    "infinite buffer": {"model": {"kind": RunningMinimumModel}, "rounds": 2},
    "adam": {"training.optimizer": "adam"},
    "noisy update": {"privacy": {"kind": "noisy_update", "noise": 0.001}},
    "membership": {
        "data.samples_per_node": 12,
        "attacks": [{"kind": "membership", "method": "lira", "nodes": [0]}],
    },
    "tamper": {"attacks": [{"kind": "tamper", "nodes": list(range(7))}]},
    "user's attack": {"attacks": [{"kind": HostBackdoor, "nodes": [0], "forge_score": True}]},
    "user's defense": {"defenses": [{"kind": clip_on_host}]},
    **{kind: {"attacks": [{"kind": kind, "nodes": [0, 1]}]} for kind in _POISONING_KINDS},
    **{
        kind: {
            "defenses": [{"kind": kind} | _DEFENSE_KEYS.get(kind, {})],
            "rounds": 4 if kind in _DEFENSE_KEYS else 1,
        }
        for kind in defenses.BUILTINS
    },
}
