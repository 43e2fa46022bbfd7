from dataclasses import replace

import pytest

from swarm.ledger.io import encode_line
from swarm.ledger.keys import SigningKey
from swarm.ledger.records import (
    Block,
    Certificate,
    Equivocation,
    Genesis,
    LedgerEntry,
    Member,
    RefusedUpdate,
    compute_updates_root,
)
from swarm.ledger.signing import Signer
from swarm.ledger.validation import ChainValidator


class RecordFactory:
    """Has every key of a six-node swarm, so it can sign both valid and invalid records."""

    def __init__(self, **genesis_overrides):
        members = tuple(Member(node_id, SigningKey(7, node_id).public_key, 1) for node_id in range(6))
        genesis = Genesis(1, 7, 3, members, 4, "weighted", "recompute", 2, ("demac",), "a" * 64, "b" * 64)
        self.genesis = replace(genesis, **genesis_overrides)
        self.validator = ChainValidator(self.genesis)

    def create_signer(self, node_id):
        return Signer(SigningKey(7, node_id), self.genesis)

    def create_update(self, node_id, round_number=1, parent=None):
        signer, score = self.create_signer(node_id), [2.0, 0.1, None][node_id % 3]
        parent = parent or self.genesis.hash
        return signer.sign_update(round_number, parent, f"{node_id:064x}", 10 + node_id, score)

    def create_block(self, round_number=1, parent=None, attempt=0, **overrides):
        parent = parent or self.genesis.hash
        default_updates = tuple(self.create_update(node_id, round_number, parent) for node_id in (0, 1, 2))
        updates = overrides.pop("updates", default_updates)
        equivocator = self.create_signer(self.validator.election.get_committee(round_number)[-1])
        votes = [equivocator.sign_vote("prevote", round_number, 0, target) for target in ("c" * 64, None)]
        block = Block(
            round=round_number,
            parent=parent,
            attempt=attempt,
            aggregator=self.validator.election.get_aggregator(round_number, attempt),
            nonce=0,
            trainers=(0, 1, 3),
            reserves=(2,),
            updates=updates,
            updates_root=compute_updates_root(updates),
            accepted=(0,),
            rejected=(1,),
            refused=(RefusedUpdate(2, "not finite"),),
            skipped=None,
            model=f"{round_number:064x}",
            state="d" * 64,
            evidence=(Equivocation(*votes),),
            signature="",
        )
        block = replace(block, **overrides)
        return self.create_signer(block.aggregator).sign_block(block)

    def certify_block(self, block, signers=None, attempt=None, kind="precommit"):
        attempt = block.attempt if attempt is None else attempt
        if signers is None:
            signers = sorted(self.validator.election.get_committee(block.round))[:3]
        votes = [
            self.create_signer(node_id).sign_vote(kind, block.round, attempt, block.hash)
            for node_id in signers
        ]
        return LedgerEntry(block, Certificate(attempt, tuple((vote.node, vote.signature) for vote in votes)))

    def create_ledger_lines(self, round_count=3):
        records, parent = [self.genesis], self.genesis.hash
        for round_number in range(1, round_count + 1):
            block = self.create_block(round_number, parent, attempt=round_number - 1)
            records.append(self.certify_block(block))
            parent = block.hash
        return [encode_line(record) for record in records]


@pytest.fixture(scope="session")
def factory():
    return RecordFactory()


@pytest.fixture(scope="session")
def create_factory():
    return RecordFactory


@pytest.fixture(scope="session")
def lines(factory):
    """The lines of a valid ledger with three blocks."""
    return tuple(factory.create_ledger_lines())


@pytest.fixture(scope="session")
def write_ledger(tmp_path_factory):
    path = tmp_path_factory.mktemp("ledger") / "ledger.jsonl"

    def write_ledger(lines):
        path.unlink(missing_ok=True)
        path.write_bytes(b"".join(lines))
        return path

    return write_ledger
