"""The inputs that a process needs to run a run's jobs: data, configuration and a model instance."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from swarm.config.errors import ScenarioError
from swarm.config.plugin_errors import wrap_plugin_errors
from swarm.config.plugins import Plugin
from swarm.learning.aggregation.server_optimizers import ServerOptimizer
from swarm.learning.backends.device import CPU, DeviceVectors, choose_device, move_samples
from swarm.learning.data.dataset import Dataset, Indices, Samples
from swarm.learning.determinism import deterministic_context
from swarm.learning.model_state import copy_model, find_state_layout, load_tensors
from swarm.learning.models.rewrites import OptimizedModel, optimize_model
from swarm.learning.parameters import ParameterLayout, Vector
from swarm.learning.tasks.base import Task
from swarm.learning.training.algorithms import ClientAlgorithm
from swarm.learning.training.codecs import UpdateCodec
from swarm.learning.training.step import TrainingStep
from swarm.learning.unsaved_state import validate_unsaved_state
from swarm.scenario.sections.privacy import PrivacyConfig
from swarm.scenario.sections.training import TrainingConfig
from swarm.seeding import derive_seed

_PROBE_SAMPLE_COUNT = 8
_MAX_ERROR_LENGTH = 300


@dataclass(frozen=True)
class TracedSamples:
    """Samples that a node trains on only in `rounds`, and as many controls that no node trains on."""

    node_id: int
    rounds: frozenset[int]
    sample_indices: Indices
    control_indices: Indices


@dataclass(frozen=True, kw_only=True)
class TrainingContext:
    """The fields are picklable inputs. Each process derives the cached properties from them."""

    seed: int
    dataset: Dataset
    shards: dict[int, Indices]
    """By node ID, indices into the training set."""
    validation_indices: Indices
    unassigned_indices: Indices
    """Training samples that are in no shard and not in the validation split."""
    node_test_indices: dict[int, Indices]
    """By node ID, indices into the test set. Empty if nodes have no test sets of their own."""
    traced: TracedSamples | None
    model_builder: Plugin
    initial_weights_file: bytes | None
    """The content of `model.initial`."""
    task: Task
    client_algorithm: ClientAlgorithm
    codec: UpdateCodec
    server_optimizer: ServerOptimizer
    training: TrainingConfig
    privacy: PrivacyConfig | None
    attacks: dict[str, Plugin]
    """The poisoning attacks, by their key paths in the scenario."""

    def get_shard(self, node_id: int, round_number: int) -> Indices:
        """Return the indices of the samples that `node_id` trains on in round `round_number`."""
        if self.traced and node_id == self.traced.node_id and round_number in self.traced.rounds:
            return np.concatenate([self.shards[node_id], self.traced.sample_indices])
        return self.shards[node_id]

    @cached_property
    def probe_inputs(self) -> Tensor:
        """A small batch for inspecting the model. Pass a clone, since a model may modify it in place."""
        return self.dataset.train.get_batch(np.arange(_PROBE_SAMPLE_COUNT) % len(self.dataset.train))[0]

    @property
    def output_parameter_names(self) -> list[str]:
        """The names of the last layer's trainable parameters."""
        last_layer_parameters = set(self.model.last_layer.parameters())
        return [
            name
            for name, parameter in self.model.module.named_parameters()
            if parameter in last_layer_parameters and name in self.parameter_layout.parameter_slices
        ]

    @property
    def model_factory(self) -> Callable[[], nn.Module]:
        """`build_model` as a function that holds no reference to the data set."""
        return partial(
            _build_model, self.model_builder, self.probe_inputs, self.dataset.class_count, self.seed,
            self.initial_weights_file,
        )  # fmt: skip

    def build_model(self) -> nn.Module:
        """Return a new instance of the model with its initial weights, on the host and without rewrites."""
        return self.model_factory()

    def build_loaded_model(self, vector: Vector) -> nn.Module:
        """Return the result of `build_model`, with `vector` loaded."""
        self.create_parameter_layout(module := self.build_model()).load_vector(torch.from_numpy(vector))
        return module

    @cached_property
    def model(self) -> OptimizedModel:
        """The instance that jobs share. The first access validates the model."""
        builder, inputs = self.model_builder, self.probe_inputs.clone()
        module = _build_model(builder, self.probe_inputs, self.dataset.class_count, self.seed, None).eval()
        with (
            deterministic_context(derive_seed(self.seed, "probe")),
            wrap_plugin_errors("model.kind", builder),
        ):
            self.task.validate_outputs(outputs := module(inputs))
            if not outputs.requires_grad:
                raise ValueError("it has no parameters to train")
            # Before loading: trained state, such as a running maximum, might not change on the probe.
            state_layout = find_state_layout(module, self.probe_inputs)
            if not builder.is_builtin:
                validate_unsaved_state(module, self.probe_inputs, state_layout.frozen_modules)
            _load_weights_file(module, self.initial_weights_file)
            return optimize_model(module, inputs, state_layout, self.device, self.training.precision)

    def load_model(self, vector: Vector) -> OptimizedModel:
        """Load `vector` into `model`, and return `model`."""
        self.parameter_layout.load_vector(self.device_vectors.get_tensor(vector))
        return self.model

    @cached_property
    def device(self) -> torch.device:
        """`auto` selects the CPU for DP-SGD, which trains there, and for a model that fails on the GPU."""
        is_auto = self.training.device == "auto"
        if is_auto and self.privacy and self.privacy.kind == "dp_sgd":
            return CPU
        device = choose_device(self.training.device)
        if is_auto and device != CPU and not self.model_builder.is_builtin:
            module = self.build_model()
            try:
                with deterministic_context(0):
                    module.to(device).train()(self.probe_inputs.to(device)).sum().backward()
            except Exception as error:
                reason = str(error).partition(". ")[0]
                warnings.warn(f"the model fails on the GPU ({reason}), so it trains on the CPU", stacklevel=2)
                return CPU
        return device

    @cached_property
    def device_vectors(self) -> DeviceVectors:
        return DeviceVectors(self.device)

    @cached_property
    def train_samples(self) -> Samples:
        """The training set, with batches on `device`."""
        return move_samples(self.dataset.train, self.device)

    @cached_property
    def test_samples(self) -> Samples:
        """The test set, with batches on `device`."""
        return move_samples(self.dataset.test, self.device)

    @cached_property
    def parameter_layout(self) -> ParameterLayout:
        return self.create_parameter_layout(self.model.module)

    @cached_property
    def training_step(self) -> TrainingStep:
        return TrainingStep(self.model, self.training, self.task)

    def create_parameter_layout(self, module: nn.Module) -> ParameterLayout:
        """Return a layout that reads and writes `module`, which is any instance of the run's model."""
        return ParameterLayout(module, self.model.state_layout.mutable_names)

    def apply_update(self, parent: Vector, payload: Vector) -> Vector:
        """Return a node's local model, given the vector that it trained from and its encoded update."""
        delta = self.codec.decode_update(torch.from_numpy(payload), self.parameter_layout)
        return self.parameter_layout.apply_delta(parent, delta.numpy())

    def replace_fields(self, *shared_properties: str, **changes: Any) -> TrainingContext:
        """Return a copy with the fields in `changes`, which reuses the cached `shared_properties`."""
        context = replace(self, **changes)
        vars(context).update({name: getattr(self, name) for name in shared_properties})
        return context

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _build_model(
    builder: Plugin, probe_inputs: Tensor, class_count: int, seed: int, weights_file: bytes | None
) -> nn.Module:
    with deterministic_context(derive_seed(seed, "model")), wrap_plugin_errors("model.kind", builder):
        if isinstance(builder.target, nn.Module):
            module = copy_model(builder.target)
        elif isinstance(builder.instance, nn.Module):
            module = builder.target(**builder.parameters)
        else:
            module = builder(tuple(probe_inputs.shape[1:]), class_count)
        if not isinstance(module, nn.Module):
            raise ValueError(f"it returned {type(module).__name__}; return a torch.nn.Module")
    if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        with deterministic_context(derive_seed(seed, "probe")), wrap_plugin_errors("model.kind", builder):
            module.eval()(probe_inputs.clone())  # lazy layers initialize their weights on first use
    _load_weights_file(module, weights_file)
    return module


def _load_weights_file(module: nn.Module, content: bytes | None) -> None:
    try:
        if content is not None:
            load_tensors(module, safetensors.torch.load(content))
    except (safetensors.SafetensorError, RuntimeError) as error:
        message = " ".join(str(error).split())[:_MAX_ERROR_LENGTH]
        raise ScenarioError("model.initial", f"{message}; give a safetensors file of this model") from None
