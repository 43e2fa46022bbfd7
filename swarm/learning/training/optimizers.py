"""SGD and Adam, with state that is reset in place between jobs.

Torch's optimizer classes would import its compiler, which takes seconds.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from swarm.scenario.sections.training import TrainingConfig


class Optimizer(ABC):
    def __init__(self, parameters: Sequence[Tensor], training: TrainingConfig) -> None:
        self._parameters, self._training = parameters, training
        self._states = {id(parameter): self._create_state(parameter) for parameter in parameters}
        self._learning_rate = training.learning_rate

    def reset_state(self) -> None:
        if tensors := [tensor for state in self._states.values() for tensor in state]:
            torch._foreach_zero_(tensors)

    def set_learning_rate(self, learning_rate: float) -> None:
        self._learning_rate = learning_rate

    @torch.no_grad()
    def apply_gradients(self) -> None:
        """Update the parameters that have a gradient."""
        parameters = [parameter for parameter in self._parameters if parameter.grad is not None]
        states = zip(*(self._states[id(parameter)] for parameter in parameters), strict=True)
        self._update_parameters(parameters, [parameter.grad for parameter in parameters], *map(list, states))

    @abstractmethod
    def _create_state(self, parameter: Tensor) -> tuple[Tensor, ...]: ...

    @abstractmethod
    def _update_parameters(self, parameters: list[Tensor], gradients: Any, *states: list[Tensor]) -> None: ...


class _Sgd(Optimizer):
    def _create_state(self, parameter: Tensor) -> tuple[Tensor, ...]:
        return (torch.zeros_like(parameter),) if self._training.momentum else ()

    def _update_parameters(self, parameters: list[Tensor], gradients: Any, *states: list[Tensor]) -> None:
        if weight_decay := self._training.weight_decay:
            gradients = torch._foreach_add(gradients, parameters, alpha=weight_decay)
        for velocities in states:
            torch._foreach_mul_(velocities, self._training.momentum)
            torch._foreach_add_(velocities, gradients)
            gradients = velocities
        torch._foreach_add_(parameters, gradients, alpha=-self._learning_rate)


class _Adam(Optimizer):
    def _create_state(self, parameter: Tensor) -> tuple[Tensor, ...]:
        step_count = torch.zeros((), device=parameter.device)
        return torch.zeros_like(parameter), torch.zeros_like(parameter), step_count

    def _update_parameters(self, parameters: list[Tensor], gradients: Any, *states: list[Tensor]) -> None:
        first_moments, second_moments, step_counts = states
        adam(
            parameters, gradients, first_moments, second_moments, [], step_counts, fused=True, amsgrad=False,
            beta1=0.9, beta2=0.999, lr=self._learning_rate, weight_decay=self._training.weight_decay,
            eps=1e-8, maximize=False,
        )  # fmt: skip


def create_optimizer(parameters: Sequence[Tensor], training: TrainingConfig) -> Optimizer:
    return (_Adam if training.optimizer == "adam" else _Sgd)(parameters, training)
