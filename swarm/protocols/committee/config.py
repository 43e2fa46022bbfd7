"""The static configuration that all nodes share. It does not reveal which nodes attack."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from swarm.ledger.records import Genesis
from swarm.ledger.validation import ChainValidator


@dataclass(frozen=True)
class Timeouts:
    """One round's timeouts. Each exceeds the worst case of its operation on the healthy network."""

    message_us: int
    """For one control message."""
    fetch_us: int
    """For the transfer of a model or an update, from the acknowledgment of its request."""
    upload_us: int
    """For an update, from leaving its trainer until it reaches the last validator."""
    collection_us: int
    """From the start of a round, or from an update request, until all updates have arrived."""
    reserve_us: int
    """`collection_us` for a reserve, which may be slower than every scheduled trainer."""
    grace_us: int
    forward_us: int | None
    """From having `min_updates` until forwarding their records. None disables the censorship check."""
    due_us: int
    """From forwarding the records until the aggregator must have their updates."""
    vote_us: int
    """The most by which one validator's vote can lag another's."""
    attempt_us: int


@dataclass(frozen=True)
class RoundPlan:
    round: int
    committee: tuple[int, ...]
    trainers: tuple[int, ...]
    get_reserves: Callable[[], Sequence[int]]
    """Returns all members but the trainers, in the order in which they would be called."""
    sources: Mapping[int, int]
    """For each trainer and validator, the node that sends it the previous block and its model."""
    dependents: Mapping[int, Sequence[int]]
    """The inverse of `sources`."""
    timeouts: Timeouts

    def get_aggregator(self, attempt: int) -> int:
        return self.committee[attempt % len(self.committee)]


@dataclass(frozen=True)
class ProtocolConfig:
    chain_validator: ChainValidator
    get_plan: Callable[[int], RoundPlan]
    """Takes a round number."""
    get_peers: Callable[[int], Sequence[int]]
    """Takes a node ID, and returns the members with which that node gossips."""

    @cached_property
    def genesis(self) -> Genesis:
        return self.chain_validator.genesis

    @cached_property
    def recomputes(self) -> bool:
        """Whether every validator receives the updates and repeats the aggregation."""
        return self.genesis.verify == "recompute"
