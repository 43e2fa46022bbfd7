"""The trainer role in one round: train once, sign the update, and send it until it arrives (rule 2)."""

from swarm.protocols.backoff import Backoff
from swarm.protocols.base import TrainRequest
from swarm.protocols.committee.events import TimerKind
from swarm.protocols.committee.messages import UpdateSubmission
from swarm.protocols.committee.round_context import RoundContext
from swarm.protocols.payloads import Update


class Trainer:
    def __init__(self, context: RoundContext) -> None:
        self._context = context
        self._has_started = False
        self._submission: UpdateSubmission | None = None
        self._backoff_by_recipient: dict[int, Backoff] = {}
        if context.config.recomputes:
            for validator_id in context.plan.committee:
                self.submit_update(validator_id)

    def start_training_if_ready(self) -> None:
        context = self._context
        if not self._has_started and (parent := context.parent_checkpoint):
            self._has_started = True
            context.outbox.add_action(TrainRequest(context.round, parent))

    def submit_update(self, recipient: int) -> None:
        """Transfer the update to `recipient` as soon as training has finished."""
        if recipient not in self._backoff_by_recipient:
            self._backoff_by_recipient[recipient] = Backoff(4 * self._context.plan.timeouts.message_us)
        if self._submission:
            self._context.outbox.start_transfer(recipient, self._submission)

    def handle_training_result(self, update: Update) -> None:
        context = self._context
        record = context.signer.sign_update(
            context.round, context.chain_state.head_hash, update.digest, update.samples, update.score
        )
        self._submission = UpdateSubmission(context.round, record, update)
        for recipient in self._backoff_by_recipient:
            self.submit_update(recipient)

    def handle_transfer_failure(self, recipient: int) -> None:
        delay_us = self._backoff_by_recipient[recipient].draw_delay_us()
        self._context.set_timer(delay_us, TimerKind.RESUBMIT, recipient)
