"""From a round's updates to the next checkpoint: decode, validate, run the defenses, apply the step."""

import hashlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from swarm.config.errors import ScenarioError
from swarm.config.plugin_errors import wrap_plugin_errors
from swarm.defenses.api import Context, Lab, PreconditionError, State
from swarm.defenses.linalg import compute_max_abs
from swarm.defenses.pipeline import PipelineResult, Step, StepError, run_pipeline
from swarm.learning.aggregation.buffers import aggregate_assigned_values, aggregate_buffer_deltas
from swarm.learning.backends.device import CPU
from swarm.learning.context import TrainingContext
from swarm.learning.determinism import deterministic_context
from swarm.learning.parameters import Vector
from swarm.ledger.encoding import compute_digest
from swarm.protocols.payloads import AggregateResult, AggregationOutcome, Checkpoint, Update
from swarm.scenario import Scenario
from swarm.scenario.sections.attacks import ResolvedAttack
from swarm.scenario.sections.defenses import ResolvedDefense
from swarm.seeding import derive_seed


@dataclass(frozen=True)
class CheckpointContent:
    vector: Vector
    defense_states: Sequence[State]
    server_state: State
    trigger_patterns: Mapping[str, Vector] = field(default_factory=dict)
    """By attack key, the learned trigger of its updates in this round. Only evaluation reads it."""


class Aggregator:
    """Models are hashed on the host. All other arithmetic is on the context's device."""

    def __init__(
        self, scenario: Scenario, context: TrainingContext, node_weights: Mapping[int, float],
        create_model_access: Callable[[Vector], Lab],
    ) -> None:  # fmt: skip
        self._context, self._node_weights = context, node_weights
        self._create_model_access = create_model_access
        self._steps = [_create_defense_step(defense) for defense in scenario.defenses]
        self._host_layout = (
            context.parameter_layout
            if context.device == CPU
            else context.create_parameter_layout(context.build_model())
        )
        self._model_bytes = scenario.model.config.size or self._host_layout.size_bytes
        self.initial_checkpoint = self._create_checkpoint(
            self._host_layout.read_vector(), [{} for _ in self._steps], {}
        )

    def aggregate_updates(
        self,
        round_number: int,
        parent: Checkpoint,
        updates: Mapping[int, Update],
        attack: ResolvedAttack | None,
    ) -> AggregateResult:
        """See `Backend.aggregate_updates`."""
        context, parameter_count = self._context, self._host_layout.parameter_count
        parent_vector = context.device_vectors.get_tensor(parent.content.vector)
        deltas = {node_id: self._decode_update(update) for node_id, update in updates.items()}
        seed = derive_seed(context.seed, "defence", round_number)
        with deterministic_context(seed):
            errors = {
                node_id: self._validate_update(updates[node_id], deltas[node_id]) for node_id in updates
            }
            refused = tuple((node_id, error) for node_id, error in errors.items() if error)
            updates = {node_id: update for node_id, update in updates.items() if not errors[node_id]}
            deltas = {node_id: deltas[node_id] for node_id in updates}
            defense_context = self._create_defense_context(round_number, parent, updates, seed)
            parameter_deltas = (
                torch.stack([delta[:parameter_count] for delta in deltas.values()])
                if deltas
                else torch.empty(0)
            )
            defense_states = [
                {key: value.clone() for key, value in state.items()}
                for state in parent.content.defense_states
            ]
            start_time = time.perf_counter()
            try:
                result = run_pipeline(self._steps, parameter_deltas, defense_context, defense_states)
            except PreconditionError as error:
                outcome = AggregationOutcome(parent.model, parent.state, (), (), refused, str(error))
                return AggregateResult(parent, outcome)
            except StepError as error:
                raise ScenarioError("defenses", str(error)) from None
            defense_seconds = time.perf_counter() - start_time
            step, server_state = context.server_optimizer.compute_step(
                result.aggregate.detach().float(), parent.content.server_state
            )
            if attack:
                with wrap_plugin_errors(attack.key, attack.plugin):
                    step = attack.plugin.instance.forge_step(step.cpu())
            vector = self._compute_next_vector(parent, step.to(parent_vector.device), deltas, result)
            checkpoint = self._create_checkpoint(vector, result.states, server_state)
        accepted, rejected = tuple(result.accepted), tuple(sorted(set(updates).difference(result.accepted)))
        outcome = AggregationOutcome(checkpoint.model, checkpoint.state, accepted, rejected, refused)
        return AggregateResult(checkpoint, outcome, result.reports, defense_seconds)

    def serialize_model(self, vector: Tensor) -> bytes:
        """Return the safetensors file of the model that holds the host tensor `vector`."""
        self._host_layout.load_vector(vector)
        return self._host_layout.serialize_model()

    def _create_checkpoint(
        self, vector: Tensor, defense_states: Sequence[State], server_state: State
    ) -> Checkpoint:
        model_digest = hashlib.sha256(self.serialize_model(vector.cpu())).hexdigest()
        states = [*defense_states, server_state] if server_state else defense_states
        state_digest = compute_digest([_hash_state(state) for state in states])
        state_bytes = sum(value.nbytes for state in states for value in state.values())
        # Read back, since loading rounds integer buffers and the digest must identify the content.
        content = CheckpointContent(self._host_layout.read_vector().numpy(), defense_states, server_state)
        return Checkpoint(model_digest, state_digest, self._model_bytes + state_bytes, content)

    def _decode_update(self, update: Update) -> Tensor:
        payload = self._context.device_vectors.get_tensor(update.content)
        return self._context.codec.decode_update(payload, self._host_layout)

    def _validate_update(self, update: Update, delta: Tensor) -> str | None:
        """Return the reason to refuse `update`, or None. Blocks hash this text, so it must not change."""
        if len(delta) != self._host_layout.vector_length:
            return (
                f"malformed: it has {len(delta)} values, and the model has {self._host_layout.vector_length}"
            )
        if update.score is None or not math.isfinite(compute_max_abs(delta)):
            return "non-finite: it holds NaN or infinity"
        return None

    def _create_defense_context(
        self, round_number: int, parent: Checkpoint, updates: Mapping[int, Update], seed: int
    ) -> Context:
        return Context(
            round=round_number,
            senders=torch.tensor(list(updates), dtype=torch.int64),
            samples=torch.tensor([update.samples for update in updates.values()], dtype=torch.int64),
            weights=torch.tensor([self._node_weights[node_id] for node_id in updates], dtype=torch.float64),
            scores=torch.tensor([update.score for update in updates.values()], dtype=torch.float64),
            random=torch.Generator().manual_seed(seed),
            model_access=self._create_model_access(parent.content.vector),
            global_learning_rate=self._context.training.global_learning_rate,
        )

    def _compute_next_vector(
        self, parent: Checkpoint, step: Tensor, deltas: Mapping[int, Tensor], result: PipelineResult
    ) -> Tensor:
        """Return the vector of `parent`, with `step` added to its parameters and its buffers aggregated."""
        parameter_count, host_vector = self._host_layout.parameter_count, parent.content.vector
        parent_vector = self._context.device_vectors.get_tensor(host_vector)
        buffer_deltas = torch.stack([delta[parameter_count:] for delta in deltas.values()])
        if not result.accepted or not buffer_deltas.shape[1]:
            return parent_vector + torch.cat([step, torch.zeros_like(buffer_deltas[0])])
        weights = None
        if not any(report["acted"] for report in result.reports):
            weights = torch.tensor(
                [self._node_weights[node_id] if node_id in result.accepted else 0.0 for node_id in deltas],
                dtype=torch.float64,
            )
        vector = parent_vector + torch.cat([step, aggregate_buffer_deltas(buffer_deltas, weights)])
        if (is_non_finite := ~np.isfinite(host_vector[parameter_count:])).any():
            vector, mask = vector.cpu(), torch.from_numpy(is_non_finite)
            parent_values = torch.from_numpy(host_vector[parameter_count:])[mask]
            assigned_values = buffer_deltas.cpu()[:, mask]
            vector[parameter_count:][mask] = aggregate_assigned_values(
                parent_values, assigned_values, weights
            )
        return vector


def _hash_state(state: State) -> str:
    content = safetensors.torch.save({key: value.contiguous() for key, value in state.items()})
    return hashlib.sha256(content).hexdigest()


def _create_defense_step(defense: ResolvedDefense) -> Step:
    def run_defense(updates: Tensor, context: Context) -> Any:
        with wrap_plugin_errors(defense.key, defense.plugin, (PreconditionError,)):
            return defense.step.run(updates if defense.step.supports_device else updates.cpu(), context)

    return replace(defense.step, run=run_defense)
