"""The node interface: a state machine that takes events and returns actions, and performs no I/O.

Events and actions are never mutated. They are not frozen only because that triples their creation time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

from swarm.protocols.payloads import AggregateResult, Checkpoint, Payload, Update
from swarm.protocols.trace import TraceEvent


class BulkMessage(Protocol):
    """A message that carries a model or an update, and so shares link bandwidth with other transfers."""

    @property
    def round(self) -> int: ...

    @property
    def payload(self) -> Payload: ...

    @property
    def author_id(self) -> int | None:
        """The trainer whose update this message submits, or None if it answers a fetch."""


# Actions


@dataclass(slots=True)
class SendMessage:
    """Send a control message. `ProtocolPlugin.get_message_size` gives its size."""

    targets: Sequence[int]
    message: Any


@dataclass(slots=True)
class StartTransfer:
    """Start a bulk transfer, unless one with the same target, round and payload is in progress."""

    target: int
    message: BulkMessage


@dataclass(slots=True)
class CancelTransfers:
    """Cancel the node's transfers of rounds up to `round`, except those with the given payload digests."""

    round: int
    keep_outgoing_digest: str
    keep_incoming_digest: str | None


@dataclass(slots=True)
class SetTimer:
    """Request a `TimerExpired` after `delay_us`. Timers cannot be canceled; a node ignores stale ones."""

    delay_us: int
    kind: Enum
    round: int
    key: Any = None
    """Distinguishes timers of the same kind and round."""


@dataclass(slots=True)
class TrainRequest:
    """Train on the local data, starting from `parent`. A node runs one training at a time."""

    round: int
    parent: Checkpoint


@dataclass(slots=True)
class CancelTraining:
    """Abandon the node's training, if one is in progress."""


@dataclass(slots=True)
class AggregateRequest:
    """Run the defense pipeline on `updates`, and apply the result to `parent`."""

    round: int
    parent: Checkpoint
    updates: Mapping[int, Update]
    """By node ID, in ascending order."""
    updates_digest: str
    """Identifies `parent` and `updates`. Requests with equal digests in a round share one computation."""
    is_forged: bool
    """Whether the node's protocol attack alters the result."""


@dataclass(slots=True)
class PublishModel:
    """The node has adopted global model number `version`. This is the unit of progress and evaluation."""

    version: int
    record: Any
    """The protocol's description of the model, such as a ledger entry. Only its monitor reads this."""


@dataclass(slots=True)
class EmitTrace:
    event: TraceEvent


type Action = (
    SendMessage
    | StartTransfer
    | CancelTransfers
    | SetTimer
    | TrainRequest
    | CancelTraining
    | AggregateRequest
    | PublishModel
    | EmitTrace
)

# Events


@dataclass(slots=True)
class Start:
    """The first event of every node."""


@dataclass(slots=True)
class Restart:
    """The node has recovered from a crash with its state intact, and has handled the deferred events."""


@dataclass(slots=True)
class MessageReceived:
    """A control or bulk message has arrived. The transport authenticates `sender`."""

    sender: int
    message: Any


@dataclass(slots=True)
class TimerExpired:
    timer: SetTimer


@dataclass(slots=True)
class TransferFailed:
    """A fault has interrupted a transfer. Both `source` and `target` get this event."""

    source: int
    target: int
    message: BulkMessage


@dataclass(slots=True)
class TrainingFinished:
    request: TrainRequest
    update: Update


@dataclass(slots=True)
class AggregationFinished:
    request: AggregateRequest
    result: AggregateResult


type Event = (
    Start | Restart | MessageReceived | TimerExpired | TransferFailed | TrainingFinished | AggregationFinished
)


class Node(Protocol):
    def handle_event(self, event: Event) -> Sequence[Action]:
        """Update the node's state for `event`, and return the actions to execute, in order."""
