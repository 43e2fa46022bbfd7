"""The loops over batches: local training, inference and the full gradient. Results stay on the device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from swarm.attacks.api import PoisonFunction
from swarm.learning.backends.device import iterate_batches
from swarm.learning.data.dataset import Indices, Samples
from swarm.learning.model_state import set_training_mode
from swarm.learning.models.rewrites import OptimizedModel
from swarm.learning.tasks.base import Task
from swarm.learning.training.algorithms import ClientAlgorithm, GradientTransform
from swarm.learning.training.step import GradientHook, TrainingStep, flatten_gradient, flatten_tensors
from swarm.scenario.sections.training import TrainingConfig


class TrainingReport(NamedTuple):
    output_norms: Tensor
    """Per parameter of the last layer, the norm of its gradients summed over the first epoch.

    GradScore is the Euclidean norm of these.
    """
    loss: Tensor
    """The mean over the last epoch's samples."""
    step_count: int


def train_model(
    step: TrainingStep, algorithm: ClientAlgorithm, samples: Samples, indices: Indices,
    training: TrainingConfig, poison: PoisonFunction | None = None, decay_at: Sequence[float] = (),
    attack_transform: GradientTransform | None = None,
) -> TrainingReport:  # fmt: skip
    """Train `step.model` in place on `samples` at `indices`, shuffling with torch's global generator.

    `poison` rewrites each batch, and `attack_transform` each gradient that `algorithm` produces. The
    learning rate falls tenfold after each fraction of the epochs in `decay_at`.
    """
    model, step_count = step.model, 0
    set_training_mode(model.module, model.state_layout.frozen_modules)
    step.reset_state()
    transforms = list(filter(None, (algorithm.create_gradient_transform(), attack_transform)))
    gradient_hook = _create_gradient_hook(step.parameters, transforms) if transforms else None
    for epoch in range(training.local_epochs):
        decay_count = sum(epoch >= round(fraction * training.local_epochs, 9) for fraction in decay_at)
        step.optimizer.set_learning_rate(training.learning_rate * 0.1**decay_count)
        step.loss_sum.zero_()
        batches = _shuffle_into_batches(indices, training.batch_size, model.uses_batch_statistics)
        for inputs, labels in iterate_batches(samples, batches, model.accepts_sparse_inputs and not poison):
            if poison:
                inputs, labels = poison(inputs, labels)
            step.train_batch(inputs.to(model.device), labels.to(model.device), gradient_hook)
        step_count += len(batches)
        if epoch == 0:
            output_norms = step.compute_output_norms()
    return TrainingReport(output_norms, step.loss_sum / len(indices), step_count)


@torch.no_grad()
def compute_outputs(
    model: OptimizedModel, samples: Samples, indices: Indices,
    apply_trigger: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:  # fmt: skip
    """Return the outputs of `model`, in evaluation mode, for `samples` at `indices`."""
    model.module.eval()
    keep_sparse = model.accepts_sparse_inputs and not apply_trigger
    batches = iterate_batches(samples, split_indices(indices, model.micro_batch_size), keep_sparse)
    return torch.cat([model(apply_trigger(inputs) if apply_trigger else inputs) for inputs, _ in batches])


def compute_mean_gradient(model: OptimizedModel, task: Task, samples: Samples, indices: Indices) -> Tensor:
    """Return the flat gradient of the mean loss, with dropout off and BatchNorm's statistics fixed."""
    model.module.eval().zero_grad()
    for inputs, labels in iterate_batches(samples, split_indices(indices, model.micro_batch_size)):
        (task.compute_loss(model(inputs), labels) / len(indices)).backward()
    return flatten_gradient([parameter for parameter in model.module.parameters() if parameter.requires_grad])


def split_indices(indices: Indices, max_size: int) -> list[Indices]:
    return np.split(indices, range(max_size, len(indices), max_size))


def _create_gradient_hook(
    parameters: Sequence[Tensor], transforms: Sequence[GradientTransform]
) -> GradientHook:
    initial_parameters = flatten_tensors(parameters)

    def transform_gradient(gradient: Tensor) -> Tensor:
        for transform in transforms:
            gradient = transform(gradient, flatten_tensors(parameters) - initial_parameters)
        return gradient

    return transform_gradient


def _shuffle_into_batches(indices: Indices, batch_size: int, avoids_single_sample: bool) -> list[Indices]:
    """With `avoids_single_sample`, which BatchNorm needs, a last sample joins the previous batch."""
    boundaries = range(batch_size, len(indices) - avoids_single_sample, batch_size)
    return np.split(indices[torch.randperm(len(indices)).numpy()], boundaries)
