"""The interface between the simulation and a protocol.

A `ProtocolPlugin` creates the nodes, which see only their own events, and one `ProtocolMonitor`, which sees
the actions of all nodes. The monitor checks invariants, and interprets the run for the results. It must not
influence any node.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from swarm.network import Network
from swarm.protocols.base import AggregateRequest, BulkMessage, Node, PublishModel, TrainRequest
from swarm.protocols.payloads import AggregateResult, AggregationOutcome, Checkpoint, Update
from swarm.protocols.reports import RoundReport
from swarm.protocols.trace import TraceEvent
from swarm.scenario import Scenario

type ReceiverRole = Literal["aggregator", "validator"]


class TrainerSampler(Protocol):
    def get_trainers(self, round_number: int, /) -> tuple[int, ...]:
        """Return the nodes that are scheduled to train in the round, in ascending order."""

    def get_reserves(self, round_number: int, /) -> Sequence[int]:
        """Return all other members, in the order in which they would replace missing trainers."""


@dataclass(frozen=True)
class ProtocolEnvironment:
    """The inputs of a protocol that are known before the run."""

    scenario: Scenario
    initial_checkpoint: Checkpoint
    sampler: TrainerSampler
    sample_counts: Mapping[int, int]
    """The size of each member's training set."""
    training_us: Mapping[int, int]
    """The duration of each member's training, without faults."""


@dataclass
class FaultState:
    """The current state of the scenario's faults. Only the fault injector writes it."""

    applied_count: int = 0
    recovery_us: int = 0
    """The time of the last recovery, which may be scheduled in the future."""
    permanently_crashed: set[int] = field(default_factory=set)
    cycles_us: dict[int, int] = field(default_factory=dict)
    """The mean uptime plus the mean downtime of each active churn or flapping fault, by fault index."""
    outage_count: int = 0
    """The number of times that churn has crashed a node or flapping has cut a link."""


@dataclass(frozen=True)
class MonitorContext:
    """A monitor's access to the running simulation."""

    network: Network
    faults: FaultState
    get_time_us: Callable[[], int]
    log_event: Callable[[TraceEvent], None]
    """Writes a line of events.jsonl."""


class RoundDecision(NamedTuple):
    """Identifies the aggregation whose result is a round's global model."""

    updates_digest: str
    outcome: AggregationOutcome
    participant_ids: tuple[int, ...]
    """The nodes whose updates were aggregated, in ascending order."""


class ProtocolTotals(NamedTuple):
    """Counts for the run's summary. Those that do not apply to a protocol are zero."""

    unfinished_attempts: int = 0
    """The failed attempts of the round that never committed."""
    forks: int = 0
    contested_rounds: int = 0


class StallLimits(NamedTuple):
    """The worst cases from which the watchdog derives how long a run may make no progress."""

    attempts_per_round: int
    """The number of attempts that a round can need while the protocol's fault assumption holds."""
    max_message_bytes: int
    """The size of the largest control message on a round's critical path."""
    message_delay_us: int
    """The longest delay of such a message on the healthy network."""


class ProtocolMonitor(Protocol):
    """The driver calls each `on_` method as it executes the corresponding action."""

    def on_send(self, message: Any) -> None: ...

    def on_upload(self, source: int, target: int, message: BulkMessage) -> None:
        """Called for each transfer whose message has an `author_id`."""

    def on_training_start(self, node_id: int, request: TrainRequest) -> None: ...

    def on_training_end(self, node_id: int, request: TrainRequest, update: Update) -> None: ...

    def on_trace(self, node_id: int, event: TraceEvent) -> None: ...

    def on_publish(self, node_id: int, action: PublishModel) -> RoundDecision | None:
        """Return a decision if `action` completes the current round. `close_round` is then called."""

    def close_round(self, report: RoundReport, result: AggregateResult, is_tampered: bool) -> RoundReport:
        """Advance to the next round, and return `report` extended with the protocol's own fields."""

    def predict_aggregation(self, source: int, message: BulkMessage) -> AggregateRequest | None:
        """Return the request that is likely to follow this upload, so that it can be computed early."""

    def count_progress_events(self) -> int:
        """Return a count that increases whenever the current round gets closer to completion."""

    def find_stall_cause(self) -> str | None:
        """Return why the current round can never complete, if the network and the faults prove that."""

    def diagnose_stall(self) -> str:
        """Return the `stall_reason` of a run that ends before its last round completes."""

    def is_in_sync(self, node_id: int) -> bool:
        """Return whether the node has adopted the latest global model."""

    def get_totals(self) -> ProtocolTotals: ...


class ProtocolPlugin[NodeType: Node](Protocol):
    @property
    def stall_limits(self) -> StallLimits: ...

    def create_node(self, node_id: int) -> NodeType: ...

    def create_monitor(self, nodes: Mapping[int, NodeType], context: MonitorContext) -> ProtocolMonitor: ...

    def get_message_size(self, message: Any, /) -> int:
        """Return the size of a control message in bytes."""

    def get_attempt_duration_us(self, round_number: int) -> int:
        """Return the longest that one attempt at the round can take on the healthy network."""

    def get_update_receivers(self, round_number: int) -> Sequence[int]:
        """Return the nodes to which the round's updates may be sent. Their routes are prefetched."""

    def get_receiver_role(self, node_id: int, round_number: int) -> ReceiverRole:
        """Return the role in which the node receives the round's updates, for a membership `seen_as`."""
