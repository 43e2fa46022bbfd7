"""One optimizer step on one batch, and the totals that a node reports. Nothing here waits for a GPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from swarm.learning.models.rewrites import OptimizedModel
from swarm.learning.tasks.base import Task
from swarm.learning.training.optimizers import create_optimizer
from swarm.scenario.sections.training import TrainingConfig

type GradientHook = Callable[[Tensor], Tensor]
"""Takes a batch's flat gradient, and returns the one that the optimizer applies."""


class TrainingStep:
    def __init__(self, model: OptimizedModel, training: TrainingConfig, task: Task) -> None:
        self.model, self._task = model, task
        self._mlp_adapter = model.mlp_adapter if task.uses_cross_entropy else None
        self.parameters = [parameter for parameter in model.module.parameters() if parameter.requires_grad]
        self.optimizer = create_optimizer(self.parameters, training)
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=model.device)
        self._output_gradient_sums = {
            parameter: torch.zeros_like(parameter) for parameter in model.last_layer.parameters()
        }

    def reset_state(self) -> None:
        self.optimizer.reset_state()
        for gradient_sum in self._output_gradient_sums.values():
            gradient_sum.zero_()

    def compute_output_norms(self) -> Tensor:
        """Return, for each parameter of the last layer, the norm of its summed gradients since the reset."""
        return torch.stack(
            [gradient_sum.double().norm() for gradient_sum in self._output_gradient_sums.values()]
        )

    def train_batch(self, inputs: Tensor, labels: Tensor, gradient_hook: GradientHook | None = None) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        self._accumulate_gradient(inputs, labels)
        for parameter, gradient_sum in self._output_gradient_sums.items():
            if parameter.grad is not None:
                gradient_sum += parameter.grad
        if gradient_hook:
            _set_gradient(self.parameters, gradient_hook(flatten_gradient(self.parameters)))
        self.optimizer.apply_gradients()

    def _accumulate_gradient(self, inputs: Tensor, labels: Tensor) -> None:
        """Set the gradient of the batch's mean loss, and add its summed loss to `loss_sum`."""
        model = self.model
        if self._mlp_adapter and self._mlp_adapter.supports_batch(inputs, labels):
            self.loss_sum += self._mlp_adapter.set_gradient(inputs, labels)
            return
        chunk_count = -(-len(labels) // model.micro_batch_size) if model.supports_micro_batches else 1
        micro_batches = (
            zip(inputs.chunk(chunk_count), labels.chunk(chunk_count), strict=True)
            if chunk_count > 1
            else [(inputs, labels)]
        )
        for micro_inputs, micro_labels in micro_batches:
            loss = self._task.compute_loss(model(micro_inputs), micro_labels)
            (loss / len(labels)).backward()
            self.loss_sum += loss.detach()


def flatten_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def flatten_gradient(parameters: Sequence[Tensor]) -> Tensor:
    return flatten_tensors(
        [
            torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            for parameter in parameters
        ]
    )


def _set_gradient(parameters: Sequence[Tensor], gradient: Tensor) -> None:
    gradients = gradient.split([parameter.numel() for parameter in parameters])
    for parameter, flat_gradient in zip(parameters, gradients, strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(flat_gradient.view(parameter.shape))
