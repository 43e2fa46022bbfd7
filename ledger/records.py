"""The record types of a ledger. They hold hashes and signatures, never model parameters.

Field names are hashed and stored, so renaming one changes the format.
Records compare by identity, which makes their validation cheap to cache; to compare contents, compare hashes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import ClassVar, Literal

from pydantic import ConfigDict

from swarm.ledger import merkle
from swarm.ledger.encoding import compute_digest, encode_canonical, get_fields

FORMAT_VERSION = 1
NO_MODEL_HASH = "0" * 64
"""The value of `Genesis.model` in a timing-only run."""

VoteKind = Literal["proposal", "prevote", "precommit"]
VerificationMode = Literal["recompute", "signatures"]


class _Record:
    __pydantic_config__: ClassVar = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, eq=False)
class Member(_Record):
    node: int
    key: str
    """The public key."""
    weight: int
    """The relative probability of being elected to a committee."""


@dataclass(frozen=True, eq=False)
class Genesis(_Record):
    format: int
    seed: int
    rounds: int
    members: tuple[Member, ...]
    validators: int
    election: Literal["weighted", "round_robin"]
    verify: VerificationMode
    min_updates: int
    defenses: tuple[str, ...]
    model: str
    """The hash of the initial global model."""
    state: str
    """The hash of the defenses' initial state."""

    @cached_property
    def hash(self) -> str:
        return compute_digest(self)


@dataclass(frozen=True, eq=False)
class UpdateRecord(_Record):
    """A trainer's signed claim that it computed the update with the hash `update` from block `parent`."""

    node: int
    round: int
    parent: str
    update: str
    samples: int
    score: float | None
    signature: str

    @cached_property
    def leaf(self) -> bytes:
        """The record's leaf hash in the Merkle tree of `Block.updates_root`."""
        return merkle.hash_leaf(encode_canonical(self))


@dataclass(frozen=True, eq=False)
class Vote(_Record):
    """A validator's signed vote for a block hash, or for None (nil). A proposal is also a vote."""

    kind: VoteKind
    round: int
    attempt: int
    block: str | None
    node: int
    signature: str

    @cached_property
    def commit_signature(self) -> tuple[int, str]:
        """The vote's item in `Certificate.signatures`. All validators' certificates share this tuple."""
        return self.node, self.signature


@dataclass(frozen=True, eq=False)
class Equivocation(_Record):
    """Two conflicting votes of one node."""

    first: Vote
    second: Vote


@dataclass(frozen=True, eq=False)
class RefusedUpdate(_Record):
    """An update that has a valid signature, but was refused as malformed before any defense ran."""

    node: int
    reason: str


@dataclass(frozen=True, eq=False)
class Block(_Record):
    round: int
    parent: str
    attempt: int
    aggregator: int
    nonce: int
    """An arbitrary value of the aggregator, which affects only the hash. Honest aggregators write 0."""
    trainers: tuple[int, ...]
    reserves: tuple[int, ...]
    updates: tuple[UpdateRecord, ...]
    updates_root: str
    accepted: tuple[int, ...]
    rejected: tuple[int, ...]
    refused: tuple[RefusedUpdate, ...]
    skipped: str | None
    """Why the defense could not run, or None if it ran. A skipped round leaves the global model unchanged."""
    model: str
    """The hash of the global model after this round."""
    state: str
    """The hash of the defenses' state after this round."""
    evidence: tuple[Equivocation, ...]
    signature: str

    @cached_property
    def hash(self) -> str:
        """Covers `updates` through `updates_root`, so an inclusion proof needs no other update."""
        header = get_fields(self)
        del header["updates"], header["signature"]
        return compute_digest(header)

    @cached_property
    def size_bytes(self) -> int:
        return len(encode_canonical(self))

    def prove_update(self, node: int) -> tuple[UpdateRecord, merkle.InclusionProof]:
        """Return the signed update of `node`, and a proof that `updates_root` includes its `leaf`."""
        for index, record in enumerate(self.updates):
            if record.node == node:
                return record, merkle.build_inclusion_proof([update.leaf for update in self.updates], index)
        raise KeyError(f"block {self.round} contains no update from node {node}")


@dataclass(frozen=True, eq=False)
class Certificate(_Record):
    """Exactly a quorum of precommits from one attempt, as (node ID, signature), sorted by node ID."""

    attempt: int
    signatures: tuple[tuple[int, str], ...]


@dataclass(frozen=True, eq=False)
class LedgerEntry(_Record):
    """A committed block. Its hash does not cover the certificate, because nodes hold different ones."""

    block: Block
    certificate: Certificate

    @property
    def precommits(self) -> tuple[Vote, ...]:
        return _build_precommits(self)


@lru_cache(maxsize=128)  # cached on each entry, the votes would use more memory than the rest of the ledger
def _build_precommits(entry: LedgerEntry) -> tuple[Vote, ...]:
    block, certificate = entry.block, entry.certificate
    return tuple(
        _create_precommit(block.round, certificate.attempt, block.hash, node_id, signature)
        for node_id, signature in certificate.signatures
    )


_create_precommit = lru_cache(maxsize=4096)(partial(Vote, "precommit"))  # a block's certificates overlap


def compute_updates_root(updates: Sequence[UpdateRecord]) -> str:
    """Return the hexadecimal Merkle root of `updates`."""
    return merkle.compute_root([record.leaf for record in updates]).hex()
