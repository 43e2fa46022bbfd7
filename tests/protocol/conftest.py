"""A harness around one real node. The test supplies the other members' messages and fires the timers."""

from dataclasses import replace

import pytest

from swarm.ledger.records import Block, Certificate, LedgerEntry, Vote, compute_updates_root
from swarm.ledger.signing import Signer
from swarm.protocols.base import (
    AggregateRequest,
    AggregationFinished,
    EmitTrace,
    MessageReceived,
    SendMessage,
    SetTimer,
    Start,
    StartTransfer,
    TimerExpired,
)
from swarm.protocols.committee.events import AttemptStarted
from swarm.protocols.committee.messages import Proposal, UpdateSubmission
from swarm.protocols.trace import MessageRefused, UpdateReceived
from swarm.scenario import ScenarioFile
from swarm.simulation import SimulationSetup


class NodeHarness:
    """Five members. In round 1, nodes 0 to 3 validate with a quorum of 3, and node a aggregates attempt a."""

    def __init__(self, node_id=3, trainer_count=5, **protocol_keys):
        raw_config = {
            "rounds": 5,
            "model": {"kind": "none", "size": "1kB"},
            "training": {"trainers_per_round": trainer_count},
            "network": {"nodes": 5},
            "protocol": {"election": "round_robin", "validators": 4} | protocol_keys,
        }
        setup = SimulationSetup(ScenarioFile.from_source(raw_config).resolve_single_scenario())
        self.protocol, self.backend, self.sampler = setup.protocol, setup.backend, setup.sampler
        self.genesis = self.protocol.genesis
        self.signers = [Signer(key, self.genesis) for key in self.protocol.keys.values()]
        self.node, self.actions = self.protocol.create_node(node_id), []
        self.dispatch_event(Start())

    # Inputs

    def dispatch_event(self, event):
        """Pass `event` to the node, record its actions, and answer its aggregation requests."""
        actions = self.node.handle_event(event)
        self.actions += actions
        for action in actions:
            if isinstance(action, AggregateRequest):
                result = self.backend.aggregate_updates(action.round, action.parent, action.updates, None)
                self.dispatch_event(AggregationFinished(action, result))

    def deliver_message(self, sender, message):
        self.dispatch_event(MessageReceived(sender, message))

    def deliver_updates(self, authors=range(5)):
        for author in authors:
            self.deliver_message(author, self.create_submission(author))

    def deliver_votes(self, voters, kind, attempt, block):
        for voter in voters:
            self.deliver_message(voter, self.create_vote(voter, kind, attempt, block))

    def deliver_proposal(self, block, attempt=None, prevotes=()):
        attempt = block.attempt if attempt is None else attempt
        aggregator = attempt % 4
        vote = self.create_vote(aggregator, "proposal", attempt, block)
        self.deliver_message(aggregator, Proposal(1, block, vote, tuple(prevotes)))

    def fire_latest_timer(self, kind):
        self.dispatch_event(TimerExpired(self.get_timers(kind)[-1]))

    # Recorded outputs

    def get_actions(self, action_type):
        return [action for action in self.actions if isinstance(action, action_type)]

    def get_timers(self, kind):
        return [timer for timer in self.get_actions(SetTimer) if timer.kind is kind]

    def get_sent_messages(self, message_type):
        """Return pairs of targets and message."""
        sends = self.get_actions(SendMessage)
        return [
            (list(send.targets), send.message) for send in sends if isinstance(send.message, message_type)
        ]

    def get_transfer_targets(self, message_type):
        transfers = self.get_actions(StartTransfer)
        return [transfer.target for transfer in transfers if isinstance(transfer.message, message_type)]

    def get_cast_votes(self, kind):
        """Return pairs of attempt and block hash."""
        return [(vote.attempt, vote.block) for _, vote in self.get_sent_messages(Vote) if vote.kind == kind]

    def get_trace_events(self, event_type):
        return [
            action.event for action in self.get_actions(EmitTrace) if isinstance(action.event, event_type)
        ]

    @property
    def refusals(self):
        events = self.get_trace_events(MessageRefused)
        return [f"{event.what} from {event.sender}: {event.reason}" for event in events]

    @property
    def received_authors(self):
        return [event.author for event in self.get_trace_events(UpdateReceived)]

    @property
    def attempt(self):
        return self.get_trace_events(AttemptStarted)[-1].attempt

    # Test data

    def create_submission(self, author, round_number=1, parent_hash=None, signer=None):
        update = self.backend.submit_training(author, round_number, self.backend.initial_checkpoint)()
        record = (signer or self.signers[author]).sign_update(
            round_number, parent_hash or self.genesis.hash, update.digest, 0, None
        )
        return UpdateSubmission(round_number, record, update)

    def compute_aggregate(self, authors=range(5), round_number=1):
        updates = {author: self.create_submission(author, round_number).payload for author in authors}
        return self.backend.aggregate_updates(round_number, self.backend.initial_checkpoint, updates, None)

    def create_block(self, attempt=0, authors=range(5), round_number=1, parent=None, **overrides):
        """Return a valid block with `overrides` applied to its fields, signed by its aggregator."""
        plan, outcome = (
            self.protocol.get_plan(round_number),
            self.compute_aggregate(authors, round_number).outcome,
        )
        records = tuple(self.create_submission(author, round_number, parent).record for author in authors)
        block = Block(
            round=round_number,
            parent=parent or self.genesis.hash,
            attempt=attempt,
            aggregator=plan.get_aggregator(attempt),
            nonce=0,
            trainers=plan.trainers,
            reserves=(),
            updates=records,
            updates_root=compute_updates_root(records),
            accepted=outcome.accepted,
            rejected=(),
            refused=(),
            skipped=None,
            model=outcome.model,
            state=outcome.state,
            evidence=(),
            signature="",
        )
        block = replace(block, **overrides)
        return self.signers[block.aggregator].sign_block(block)

    def create_vote(self, voter, kind, attempt, block, round_number=1):
        return self.signers[voter].sign_vote(kind, round_number, attempt, block and block.hash)

    def create_prevotes(self, voters, attempt, block):
        return [self.create_vote(voter, "prevote", attempt, block) for voter in voters]

    def create_chain(self, length):
        entries = []
        for round_number in range(1, length + 1):
            parent_hash = entries[-1].block.hash if entries else None
            block = self.create_block(round_number=round_number, parent=parent_hash)
            voters = sorted(self.protocol.get_plan(round_number).committee[:3])
            votes = [self.create_vote(voter, "precommit", 0, block, round_number) for voter in voters]
            entries.append(LedgerEntry(block, Certificate(0, tuple(vote.commit_signature for vote in votes))))
        return tuple(entries)


@pytest.fixture
def create_harness():
    return NodeHarness


@pytest.fixture
def harness():
    return NodeHarness()
