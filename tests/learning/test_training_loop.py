import copy

import numpy as np
import pytest
import torch
from torch import nn

from swarm.learning.data.dataset import Samples
from swarm.learning.determinism import deterministic_context
from swarm.learning.models import builtin
from swarm.learning.models.rewrites import optimize_model
from swarm.learning.tasks.classification import Classification
from swarm.learning.training.algorithms import FedAvgClient
from swarm.learning.training.loop import train_model
from swarm.learning.training.step import TrainingStep
from swarm.scenario.sections.training import TrainingConfig

SHAPE = (3, 28, 28)


class ViewModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.convolution = nn.Linear(4 * 13 * 13, 3), nn.Conv2d(3, 4, 3, 2)

    def forward(self, inputs):
        return self.last(self.convolution(inputs).tanh().view(len(inputs), -1))


class SliceModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.last = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2)), nn.Linear(4, 3)

    def forward(self, inputs):
        return self.last(self.body[:2](inputs).mean((2, 3)))


class SliceInTrainingModel(SliceModel):
    def forward(self, inputs):
        return self.last(self.body[: 2 if self.training else 3](inputs).mean((2, 3)))


class ViewInTrainingModel(ViewModel):
    def forward(self, inputs):
        hidden = self.convolution(inputs).tanh()
        return self.last(hidden.view(len(inputs), -1) if self.training else hidden.flatten(1))


def build_tied_and_frozen_model():
    first, second, third = nn.Linear(3 * 28 * 28, 6).requires_grad_(False), nn.Linear(6, 6), nn.Linear(6, 6)
    third.weight = second.weight
    return nn.Sequential(nn.Flatten(), first, second, nn.Tanh(), third, nn.Linear(6, 3))


MODELS = {
    "mlp": lambda: builtin.mlp(SHAPE, 3, hidden=[8]),
    "dropout": lambda: builtin.mlp(SHAPE, 3, hidden=[8], dropout=0.3),
    "demac_cnn": lambda: builtin.demac_cnn(SHAPE, 3),
    "mlleaks_cnn": lambda: builtin.mlleaks_cnn(SHAPE, 3),
    "news_mlp": lambda: builtin.news_mlp(SHAPE, 3, hidden=8),
    "half fused": lambda: nn.Sequential(
        nn.Conv2d(3, 40, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(40, 40, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(1000, 3),
    ),
    "batch norm": lambda: nn.Sequential(
        nn.Conv2d(3, 40, 3, bias=False), nn.BatchNorm2d(40), nn.Tanh(), nn.AdaptiveAvgPool2d(2),
        nn.Flatten(), nn.Linear(160, 3),
    ),
    "view": ViewModel,
    "slice": SliceModel,
    "slice in training": SliceInTrainingModel,
    "view in training": ViewInTrainingModel,
    "tied and frozen": build_tied_and_frozen_model,
}  # fmt: skip
OPTIMIZERS = {
    "sgd": ({"momentum": 0.0}, lambda parameters: torch.optim.SGD(parameters, 0.01)),
    "momentum": (
        {"weight_decay": 0.1},
        lambda parameters: torch.optim.SGD(parameters, 0.01, 0.9, weight_decay=0.1),
    ),
    "adam": (
        {"optimizer": "adam", "weight_decay": 0.1, "learning_rate": 1e-4},
        lambda parameters: torch.optim.Adam(parameters, 1e-4, weight_decay=0.1),
    ),
}


def train_with_plain_loop(model, optimizer, inputs, labels, epochs, batch_size):
    """Return the GradScore and the last epoch's loss."""
    last_layer, gradients = getattr(model, "last", None) or model[-1], []
    for epoch in range(epochs):
        loss_sum = 0.0
        for batch in torch.randperm(len(labels)).split(batch_size):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs[batch]), labels[batch])
            loss.backward()
            loss_sum += loss.item() * len(batch)
            if epoch == 0:
                gradients.append(torch.cat([last_layer.weight.grad.flatten(), last_layer.bias.grad]))
            optimizer.step()
    return sum(gradients).norm().item(), loss_sum / len(labels)


def assert_matches_plain_loop(build_model, optimizer, shape, sample_count, batch_size, epochs, tolerance):
    training_keys, create_optimizer = OPTIMIZERS[optimizer]
    training = TrainingConfig(
        **{"learning_rate": 0.01, "local_epochs": epochs, "batch_size": batch_size} | training_keys
    )
    with deterministic_context(0):
        reference, inputs, labels = (
            build_model(),
            torch.rand(sample_count, *shape),
            torch.randint(3, (sample_count,)),
        )
        initial_state, optimized = (
            copy.deepcopy(reference.state_dict()),
            optimize_model(copy.deepcopy(reference), inputs[:8]),
        )
    with deterministic_context(1):
        expected = train_with_plain_loop(
            reference, create_optimizer(reference.parameters()), inputs, labels, epochs, batch_size
        )
    with deterministic_context(1):
        report = train_model(
            TrainingStep(optimized, training, Classification(3)),
            FedAvgClient(),
            Samples(inputs.numpy(), labels.numpy()),
            np.arange(sample_count),
            training,
        )
    assert (report.output_norms.norm().item(), report.loss.item()) == pytest.approx(expected, rel=tolerance)
    for name, value in reference.state_dict().items():
        error = (optimized.module.state_dict()[name] - value).float().norm()
        assert error <= tolerance * (value - initial_state[name]).float().norm(), name


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("model", MODELS)
def test_weights_score_and_loss_match_plain_pytorch_loop(model, optimizer):
    assert_matches_plain_loop(MODELS[model], optimizer, SHAPE, 90, 64, epochs=2, tolerance=2e-3)


def test_resnet_matches_plain_pytorch_loop():
    shape = (3, 16, 16)
    assert_matches_plain_loop(lambda: builtin.resnet18_slim(shape, 3), "sgd", shape, 8, 8, 1, 2e-3)


def test_demac_cnn_has_both_blocks_fused():
    optimized = optimize_model(builtin.demac_cnn(SHAPE, 3), torch.rand(8, *SHAPE))
    assert (
        optimized.module.fused_convolutions == [optimized.module[0], optimized.module[3]]
        and optimized.supports_micro_batches
    )


def test_resnet_is_channels_last_without_micro_batches():
    optimized = optimize_model(builtin.resnet18_slim((3, 32, 32), 10), torch.rand(8, 3, 32, 32))
    assert optimized.is_channels_last and not optimized.supports_micro_batches
    assert optimized.module[1].num_batches_tracked == 0


def test_narrow_resnet_avoids_channels_last_and_matches_plain_loop():
    shape = (3, 16, 16)
    assert not optimize_model(
        builtin.resnet18_slim(shape, 3, width=4), torch.rand(8, *shape)
    ).is_channels_last
    assert_matches_plain_loop(lambda: builtin.resnet18_slim(shape, 3, width=4), "sgd", shape, 8, 8, 1, 2e-3)


def test_batch_norm_merges_a_last_batch_of_one_sample():
    inputs = torch.rand(9, 4)
    optimized = optimize_model(nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2)), inputs)
    training = TrainingConfig(batch_size=4)
    train_model(
        TrainingStep(optimized, training, Classification(2)),
        FedAvgClient(),
        Samples(inputs.numpy(), np.arange(9) % 2),
        np.arange(9),
        training,
    )
    assert optimized.module[0].num_batches_tracked == 2


@pytest.mark.parametrize(
    ("build_model", "shape", "expected_count"),
    [
        (builtin.resnet18_slim, (3, 32, 32), 2_797_610),
        (builtin.mlp, (1, 8, 8), 65 * 64 + 65 * 10),
        (builtin.demac_cnn, (1, 28, 28), 10 * 30 + 271 * 5 + 126 * 100 + 101 * 10),
    ],
)
def test_builtin_model_has_expected_parameter_count(build_model, shape, expected_count):
    assert sum(parameter.numel() for parameter in build_model(shape, 10).parameters()) == expected_count
