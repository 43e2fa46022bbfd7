"""Builds this node's block, and verifies the blocks of other nodes (rule 5).

A block counts as valid only once this node stores its model.
"""

from collections.abc import Sequence
from dataclasses import replace

from swarm.ledger.records import Block, Equivocation, UpdateRecord, compute_updates_root
from swarm.ledger.state import validate_block
from swarm.protocols.base import AggregateRequest
from swarm.protocols.committee.consensus.update_pool import UpdatePool
from swarm.protocols.committee.events import TimerKind
from swarm.protocols.committee.round_context import RoundContext
from swarm.protocols.payloads import AggregateResult, AggregationOutcome, Update, get_checkpoint_digest


class BlockExecutor:
    def __init__(self, context: RoundContext, update_pool: UpdatePool) -> None:
        self.blocks: dict[str, Block] = {}
        """The well-formed blocks of this round, by hash."""
        self.blocks_with_fetched_updates: set[str] = set()
        """The hashes of the blocks for which this node had to fetch an update."""
        self._context, self._update_pool = context, update_pool
        self._sender_by_block: dict[str, int] = {}
        self._validity_by_block: dict[str, bool] = {}
        # By updates root and `is_forged`. The value is None while the aggregation is in progress.
        self._outcomes: dict[tuple[str, bool], AggregationOutcome | None] = {}

    def add_block(self, block: Block, sender: int) -> str | None:
        """Store the proposed `block`, or return why it is malformed."""
        context, plan = self._context, self._context.plan
        if error := validate_block(context.chain_state, block):
            return error
        if block.trainers != plan.trainers or (
            block.reserves and block.reserves != tuple(plan.get_reserves()[: len(block.reserves)])
        ):
            return "its trainers or reserves are not the scheduled ones"
        if block.hash not in self.blocks:
            self.blocks[block.hash], self._sender_by_block[block.hash] = block, sender
            if context.config.recomputes and self._find_missing_updates(block.updates):
                # They are probably still in transit, so the fetch is delayed.
                context.set_timer(plan.timeouts.upload_us, TimerKind.MISSING_UPDATES, block.hash)
        return None

    def verify_block(self, block: Block) -> bool | None:
        """Return whether the model of `block` is correct and stored.

        Return None while that is unknown, after starting the fetch or the aggregation that decides it.
        """
        context = self._context
        if block.hash in self._validity_by_block:
            return self._validity_by_block[block.hash]
        if (forced_vote := context.conduct.get_forced_vote(block, context.colluders)) is not None:
            return forced_vote
        if not context.config.recomputes:
            digest = get_checkpoint_digest(block)
            context.fetch_payload(digest, self._sender_by_block[block.hash], block.aggregator)
            return digest in context.store.payloads or None
        if (outcome := self._request_outcome(block.updates, block.updates_root, is_forged=False)) is None:
            return None
        is_valid = self._validity_by_block[block.hash] = outcome == AggregationOutcome.from_block(block)
        if not is_valid:
            reason = "tampered: running the defence on its updates gives another model or verdict"
            context.emit_refusal("proposal", block.aggregator, reason)
        return is_valid

    def build_block(
        self, attempt: int, records: tuple[UpdateRecord, ...], evidence: Sequence[Equivocation]
    ) -> Block | None:
        """Return this node's unsigned block for `records`, or None until their aggregation has finished."""
        context, updates_root = self._context, compute_updates_root(records)
        if (outcome := self._request_outcome(records, updates_root, context.conduct.forges_step)) is None:
            return None
        reserve_count = self._update_pool.called_reserve_count
        return Block(
            round=context.round,
            parent=context.chain_state.head_hash,
            attempt=attempt,
            aggregator=context.node_id,
            nonce=0,
            trainers=context.plan.trainers,
            reserves=tuple(context.plan.get_reserves()[:reserve_count]) if reserve_count else (),
            updates=records,
            updates_root=updates_root,
            accepted=outcome.accepted,
            rejected=outcome.rejected,
            refused=outcome.refusal_records,
            skipped=outcome.skipped,
            model=outcome.model,
            state=outcome.state,
            evidence=tuple(evidence),
            signature="",
        )

    def sign_block(self, block: Block, nonce: int) -> Block:
        signed_block = self._context.signer.sign_block(replace(block, nonce=nonce))
        self._validity_by_block[signed_block.hash] = True
        return signed_block

    def handle_aggregation_result(self, request: AggregateRequest, result: AggregateResult) -> None:
        self._context.store.add_payload(result.checkpoint)
        self._outcomes[request.updates_digest, request.is_forged] = result.outcome

    def fetch_missing_updates(self, block_hash: str) -> None:
        for record in self._find_missing_updates(self.blocks[block_hash].updates):
            self.blocks_with_fetched_updates.add(block_hash)
            self._update_pool.fetch_update(record, self._sender_by_block[block_hash])

    def _find_missing_updates(self, records: Sequence[UpdateRecord]) -> list[UpdateRecord]:
        payloads = self._context.store.payloads
        return [record for record in records if record.update not in payloads]

    def _request_outcome(
        self, records: tuple[UpdateRecord, ...], updates_root: str, is_forged: bool
    ) -> AggregationOutcome | None:
        """Return the outcome of aggregating `records`, if known. Request it once all inputs are stored."""
        context, key = self._context, (updates_root, is_forged)
        if (
            key not in self._outcomes
            and (parent := context.parent_checkpoint)
            and not self._find_missing_updates(records)
        ):
            self._outcomes[key] = None
            updates = {
                record.node: payload
                for record in records
                if isinstance(payload := context.store.payloads[record.update], Update)
            }
            context.outbox.add_action(
                AggregateRequest(context.round, parent, updates, updates_root, is_forged)
            )
        return self._outcomes.get(key)
