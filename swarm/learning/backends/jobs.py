"""The units of work. Each is a pure function of a `TrainingContext` and its fields, and returns arrays."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from swarm.attacks.api import TriggeredUpdate
from swarm.config.errors import ScenarioError
from swarm.config.plugin_errors import wrap_plugin_errors
from swarm.learning.backends.node_view import AttackSpec, NodeView
from swarm.learning.context import TrainingContext
from swarm.learning.data.dataset import Indices
from swarm.learning.determinism import deterministic_context
from swarm.learning.parameters import Vector
from swarm.learning.training.loop import compute_outputs
from swarm.seeding import derive_seed

Arrays = dict[str, Any]
Tensors = dict[str, Tensor]
Split = Literal["test", "validation"]

_CONSTANT_PREFIX = "is_constant/"


class Job(ABC):
    @abstractmethod
    def compute_tensors(self, context: TrainingContext) -> Tensors:
        """Run the computation on `context.device`. On a GPU, the results may still be queued."""

    def finalize_results(self, arrays: Arrays) -> Arrays:
        """Complete the results of `compute_tensors`, on the host. It may run in any thread."""
        return arrays

    def __call__(self, context: TrainingContext) -> Arrays:
        tensors = self.compute_tensors(context)
        return self.finalize_results({name: tensor.cpu().numpy() for name, tensor in tensors.items()})


class JobExecutor(Protocol):
    cache_hit_count: int

    def submit_job(self, job: Job, cache_key: str | None) -> Callable[[], Arrays]:
        """Return a function that waits for the result. With a `cache_key`, the result is cached."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class TrainJob(Job):
    """One node's update in one round: `payload`, `digest`, `report` and perhaps `trigger_pattern`."""

    parent: Vector
    node_id: int
    round_number: int
    attack: AttackSpec | None

    def compute_tensors(self, context: TrainingContext) -> Tensors:
        def compute_honest_tensors(node_id: int) -> Tensors:
            return replace(self, node_id=node_id, attack=None).compute_tensors(context)

        with deterministic_context(derive_seed(context.seed, "training", self.node_id, self.round_number)):
            node = NodeView(
                context, self.parent, self.node_id, self.round_number, self.attack, compute_honest_tensors
            )
            results = {}
            if self.attack is None:
                with wrap_plugin_errors("model.kind", context.model_builder):
                    update = node.train_honestly()
            else:
                with wrap_plugin_errors(self.attack.key, plugin := context.attacks[self.attack.key]):
                    update = returned = plugin(node)
                    if isinstance(returned, TriggeredUpdate):
                        update, results["trigger_pattern"] = (
                            returned.update,
                            returned.pattern.detach().clone(),
                        )
                    if not isinstance(update, Tensor):
                        raise ValueError(f"it returned {type(update).__name__}; return the update, a tensor")
            delta = torch.cat([update.detach().float().flatten().to(context.device), node.buffer_delta])
            results["payload"] = context.codec.encode_update(delta, context.parameter_layout)
            results["output_norms"], results["loss"] = node.report.output_norms, node.report.loss
            for name, is_constant in context.parameter_layout.compare_constant_buffers().items():
                results[_CONSTANT_PREFIX + name] = is_constant
        if self.attack and self.attack.forges_score:
            results["output_norms"] = compute_honest_tensors(self.node_id)["output_norms"]
        return results

    def finalize_results(self, arrays: Arrays) -> Arrays:
        """Add the payload's SHA-256 as `digest`, and the GradScore and loss as `report`."""
        for name in [name for name in arrays if name.startswith(_CONSTANT_PREFIX)]:
            if not arrays.pop(name):
                raise ScenarioError(
                    "model.kind",
                    f"training changed the buffer {name.removeprefix(_CONSTANT_PREFIX)}, which the first "
                    "steps left constant, so updates do not carry it; update it in every training step",
                )
        report = np.array([math.hypot(*arrays.pop("output_norms")), arrays.pop("loss")])
        digest = np.frombuffer(hashlib.sha256(arrays["payload"].data).digest(), np.uint8)
        return arrays | {"report": report, "digest": digest}


@dataclass(frozen=True)
class PredictJob(Job):
    """The task's predictions for the samples `start:stop` of `split`, under a trigger or without one."""

    vector: Vector
    split: Split
    start: int
    stop: int
    attack_key: str | None = None
    trigger_pattern: Vector | None = None
    """The values of a learned trigger."""

    def compute_tensors(self, context: TrainingContext) -> Tensors:
        samples, indices = context.test_samples, np.arange(self.start, self.stop)
        if self.split == "validation":
            samples, indices = context.train_samples, context.validation_indices[indices]
        with deterministic_context(derive_seed(context.seed, "prediction")):
            with wrap_plugin_errors("model.kind", context.model_builder):
                model = context.load_model(self.vector)
                outputs = compute_outputs(model, samples, indices, self._get_trigger_function(context))
            include_scores = self.split == "test" and not self.attack_key
            return context.task.compute_predictions(outputs, include_scores)

    def _get_trigger_function(self, context: TrainingContext) -> Callable[[Tensor], Tensor] | None:
        """A user's attack receives its batches on the host."""
        if not self.attack_key:
            return None
        plugin = context.attacks[self.attack_key]
        apply_trigger = plugin.instance.apply_trigger
        if self.trigger_pattern is not None:
            apply_trigger = partial(apply_trigger, pattern=torch.tensor(self.trigger_pattern))
        return (
            apply_trigger
            if plugin.is_builtin
            else lambda inputs: apply_trigger(inputs.cpu()).to(inputs.device)
        )


@dataclass(frozen=True)
class QueryJob(Job):
    """A model's `logits` at `indices`, which run through the training set, then the test set."""

    vector: Vector
    indices: Indices

    def compute_tensors(self, context: TrainingContext) -> Tensors:
        train, test = context.train_samples, context.test_samples
        is_test = self.indices >= len(train)
        subsets = [(train, self.indices[~is_test]), (test, self.indices[is_test] - len(train))]
        with (
            deterministic_context(derive_seed(context.seed, "prediction")),
            wrap_plugin_errors("model.kind", context.model_builder),
        ):
            model = replace(context.load_model(self.vector), precision="float32")  # rounded logits would tie
            logits = torch.cat(
                [compute_outputs(model, samples, indices) for samples, indices in subsets if len(indices)]
            )
        original_order = torch.from_numpy(is_test.argsort(kind="stable").argsort())
        return {"logits": logits.float()[original_order.to(logits.device, non_blocking=True)]}


@dataclass(frozen=True)
class RetrainJob(Job):
    """The vector, as `weights`, of a node that trains alone from `parent` for `round_count` rounds."""

    parent: Vector
    indices: Indices
    round_count: int

    def compute_tensors(self, context: TrainingContext) -> Tensors:
        single_node_context = context.replace_fields(
            "device", "device_vectors", "train_samples", "model", "parameter_layout", "training_step",
            shards={0: self.indices}, traced=None,
        )  # fmt: skip
        vector = self.parent
        for round_index in range(self.round_count):  # non-positive round numbers have seeds of their own
            payload = TrainJob(vector, 0, -round_index, None)(single_node_context)["payload"]
            vector = context.apply_update(vector, payload)
        return {"weights": torch.from_numpy(vector)}
