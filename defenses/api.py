"""The plug-in API. A defense is a function of a round's updates that filters, transforms or aggregates them.

    def clip_updates(updates: Tensor, *, radius: float = 1.0) -> Tensor: ...
    def filter_by_trust(updates: Tensor, context: Context) -> Outcome: ...

It returns an (n,) boolean mask of the updates to keep, (n, d) new updates, a (d,) aggregate, or an
`Outcome`. It must be a pure function of its arguments, because validators re-execute it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Protocol, Self

import torch
from pydantic import Field
from torch import Tensor

State = Mapping[str, Tensor]
"""What a defense stores between rounds. Its keys and values are hashed into each block."""
Layout = Mapping[str, tuple[slice, tuple[int, ...]]]
"""By parameter name, its columns in an update and its shape."""
AttackerCount = Annotated[int, Field(ge=0)]


class PreconditionError(ValueError):
    """The defense cannot give its guarantee on these updates, so the round is skipped.

    The message is hashed into the round's block: rewording or respelling one changes ledger heads.
    """


class Lab(Protocol):
    """A defense's access to the model and the validation split. `weights` is flat, like an update."""

    @property
    def parent(self) -> Tensor:
        """The parameters of the global model that the updates were trained from."""

    @property
    def layout(self) -> Layout:
        """Each parameter's columns in an update, and its shape."""

    @property
    def output_parameters(self) -> Sequence[str]:
        """The names in `layout` of the parameters of the last trainable layer, in execution order."""

    @property
    def validation(self) -> tuple[Tensor, Tensor]:
        """The inputs and labels of the validation split."""

    def sample(self, count: int) -> Tensor:
        """Return at most `count` validation inputs, sampled at random."""

    def model(self, weights: Tensor) -> torch.nn.Module:
        """Build a new model with these parameters, which the caller may modify."""

    def _get_hookable_model(self, weights: Tensor) -> torch.nn.Module:
        """For `witness`: return the shared optimized model, on the training device.

        It is valid until the next call. Its linear and convolutional layers call forward pre-hooks with
        their inputs. Other layers may be skipped.
        """

    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """Return `model(weights)(inputs)`, computed much faster."""

    def accuracy(self, weights: Tensor) -> float:
        """Return the accuracy on the validation split, from 0 to 1."""

    def train(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Return the update that an honest node with these samples would send."""

    def refine(self, weights: Tensor, count: int) -> Tensor:
        """Fine-tune `weights` as a node with `count` validation samples would, and return the update.

        If `count` exceeds the batch size, it is rounded down to a multiple of it.
        """


@dataclass(frozen=True)
class Context:
    """What the aggregator knows, which excludes who attacks. Each tensor has one value per update."""

    round: int
    senders: Tensor
    """Node IDs."""
    samples: Tensor
    """Each sender's sample count."""
    weights: Tensor
    """Each update's weight in a mean, not normalized."""
    scores: Tensor
    """The GradScore that each sender reports, which may be forged."""
    random: torch.Generator
    state: State = field(default_factory=dict)
    """The state that this step last returned. The swarm replicates it."""
    model_access: Lab | None = None
    """None outside a simulation. Defenses use `lab`."""
    global_learning_rate: float = 1.0
    """The factor by which the aggregate is multiplied before it is added to the model."""

    @property
    def lab(self) -> Lab:
        if self.model_access is None:
            raise PreconditionError("this defence needs a model and validation data, so run it in a scenario")
        return self.model_access

    @classmethod
    def create_standalone(
        cls,
        update_count: int,
        weights: Sequence[float] | Tensor | None = None,
        scores: Sequence[float] | None = None,
    ) -> Self:
        """Return a context for `update_count` updates outside a simulation."""
        weights = [1.0] * update_count if weights is None else weights
        scores = [torch.nan] * update_count if scores is None else scores
        weight_tensor = torch.as_tensor(weights, dtype=torch.float64)
        score_tensor = torch.as_tensor(scores, dtype=torch.float64)
        if (
            weight_tensor.shape != (update_count,)
            or score_tensor.shape != (update_count,)
            or not (weight_tensor.isfinite() & (weight_tensor > 0)).all()
        ):
            raise ValueError(
                f"weights and scores must each have {update_count} values, one per update, and every weight "
                "must be positive and finite"
            )
        return cls(
            round=1,
            senders=torch.arange(update_count),
            samples=torch.ones(update_count, dtype=torch.int64),
            weights=weight_tensor,
            scores=score_tensor,
            random=torch.Generator().manual_seed(0),
        )

    def select_updates(self, keep: Tensor) -> Self:
        """Return the context of the updates that the mask `keep` selects."""
        per_update_fields = ("senders", "samples", "weights", "scores")
        return replace(self, **{name: getattr(self, name)[keep] for name in per_update_fields})


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The result of one defense in one round."""

    keep: Tensor | None = None
    """An (n,) mask of the accepted updates. The others are recorded as rejected."""
    updates: Tensor | None = None
    """All n updates, transformed."""
    aggregate: Tensor | None = None
    acted: bool = True
    """False if the defense was inactive in this round."""
    state: State | None = None
    """The state for the next round, if it changes."""
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    """Numbers, strings, lists or tensors for the event log."""


@dataclass(frozen=True)
class Traits:
    """The capabilities and requirements that a defense declares. See `defense`."""

    aggregates: bool = False
    get_min_updates: Callable[..., int] = lambda **_: 1
    get_max_dropped_count: Callable[..., int] = lambda **_: 0
    get_max_dropped_fraction: Callable[..., float] = lambda **_: 0.0
    supports_device: bool = False
    get_first_active_round: Callable[..., int] = lambda from_round, **_: from_round
    delay_parameters: tuple[str, ...] = ()
    get_unused_parameters: Callable[..., Mapping[str, str]] = lambda **_: {}
    trains_on_validation: bool = False


def defense[F: Callable[..., Any]](
    *,
    aggregates: bool = False,
    needs: Callable[..., int] = Traits.get_min_updates,
    max_dropped_count: Callable[..., int] = Traits.get_max_dropped_count,
    max_dropped_fraction: Callable[..., float] = Traits.get_max_dropped_fraction,
    supports_device: bool = False,
    first_active_round: Callable[..., int] = Traits.get_first_active_round,
    delay_parameters: tuple[str, ...] = (),
    unused_parameters: Callable[..., Mapping[str, str]] = Traits.get_unused_parameters,
    trains_on_validation: bool = False,
) -> Callable[[F], F]:
    """Declare a defense's traits, so that an infeasible scenario is refused before it runs. Optional.

    The function arguments take the defense's parameters by keyword. `needs` returns the minimum number of
    updates, and `max_dropped_count` and `max_dropped_fraction` bound how many it rejects.
    `first_active_round` also takes `from_round`, and returns the earliest round in which the defense can act;
    `delay_parameters` names the parameters that postpone it. `unused_parameters` returns the parameters that
    have no effect, each with a reason such as "with gate = false".

    A defense that `aggregates` must be the last. With `supports_device` it receives the updates on
    `training.device`; its context, and the mask that it returns, stay on the host. With
    `trains_on_validation`, membership attacks do not use validation samples as non-members.
    """
    traits = Traits(
        aggregates, needs, max_dropped_count, max_dropped_fraction, supports_device, first_active_round,
        delay_parameters, unused_parameters, trains_on_validation,
    )  # fmt: skip

    def attach_traits(function: F) -> F:
        function.traits = traits  # type: ignore[attr-defined]
        return function

    return attach_traits


def compute_min_updates_for_honest_majority(assumed_attackers: int, **_: object) -> int:
    return 2 * assumed_attackers + 1


def floor_fraction(total: int, fraction: float) -> int:
    """Return floor(`fraction` x `total`), ignoring floating-point error: 0.29 of 100 is 29."""
    return math.floor(round(fraction * total, 9))
