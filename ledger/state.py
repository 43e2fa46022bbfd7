"""The state transition of a chain: `validate_block` or `validate_entry`, then `apply_block`.

A state is immutable, and is a function of genesis and the committed blocks alone.
"""

from typing import NamedTuple, Self

from swarm.ledger.records import Block, LedgerEntry
from swarm.ledger.validation import ChainValidator


class ChainState(NamedTuple):
    """Everything that the validity of the next block depends on, and what that block builds on."""

    validator: ChainValidator
    """The members' keys, their elections and the quorum. No block of format 1 changes them."""
    height: int
    """The round of the last block, or 0 at genesis."""
    head_hash: str
    model_hash: str
    defense_state_hash: str

    @classmethod
    def from_genesis(cls, validator: ChainValidator) -> Self:
        """Return the state of the chain that has only `validator.genesis`."""
        genesis = validator.genesis
        return cls(validator, 0, genesis.hash, genesis.model, genesis.state)

    @property
    def next_round(self) -> int:
        return self.height + 1


def validate_block(state: ChainState, block: Block) -> str | None:
    """Return why the proposed `block` cannot extend `state`, or None if it can."""
    return state.validator.validate_block(block, state.next_round, state.head_hash)


def validate_entry(state: ChainState, entry: LedgerEntry) -> str | None:
    """Return why `entry` is not a valid, certified block on `state`, or None if it is."""
    return state.validator.validate_entry(entry, state.next_round, state.head_hash)


def apply_block(state: ChainState, block: Block) -> ChainState:
    """Return the state after `block`, which the caller has validated against `state`."""
    return ChainState(state.validator, block.round, block.hash, block.model, block.state)
