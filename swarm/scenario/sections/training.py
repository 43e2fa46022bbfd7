"""The [training] table."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from swarm.config.base import CaseInsensitive, ConfigModel
from swarm.config.errors import ScenarioError
from swarm.config.units import SECOND_US, Microseconds
from swarm.network import Topology

_TIMING_KEYS = ("trainers_per_round", "duration")
_SGD_LEARNING_RATE, _ADAM_LEARNING_RATE = 0.1, 0.001
_TIMING_ONLY_DURATION_US = 10 * SECOND_US

NodeWeights = list[Annotated[float, Field(gt=0)]]


class TrainingConfig(ConfigModel):
    trainers_per_round: int = Field(0, ge=1, description="The number of trainers in a round. Default: all.")
    local_epochs: int = Field(1, ge=1, le=10_000, description="Passes over a node's data in a round.")
    batch_size: int = Field(32, ge=1, description="The number of samples in an optimizer step.")
    optimizer: Annotated[Literal["sgd", "adam"], CaseInsensitive] = Field(
        "sgd", description="Its state is reset in each round."
    )
    learning_rate: float = Field(
        _SGD_LEARNING_RATE,
        gt=0,
        le=1e6,
        description=f"The local learning rate. With `adam`, the default is {_ADAM_LEARNING_RATE}.",
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="For `sgd`.")
    weight_decay: float = Field(0.0, ge=0, le=1e6, description="The L2 penalty.")
    global_learning_rate: float = Field(
        1.0, gt=0, le=1e6, description="The factor by which the aggregate is scaled before it is applied."
    )
    weights: Annotated[Literal["samples", "equal"], CaseInsensitive] | NodeWeights = Field(
        "samples", description="Each update's weight in a mean, or one number for each node that learns."
    )
    precision: Annotated[Literal["float32", "bfloat16"], CaseInsensitive] = Field(
        "float32",
        description="Of a model's matrix products. Weights stay `float32`.",
    )
    device: Annotated[Literal["cpu", "auto", "cuda"], CaseInsensitive] = Field(
        "cpu", description="`auto` selects a CUDA GPU if there is one."
    )
    samples_per_second: float = Field(1000.0, ge=1e-6, description="A node's simulated training speed.")
    duration: Microseconds | None = Field(
        None, description="A fixed simulated training time instead. Timing-only runs default to 10 s."
    )

    def resolve_config(self, topology: Topology, has_model: bool) -> Self:
        """Validate against `topology`, and return a copy with the derived defaults and no unused key."""
        config, member_count = self, len(topology.members)
        for reason, keys in self._get_unused_keys(has_model).items():
            config = config.discard_unused_keys("training", reason, *keys)
        if config.trainers_per_round > member_count:
            message = f"cannot be {config.trainers_per_round}: only {member_count} nodes learn"
            raise ScenarioError("training.trainers_per_round", f"{message}; lower it or raise network.nodes")
        if isinstance(config.weights, list) and len(config.weights) != member_count:
            hint = f"give one for each of the {member_count} nodes that learn"
            raise ScenarioError("training.weights", f"has {len(config.weights)} numbers; {hint}")
        defaults: dict[str, object] = {"trainers_per_round": config.trainers_per_round or member_count}
        if config.duration is None and not has_model:
            defaults["duration"] = _TIMING_ONLY_DURATION_US
        if config.optimizer == "adam" and "learning_rate" not in config.model_fields_set:
            defaults["learning_rate"] = _ADAM_LEARNING_RATE
        return config.model_copy(update=defaults)

    def compute_duration_us(self, sample_count: int, speed: float) -> int:
        """Return the simulated training time of a node with `sample_count` samples and relative `speed`."""
        work_us = SECOND_US * sample_count * self.local_epochs / self.samples_per_second
        return max(1, round((work_us if self.duration is None else self.duration) / speed))

    def to_effective_dict(self, has_model: bool) -> dict[str, Any]:
        """Return `to_dict()` without the keys that have no effect."""
        return self.to_dict(*(key for keys in self._get_unused_keys(has_model).values() for key in keys))

    def _get_unused_keys(self, has_model: bool) -> dict[str, list[str]]:
        """Return the keys that have no effect, grouped by the reason."""
        learning_keys = [key for key in self.get_keys() if key not in _TIMING_KEYS]
        return {
            "in a timing-only run": [] if has_model else learning_keys,
            "with Adam": ["momentum"] if self.optimizer == "adam" else [],
            "beside training.duration": [] if self.duration is None else ["samples_per_second"],
        }
