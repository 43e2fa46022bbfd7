"""Untargeted poisoning attacks that need no other node's data or update."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from swarm.attacks.api import Insider
from swarm.attacks.traits import AttackTraits, declare_traits

PositiveFloat = Annotated[float, Field(gt=0)]


@declare_traits(AttackTraits(supports_device=True, min_known_updates=0))
def label_flip(node: Insider) -> Tensor:
    """Train with each label y replaced by C - 1 - y, for C classes.

    With ten classes, 0 becomes 9 and 4 becomes 5. Source: Yin et al., 2018.
    """
    return node.train(poison=lambda inputs, labels: (inputs, node.classes - 1 - labels))


@declare_traits(AttackTraits(supports_device=True, min_known_updates=0))
def sign_flip(node: Insider, *, scale: PositiveFloat = 1.0) -> Tensor:
    """Train honestly, and send the update times -`scale`.

    f of n such nodes reverse the mean once `scale` exceeds (n - f) / f. Source: Li et al., 2019.
    """
    return -scale * node.train()


@declare_traits(AttackTraits(min_known_updates=0))
def noise(node: Insider, *, std: PositiveFloat = 1.0) -> Tensor:
    """Train honestly, and add Gaussian noise of standard deviation `std` to every value of the update.

    Source: after the Gaussian attack of Blanchard et al., 2017, which sends the noise alone.
    """
    update = node.train()
    return update + std * torch.randn(update.shape, generator=node.random)


@declare_traits(AttackTraits(min_known_updates=0))
def non_finite(node: Insider, *, value: Literal["nan", "inf", "-inf"] = "nan") -> Tensor:
    """Train honestly, and replace the update's first value with `value`.

    One such value would propagate through a mean to the whole model. The protocol refuses the update instead.
    """
    update = node.train()
    update[0] = float(value)
    return update


@declare_traits(AttackTraits(min_known_updates=0))
def free_rider(node: Insider, *, std: Annotated[float, Field(ge=0)] = 0.0) -> Tensor:
    """Train nothing, and send zeros, or Gaussian noise of standard deviation `std` to evade detection.

    Its GradScore is 0 unless forged. Source: Fraboni et al., 2021.
    """
    return torch.normal(0.0, std, node.parent.shape, generator=node.random)
