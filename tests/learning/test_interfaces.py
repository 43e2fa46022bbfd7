"""A second implementation of each interface changes a run as hand arithmetic or a plain loop predicts."""

import copy
from dataclasses import dataclass, replace

import pytest
import torch
from torch import nn

from swarm.learning.backends.cache_keys import CacheKeys
from swarm.learning.backends.jobs import TrainJob
from swarm.learning.backends.torch_backend import TorchBackend
from swarm.learning.tasks.classification import Classification

STEP_COUNT, LEARNING_RATE = 3, 0.05
FULL_BATCH = {"batch_size": 200, "momentum": 0.0, "learning_rate": LEARNING_RATE, "local_epochs": STEP_COUNT}


@dataclass(frozen=True)
class SmoothedClassification(Classification):
    uses_cross_entropy = False

    def compute_loss(self, outputs, labels):
        return nn.functional.cross_entropy(outputs, labels, reduction="sum", label_smoothing=0.5)


@dataclass(frozen=True)
class NormalizedFedProx:
    """Adds FedProx's proximal term, and sends the mean delta per step."""

    mu: float

    def create_gradient_transform(self):
        return lambda gradient, delta: gradient + self.mu * delta

    def finish_training(self, parameter_delta, step_count):
        return parameter_delta / step_count


@dataclass(frozen=True)
class Float16Codec:
    def encode_update(self, delta, layout):
        return delta.half()

    def decode_update(self, payload, layout):
        return payload.float()

    def get_size_bytes(self, layout):
        return 2 * layout.vector_length


@dataclass(frozen=True)
class ServerMomentum:
    def compute_step(self, aggregate, state):
        velocity = aggregate + 0.5 * state.get("velocity", 0)
        return velocity, {"velocity": velocity}


@pytest.fixture
def raw_config(small_scenario):
    return small_scenario | {"network": {"nodes": 1}, "training": FULL_BATCH}


@pytest.fixture
def context(raw_config, create_context):
    return create_context(raw_config)


@pytest.fixture
def create_backend(raw_config, read_scenario, context):
    return lambda **fields: TorchBackend(
        read_scenario(raw_config), replace(context, **fields), lambda round_number: [0], 1, None
    )


def get_vector(checkpoint):
    return torch.from_numpy(checkpoint.content.vector)


def train_one_round(backend):
    """Return the only node's update, and the change of the global model."""
    parent = backend.initial_checkpoint
    update = backend.submit_training(0, 1, parent)()
    checkpoint = backend.aggregate_updates(1, parent, {0: update}, None).checkpoint
    return update, get_vector(checkpoint) - get_vector(parent)


def train_with_plain_loop(context, label_smoothing=0.0, mu=0.0):
    """Return the change of the parameters."""
    initial_model = context.build_model()
    model, initial = copy.deepcopy(initial_model), nn.utils.parameters_to_vector(initial_model.parameters())
    inputs, labels = context.dataset.train.get_batch(context.shards[0])
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        delta = nn.utils.parameters_to_vector(model.parameters()) - initial
        loss = nn.functional.cross_entropy(model(inputs), labels, label_smoothing=label_smoothing)
        (loss + mu / 2 * delta.square().sum()).backward()
        optimizer.step()
    return (nn.utils.parameters_to_vector(model.parameters()) - initial).detach()


def test_task_loss_replaces_cross_entropy(context, create_backend):
    _, step = train_one_round(create_backend(task=SmoothedClassification(3)))
    torch.testing.assert_close(step, train_with_plain_loop(context, label_smoothing=0.5), rtol=0, atol=1e-6)


def test_client_algorithm_transforms_gradients_and_update(context, create_backend):
    _, step = train_one_round(create_backend(client_algorithm=NormalizedFedProx(mu=8.0)))
    torch.testing.assert_close(step, train_with_plain_loop(context, mu=8.0) / STEP_COUNT, rtol=0, atol=1e-6)


def test_codec_sets_update_size_and_aggregated_values(create_backend):
    exact_update, _ = train_one_round(create_backend())
    backend = create_backend(codec=Float16Codec())
    update, step = train_one_round(backend)
    initial = get_vector(backend.initial_checkpoint)
    assert update.size_bytes == exact_update.size_bytes // 2 and update.digest != exact_update.digest
    assert torch.equal(step, initial + torch.from_numpy(exact_update.content).half().float() - initial)


def test_server_optimizer_state_is_carried_hashed_and_sent(create_backend):
    backend = create_backend(server_optimizer=ServerMomentum())
    initial = backend.initial_checkpoint
    update = backend.submit_training(0, 1, initial)()
    first = backend.aggregate_updates(1, initial, {0: update}, None).checkpoint
    second = backend.aggregate_updates(2, first, {0: update}, None).checkpoint
    torch.testing.assert_close(get_vector(second) - get_vector(first), 1.5 * torch.from_numpy(update.content))
    assert len({initial.state, first.state, second.state}) == 3
    assert second.size_bytes == 2 * initial.size_bytes


def test_training_key_covers_task_client_algorithm_and_codec(context):
    job = TrainJob(context.parameter_layout.read_vector().numpy(), 0, 1, None)
    variants = [
        {},
        {"task": SmoothedClassification(3)},
        {"client_algorithm": NormalizedFedProx(mu=1.0)},
        {"client_algorithm": NormalizedFedProx(mu=2.0)},
        {"codec": Float16Codec()},
    ]
    keys = {CacheKeys(replace(context, **fields)).compute_training_key(job, "parent") for fields in variants}
    assert len(keys) == len(variants)
