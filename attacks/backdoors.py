"""Backdoor attacks: train the model to predict `target_label` for every input that has the trigger."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, GetPydanticSchema
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from swarm.attacks.api import GradientHook, Insider, PoisonFunction, TriggeredUpdate
from swarm.attacks.renamed_methods import reject_renamed_overrides
from swarm.attacks.traits import AttackTraits, TriggerAttack, declare_traits
from swarm.attacks.triggers import Anchor, TriggerShape, compute_trigger_positions, get_device_mask

Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
PositiveFloat = Annotated[float, Field(gt=0)]
PositiveCount = Annotated[int, Field(ge=1, le=100_000)]
ClassLabel = Annotated[int, GetPydanticSchema(lambda _, handler: handler(int | str))]
"""A scenario gives the label as written in the data. During a run, the attack has its class index."""

_RENAMED_METHODS = {
    "mask": "get_trigger_mask",
    "stamp": "apply_trigger",
    "poison": "create_poison_function",
    "train": "train_update",
    "attack": "craft_update",
    "factor": "get_scale_factor",
    "learn": "optimize_pattern",
}


@dataclass
class _BatchPoisoner:
    """A `PoisonFunction` that poisons the first `rate` of each batch, and counts the samples."""

    rate: float
    target_label: int
    apply_trigger: Callable[[Tensor], Tensor]
    min_poisoned_count: int = 0
    sample_count: int = 0
    poisoned_count: int = 0

    def __call__(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        # Rounding the running total keeps a rate of under one sample per batch from rounding to zero.
        self.sample_count += len(labels)
        count = max(self.min_poisoned_count, round(self.rate * self.sample_count)) - self.poisoned_count
        self.poisoned_count += count
        inputs[:count], labels[:count] = self.apply_trigger(inputs[:count]), self.target_label
        return inputs, labels

    @property
    def is_poison_count_zero(self) -> bool:
        return self.rate > 0 and self.sample_count > 0 and self.poisoned_count == 0


@declare_traits(AttackTraits(supports_device=True, min_known_updates=0))
@dataclass(frozen=True, kw_only=True)
class Backdoor(TriggerAttack):
    """Train with the trigger and the target label on the first `poison_rate` of every batch.

    A positive rate poisons at least one sample in each round. With `poison_rate = 0` the node stays
    honest, and the trigger is only measured.
    The trigger is a list of positions, or a `trigger_shape` of `trigger_size` at `trigger_position`.
    Source: Gu et al., 2017. The run's attack success is measured for any subclass of this.
    """

    target_label: ClassLabel = 2
    poison_rate: Fraction = 0.5
    trigger: Annotated[list[list[int]], Field(min_length=1)] | None = None
    trigger_shape: TriggerShape | None = None
    trigger_size: Annotated[int, Field(ge=1, le=1000)] | None = None
    trigger_position: Anchor | list[int] | None = None
    local_epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    learning_rate: PositiveFloat | None = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        reject_renamed_overrides(cls, _RENAMED_METHODS)

    def __post_init__(self) -> None:
        if self.trigger and (self.trigger_shape or self.trigger_size or self.trigger_position is not None):
            raise ValueError("`trigger` lists every position; remove it, or the other trigger_ keys")

    def __call__(self, node: Insider) -> Tensor | TriggeredUpdate:
        return self.craft_update(node) if self.poison_rate else node.train()

    def craft_update(self, node: Insider) -> Tensor | TriggeredUpdate:
        """Return the update to send. A subclass overrides this to change the attack."""
        return self.train_update(node, self.create_poison_function())

    def apply_trigger(self, inputs: Tensor) -> Tensor:
        """Return a copy of the batch `inputs` with the trigger on every sample."""
        return inputs.masked_fill(self.get_trigger_mask(inputs), 1.0)

    def get_trigger_mask(self, inputs: Tensor, part_index: int = 0, part_count: int = 1) -> Tensor:
        """Return the mask for a sample of `inputs`, of one of `part_count` contiguous parts of the trigger.

        The mask is on the device of `inputs`, and is shared between calls: do not modify it.
        """
        sample_shape = inputs.shape[1:]
        positions = self.trigger or compute_trigger_positions(
            sample_shape, self.trigger_shape, self.trigger_size, self.trigger_position
        )
        if part_count > (count := len(positions)):
            raise ValueError(
                f"a trigger of {count} positions cannot be split into {part_count}; lower `parts`"
            )
        selected = positions[part_index * count // part_count : (part_index + 1) * count // part_count]
        return get_device_mask(sample_shape, tuple(map(tuple, selected)), inputs.device)

    def create_poison_function(
        self, apply_trigger: Callable[[Tensor], Tensor] | None = None
    ) -> PoisonFunction:
        """Return the `poison` argument for one training. `apply_trigger` replaces the method of that name."""
        return _BatchPoisoner(self.poison_rate, self.target_label, apply_trigger or self.apply_trigger)

    def train_update(
        self,
        node: Insider,
        poison: PoisonFunction,
        decay_at: Sequence[float] = (),
        steer: GradientHook | None = None,
    ) -> Tensor:
        """Return the result of `node.train` with this attack's epochs and learning rate."""
        train = partial(
            node.train,
            epochs=self.local_epochs,
            learning_rate=self.learning_rate,
            decay_at=decay_at,
            steer=steer,
        )
        update = train(poison=poison)
        if isinstance(poison, _BatchPoisoner) and poison.is_poison_count_zero:
            # This update is clean and would be reported as poisoned. The sample count is known only now.
            update = train(poison=_BatchPoisoner(poison.rate, poison.target_label, poison.apply_trigger, 1))
        return update


@declare_traits(AttackTraits(supports_device=True, min_known_updates=0))
@dataclass(frozen=True, kw_only=True)
class ModelReplacement(Backdoor):
    """Train a backdoor, and scale the update up so that it survives averaging.

    Without `scale`, the factor is the one that replaces the global model. It is divided among the nodes
    that attack in the same round. The learning rate is divided by 10 after each fraction of the epochs in
    `decay_at`. Source: Bagdasaryan et al., 2020.
    """

    scale: PositiveFloat | None = None
    decay_at: Sequence[Fraction] = (0.2, 0.8)

    def get_scale_factor(self, node: Insider) -> float:
        return (self.scale or node.replacement_scale) / len(node.accomplices)

    def craft_update(self, node: Insider) -> Tensor:
        poison = self.create_poison_function()
        return self.get_scale_factor(node) * self.train_update(node, poison, self.decay_at)


@declare_traits(AttackTraits(supports_device=True, min_known_updates=0))
@dataclass(frozen=True, kw_only=True)
class MultiPoisoning(ModelReplacement):
    """Send a backdoored update in every round, unscaled, so that small errors accumulate.

    It trains as `model_replacement` does, but each attacker applies the full `scale`.
    Source: the DeMAC paper, sections 3.4.3 and 6.1.
    """

    scale: PositiveFloat = 1.0

    def get_scale_factor(self, node: Insider) -> float:
        return self.scale


@declare_traits(AttackTraits(supports_device=True, min_known_updates=0))
@dataclass(frozen=True, kw_only=True)
class ConstrainAndScale(ModelReplacement):
    """Model replacement that trains on beta x cross-entropy + (1 - beta) x distance from the global model.

    The distance is Euclidean and not squared. The GradScore is that of the cross-entropy alone.
    Source: Bagdasaryan et al., 2020.
    """

    beta: PositiveFraction = 0.7

    def craft_update(self, node: Insider) -> Tensor:
        def add_distance_gradient(gradient: Tensor, update: Tensor) -> Tensor:
            return self.beta * gradient + (1 - self.beta) * normalize(update, dim=0)

        update = self.train_update(node, self.create_poison_function(), self.decay_at, add_distance_gradient)
        return self.get_scale_factor(node) * update


@declare_traits(AttackTraits(supports_device=True, min_known_updates=0))
@dataclass(frozen=True, kw_only=True)
class Dba(ModelReplacement):
    """Distributed backdoor: model replacement in which the k-th node trains only the trigger's k-th part.

    The trigger's positions are split, in order, into `parts` contiguous parts, which the nodes take
    cyclically. Each attacker applies the full `scale`, even if others attack in the same round. Attack
    success is measured with the complete trigger. Source: Xie et al., 2020, whose single-shot attack is
    `stagger = true` with rounds two apart.
    """

    parts: PositiveCount = 4

    def get_scale_factor(self, node: Insider) -> float:
        return self.scale or node.replacement_scale

    def apply_trigger(self, inputs: Tensor) -> Tensor:
        self.get_trigger_mask(inputs, 0, self.parts)  # rejects too small a trigger before any training
        return super().apply_trigger(inputs)

    def craft_update(self, node: Insider) -> Tensor:
        part_index = node.colluders.index(node.node) % self.parts

        def apply_trigger_part(inputs: Tensor) -> Tensor:
            return inputs.masked_fill(self.get_trigger_mask(inputs, part_index, self.parts), 1.0)

        poison = self.create_poison_function(apply_trigger_part)
        return self.get_scale_factor(node) * self.train_update(node, poison, self.decay_at)


@declare_traits(AttackTraits(min_known_updates=0))
@dataclass(frozen=True, kw_only=True)
class Neurotoxin(Backdoor):
    """Train a backdoor only in the fraction `keep` of the parameters that honest training changes least.

    They are those with the smallest absolute gradient, at the global model, on the validation split, or on
    the node's own clean data with `mask_data = "own"`. The update is multiplied by `scale`.
    Source: the code of Zhang et al., 2022, which takes that gradient on 30 benign participants' data;
    the paper ranks by the last global update instead.
    """

    keep: PositiveFraction = 0.95
    mask_data: Literal["validation", "own"] = "validation"
    scale: PositiveFloat = 1.0

    def craft_update(self, node: Insider) -> Tensor:
        clean_gradient = node.validation_gradient() if self.mask_data == "validation" else node.gradient()
        order = clean_gradient.abs().argsort(stable=True)
        trainable_mask = torch.zeros(len(order))
        trainable_mask[order[: round(self.keep * len(order))]] = 1
        get_mask = cache(trainable_mask.to)  # one transfer per device

        def mask_gradient(gradient: Tensor, _: Tensor) -> Tensor:
            return gradient * get_mask(gradient.device)

        update = self.train_update(node, self.create_poison_function(), steer=mask_gradient)
        return self.scale * update * trainable_mask  # weight decay changes the masked parameters too


@declare_traits(AttackTraits(min_known_updates=0))
@dataclass(frozen=True, kw_only=True)
class LearnedTrigger(Backdoor):
    """Fit the trigger's values to the current global model, then train a backdoor with them.

    Each round the values start at 0.5 and take `steps` signed gradient steps of `step_size` within [0, 1],
    toward `target_label`, on at most about `samples` of the colluders' samples. All colluders thus compute
    the same values. The update is multiplied by `scale`. Attack success is measured with the values last used
    in a committed block, and with values of 1 before that. Source: after A3FL (Zhang et al., 2023), without
    its adversarially adapted model.
    """

    steps: PositiveCount = 30
    step_size: PositiveFraction = 0.05
    samples: PositiveCount = 256
    scale: PositiveFloat = 1.0

    def apply_trigger(self, inputs: Tensor, pattern: Tensor | None = None) -> Tensor:
        if pattern is None:
            return super().apply_trigger(inputs)
        return pattern.to(inputs.device).where(self.get_trigger_mask(inputs), inputs)

    def craft_update(self, node: Insider) -> TriggeredUpdate:
        pattern = self.optimize_pattern(node)
        get_pattern = cache(pattern.to)  # one transfer per device
        poison = self.create_poison_function(
            lambda inputs: self.apply_trigger(inputs, get_pattern(inputs.device))
        )
        return TriggeredUpdate(self.scale * self.train_update(node, poison), pattern)

    def optimize_pattern(self, node: Insider) -> Tensor:
        """Return the trigger's values, in the shape of one sample."""
        samples_per_colluder = -(-self.samples // len(node.colluders))
        inputs = torch.cat(
            [_subsample_evenly(node.data(colluder)[0], samples_per_colluder) for colluder in node.colluders]
        )
        pattern, targets = torch.full(inputs.shape[1:], 0.5), torch.full([len(inputs)], self.target_label)
        for _ in range(self.steps):
            loss = cross_entropy(node.logits(self.apply_trigger(inputs, pattern.requires_grad_())), targets)
            (gradient,) = torch.autograd.grad(loss, pattern)
            pattern = (pattern.detach() - self.step_size * gradient.nan_to_num().sign()).clamp(0, 1)
        return pattern


def _subsample_evenly(inputs: Tensor, max_count: int) -> Tensor:
    """Return at most `max_count` of `inputs`, at a constant stride, since a shard may be sorted by class."""
    return inputs[:: -(-len(inputs) // max_count)].clone()
