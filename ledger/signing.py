"""The signed bytes. Each statement includes its kind and the genesis hash, for domain separation."""

import math
from dataclasses import replace
from functools import lru_cache

from swarm.ledger.encoding import encode_canonical
from swarm.ledger.keys import SigningKey
from swarm.ledger.records import Block, Genesis, UpdateRecord, Vote, VoteKind


def encode_update_statement(genesis_hash: str, record: UpdateRecord) -> bytes:
    signed_values = (record.node, record.round, record.parent, record.update, record.samples, record.score)
    return encode_canonical(("update", genesis_hash, *signed_values))


@lru_cache(maxsize=256)
def encode_vote_statement(
    genesis_hash: str, kind: VoteKind, round_number: int, attempt: int, block_hash: str | None
) -> bytes:
    return encode_canonical((kind, genesis_hash, round_number, attempt, block_hash))


class Signer:
    """Creates the signed records of one member, for the chain that starts at `genesis`."""

    def __init__(self, key: SigningKey, genesis: Genesis) -> None:
        self.node_id = key.node_id
        self._key = key
        self._genesis_hash = genesis.hash

    def sign_update(
        self, round_number: int, parent_hash: str, update_hash: str, sample_count: int, score: float | None
    ) -> UpdateRecord:
        """A non-finite `score` has no JSON form, so it is signed as None."""
        score = float(score) if score is not None and math.isfinite(score) else None
        record = UpdateRecord(self.node_id, round_number, parent_hash, update_hash, sample_count, score, "")
        statement = encode_update_statement(self._genesis_hash, record)
        return replace(record, signature=self._key.sign_message(statement))

    def sign_vote(self, kind: VoteKind, round_number: int, attempt: int, block_hash: str | None) -> Vote:
        statement = encode_vote_statement(self._genesis_hash, kind, round_number, attempt, block_hash)
        return Vote(kind, round_number, attempt, block_hash, self.node_id, self._key.sign_message(statement))

    def sign_block(self, block: Block) -> Block:
        """Return `block` with the signature of this member's proposal of it."""
        proposal = self.sign_vote("proposal", block.round, block.attempt, block.hash)
        return replace(block, signature=proposal.signature)
