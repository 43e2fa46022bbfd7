"""Typed trace events that any protocol can emit. A logged event's fields are its keys in events.jsonl."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar


@dataclass(slots=True)
class TraceEvent:
    """Base class. Events are never mutated; they are not frozen because that triples their creation time."""

    name: ClassVar[str]
    """The value of the `event` key in events.jsonl."""
    round: int

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that follow `seconds` and `event` in events.jsonl, in file order."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(slots=True)
class MessageRefused(TraceEvent):
    """`node` found a message from `sender` invalid. `what` is the kind of record that it held."""

    name = "refusal"
    node: int
    what: str
    sender: int
    reason: str


@dataclass(slots=True)
class UpdateReceived(TraceEvent):
    """The emitting node stored a valid update by `author`. It is counted as a receipt, and not logged."""

    name = "received"
    author: int


@dataclass(slots=True)
class PhaseStarted(TraceEvent):
    """The emitting node entered `phase` as aggregator. It triggers phase faults, and is not logged."""

    name = "phase"
    phase: str
