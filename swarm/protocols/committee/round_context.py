"""The state that the components of a node share during one round."""

from collections.abc import Collection
from dataclasses import dataclass

from swarm.attacks.byzantine import Conduct
from swarm.ledger.signing import Signer
from swarm.ledger.state import ChainState
from swarm.protocols.base import SetTimer
from swarm.protocols.committee.config import ProtocolConfig, RoundPlan
from swarm.protocols.committee.events import TimerKind
from swarm.protocols.outbox import Outbox
from swarm.protocols.payload_store import PayloadStore
from swarm.protocols.payloads import Checkpoint


@dataclass(frozen=True, slots=True)
class RoundContext:
    node_id: int
    round: int
    config: ProtocolConfig
    plan: RoundPlan
    chain_state: ChainState
    parent_digest: str
    signer: Signer
    conduct: Conduct
    colluders: Collection[int]
    store: PayloadStore
    outbox: Outbox

    @property
    def parent_checkpoint(self) -> Checkpoint | None:
        """The model from which this round starts, or None until it has arrived."""
        payload = self.store.payloads.get(self.parent_digest)
        return payload if isinstance(payload, Checkpoint) else None

    def set_timer(self, delay_us: int, kind: TimerKind, key: object) -> None:
        self.outbox.add_action(SetTimer(delay_us, kind, self.round, key))

    def emit_refusal(self, record_kind: str, sender: int, reason: str) -> None:
        self.outbox.emit_refusal(self.round, record_kind, sender, reason)

    def fetch_payload(self, digest: str, *preferred_sources: int) -> None:
        """Fetch `digest` from `preferred_sources`, and then from the committee (rule 9)."""
        sources, timeouts = (*preferred_sources, *self.plan.committee), self.plan.timeouts
        self.store.fetch_payload(digest, self.round, sources, 2 * timeouts.message_us, timeouts.fetch_us)
