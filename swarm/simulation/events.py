"""The output of a simulation: its own trace events, its outcome and its observer. Times are simulated."""

from dataclasses import dataclass
from typing import Any, Protocol

from swarm.learning.backends.base import InferenceResult, Metrics, NodeMetrics
from swarm.protocols.reports import RoundReport
from swarm.protocols.trace import TraceEvent


@dataclass(slots=True)
class FaultStarted(TraceEvent):
    name = "fault"
    fault: int
    """The index in the scenario's faults, here and in the other fault events."""
    parameters: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return {"round": self.round, "fault": self.fault} | self.parameters


@dataclass(slots=True)
class FaultEnded(TraceEvent):
    name = "recovery"
    fault: int
    kind: str


@dataclass(slots=True)
class OutageStarted(TraceEvent):
    """Churn has crashed the node in `nodes`, or flapping has cut the link between `nodes`."""

    name = "down"
    fault: int
    nodes: list[int]


@dataclass(slots=True)
class OutageEnded(TraceEvent):
    name = "up"
    fault: int
    nodes: list[int]


@dataclass(slots=True)
class LateReceipts(TraceEvent):
    """Updates that arrived after their round's commit, or in a round that never committed."""

    name = "receipts"
    receipts: dict[int, list[int]]
    """The authors, by receiver."""


@dataclass(frozen=True)
class NodeReport:
    node: int
    samples: int | None
    """None for a router."""
    attacker: bool
    up: bool
    in_sync: bool
    sent_bytes: int
    received_bytes: int
    updates_received: int
    """The number of other nodes' updates that it received, late ones included."""
    metrics: NodeMetrics
    epsilon: float | None


@dataclass(frozen=True)
class RunOutcome:
    stall_reason: str | None
    ended_us: int
    unfinished_attempts: int
    """The failed attempts of the round that never committed."""
    metrics: Metrics
    model_file: bytes | None
    nodes: list[NodeReport]
    messages: int
    forks: int
    contested_rounds: int
    faults_applied: int
    inference_results: list[InferenceResult]


class Observer[ReportType: RoundReport](Protocol):
    """Receives a run's output as it is produced. `ReportType` is the type of the protocol's round reports."""

    def on_trace(self, time_us: int, event: TraceEvent) -> None: ...

    def on_commit(self, report: ReportType) -> None: ...

    def on_round(self, report: ReportType, metrics: Metrics) -> None:
        """Called after `on_commit`, once the round's model has been evaluated."""
