"""The committee protocol's timer kinds and trace events."""

from dataclasses import dataclass
from enum import Enum, auto

from swarm.ledger.records import VoteKind
from swarm.protocols.trace import TraceEvent


class TimerKind(Enum):
    HEARTBEAT = auto()
    """Poll other nodes for blocks, if none was committed since the previous heartbeat."""
    RESUBMIT = auto()
    """Repeat a failed transfer of the node's update."""
    COLLECTION = auto()
    """Call reserves, if fewer than `min_updates` updates have arrived."""
    GRACE = auto()
    """Stop waiting for the remaining updates."""
    FORWARD = auto()
    """Forward the records of the stored updates to the aggregator."""
    FORWARDED_UPDATES_DUE = auto()
    """The aggregator has had time to fetch the forwarded updates."""
    MISSING_UPDATES = auto()
    """Fetch the updates of a proposed block that have not arrived."""
    PROPOSAL = auto()
    """Stop waiting for a valid proposal, and prevote nil."""
    PREVOTES = auto()
    """Stop waiting for the remaining prevotes, and precommit nil."""
    PRECOMMITS = auto()
    """Stop waiting for the remaining precommits, and start the next attempt."""
    RELAY = auto()
    """Retransmit the received votes and proposal."""


@dataclass(slots=True)
class AttemptStarted(TraceEvent):
    name = "attempt"
    aggregator: int
    attempt: int


@dataclass(slots=True)
class BlockProposed(TraceEvent):
    name = "proposal"
    node: int
    attempt: int
    block: str


@dataclass(slots=True)
class ProposalTimedOut(TraceEvent):
    name = "timeout"
    node: int
    attempt: int


@dataclass(slots=True)
class ReservesCalled(TraceEvent):
    name = "reserves_called"
    node: int
    reserves: list[int]


@dataclass(slots=True)
class EquivocationDetected(TraceEvent):
    name = "equivocation"
    node: int
    offender: int
    kind: VoteKind
    attempt: int


@dataclass(slots=True)
class ForkDetected(TraceEvent):
    """The honest `node` committed `block`, and another honest node committed a different block."""

    name = "fork"
    node: int
    block: str
