"""Committee election. It depends on genesis alone, so no node can bias it and any node can verify it."""

import bisect
import hashlib
from functools import lru_cache
from itertools import accumulate

from swarm.ledger.records import Genesis


def compute_quorum(validator_count: int) -> int:
    """Return the smallest number of votes that exceeds two thirds of `validator_count`."""
    return 2 * validator_count // 3 + 1


class Election:
    def __init__(self, genesis: Genesis) -> None:
        self._genesis = genesis
        self._cumulative_weights = [0, *accumulate(member.weight for member in genesis.members)]
        self.get_committee = lru_cache(maxsize=64)(self._elect_committee)

    def get_aggregator(self, round_number: int, attempt: int) -> int:
        return self.get_committee(round_number)[attempt % self._genesis.validators]

    def _elect_committee(self, round_number: int) -> tuple[int, ...]:
        """Return the node IDs of the round's validators, in the order in which they act as aggregator."""
        members, positions = self._genesis.members, range(self._genesis.validators)
        if self._genesis.election == "round_robin":
            return tuple(members[(round_number - 1 + position) % len(members)].node for position in positions)
        # Weighted sampling without replacement, in integer arithmetic so that every platform agrees.
        committee: list[int] = []
        elected_indices: list[int] = []
        remaining_weight = self._cumulative_weights[-1]
        for position in positions:
            preimage = f"swarmscope/election/{self._genesis.seed}/{round_number}/{position}"
            offset = int.from_bytes(hashlib.sha256(preimage.encode()).digest()) % remaining_weight
            for index in elected_indices:  # skip the weight intervals of the members already elected
                if self._cumulative_weights[index] > offset:
                    break
                offset += members[index].weight
            member_index = bisect.bisect_right(self._cumulative_weights, offset) - 1
            bisect.insort(elected_indices, member_index)
            remaining_weight -= members[member_index].weight
            committee.append(members[member_index].node)
        return tuple(committee)
