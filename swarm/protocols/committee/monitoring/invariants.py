"""Checks the protocol's safety property, one block per round, at every vote and commit."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from swarm.ledger.records import Block, Vote, VoteKind

_RETAINED_ROUND_COUNT = 16


@dataclass
class _VoteHistory:
    signers: dict[tuple[VoteKind, int, str], set[int]] = field(default_factory=dict)
    """By kind, attempt and block hash."""
    prevote_quorum_attempts: dict[str, int] = field(default_factory=dict)
    """For each block hash, the latest attempt in which a quorum prevoted it."""
    locks: dict[int, Vote] = field(default_factory=dict)
    """Each validator's latest non-nil precommit."""
    certified_hash: str | None = None
    """The first block to get a quorum of precommits."""


class SafetyChecker:
    def __init__(self, quorum: int, byzantine_nodes: Collection[int]) -> None:
        self.forked_rounds: set[int] = set()
        """The rounds in which honest nodes committed different blocks."""
        self.contested_rounds: set[int] = set()
        """The rounds in which quorums precommitted different blocks. Timing alone decides if they fork."""
        self._quorum, self._byzantine_nodes = quorum, byzantine_nodes
        self._committed_hashes: dict[int, str] = {}
        self._histories: defaultdict[int, _VoteHistory] = defaultdict(_VoteHistory)
        self._last_pruned_round = 0

    def record_vote(self, vote: Vote) -> None:
        """Record a prevote or a precommit. Raise AssertionError if an honest node violates its lock."""
        if not vote.block or vote.round <= self._last_pruned_round:
            return
        history = self._histories[vote.round]
        signers = history.signers.setdefault((vote.kind, vote.attempt, vote.block), set())
        signers.add(vote.node)
        if vote.kind == "prevote":
            quorum_attempts = history.prevote_quorum_attempts
            if len(signers) >= self._quorum:
                quorum_attempts[vote.block] = max(vote.attempt, quorum_attempts.get(vote.block, 0))
            self._check_lock(vote, history.locks.get(vote.node), quorum_attempts.get(vote.block, -1))
            return
        history.locks[vote.node] = vote
        if len(signers) >= self._quorum:
            history.certified_hash = history.certified_hash or vote.block
            if history.certified_hash != vote.block:
                self.contested_rounds.add(vote.round)

    def record_commit(self, node_id: int, block: Block) -> bool:
        """Return whether the node is honest, and `block` differs from the round's first honest commit."""
        self._last_pruned_round = max(self._last_pruned_round, block.round - _RETAINED_ROUND_COUNT)
        self._histories.pop(self._last_pruned_round, None)
        is_fork = (
            node_id not in self._byzantine_nodes
            and self._committed_hashes.setdefault(block.round, block.hash) != block.hash
        )
        if is_fork:
            self.forked_rounds.add(block.round)
        return is_fork

    def _check_lock(self, prevote: Vote, lock: Vote | None, quorum_attempt: int) -> None:
        """Check rule 6 directly, because a violated lock causes a fork only under rare timing."""
        is_honest = prevote.node not in self._byzantine_nodes
        if is_honest and lock and lock.block != prevote.block and quorum_attempt < lock.attempt:
            raise AssertionError(
                f"node {prevote.node} violated its lock in attempt {prevote.attempt} of round {prevote.round}"
            )
