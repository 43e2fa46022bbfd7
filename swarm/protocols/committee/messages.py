"""The committee protocol's wire messages and their sizes. Each message belongs to a round."""

from dataclasses import dataclass

from swarm.ledger.records import Block, Equivocation, LedgerEntry, UpdateRecord, Vote
from swarm.protocols.payload_store import FetchAck, FetchRequest, FetchResponse
from swarm.protocols.payloads import Update

# Sizes on the wire, which approximate those of the canonical encoding.
MIN_MESSAGE_BYTES = 100
VOTE_BYTES = 280
RECORD_BYTES = 370
SIGNATURE_BYTES = 140


@dataclass(frozen=True, slots=True)
class UpdateSubmission:
    """A trainer's update, with its signed record."""

    round: int
    record: UpdateRecord
    payload: Update

    @property
    def author_id(self) -> int:
        return self.record.node


@dataclass(frozen=True, slots=True)
class UpdateRequest:
    """The aggregator requests the updates of `trainers`. Validators get a copy if those are reserves."""

    round: int
    attempt: int
    trainers: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class ForwardedRecords:
    """A validator tells the aggregator which updates it has, and therefore expects in the block."""

    round: int
    records: tuple[UpdateRecord, ...]


@dataclass(frozen=True, slots=True)
class Proposal:
    """A block for `vote.attempt`. A block from an earlier attempt comes with its quorum of `prevotes`."""

    round: int
    block: Block
    vote: Vote
    prevotes: tuple[Vote, ...] = ()


@dataclass(frozen=True, slots=True)
class VoteRelay:
    """A validator that makes no progress retransmits the votes and the proposal that it has received."""

    round: int
    votes: tuple[Vote, ...]
    proposal: Proposal | None


@dataclass(frozen=True, slots=True)
class EvidenceMessage:
    round: int
    evidence: Equivocation


@dataclass(frozen=True, slots=True)
class SyncRequest:
    """Requests the committed blocks from `round`, the sender's current round, onward."""

    round: int


@dataclass(frozen=True, slots=True)
class CommittedBlocks:
    """Consecutive committed blocks, starting at `round`."""

    round: int
    entries: tuple[LedgerEntry, ...]


type ControlMessage = (
    Vote
    | UpdateRequest
    | ForwardedRecords
    | Proposal
    | VoteRelay
    | EvidenceMessage
    | FetchRequest
    | FetchAck
    | SyncRequest
    | CommittedBlocks
)
type Message = ControlMessage | UpdateSubmission | FetchResponse


def get_message_size(message: ControlMessage) -> int:
    """Return the size of `message` on the wire, in bytes."""
    match message:
        case Vote():
            return VOTE_BYTES
        case CommittedBlocks(entries=entries):
            return sum(
                entry.block.size_bytes + SIGNATURE_BYTES * len(entry.certificate.signatures)
                for entry in entries
            )
        case Proposal(block=block, prevotes=prevotes):
            return block.size_bytes + VOTE_BYTES * (1 + len(prevotes))
        case VoteRelay(votes=votes, proposal=proposal):
            return VOTE_BYTES * len(votes) + (get_message_size(proposal) if proposal else 0)
        case ForwardedRecords(records=records):
            return RECORD_BYTES * len(records)
        case EvidenceMessage():
            return 2 * VOTE_BYTES
    return MIN_MESSAGE_BYTES
