from dataclasses import dataclass, replace

import pytest
import torch

from swarm.defenses import BUILTINS, Context
from swarm.defenses.pipeline import Step, run_pipeline


@dataclass
class FakeLab:
    """A model of one linear layer, whose training always returns `trained_update`."""

    parent: torch.Tensor
    trained_update: torch.Tensor
    class_count: int
    clean_inputs: torch.Tensor | None = None
    output_parameters = ("weight", "bias")

    def __post_init__(self):
        feature_count = len(self.parent) // self.class_count - 1
        self.layout = {
            "weight": (slice(0, -self.class_count), (self.class_count, feature_count)),
            "bias": (slice(-self.class_count, None), (self.class_count,)),
        }
        self.validation = torch.eye(4, max(1, feature_count)), torch.arange(4)

    def model(self, weights):
        layer = torch.nn.Linear(1, 1)
        for name, (columns, shape) in self.layout.items():
            setattr(layer, name, torch.nn.Parameter(weights[columns].float().view(shape), False))
        return layer

    _get_hookable_model = model

    def sample(self, count):
        return self.validation[0] if self.clean_inputs is None else self.clean_inputs

    def logits(self, weights, inputs):
        return self.model(weights)(inputs)

    def train(self, inputs, labels):
        return self.trained_update

    refine = train


@pytest.fixture
def run_defense():
    """Return a function that runs one round of a built-in with a `FakeLab`.

    Each update's first coordinate is its reported score. The state comes from `previous_result`.
    """

    def run_round(
        kind, updates, *, parent=None, trained_update=None, class_count=2, weights=None, senders=None,
        previous_result=None, round_number=1, unchecked=False, clean_inputs=None, **parameters,
    ):  # fmt: skip
        updates = updates if torch.is_tensor(updates) else torch.tensor(updates, dtype=torch.float32)
        updates = updates.reshape(len(updates), -1)
        parent = torch.zeros(updates.shape[1]) if parent is None else torch.as_tensor(parent).float()
        trained_update = updates.double().mean(dim=0) if trained_update is None else trained_update
        context = replace(
            Context.create_standalone(len(updates), weights, updates[:, 0].tolist()),
            round=round_number,
            senders=torch.tensor(senders or range(len(updates))),
            model_access=FakeLab(parent, torch.as_tensor(trained_update), class_count, clean_inputs),
        )
        step = Step.from_builtin(kind, BUILTINS[kind], parameters, unchecked)
        return run_pipeline([step], updates, context, previous_result.states if previous_result else [{}])

    return run_round
