"""The interface of a poisoning attack: a function from its node's view to the update that the node sends.

def sign_flip(node: Insider, *, scale: float = 1.0) -> Tensor:
    return -scale * node.train()
"""

from __future__ import annotations  # evaluating the annotations would load torch

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

lazy from torch import Generator, Tensor, nn

type PoisonFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Takes a batch's inputs and labels, which it may modify in place, and returns those to train on."""

type GradientHook = Callable[[Tensor, Tensor], Tensor]
"""Takes a batch's gradient and the update so far, both flat, and returns the gradient for the optimizer."""


class TriggeredUpdate(NamedTuple):
    """The result of a backdoor whose trigger changes. Its success uses `apply_trigger(inputs, pattern)`."""

    update: Tensor
    pattern: Tensor


class Insider(Protocol):
    """The attack context: the data of a node and its colluders, the global model and the public settings."""

    @property
    def node(self) -> int:
        """The ID of the attacking node."""

    @property
    def round(self) -> int:
        """The round number, from 1."""

    @property
    def classes(self) -> int:
        """The number of classes."""

    @property
    def class_names(self) -> Sequence[str]:
        """The labels as written in the data, by class index. A batch contains class indices."""

    @property
    def parent(self) -> Tensor:
        """The global model's parameters, flat."""

    @property
    def layout(self) -> Mapping[str, tuple[slice, tuple[int, ...]]]:
        """Each parameter's slice of an update, and its shape, by parameter name."""

    @property
    def accomplices(self) -> Sequence[int]:
        """The active colluders: those that are scheduled to attack in this round, this node included."""

    @property
    def colluders(self) -> Sequence[int]:
        """All nodes of this attack, in the scenario's order, this node included."""

    @property
    def knows_honest_updates(self) -> bool:
        """Whether the scenario sets `knows = "honest_updates"`."""

    @property
    def replacement_scale(self) -> float:
        """The factor at which this node's update replaces the global model under plain averaging."""

    @property
    def random(self) -> Generator:
        """A random generator, seeded for this node and round."""

    def data(self, colluder: int) -> tuple[Tensor, Tensor]:
        """Return the inputs and labels of the node `colluder`."""

    def validation(self, count: int) -> Tensor:
        """Return at most `count` validation inputs. Every node has the split, since any may aggregate."""

    def model(self) -> nn.Module:
        """Return a copy of the global model, without speed rewrites."""

    def logits(self, inputs: Tensor) -> Tensor:
        """Return the global model's logits, differentiable with respect to `inputs`."""

    def gradient(self) -> Tensor:
        """Return the flat gradient of the mean loss on this node's clean data, at the global model."""

    def validation_gradient(self) -> Tensor:
        """Return the flat gradient of the mean loss on the validation split, at the global model."""

    def known_updates(self) -> Tensor:
        """Return honest updates of this round as rows: those that the colluders would have sent.

        With `knows = "honest_updates"` they are those of the scheduled honest trainers instead. The
        colluders' are added only if there are fewer than two.
        """

    def train(
        self,
        *,
        poison: PoisonFunction | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        decay_at: Sequence[float] = (),
        steer: GradientHook | None = None,
    ) -> Tensor:
        """Train from the global model, and return the update. Without arguments, this is honest training.

        The learning rate is divided by 10 after each fraction of the epochs in `decay_at`. `steer` is a
        gradient hook. The node reports the GradScore, loss and BatchNorm statistics of its last call.
        """
