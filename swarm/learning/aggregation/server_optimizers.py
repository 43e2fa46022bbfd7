"""Server optimizers: the step that a round's aggregate makes the global parameters take."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from swarm.defenses.api import State


class ServerOptimizer(Protocol):
    """A pure function of its arguments, because validators repeat it."""

    def compute_step(self, aggregate: Tensor, state: State) -> tuple[Tensor, State]:
        """Return the change to the parameters and the next state, leaving both arguments unmodified.

        `state` is empty in the first round. It is hashed and sent with each checkpoint.
        """


@dataclass(frozen=True)
class ServerSgd:
    learning_rate: float

    def compute_step(self, aggregate: Tensor, state: State) -> tuple[Tensor, State]:
        return self.learning_rate * aggregate, state
