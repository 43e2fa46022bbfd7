"""The only entry point for untrusted records, used both by nodes and by `swarm verify`.

Each `validate_` function returns the reason to refuse the record, or None if it is valid. Runs store these
reasons in `events.jsonl`, so rewording one changes result files.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from swarm.ledger import election
from swarm.ledger.keys import is_valid_signature
from swarm.ledger.records import (
    Block,
    Equivocation,
    Genesis,
    LedgerEntry,
    UpdateRecord,
    Vote,
    compute_updates_root,
)
from swarm.ledger.signing import encode_update_statement, encode_vote_statement


def validate_genesis(genesis: Genesis) -> str | None:
    members = genesis.members
    if not _is_strictly_increasing([member.node for member in members]):
        return "its members are not distinct and in order"
    # Accept only the canonical form, or one key could belong to two validators.
    if not all(re.fullmatch("[0-9a-f]{64}", member.key) for member in members):
        return "a member's key is not 64 lower-case hexadecimal digits"
    if len({member.key for member in members}) < len(members):
        return "two members share a key"
    if any(member.weight < 0 for member in members):
        return "a member has a negative weight"
    if not 1 <= genesis.validators <= sum(member.weight > 0 for member in members):
        return f"it has too few eligible members for {genesis.validators} validators"
    if genesis.min_updates < 1 or genesis.rounds < 1:
        return "it asks for no updates or no rounds"
    return None


class ChainValidator:
    """Validates records against the members and the protocol settings in `genesis`."""

    def __init__(self, genesis: Genesis) -> None:
        self.genesis = genesis
        self.election = election.Election(genesis)
        self.quorum = election.compute_quorum(genesis.validators)
        self._public_keys = {member.node: member.key for member in genesis.members}
        # All nodes of a simulation share one validator and receive the same record objects.
        self.validate_update = lru_cache(maxsize=4096)(self._validate_update)
        self.validate_vote = lru_cache(maxsize=4096)(self._validate_vote)
        self.validate_block = lru_cache(maxsize=64)(self._validate_block)
        self.validate_entry = lru_cache(maxsize=1024)(self._validate_entry)

    def _validate_update(self, record: UpdateRecord, round_number: int, parent_hash: str) -> str | None:
        if record.node not in self._public_keys:
            return f"stranger: node {record.node} is not a member"
        statement = encode_update_statement(self.genesis.hash, record)
        if not is_valid_signature(self._public_keys[record.node], statement, record.signature):
            return f"forged: the signature on node {record.node}'s update is not valid"
        if record.round != round_number:
            return f"replayed: node {record.node} signed this update for round {record.round}"
        if record.parent != parent_hash:
            return f"replayed: node {record.node} signed this update for another parent block"
        return None

    def _validate_vote(self, vote: Vote) -> str | None:
        if vote.attempt < 0:
            return f"node {vote.node}'s {vote.kind} names a negative attempt"
        aggregator = self.election.get_aggregator(vote.round, vote.attempt)
        if vote.kind == "proposal" and vote.node != aggregator:
            return f"node {vote.node} proposed, but node {aggregator} was elected for attempt {vote.attempt}"
        if vote.node not in self.election.get_committee(vote.round):
            return f"stranger: node {vote.node} is not on the committee of round {vote.round}"
        statement = encode_vote_statement(self.genesis.hash, vote.kind, vote.round, vote.attempt, vote.block)
        if not is_valid_signature(self._public_keys[vote.node], statement, vote.signature):
            return f"forged: the signature on node {vote.node}'s {vote.kind} is not valid"
        return None

    def validate_evidence(self, evidence: Equivocation) -> str | None:
        first, second = evidence.first, evidence.second
        voting_steps = {(vote.node, vote.kind, vote.round, vote.attempt) for vote in (first, second)}
        if len(voting_steps) > 1 or first.block == second.block:
            return f"the votes held against node {first.node} do not contradict each other"
        return self.validate_vote(first) or self.validate_vote(second)

    def _validate_block(self, block: Block, round_number: int, parent_hash: str) -> str | None:
        if block.round != round_number:
            return f"it says round {block.round} where round {round_number} is due"
        if block.parent != parent_hash:
            if round_number == 1:  # genesis is unsigned, so a change to it is first detected here
                return "its parent hash is not the hash of genesis, so one of the two was changed"
            return "its parent hash is not the hash of the block before it"
        proposal = Vote("proposal", block.round, block.attempt, block.hash, block.aggregator, block.signature)
        return (
            self.validate_vote(proposal)
            or self._validate_block_updates(block)
            or next(filter(None, map(self.validate_evidence, block.evidence)), None)
        )

    def _validate_block_updates(self, block: Block) -> str | None:
        senders = [record.node for record in block.updates]
        scheduled = {*block.trainers, *block.reserves}
        if block.updates_root != compute_updates_root(block.updates):
            return "its updates do not match their Merkle root"
        if not _is_strictly_increasing(senders):
            return "its updates are not from distinct nodes, in order"
        if len(senders) < self.genesis.min_updates:
            return f"it holds {len(senders)} updates, and {self.genesis.min_updates} are required"
        for record in block.updates:
            if error := self.validate_update(record, block.round, block.parent):
                return error
        has_duplicates = len(scheduled) < len(block.trainers) + len(block.reserves)
        if has_duplicates or not scheduled <= self._public_keys.keys():
            return "its trainers and reserves are not distinct members"
        if not scheduled.issuperset(senders):
            return f"node {min(set(senders) - scheduled)} gave an update without being called"
        classified, refused = [*block.accepted, *block.rejected], [update.node for update in block.refused]
        if block.skipped is not None:
            has_verdicts = classified or not set(refused) <= set(senders)
            return "it is skipped, yet has verdicts" if has_verdicts else None
        return None if sorted(classified + refused) == senders else "its verdicts are not one for each update"

    def _validate_entry(self, entry: LedgerEntry, round_number: int, parent_hash: str) -> str | None:
        if error := self.validate_block(entry.block, round_number, parent_hash):
            return error
        signers = [node_id for node_id, _ in entry.certificate.signatures]
        if not _is_strictly_increasing(signers):
            return "its certificate's signers are not distinct and in order"
        if len(signers) != self.quorum:
            return f"its certificate has {len(signers)} signatures, and the quorum is {self.quorum}"
        if entry.certificate.attempt < entry.block.attempt:
            return "its certificate is older than the block"
        return next(filter(None, map(self.validate_vote, entry.precommits)), None)


def _is_strictly_increasing(node_ids: Sequence[int]) -> bool:
    return list(node_ids) == sorted(set(node_ids))
