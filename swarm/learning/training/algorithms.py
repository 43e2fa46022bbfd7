"""Client algorithms: the part of a federated algorithm that runs on a training node."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

type GradientTransform = Callable[[Tensor, Tensor], Tensor]
"""Takes a batch's flat gradient and the parameter delta so far, and returns the gradient to apply."""


class ClientAlgorithm(Protocol):
    """An implementation is a frozen dataclass, because its `repr` is part of every cache key.

    Its methods run inside jobs, so they must not wait for the device.
    """

    def create_gradient_transform(self) -> GradientTransform | None:
        """Return the transform for one local training. None leaves the gradient as it is."""

    def finish_training(self, parameter_delta: Tensor, step_count: int) -> Tensor:
        """Return the update, given the change of the parameters over `step_count` optimizer steps."""


@dataclass(frozen=True)
class FedAvgClient:
    """Applies the unmodified gradients, and sends the resulting parameter delta."""

    def create_gradient_transform(self) -> None:
        return None

    def finish_training(self, parameter_delta: Tensor, step_count: int) -> Tensor:
        return parameter_delta
