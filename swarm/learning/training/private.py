"""An honest node's training under [privacy]. All that it sends, GradScore included, follows the noise."""

import math

import torch
from torch import Tensor

from swarm.config.errors import ScenarioError
from swarm.defenses import privacy as mechanisms
from swarm.learning.context import TrainingContext
from swarm.learning.data.dataset import Indices
from swarm.learning.model_state import set_training_mode
from swarm.learning.parameters import Vector
from swarm.learning.training.loop import TrainingReport, train_model
from swarm.scenario.sections.privacy import PrivacyConfig
from swarm.scenario.sections.training import TrainingConfig

_MIN_NOISE = 1e-6  # below it, ε exceeds 10^11 and then overflows


def validate_private_model(context: TrainingContext) -> None:
    """Reject a model that learns from the data other than by gradients, which alone get noise."""
    model, privacy = context.model, context.privacy
    mixes_samples = model.uses_batch_statistics and privacy and privacy.kind == "dp_sgd"
    if mixes_samples or model.state_layout.mutable_names:
        message = "cannot protect a model that takes statistics of its batches, as BatchNorm does"
        raise ScenarioError("privacy", f"{message}; use GroupNorm, or another model")


def train_privately(
    context: TrainingContext, privacy: PrivacyConfig, parent: Vector, indices: Indices
) -> tuple[Tensor, TrainingReport]:
    """Return the update, on the host. `validate_private_model` has ensured that it has no buffers."""
    train = _train_with_dp_sgd if privacy.kind == "dp_sgd" else _train_with_noisy_update
    return train(context, privacy, parent, indices)


def compute_epsilon(
    privacy: PrivacyConfig, training: TrainingConfig, sample_count: int, update_count: int
) -> float | None:
    """Return ε after `update_count` updates from a shard of `sample_count`, or None if it is unbounded."""
    if not update_count:
        return 0.0
    if privacy.noise < _MIN_NOISE:
        return None
    if privacy.kind == "noisy_update":
        return mechanisms.compute_noisy_update_epsilon(privacy.noise, update_count, privacy.delta)
    steps_per_epoch = mechanisms.count_poisson_steps(sample_count, training.batch_size)
    epoch_count = update_count * training.local_epochs
    return mechanisms.compute_dp_sgd_epsilon(privacy.noise, steps_per_epoch, epoch_count, privacy.delta)


def _train_with_noisy_update(
    context: TrainingContext, privacy: PrivacyConfig, parent: Vector, indices: Indices
) -> tuple[Tensor, TrainingReport]:
    layout, algorithm = context.parameter_layout, context.client_algorithm
    context.load_model(parent)
    report = train_model(context.training_step, algorithm, context.train_samples, indices, context.training)
    update = algorithm.finish_training(
        layout.read_vector().cpu() - torch.from_numpy(parent), report.step_count
    )
    update = mechanisms.privatize_update(update, privacy.clip, privacy.noise)
    output_slices = [layout.parameter_slices[name][0] for name in context.output_parameter_names]
    output_update = torch.cat([update[output_slice] for output_slice in output_slices])
    return update, report._replace(output_norms=output_update.double().norm()[None])


def _train_with_dp_sgd(
    context: TrainingContext, privacy: PrivacyConfig, parent: Vector, indices: Indices
) -> tuple[Tensor, TrainingReport]:
    """The Opacus step has its own loss and gradient: it uses neither the task nor the client algorithm."""
    module, training = context.build_loaded_model(parent), context.training  # Opacus needs the plain layers
    set_training_mode(module, context.model.state_layout.frozen_modules)
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    learning_rate, weight_decay = training.learning_rate, training.weight_decay
    optimizer = (
        torch.optim.Adam(parameters, learning_rate, weight_decay=weight_decay)
        if training.optimizer == "adam"
        else torch.optim.SGD(parameters, learning_rate, training.momentum, weight_decay=weight_decay)
    )
    output_gradient_sums = {
        parameter: torch.zeros_like(parameter)
        for parameter in map(module.get_parameter, context.output_parameter_names)
    }
    steps_per_epoch = mechanisms.count_poisson_steps(len(indices), training.batch_size)
    expected_batch_size = len(indices) / steps_per_epoch
    with mechanisms.create_dp_sgd_step(
        module, optimizer, privacy.clip, privacy.noise, expected_batch_size
    ) as train_batch:
        for epoch in range(training.local_epochs):
            loss_sum, sample_count = 0.0, 0
            for _ in range(steps_per_epoch):
                batch = indices[(torch.rand(len(indices)) < 1 / steps_per_epoch).numpy()]
                loss_sum += train_batch(*context.dataset.train.get_batch(batch))
                sample_count += len(batch)
                for parameter, gradient_sum in output_gradient_sums.items() if epoch == 0 else ():
                    gradient_sum += 0 if parameter.grad is None else parameter.grad
    output_norms = torch.stack(
        [gradient_sum.double().norm() for gradient_sum in output_gradient_sums.values()]
    )
    mean_loss = torch.tensor(loss_sum / sample_count if sample_count else math.nan, dtype=torch.float64)
    update = context.create_parameter_layout(module).read_vector() - torch.from_numpy(parent)
    return update, TrainingReport(output_norms, mean_loss, training.local_epochs * steps_per_epoch)
