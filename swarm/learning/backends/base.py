"""The interface through which the simulation trains, aggregates and evaluates models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from swarm.protocols.payloads import AggregateResult, Checkpoint, Update
from swarm.scenario.sections.attacks import ResolvedAttack
from swarm.scenario.sections.membership import ResolvedMembershipAttack


@dataclass(frozen=True)
class Metrics:
    """The test metrics of a global model. The field names are result columns."""

    accuracy: float | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None
    chance_accuracy: float | None = None
    """One over the number of classes in the test set."""
    attack_success: float | None = None
    attack_free_success: float | None = None
    """The success rate of the same triggers on the counterfactual model, which was never poisoned."""
    divergence: float | None = None
    trace_entropy: float | None = None
    trace_control_entropy: float | None = None


@dataclass(frozen=True)
class NodeMetrics:
    """The metrics of a global model on one node's data. The field names are result columns."""

    test_samples: int | None = None
    """The size of the node's own test set, if it has one."""
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None


@dataclass(frozen=True)
class ObservedUpdate:
    round_number: int
    parent: Checkpoint
    update: Update


@dataclass
class Observations:
    """The latest global model and updates that one attacker has stored for a membership inference attack."""

    model: Checkpoint
    model_round: int = 0
    own_update: ObservedUpdate | None = None
    training_count: int = 0
    updates: dict[int, ObservedUpdate] = field(default_factory=dict)
    """By the victim's node ID."""


@dataclass(frozen=True)
class InferenceResult:
    """The result of a membership inference attack."""

    name: str
    metrics: dict[str, float]
    trials: list[dict[str, Any]]
    roc: list[list[float]]
    """Rows of a false-positive rate, and the true-positive rates of the attack and its control."""


class RoundParticipants(NamedTuple):
    """The nodes whose updates were aggregated in one round, in ascending order."""

    round_number: int
    node_ids: tuple[int, ...]


class Backend(Protocol):
    """Each `submit_` method starts the work, and returns a function that waits for its result.

    Callers see digests and sizes. Only the backend reads the `content` of a checkpoint or an update.
    """

    @property
    def initial_checkpoint(self) -> Checkpoint: ...

    @property
    def model_factory(self) -> Callable[[], Any] | None:
        """Builds the model without rewrites, and holds no reference to the data set. None without a model."""

    def describe_data(self) -> list[str]:
        """Return lines of text that describe the data set and its partition."""

    def get_sample_count(self, node_id: int) -> int:
        """Return the size of the training shard of `node_id`."""

    def submit_training(self, node_id: int, round_number: int, parent: Checkpoint) -> Callable[[], Update]:
        """Train from `parent` on the shard of `node_id`, with any attack that it runs in this round."""

    def aggregate_updates(
        self,
        round_number: int,
        parent: Checkpoint,
        updates: Mapping[int, Update],
        attack: ResolvedAttack | None,
    ) -> AggregateResult:
        """Return the checkpoint that follows `parent`, given `updates` by node ID in ascending order.

        `attack` is the protocol attack with which the aggregating node forges the step, if any.
        """

    def submit_evaluation(
        self, checkpoint: Checkpoint, participants: RoundParticipants | None = None
    ) -> Callable[[], Metrics]:
        """Call this for the committed checkpoints in order, each with the `participants` that produced it."""

    def compute_node_metrics(self, checkpoint: Checkpoint) -> dict[int, NodeMetrics]:
        """Return the metrics of `checkpoint`, by node ID."""

    def run_inference_attack(
        self, inference: ResolvedMembershipAttack, observations: Mapping[int, Observations]
    ) -> InferenceResult:
        """Run `inference` on `observations`, which are keyed by the attacker's node ID."""

    def compute_epsilon(self, node_id: int, update_count: int) -> float | None:
        """Return the privacy loss of `node_id` after `update_count` updates, or None if it is unbounded."""

    def serialize_model(self, checkpoint: Checkpoint) -> bytes | None:
        """Return the safetensors file whose SHA-256 is `checkpoint.model`, or None without a model."""

    def close(self) -> None: ...
