"""Models and updates as a protocol sees them: digests and sizes, with opaque content."""

from dataclasses import dataclass, field
from typing import Any

from swarm.ledger.records import Block, Genesis, RefusedUpdate


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A global model and the defense state that belongs to it. `model` and `state` are their hashes."""

    model: str
    state: str
    size_bytes: int
    content: Any = None

    @property
    def digest(self) -> str:
        return get_checkpoint_digest(self)


@dataclass(frozen=True, eq=False)
class Update:
    digest: str
    samples: int
    score: float | None
    size_bytes: int
    content: Any = None
    loss: float | None = None
    """The local training loss. It is reported in the results; no node reads it."""


Payload = Checkpoint | Update


@dataclass(frozen=True)
class AggregationOutcome:
    """The hashes and the per-node decisions that an aggregation produced, as a block records them."""

    model: str
    state: str
    accepted: tuple[int, ...]
    rejected: tuple[int, ...] = ()
    refused: tuple[tuple[int, str], ...] = ()
    """The node ID and the reason of each malformed update."""
    skipped: str | None = None
    """The reason why the model is unchanged, if a defense's precondition failed."""

    @classmethod
    def from_block(cls, block: Block) -> AggregationOutcome:
        refused = tuple((refusal.node, refusal.reason) for refusal in block.refused)
        return cls(block.model, block.state, block.accepted, block.rejected, refused, block.skipped)

    @property
    def refusal_records(self) -> tuple[RefusedUpdate, ...]:
        return tuple(RefusedUpdate(node_id, reason) for node_id, reason in self.refused)


@dataclass(frozen=True, eq=False)
class AggregateResult:
    checkpoint: Checkpoint
    outcome: AggregationOutcome
    reports: list[dict[str, Any]] = field(default_factory=list)
    """One report per defense step, for the results."""
    defense_seconds: float | None = None
    """The wall time of the defense steps, for the results."""


def get_checkpoint_digest(source: Checkpoint | Block | Genesis | AggregationOutcome) -> str:
    """Return the identifier of the checkpoint that `source` refers to: its model and state hashes."""
    return f"{source.model}+{source.state}"
