"""The committee protocol's implementation of `ProtocolMonitor`.

The run's ledger consists of each round's first commit, by any node.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from swarm.ledger.records import LedgerEntry, Vote, compute_updates_root
from swarm.ledger.validation import ChainValidator
from swarm.protocols.base import AggregateRequest, BulkMessage, PublishModel, TrainRequest
from swarm.protocols.committee.events import (
    AttemptStarted,
    BlockProposed,
    EquivocationDetected,
    ForkDetected,
    ProposalTimedOut,
    ReservesCalled,
)
from swarm.protocols.committee.messages import UpdateSubmission
from swarm.protocols.committee.monitoring.diagnostics import StallDiagnosis
from swarm.protocols.committee.monitoring.invariants import SafetyChecker
from swarm.protocols.committee.monitoring.reports import CommitReport
from swarm.protocols.committee.monitoring.round_trace import RoundTrace
from swarm.protocols.committee.node import CommitteeNode
from swarm.protocols.payloads import AggregateResult, AggregationOutcome, Checkpoint, Update
from swarm.protocols.plugin import MonitorContext, ProtocolEnvironment, ProtocolTotals, RoundDecision
from swarm.protocols.reports import RoundReport
from swarm.protocols.trace import TraceEvent, UpdateReceived


@dataclass
class _PredictedAggregation:
    """The inputs so far of a round that is expected to aggregate the update of every scheduled trainer."""

    parent: Checkpoint
    submissions: dict[int, UpdateSubmission] = field(default_factory=dict)


class CommitteeMonitor:
    def __init__(
        self,
        environment: ProtocolEnvironment,
        chain_validator: ChainValidator,
        nodes: Mapping[int, CommitteeNode],
        context: MonitorContext,
    ) -> None:
        self._environment, self._chain_validator = environment, chain_validator
        self._nodes, self._context = nodes, context
        self._safety_checker = SafetyChecker(chain_validator.quorum, environment.scenario.byzantine_nodes)
        self._trace = RoundTrace(round=1)  # of the first round that no node has committed
        self._head_hash = chain_validator.genesis.hash
        self._head_entry: LedgerEntry | None = None
        self._prediction: _PredictedAggregation | None = None

    def on_send(self, message: object) -> None:
        if type(message) is Vote:
            self._safety_checker.record_vote(message)

    def on_upload(self, source: int, target: int, message: BulkMessage) -> None:
        if message.round == self._trace.round:
            self._trace.sent_us.setdefault((source, target), self._context.get_time_us())

    def on_training_start(self, node_id: int, request: TrainRequest) -> None:
        if request.round == self._trace.round:
            self._trace.started_us.setdefault(node_id, self._context.get_time_us())

    def on_training_end(self, node_id: int, request: TrainRequest, update: Update) -> None:
        if request.round == self._trace.round:
            self._trace.trained_us[node_id] = self._context.get_time_us()
            self._trace.scores_and_losses[node_id] = (update.score, update.loss)

    def on_trace(self, node_id: int, event: TraceEvent) -> None:
        """Timestamp `event`. Of the attempts and timeouts that all validators emit, log only the first."""
        trace, context = self._trace, self._context
        is_current = event.round == trace.round
        match event:
            case UpdateReceived() if is_current:
                trace.received_us[node_id][event.author] = context.get_time_us()
            case AttemptStarted() if is_current and event.attempt > trace.attempt:
                trace.attempt = event.attempt
                context.log_event(event)
            case BlockProposed() if is_current:
                self._record_proposal(event)
                context.log_event(event)
            case ProposalTimedOut() if is_current and event.attempt not in trace.timed_out_attempts:
                trace.timed_out_attempts.add(event.attempt)
                context.log_event(event)
            case ReservesCalled():
                if is_current:
                    trace.called_us = dict.fromkeys(event.reserves, context.get_time_us()) | trace.called_us
                context.log_event(event)
            case EquivocationDetected():
                context.log_event(event)

    def on_publish(self, node_id: int, action: PublishModel) -> RoundDecision | None:
        entry: LedgerEntry = action.record
        block = entry.block
        if self._safety_checker.record_commit(node_id, block):
            self._context.log_event(ForkDetected(block.round, node_id, block.hash))
        if action.version != self._trace.round or block.parent != self._head_hash:
            return None
        self._head_entry, self._head_hash = entry, block.hash
        participant_ids = tuple(record.node for record in block.updates)
        return RoundDecision(block.updates_root, AggregationOutcome.from_block(block), participant_ids)

    def close_round(self, report: RoundReport, result: AggregateResult, is_tampered: bool) -> CommitReport:
        if (entry := self._head_entry) is None:
            raise AssertionError("close_round was called before on_publish returned a decision")
        block, trace, environment = entry.block, self._trace, self._environment
        committee = self._chain_validator.election.get_committee(block.round)
        is_predictable = not is_tampered and {record.node for record in block.updates} == set(block.trainers)
        self._prediction = _PredictedAggregation(result.checkpoint) if is_predictable else None
        self._trace = RoundTrace(block.round + 1)
        return CommitReport(
            **vars(report),
            entry=entry,
            committee=committee,
            phases_us=trace.compute_phases_us(block, report.started_us, report.committed_us),
            waited_for=trace.find_bottleneck_node(entry, committee),
            updates=trace.build_update_reports(block, environment.scenario, environment.sample_counts),
            defenses=result.reports,
            defense_seconds=result.defense_seconds,
            tampered=is_tampered,
        )

    def predict_aggregation(self, source: int, message: BulkMessage) -> AggregateRequest | None:
        """Return a request once every trainer has uploaded, if the previous block omitted no trainer."""
        prediction, round_number = self._prediction, self._trace.round
        if (
            not prediction
            or source in prediction.submissions
            or not isinstance(message, UpdateSubmission)
            or message.record.parent != self._head_hash
        ):
            return None
        submissions, trainers = prediction.submissions, self._environment.sampler.get_trainers(round_number)
        submissions[source] = message
        if len(submissions) != len(trainers) or submissions.keys() != set(trainers):
            return None
        updates = {trainer: submissions[trainer].payload for trainer in trainers}
        updates_root = compute_updates_root(tuple(submissions[trainer].record for trainer in trainers))
        return AggregateRequest(round_number, prediction.parent, updates, updates_root, is_forged=False)

    def count_progress_events(self) -> int:
        return self._trace.count_progress_events()

    def find_stall_cause(self) -> str | None:
        if self._trace.round > self._environment.scenario.rounds:
            return None
        return self._create_diagnosis().find_stall_cause()

    def diagnose_stall(self) -> str:
        return self._create_diagnosis().describe_stall()

    def is_in_sync(self, node_id: int) -> bool:
        return self._nodes[node_id].replica.head.hash == self._head_hash

    def get_totals(self) -> ProtocolTotals:
        checker = self._safety_checker
        return ProtocolTotals(self._trace.attempt, len(checker.forked_rounds), len(checker.contested_rounds))

    def _record_proposal(self, event: BlockProposed) -> None:
        trace, network = self._trace, self._context.network
        if event.block not in trace.proposed_us:
            trace.proposed_us[event.block] = self._context.get_time_us()
            trace.unreachable_trainers[event.block] = {
                trainer
                for trainer in self._environment.sampler.get_trainers(event.round)
                if not network.is_reachable(trainer, event.node)
            }

    def _create_diagnosis(self) -> StallDiagnosis:
        return StallDiagnosis(
            self._environment, self._chain_validator, self._nodes, self._context, self._trace
        )
