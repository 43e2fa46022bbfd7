"""Byzantine behaviors: the decisions of a committee member, and attacks that deviate from the protocol."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from swarm.attacks.renamed_methods import reject_renamed_overrides
from swarm.attacks.traits import AttackTraits, declare_traits
from swarm.ledger.records import Block

Role = Literal["aggregator", "validator", "both"]


_RENAMED_METHODS = {
    "includes": "includes_update",
    "hasty": "skips_grace_period",
    "forge": "forge_step",
    "forges": "forges_step",
    "proposals": "get_proposal_groups",
    "verdict": "get_forced_vote",
    "votes": "plan_votes",
    "helps": "relays_messages",
}


class Conduct:
    """A node's behavior in the protocol. This class is honest; a protocol attack overrides some methods."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        reject_renamed_overrides(cls, _RENAMED_METHODS)

    def includes_update(self, sender: int) -> bool:
        """As aggregator: return whether the block includes the update of the node `sender`."""
        return True

    @property
    def skips_grace_period(self) -> bool:
        """As aggregator: whether it proposes without waiting for the updates that it excludes."""
        return False

    def forge_step(self, step: Any) -> Any:
        """As aggregator: return the model change to publish, given the defenses' (d,) tensor `step`."""
        return step

    @property
    def forges_step(self) -> bool:
        """Whether `forge_step` is applied."""
        return False

    def get_proposal_groups(self, peers: Sequence[int]) -> Sequence[Sequence[int]]:
        """As aggregator: return groups of `peers`. Each group receives a different block."""
        return [peers]

    def get_forced_vote(self, block: Block, colluders: Collection[int]) -> bool | None:
        """As validator: return True to vote for `block`, False to vote against it, or None to validate it."""
        return None

    def plan_votes(
        self, block_hash: str | None, peers: Sequence[int]
    ) -> Sequence[tuple[str | None, Sequence[int]]]:
        """As validator: return (block hash, recipients) pairs, where the honest vote is `block_hash`."""
        return [(block_hash, peers)]

    @property
    def relays_messages(self) -> bool:
        """Whether it relays models, updates, blocks and other nodes' votes."""
        return True


@dataclass(frozen=True, kw_only=True)
class _ByzantineBehavior(Conduct):
    """A protocol attack that deviates only in `role`, and is honest in the other role."""

    role: Role = "both"

    @property
    def attacks_as_aggregator(self) -> bool:
        return self.role != "validator"

    @property
    def attacks_as_validator(self) -> bool:
        return self.role != "aggregator"


@declare_traits(AttackTraits(aggregator_only_keys=("scale",)))
@dataclass(frozen=True, kw_only=True)
class Tamper(_ByzantineBehavior):
    """As aggregator, publish `scale` times the true step; as validator, accept any colluder's block."""

    scale: float = -10.0

    def __post_init__(self) -> None:
        if self.scale == 1:
            raise ValueError("a scale of 1 publishes the true model; choose another")

    @property
    def forges_step(self) -> bool:
        return self.attacks_as_aggregator

    def forge_step(self, step: Any) -> Any:
        return self.scale * step

    def get_forced_vote(self, block: Block, colluders: Collection[int]) -> bool | None:
        return True if self.attacks_as_validator and block.aggregator in colluders else None


@declare_traits(AttackTraits(aggregator_only_keys=("patient",)))
@dataclass(frozen=True, kw_only=True)
class Censor(_ByzantineBehavior):
    """As aggregator, exclude the victims' updates; as validator, vote only for blocks without them.

    With `patient`, it waits until the grace period ends, as if those updates had not arrived.
    """

    victims: Annotated[list[int | str], Field(min_length=1)]
    patient: bool = True

    @property
    def skips_grace_period(self) -> bool:
        return self.attacks_as_aggregator and not self.patient

    def includes_update(self, sender: int) -> bool:
        return not (self.attacks_as_aggregator and sender in self.victims)

    def get_forced_vote(self, block: Block, colluders: Collection[int]) -> bool | None:
        if not self.attacks_as_validator:
            return None
        if any(record.node in self.victims for record in block.updates):
            return False
        return True if block.aggregator in colluders else None


@dataclass(frozen=True, kw_only=True)
class Equivocate(_ByzantineBehavior):
    """Send conflicting messages to the two halves of the committee.

    As aggregator, sign a valid block for each half, and vote for both. As validator, vote for the
    block to one half and against it to the other.
    """

    def get_proposal_groups(self, peers: Sequence[int]) -> Sequence[Sequence[int]]:
        return _split_in_half(peers) if self.attacks_as_aggregator else [peers]

    def plan_votes(
        self, block_hash: str | None, peers: Sequence[int]
    ) -> Sequence[tuple[str | None, Sequence[int]]]:
        if not self.attacks_as_validator or block_hash is None:
            return [(block_hash, peers)]
        return list(zip((block_hash, None), _split_in_half(peers), strict=True))


@dataclass(frozen=True, kw_only=True)
class Silent(_ByzantineBehavior):
    """Propose nothing as aggregator; as validator, neither vote nor relay messages. It still trains."""

    def get_proposal_groups(self, peers: Sequence[int]) -> Sequence[Sequence[int]]:
        return [] if self.attacks_as_aggregator else [peers]

    def plan_votes(
        self, block_hash: str | None, peers: Sequence[int]
    ) -> Sequence[tuple[str | None, Sequence[int]]]:
        return [] if self.attacks_as_validator else [(block_hash, peers)]

    @property
    def relays_messages(self) -> bool:
        return not self.attacks_as_validator


def _split_in_half(node_ids: Sequence[int]) -> list[Sequence[int]]:
    return [node_ids[::2], node_ids[1::2]]
