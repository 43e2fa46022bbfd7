"""Per-round reports that the simulation and a protocol fill in together. Times are simulated."""

from dataclasses import dataclass
from typing import Literal

UpdateStatus = Literal["accepted", "rejected", "refused", "skipped", "late", "absent", "censored"]
PHASES = ("distribution", "training", "upload", "waiting", "agreement")


@dataclass(frozen=True)
class UpdateReport:
    """The update of a scheduled trainer, or of a reserve whose update was aggregated."""

    node: int
    status: UpdateStatus
    poisoned: bool
    samples: int
    score: float | None
    loss: float | None
    started_us: int | None
    trained_us: int | None
    received_us: int | None
    """The time at which the round's aggregator received it."""


@dataclass(frozen=True)
class RoundReport:
    """What the simulation measures in a round. A protocol adds its own fields in a subclass."""

    round: int
    started_us: int
    committed_us: int
    link_bytes: dict[tuple[int, int], int]
    receipts: dict[int, list[int]]
    """The authors of the updates that each node has received. `receipts` events list later arrivals."""
    messages: int
    wall_seconds: float
