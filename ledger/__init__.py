"""The ledger: keys, signed records, blocks, certificates, Merkle proofs and chain validation."""

from swarm.ledger.io import Ledger, LedgerError, read_ledger
from swarm.ledger.merkle import InclusionProof
from swarm.ledger.records import Block, Genesis, LedgerEntry

__all__ = ["Block", "Genesis", "InclusionProof", "Ledger", "LedgerEntry", "LedgerError", "read_ledger"]
