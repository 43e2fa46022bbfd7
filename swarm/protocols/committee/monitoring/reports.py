"""The committee protocol's round report."""

from dataclasses import dataclass
from typing import Any

from swarm.ledger.records import LedgerEntry
from swarm.protocols.reports import RoundReport, UpdateReport


@dataclass(frozen=True)
class CommitReport(RoundReport):
    entry: LedgerEntry
    committee: tuple[int, ...]
    phases_us: dict[str, int]
    """Durations along the path of the last update to reach the aggregator. They sum to the round's time."""
    waited_for: int
    updates: list[UpdateReport]
    defenses: list[dict[str, Any]]
    defense_seconds: float | None
    tampered: bool
