"""A validator's updates in one round, and the conditions that end their collection (rules 3 and 4).

The timers restart with each attempt, so that the same deadlines apply to every aggregator.
"""

from swarm.ledger.records import Block, UpdateRecord
from swarm.protocols.base import SetTimer
from swarm.protocols.committee.events import ReservesCalled, TimerKind
from swarm.protocols.committee.messages import ForwardedRecords, UpdateRequest, UpdateSubmission
from swarm.protocols.committee.round_context import RoundContext
from swarm.protocols.trace import UpdateReceived


class UpdatePool:
    def __init__(self, context: RoundContext) -> None:
        self.records: dict[int, UpdateRecord] = {}
        """The records of the updates whose payload is stored, by author."""
        self.called_reserve_count = 0
        self._context = context
        self._min_updates = context.config.genesis.min_updates
        self._records_being_fetched: dict[int, UpdateRecord] = {}
        self._attempt = 0
        self._is_aggregator = False
        self._has_grace_started = self._has_grace_expired = self._are_forwarded_updates_due = False
        self._forwarded_authors: set[int] = set()

    def start_attempt(self, attempt: int) -> None:
        context, plan = self._context, self._context.plan
        self._attempt, self._is_aggregator = attempt, plan.get_aggregator(attempt) == context.node_id
        self._has_grace_started = self._has_grace_expired = self._are_forwarded_updates_due = False
        self._forwarded_authors = set()
        if self._is_aggregator:
            if attempt > 0:
                missing = tuple(
                    author for author in self._get_requested_trainers() if author not in self.records
                )
                context.outbox.send_message(missing, UpdateRequest(context.round, attempt, missing))
            context.set_timer(plan.timeouts.collection_us, TimerKind.COLLECTION, attempt)
        self._start_grace_if_ready()

    def handle_submission(self, sender: int, submission: UpdateSubmission) -> None:
        record = submission.record
        error = self._validate_record(record)
        if not error and submission.payload.digest != record.update:
            error = f"forged: the update is not the one that node {record.node} signed"
        if not error and record.node in self.records:
            if sender == record.node and record.leaf == self.records[record.node].leaf:
                return  # a retransmission: the author cannot know that an earlier copy arrived
            error = f"replayed: node {record.node}'s update for this round is already here"
        if error:
            self._context.emit_refusal("update", sender, error)
        else:
            self._context.store.add_payload(submission.payload)
            self._add_record(record)

    def handle_forwarded_records(self, sender: int, message: ForwardedRecords) -> None:
        for record in message.records:
            if error := self._validate_record(record):
                self._context.emit_refusal("update", sender, error)
            elif record.node not in self.records:
                self.fetch_update(record, sender)

    def handle_timer(self, timer: SetTimer) -> None:
        if timer.key != self._attempt:
            return
        match timer.kind:
            case TimerKind.GRACE:
                self._has_grace_expired = True
            case TimerKind.FORWARD:
                self._forward_records()
            case TimerKind.FORWARDED_UPDATES_DUE:
                self._are_forwarded_updates_due = True
            case TimerKind.COLLECTION if not self._has_grace_started:
                self._request_reserve_updates()

    def fetch_update(self, record: UpdateRecord, source: int) -> None:
        self._records_being_fetched[record.node] = record
        self._context.fetch_payload(record.update, source, record.node)
        self.add_fetched_updates()

    def add_fetched_updates(self) -> None:
        for record in list(self._records_being_fetched.values()):
            if record.update in self._context.store.payloads:
                del self._records_being_fetched[record.node]
                if record.node not in self.records:
                    self._add_record(record)

    def select_block_records(self) -> tuple[UpdateRecord, ...] | None:
        """Return the records for this node's block, sorted by author, or None while it must wait for more."""
        if not self._has_grace_started:
            return None
        conduct, records = self._context.conduct, self._get_includable_records()
        is_complete = all(
            trainer in records or (conduct.skips_grace_period and not conduct.includes_update(trainer))
            for trainer in self._context.plan.trainers
        )
        if is_complete or self._has_grace_expired:
            return tuple(records[author] for author in sorted(records))
        return None

    def detect_censorship(self, block: Block) -> str | None:
        """Return why an honest aggregator cannot have proposed the new `block` at this time (rule 4)."""
        if self._context.plan.timeouts.forward_us is None:
            return None
        authors = {record.node for record in block.updates}
        if not self._are_forwarded_updates_due:
            if missing := set(block.trainers) - authors:
                return f"censored: it omits nodes {sorted(missing)} before the grace period can have ended"
        elif omitted := self._forwarded_authors - authors:
            return f"censored: it omits the updates of nodes {sorted(omitted)}, which were forwarded in time"
        return None

    def _validate_record(self, record: UpdateRecord) -> str | None:
        context = self._context
        return context.config.chain_validator.validate_update(
            record, context.round, context.chain_state.head_hash
        )

    def _get_requested_trainers(self) -> tuple[int, ...]:
        plan, reserve_count = self._context.plan, self.called_reserve_count
        return (*plan.trainers, *(plan.get_reserves()[:reserve_count] if reserve_count else ()))

    def _add_record(self, record: UpdateRecord) -> None:
        context = self._context
        if record.node not in context.plan.trainers:  # a reserve that some aggregator has called
            reserve_index = context.plan.get_reserves().index(record.node)
            self.called_reserve_count = max(self.called_reserve_count, reserve_index + 1)
        self.records[record.node] = record
        context.outbox.emit_trace(UpdateReceived(context.round, record.node))
        self._start_grace_if_ready()

    def _get_includable_records(self) -> dict[int, UpdateRecord]:
        includes_update = self._context.conduct.includes_update
        return {author: record for author, record in self.records.items() if includes_update(author)}

    def _start_grace_if_ready(self) -> None:
        if self._has_grace_started:
            return
        if len(self._get_includable_records() if self._is_aggregator else self.records) < self._min_updates:
            return
        self._has_grace_started = True
        context, timeouts = self._context, self._context.plan.timeouts
        if self._is_aggregator:
            context.set_timer(timeouts.grace_us, TimerKind.GRACE, self._attempt)
        elif timeouts.forward_us is not None:
            context.set_timer(timeouts.forward_us, TimerKind.FORWARD, self._attempt)

    def _forward_records(self) -> None:
        context, plan = self._context, self._context.plan
        self._forwarded_authors = set(self.records)
        message = ForwardedRecords(context.round, tuple(self.records.values()))
        context.outbox.send_message([plan.get_aggregator(self._attempt)], message)
        context.set_timer(plan.timeouts.due_us, TimerKind.FORWARDED_UPDATES_DUE, self._attempt)

    def _request_reserve_updates(self) -> None:
        context, plan, called_count = self._context, self._context.plan, self.called_reserve_count
        missing_count = self._min_updates - len(self._get_includable_records())
        # Each batch grows by the size of all earlier batches, so few are needed even if most nodes are down.
        batch = tuple(plan.get_reserves()[called_count : 2 * called_count + missing_count])
        if batch:
            self.called_reserve_count += len(batch)
            context.outbox.emit_trace(ReservesCalled(context.round, context.node_id, list(batch)))
            targets = list(dict.fromkeys(batch + plan.committee))
            context.outbox.send_message(targets, UpdateRequest(context.round, self._attempt, batch))
            context.set_timer(plan.timeouts.reserve_us, TimerKind.COLLECTION, self._attempt)
