"""The votes that a validator has received in one round, and the detection of conflicting votes."""

from collections import defaultdict
from collections.abc import Collection

from swarm.ledger.records import Equivocation, LedgerEntry, Vote, VoteKind


class VoteSet:
    """The votes of one kind in one attempt. An equivocating voter counts once for each block hash."""

    __slots__ = ("by_block", "by_voter")

    def __init__(self) -> None:
        self.by_voter: dict[int, Vote] = {}
        """Each voter's first vote."""
        self.by_block: defaultdict[str | None, dict[int, Vote]] = defaultdict(dict)
        """By block hash (None for nil), and then by voter."""

    @property
    def votes(self) -> list[Vote]:
        return [vote for votes in self.by_block.values() for vote in votes.values()]

    def is_quorum_unreachable(self, quorum: int, validator_count: int) -> bool:
        """Return whether no block can reach `quorum`, even with all outstanding votes."""
        max_votes = max((len(votes) for block_hash, votes in self.by_block.items() if block_hash), default=0)
        return max_votes + validator_count - len(self.by_voter) < quorum


class RoundVotes:
    def __init__(self) -> None:
        self.vote_sets: defaultdict[tuple[VoteKind, int], VoteSet] = defaultdict(VoteSet)
        """By kind and attempt."""

    def add_vote(self, vote: Vote) -> Equivocation | None:
        """Count the validated `vote`. Return evidence if it conflicts with its voter's first vote."""
        vote_set = self.vote_sets[vote.kind, vote.attempt]
        vote_set.by_block[vote.block][vote.node] = vote
        first_vote = vote_set.by_voter.setdefault(vote.node, vote)
        return None if first_vote.block == vote.block else Equivocation(first_vote, vote)

    def get_precommitters(self, entry: LedgerEntry) -> Collection[int]:
        """Return the nodes whose precommit for `entry.block`, in its certificate's attempt, is counted."""
        vote_set = self.vote_sets.get(("precommit", entry.certificate.attempt))
        return vote_set.by_block.get(entry.block.hash, ()) if vote_set else ()

    def get_voters(self, attempt: int) -> set[int]:
        return {*self.vote_sets["prevote", attempt].by_voter, *self.vote_sets["precommit", attempt].by_voter}
