"""The state machine of one member. This module dispatches each event to the component that handles it.

A node always has a `LedgerReplica` and a `PayloadStore`. In each round it may also have a `Trainer`, a
`Validator`, or both.
"""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import NamedTuple

from swarm.attacks.byzantine import Conduct
from swarm.ledger.keys import SigningKey
from swarm.ledger.records import LedgerEntry, Vote
from swarm.ledger.signing import Signer
from swarm.protocols.base import (
    Action,
    AggregateRequest,
    AggregationFinished,
    CancelTraining,
    CancelTransfers,
    Event,
    MessageReceived,
    PublishModel,
    Restart,
    SetTimer,
    Start,
    TimerExpired,
    TrainingFinished,
    TransferFailed,
)
from swarm.protocols.committee.block_sync import LedgerReplica
from swarm.protocols.committee.config import ProtocolConfig
from swarm.protocols.committee.consensus.evidence_pool import EvidencePool
from swarm.protocols.committee.consensus.validator import Validator
from swarm.protocols.committee.consensus.vote_set import RoundVotes
from swarm.protocols.committee.events import TimerKind
from swarm.protocols.committee.messages import (
    CommittedBlocks,
    EvidenceMessage,
    ForwardedRecords,
    Message,
    Proposal,
    SyncRequest,
    UpdateRequest,
    UpdateSubmission,
    VoteRelay,
)
from swarm.protocols.committee.round_context import RoundContext
from swarm.protocols.committee.trainer import Trainer
from swarm.protocols.outbox import Outbox
from swarm.protocols.payload_store import FetchAck, FetchRequest, FetchResponse, PayloadStore, StoreTimerKind
from swarm.protocols.payloads import AggregateResult, Checkpoint, get_checkpoint_digest

_MAX_FUTURE_MESSAGES = 50_000


class Behavior(NamedTuple):
    """How a node behaves in one round, and the nodes with which it colludes."""

    conduct: Conduct
    colluders: Collection[int]


HONEST_BEHAVIOR = Behavior(Conduct(), ())


class CommitteeNode:
    def __init__(
        self,
        key: SigningKey,
        config: ProtocolConfig,
        initial_checkpoint: Checkpoint,
        get_behavior: Callable[[int], Behavior] = lambda round_number: HONEST_BEHAVIOR,
    ) -> None:
        self.node_id = key.node_id
        self._key, self._config, self._get_behavior = key, config, get_behavior
        self._outbox = Outbox(key.node_id)
        self.replica = LedgerReplica(config, self._outbox)
        self.store = PayloadStore(self._outbox)
        self.store.add_payload(initial_checkpoint)  # every node can derive it from the seed
        self.validator: Validator | None = None
        self._trainer: Trainer | None = None
        self._evidence_pool = EvidencePool(self._outbox)
        self._previous_round_votes: RoundVotes | None = None
        self._future_messages: list[tuple[int, Message]] = []

    def handle_event(self, event: Event) -> list[Action]:
        """Update the node's state for `event`, and return the actions to execute, in order."""
        if type(event) is MessageReceived:  # most events, so it bypasses the match statement
            if self._dispatch_message(event.sender, event.message):
                self._run_until_idle()
            return self._outbox.pop_actions()
        match event:
            case TimerExpired():
                if not self._dispatch_timer(event.timer):
                    return []
            case AggregationFinished():
                self._handle_aggregation_result(event.request, event.result)
            case TrainingFinished():
                if event.request.round == self.replica.round and self._trainer:
                    self._trainer.handle_training_result(event.update)
            case TransferFailed():
                self._handle_transfer_failure(event)
                return self._outbox.pop_actions()
            case Start():
                self.replica.schedule_heartbeat()
                self._enter_round()
            case Restart():  # votes, locks and all other state are persistent
                self.replica.poll_for_blocks()
        self._run_until_idle()
        return self._outbox.pop_actions()

    def _run_until_idle(self) -> None:
        """Apply the components' rules and deliver loopback messages, until neither has any effect."""
        while True:
            if self._trainer:
                self._trainer.start_training_if_ready()
            if validator := self.validator:
                validator.apply_consensus_rules()
                if entry := validator.decision:
                    if not self._handle_blocks(self.node_id, CommittedBlocks(entry.block.round, (entry,))):
                        raise AssertionError(
                            f"node {self.node_id} decided on an invalid block in round {entry.block.round}"
                        )
                    continue
            if not self._outbox.loopback:
                return
            self._dispatch_message(self.node_id, self._outbox.loopback.popleft())

    def _dispatch_timer(self, timer: SetTimer) -> bool:
        """Pass `timer` to its component. Return False if it belongs to a role in an earlier round."""
        if timer.kind is TimerKind.HEARTBEAT:
            self.replica.handle_heartbeat(timer)
        elif timer.kind is StoreTimerKind.FETCH:
            self.store.handle_timer(timer)
        elif timer.round != self.replica.round:
            return False
        elif timer.kind is TimerKind.RESUBMIT and self._trainer:
            self._trainer.submit_update(timer.key)
        elif self.validator:
            self.validator.handle_timer(timer)
        return True

    def _handle_aggregation_result(self, request: AggregateRequest, result: AggregateResult) -> None:
        if request.round == self.replica.round and self.validator:
            self.validator.executor.handle_aggregation_result(request, result)
        elif self.store.is_fetching(result.checkpoint.digest):
            self.store.add_payload(result.checkpoint)

    def _handle_transfer_failure(self, event: TransferFailed) -> None:
        message = event.message
        if event.target == self.node_id:
            self.store.handle_transfer_failure(event.source, message.payload.digest)
        elif isinstance(message, UpdateSubmission) and message.round == self.replica.round and self._trainer:
            self._trainer.handle_transfer_failure(event.target)

    def _dispatch_message(self, sender: int, message: Message) -> bool:
        """Pass `message` to its component. Return whether that may have enabled a rule."""
        current_round = self.replica.round
        if type(message) is Vote and message.round == current_round and self.validator:  # most messages
            return self.validator.handle_vote(sender, message) or bool(self._outbox.loopback)
        if isinstance(message, FetchRequest) and message.digest in self.store.payloads:
            if self._relays_messages:
                self.store.handle_request(sender, message)
        elif isinstance(message, FetchAck):
            self.store.handle_ack(sender, message)
        elif isinstance(message, FetchResponse):
            self._handle_fetch_response(message)
        elif message.round > current_round:
            self.replica.request_blocks(sender)
            if len(self._future_messages) < _MAX_FUTURE_MESSAGES and not isinstance(message, SyncRequest):
                self._future_messages.append((sender, message))
        elif isinstance(message, CommittedBlocks):
            return self._handle_blocks(sender, message)
        elif isinstance(message, EvidenceMessage):
            self._handle_evidence(sender, message)
        elif message.round < current_round:
            self._handle_past_round_message(sender, message)
            return False
        elif not self.replica.is_finished:
            self._handle_current_round_message(sender, message)
        return True

    def _handle_current_round_message(self, sender: int, message: Message) -> None:
        plan, validator = self._config.get_plan(self.replica.round), self.validator
        match message:
            case UpdateRequest() if sender == plan.get_aggregator(message.attempt):
                if self.node_id in message.trainers:
                    self._start_trainer(sender)
                if validator:
                    validator.handle_update_request(message)
            case FetchRequest() if plan.sources.get(sender) == self.node_id:
                if self.store.is_fetching(message.digest) and self._relays_messages:
                    self.store.handle_request(sender, message)
            case UpdateSubmission() if validator:
                validator.update_pool.handle_submission(sender, message)
            case ForwardedRecords() if validator:
                validator.update_pool.handle_forwarded_records(sender, message)
            case Proposal() if validator:
                validator.handle_proposal(sender, message)
            case VoteRelay() if validator:
                validator.handle_relay(sender, message)

    def _handle_past_round_message(self, sender: int, message: Message) -> None:
        match message:
            case Vote():
                self._check_late_vote(message)
            case Proposal():
                self._check_late_vote(message.vote)
            case UpdateSubmission(record=record):
                reason = f"replayed or late: round {record.round} is closed"
                self._outbox.emit_refusal(self.replica.round, "update", sender, reason)
            case SyncRequest() | VoteRelay() | FetchRequest() | UpdateRequest() if self._relays_messages:
                self.replica.send_blocks(sender, message.round)  # the sender is blocked in that round

    def _handle_fetch_response(self, response: FetchResponse) -> None:
        if self.store.is_fetching(response.payload.digest):
            self.store.add_payload(response.payload)
            if self.validator:
                self.validator.update_pool.add_fetched_updates()

    def _handle_evidence(self, sender: int, message: EvidenceMessage) -> None:
        if error := self._config.chain_validator.validate_evidence(message.evidence):
            self._outbox.emit_refusal(self.replica.round, "evidence", sender, error)
        else:
            self._evidence_pool.add_evidence(message.evidence)

    def _handle_blocks(self, sender: int, message: CommittedBlocks) -> bool:
        """Append the entries that extend the ledger, and return whether there were any."""
        replica, initial_round = self.replica, self.replica.round
        for entry in message.entries:
            if entry.block.round == replica.round and not replica.is_finished:
                if not replica.try_append_entry(sender, entry):
                    break
                self._leave_round(entry)
            # A certificate may contain a precommit that this node never received.
            if self._previous_round_votes and sender != self.node_id:
                precommitters = self._previous_round_votes.get_precommitters(entry)
                for vote in [vote for vote in entry.precommits if vote.node not in precommitters]:
                    self._check_late_vote(vote)
        if replica.round == initial_round:
            return False
        if self._relays_messages:
            replica.broadcast_head(excluded_node=sender)
        self._enter_round()
        buffered_messages, self._future_messages = self._future_messages, []
        for buffered_sender, buffered_message in buffered_messages:
            self._dispatch_message(buffered_sender, buffered_message)
        return True

    def _check_late_vote(self, vote: Vote) -> None:
        """Check a vote of the previous round for equivocation, against the votes received in that round."""
        if (
            self._previous_round_votes
            and vote.round == self.replica.round - 1
            and not self._config.chain_validator.validate_vote(vote)
            and (evidence := self._previous_round_votes.add_vote(vote))
        ):
            self._evidence_pool.add_evidence(evidence)

    def _leave_round(self, entry: LedgerEntry) -> None:
        """Publish the model of the appended `entry`, and end the node's roles in its round."""
        if self._trainer:
            self._outbox.add_action(CancelTraining())
        self._outbox.add_action(PublishModel(entry.block.round, entry))
        self._evidence_pool.mark_committed(entry.block)
        self._previous_round_votes = self.validator.votes if self.validator else None
        self.validator = self._trainer = None

    def _enter_round(self) -> None:
        vars(self).pop("_context", None)
        round_number, parent_digest = self.replica.round, get_checkpoint_digest(self.replica.head)
        plan = None if self.replica.is_finished else self._config.get_plan(round_number)
        is_trainer = plan is not None and self.node_id in plan.trainers
        is_validator = plan is not None and self.node_id in plan.committee
        needs_model = is_trainer or is_validator
        self.store.retain_only(parent_digest, keep_fetching=needs_model)
        self._outbox.add_action(
            CancelTransfers(round_number - 1, parent_digest, parent_digest if needs_model else None)
        )
        if plan is None:
            return
        self._evidence_pool.send_pending_evidence(plan)
        if is_validator:
            self._fetch_parent_checkpoint()
            self.validator = Validator(self._context, self._evidence_pool)
        if is_trainer:
            self._start_trainer(plan.get_aggregator(0))

    def _start_trainer(self, aggregator: int) -> None:
        """Take the trainer role, unless the node has it, and add `aggregator` to the update's recipients."""
        self._fetch_parent_checkpoint()
        self._trainer = self._trainer or Trainer(self._context)
        self._trainer.submit_update(aggregator)

    def _fetch_parent_checkpoint(self) -> None:
        """Fetch the model from the planned source, and then from its certificate's signers, which had it."""
        context = self._context
        if context.parent_checkpoint is None:
            signers = [signer for signer, _ in self.replica.entries[-1].certificate.signatures]
            offset = self.node_id % len(signers)
            context.fetch_payload(
                context.parent_digest,
                context.plan.sources.get(self.node_id, signers[offset]),
                *signers[offset:],
                *signers[:offset],
                *self._config.chain_validator.election.get_committee(context.round - 1),
                *context.plan.trainers,
            )

    @property
    def _relays_messages(self) -> bool:
        return self._get_behavior(
            min(self.replica.round, self._config.genesis.rounds)
        ).conduct.relays_messages

    @cached_property
    def _context(self) -> RoundContext:
        """Created on demand, because most nodes have no role in most rounds."""
        replica = self.replica
        behavior = self._get_behavior(replica.round)
        return RoundContext(
            node_id=self.node_id,
            round=replica.round,
            config=self._config,
            plan=self._config.get_plan(replica.round),
            chain_state=replica.chain_state,
            parent_digest=get_checkpoint_digest(replica.head),
            signer=Signer(self._key, self._config.genesis),
            conduct=behavior.conduct,
            colluders=behavior.colluders,
            store=self.store,
            outbox=self._outbox,
        )
