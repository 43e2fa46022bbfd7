"""What a node knows and can compute in one round.

Implements `swarm.attacks.Insider`, which documents the public members and fixes their names. A user's attack
sees only host tensors, whatever the device, unless it declares `supports_device`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from swarm.attacks.api import GradientHook, PoisonFunction
from swarm.attacks.traits import get_attack_traits
from swarm.learning.context import TrainingContext
from swarm.learning.data.dataset import Indices
from swarm.learning.parameters import Vector
from swarm.learning.training.loop import TrainingReport, compute_mean_gradient, train_model
from swarm.learning.training.private import train_privately
from swarm.seeding import derive_seed


@dataclass(frozen=True)
class AttackSpec:
    """One node's role in a poisoning attack, in one round. The job's cache key covers every field."""

    key: str
    """The attack's key path in the scenario."""
    active_colluders: tuple[int, ...] = ()
    replacement_scale: float = 1.0
    colluders: tuple[int, ...] = ()
    known_nodes: tuple[int, ...] = ()
    """The nodes whose honest updates it may read."""
    knows_honest_updates: bool = False
    forges_score: bool = False


class NodeView:
    """An honest node has no `attack`, and only calls `train_honestly`."""

    def __init__(
        self, context: TrainingContext, parent: Vector, node_id: int, round_number: int,
        attack: AttackSpec | None, launch_honest_job: Callable[[int], Mapping[str, Tensor]],
    ) -> None:  # fmt: skip
        self._context, self._parent, self._launch_honest_job = context, parent, launch_honest_job
        self._parameter_count = context.parameter_layout.parameter_count
        plugin = context.attacks[attack.key] if attack else None
        self._is_builtin = not plugin or plugin.is_builtin
        self._supports_device = not plugin or get_attack_traits(plugin.target).supports_device
        self._attack = attack = attack or AttackSpec("")
        self.node, self.round, self.classes = node_id, round_number, context.dataset.class_count
        self.layout, self.class_names = context.parameter_layout.parameter_slices, context.dataset.class_names
        self.accomplices, self.replacement_scale = attack.active_colluders, attack.replacement_scale
        self.colluders, self.knows_honest_updates = attack.colluders, attack.knows_honest_updates
        self.random = torch.Generator().manual_seed(
            derive_seed(context.seed, "attack", node_id, round_number)
        )
        self.report = TrainingReport(torch.zeros(1), torch.tensor(torch.nan), 0)
        self.buffer_delta = torch.zeros(len(parent) - self._parameter_count, device=context.device)
        """From the last call of `train`, like `report`."""

    @cached_property
    def parent(self) -> Tensor:
        return torch.tensor(self._parent[: self._parameter_count])

    def data(self, colluder: int) -> tuple[Tensor, Tensor]:
        if colluder not in self.colluders:
            raise ValueError(f"node {colluder} is not one of its nodes, so it cannot read that data")
        return self._context.dataset.train.get_batch(self._context.shards[colluder])

    def validation(self, count: int) -> Tensor:
        indices = self._get_validation_indices()
        selection = torch.randperm(len(indices), generator=self.random)[:count]
        return self._context.dataset.train.get_batch(indices[selection.numpy()])[0]

    def model(self) -> nn.Module:
        return self._context.build_loaded_model(self._parent).eval()

    def logits(self, inputs: Tensor) -> Tensor:
        return self._global_model(inputs)

    def gradient(self) -> Tensor:
        return self._compute_gradient(self._context.shards[self.node])

    def validation_gradient(self) -> Tensor:
        return self._compute_gradient(self._get_validation_indices())

    def known_updates(self) -> Tensor:
        codec, layout = self._context.codec, self._context.parameter_layout
        payloads = [self._launch_honest_job(node_id)["payload"] for node_id in self._attack.known_nodes]
        deltas = [codec.decode_update(payload, layout) for payload in payloads]
        return torch.stack([delta[: self._parameter_count] for delta in deltas]).cpu()

    def train_honestly(self) -> Tensor:
        """Return the update of an honest node, with the scenario's privacy mechanism if it has one."""
        context = self._context
        if not context.privacy:
            return self.train()
        indices = context.get_shard(self.node, self.round)
        update, self.report = train_privately(context, context.privacy, self._parent, indices)
        return update

    def train(
        self,
        *,
        poison: PoisonFunction | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        decay_at: Sequence[float] = (),
        steer: GradientHook | None = None,
    ) -> Tensor:
        context, layout, algorithm = (
            self._context,
            self._context.parameter_layout,
            self._context.client_algorithm,
        )
        overrides = {"local_epochs": epochs, "learning_rate": learning_rate}
        training = context.training.model_copy(
            update={key: value for key, value in overrides.items() if value is not None}
        )
        if not self._is_builtin:
            poison, steer = poison and _call_on_host(poison), steer and _call_on_host(steer)
        context.load_model(self._parent)
        indices = context.get_shard(self.node, self.round)
        self.report = train_model(
            context.training_step,
            algorithm,
            context.train_samples,
            indices,
            training,
            poison,
            decay_at,
            steer,
        )
        trained, parent = layout.read_vector(), context.device_vectors.get_tensor(self._parent)
        parameter_delta, self.buffer_delta = layout.compute_deltas(trained, parent)
        update = algorithm.finish_training(parameter_delta, self.report.step_count)
        return update if self._supports_device else update.cpu()

    @cached_property
    def _global_model(self) -> Callable[[Tensor], Tensor]:
        """A copy, since training overwrites the context's instance."""
        if not self._is_builtin:  # it may need a second derivative, which the fused layers lack
            return self.model().requires_grad_(False)
        model = self._context.load_model(self._parent).create_copy()
        model.module.eval().requires_grad_(False)
        return model

    def _compute_gradient(self, indices: Indices) -> Tensor:
        context = self._context
        model = context.load_model(self._parent)
        return compute_mean_gradient(model, context.task, context.train_samples, indices).cpu()

    def _get_validation_indices(self) -> Indices:
        if not len(self._context.validation_indices):
            raise ValueError("it needs validation samples; raise data.validation")
        return self._context.validation_indices


def _call_on_host(function: Callable[[Tensor, Tensor], Any]) -> Callable[[Tensor, Tensor], Any]:
    return lambda first, second: function(first.cpu(), second.cpu())
