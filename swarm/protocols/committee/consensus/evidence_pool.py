"""Evidence of equivocation, which is sent to each round's aggregator until a block includes it (rule 10)."""

from swarm.ledger.records import Block, Equivocation
from swarm.protocols.committee.config import RoundPlan
from swarm.protocols.committee.events import EquivocationDetected
from swarm.protocols.committee.messages import EvidenceMessage
from swarm.protocols.outbox import Outbox


class EvidencePool:
    """The ledger records one item of evidence per offender."""

    __slots__ = ("_committed_offenders", "_outbox", "pending")

    def __init__(self, outbox: Outbox) -> None:
        self.pending: dict[int, Equivocation] = {}
        """By offender."""
        self._committed_offenders: tuple[int, ...] = ()
        self._outbox = outbox

    def add_evidence(self, evidence: Equivocation) -> None:
        vote, node_id = evidence.first, self._outbox.node_id
        if vote.node not in (node_id, *self._committed_offenders, *self.pending):
            self.pending[vote.node] = evidence
            self._outbox.emit_trace(
                EquivocationDetected(vote.round, node_id, vote.node, vote.kind, vote.attempt)
            )

    def mark_committed(self, block: Block) -> None:
        for evidence in block.evidence:
            self._committed_offenders += (evidence.first.node,)
            self.pending.pop(evidence.first.node, None)

    def send_pending_evidence(self, plan: RoundPlan) -> None:
        for evidence in self.pending.values():
            self._outbox.send_message([plan.get_aggregator(0)], EvidenceMessage(plan.round, evidence))
