"""A committee member's role in one round: Tendermint's two voting steps on a proposed block (rules 5 to 8).

Invariants: a validator prevotes once and precommits once per attempt, and never returns to an earlier
attempt. It precommits a block only on a quorum of prevotes for it, and is then locked: it prevotes another
block only on a prevote quorum from the lock's attempt or later. Any two quorums share an honest member, so
two blocks cannot both get a quorum of precommits. A vote whose block hash is None is a nil vote.

Source: Buchman, Kwon and Milosevic, "The latest gossip on BFT consensus", whose rounds are our attempts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from swarm.ledger.records import Block, Certificate, LedgerEntry, UpdateRecord, Vote, VoteKind
from swarm.protocols.backoff import Backoff
from swarm.protocols.base import SetTimer
from swarm.protocols.committee.consensus.block_executor import BlockExecutor
from swarm.protocols.committee.consensus.evidence_pool import EvidencePool
from swarm.protocols.committee.consensus.update_pool import UpdatePool
from swarm.protocols.committee.consensus.vote_set import RoundVotes, VoteSet
from swarm.protocols.committee.events import AttemptStarted, BlockProposed, ProposalTimedOut, TimerKind
from swarm.protocols.committee.messages import Proposal, UpdateRequest, VoteRelay
from swarm.protocols.committee.round_context import RoundContext
from swarm.protocols.trace import PhaseStarted


class _Quorum(NamedTuple):
    """A quorum of votes for `block_hash` in `attempt`."""

    attempt: int
    block_hash: str


@dataclass
class _AttemptState:
    number: int
    relay_backoff: Backoff
    block_records: tuple[UpdateRecord, ...] | None = None
    has_proposed: bool = False
    censorship_reason: str | None = None
    extension_count: int = 0
    """The number of times that a call for reserves has restarted the proposal timer."""
    conflicting_proposals: Sequence[tuple[str | None, Sequence[int]]] = ()
    """An equivocating aggregator's block hashes, each with its recipients."""
    cast_vote_kinds: set[VoteKind] = field(default_factory=set)
    started_timers: set[TimerKind] = field(default_factory=set)
    proposal_recipients: set[int] = field(default_factory=set)
    """The voters to which this node has sent the proposal, because they prevoted another block."""


class Validator:
    def __init__(self, context: RoundContext, evidence_pool: EvidencePool) -> None:
        self.update_pool = UpdatePool(context)
        self.executor = BlockExecutor(context, self.update_pool)
        self.votes = RoundVotes()
        self.decision: LedgerEntry | None = None
        self._context, self._evidence_pool = context, evidence_pool
        self._validate_vote = context.config.chain_validator.validate_vote
        self._quorum = context.config.chain_validator.quorum
        self._committee_size = len(context.plan.committee)
        self._other_validators = [member for member in context.plan.committee if member != context.node_id]
        self._proposals: dict[int, Proposal] = {}  # by attempt
        self._prevote_quorums: dict[int, str] = {}  # attempt to the hash of the block that a quorum prevoted
        self._precommit_quorum: _Quorum | None = None
        self._lock: _Quorum | None = None
        self._start_attempt(0)

    def handle_vote(self, sender: int, vote: Vote) -> bool:
        """Count `vote`. Return whether it can enable a rule, which most votes cannot."""
        if error := self._validate_vote(vote):
            self._context.emit_refusal(vote.kind, sender, error)
            return False
        if evidence := self.votes.add_vote(vote):
            self._evidence_pool.add_evidence(evidence)
        if vote.kind == "prevote":
            self._send_conflicting_proposal(vote)
        vote_set, attempt = self.votes.vote_sets[vote.kind, vote.attempt], self._attempt
        if vote.block and len(vote_set.by_block[vote.block]) >= self._quorum:
            if vote.kind == "prevote":
                self._prevote_quorums[vote.attempt] = vote.block
            elif vote.kind == "precommit":
                self._precommit_quorum = _Quorum(vote.attempt, vote.block)
        if (
            vote.attempt > attempt.number
            and 3 * len(self.votes.get_voters(vote.attempt)) > self._committee_size
        ):
            self._start_attempt(vote.attempt)  # rule 8: at least one honest validator is in that attempt
            return True
        return len(vote_set.by_voter) >= self._quorum and not (
            vote.kind == "prevote"
            and vote.attempt == attempt.number
            and "precommit" in attempt.cast_vote_kinds
        )

    def handle_proposal(self, sender: int, proposal: Proposal) -> None:
        context, block, vote = self._context, proposal.block, proposal.vote
        if (vote.kind, vote.round, vote.block) != ("proposal", context.round, block.hash):
            error: str | None = "forged: its signature is for something else"
        else:
            error = self._validate_vote(vote)
        if error:
            context.emit_refusal("proposal", sender, error)
            return
        self._handle_votes(sender, (vote, *proposal.prevotes))
        if error := self.executor.add_block(block, sender):
            context.emit_refusal("proposal", sender, error)
        elif vote.attempt not in self._proposals:
            self._proposals[vote.attempt] = proposal
            if vote.attempt == self._attempt.number:
                self._check_censorship()

    def handle_relay(self, sender: int, relay: VoteRelay) -> None:
        self._handle_votes(sender, relay.votes)
        if relay.proposal:
            self.handle_proposal(sender, relay.proposal)

    def handle_update_request(self, request: UpdateRequest) -> None:
        """Restart the proposal timer for each batch of reserves, up to the most batches that can exist."""
        attempt, plan = self._attempt, self._context.plan
        max_batch_count = len(self._context.config.genesis.members).bit_length()
        calls_reserves = not set(request.trainers).issubset(plan.trainers)
        if calls_reserves and request.attempt == attempt.number and attempt.extension_count < max_batch_count:
            attempt.extension_count += 1
            self._set_proposal_timer(extra_us=max(0, plan.timeouts.reserve_us - plan.timeouts.collection_us))

    def handle_timer(self, timer: SetTimer) -> None:
        context, attempt = self._context, self._attempt
        match timer.kind:
            case TimerKind.MISSING_UPDATES:
                self.executor.fetch_missing_updates(timer.key)
            case TimerKind.PROPOSAL if timer.key == (attempt.number, attempt.extension_count):
                if "prevote" not in attempt.cast_vote_kinds:
                    context.outbox.emit_trace(
                        ProposalTimedOut(context.round, context.node_id, attempt.number)
                    )
                    self._cast_vote("prevote", None)
            case TimerKind.PREVOTES if timer.key == attempt.number:
                self._cast_vote("precommit", None)
            case TimerKind.PRECOMMITS if timer.key == attempt.number:
                self._start_attempt(attempt.number + 1)
            case TimerKind.RELAY if timer.key == attempt.number:
                self._relay_votes()
            case _:
                self.update_pool.handle_timer(timer)

    def apply_consensus_rules(self) -> None:
        """Apply every rule whose condition holds, and set `decision` if a block can be committed."""
        while not self._try_decide():
            attempt = self._attempt
            self._try_propose()
            self._try_prevote()
            self._try_precommit()
            self._try_abandon_attempt()
            if attempt is self._attempt:
                return

    def find_missing_inputs(self) -> dict[str, list[int]]:
        """Return the nodes from which each kind of input is missing. `stall_reason` shows the keys."""
        context, plan, attempt = self._context, self._context.plan, self._attempt.number
        voters = self.votes.get_voters(attempt) | self.votes.get_voters(attempt - 1)
        collects_updates = context.config.recomputes or plan.get_aggregator(attempt) == context.node_id
        records = self.update_pool.records
        needs_updates = collects_updates and len(records) < context.config.genesis.min_updates
        model_sources = context.config.chain_validator.election.get_committee(context.round - 1)
        return {
            "the model": [] if context.parent_checkpoint else sorted(set(model_sources) - {context.node_id}),
            "updates": [trainer for trainer in plan.trainers if needs_updates and trainer not in records],
            "votes": sorted(set(self._other_validators) - voters),
        }

    def _start_attempt(self, attempt: int) -> None:
        context, timeouts = self._context, self._context.plan.timeouts
        self._attempt = _AttemptState(attempt, Backoff(timeouts.vote_us + 2 * timeouts.message_us))
        aggregator = context.plan.get_aggregator(attempt)
        if aggregator == context.node_id:
            context.outbox.emit_trace(PhaseStarted(context.round, "collect"))
        context.outbox.emit_trace(AttemptStarted(context.round, aggregator, attempt))
        self.update_pool.start_attempt(attempt)
        self._set_proposal_timer()
        if attempt in self._proposals:
            self._check_censorship()

    def _scale_timeout(self, base_timeout_us: int) -> int:
        """Double `base_timeout_us` after every `max_faulty + 1` failed attempts (rule 8).

        Faulty members alone cannot cause that many failures, so the network must be slow.
        """
        max_faulty = self._committee_size - self._quorum
        return base_timeout_us << self._attempt.number // (max_faulty + 1)

    def _set_proposal_timer(self, extra_us: int = 0) -> None:
        timeout_us = self._scale_timeout(self._context.plan.timeouts.attempt_us) + extra_us
        key = (self._attempt.number, self._attempt.extension_count)
        self._context.set_timer(timeout_us, TimerKind.PROPOSAL, key)

    def _handle_votes(self, sender: int, votes: tuple[Vote, ...]) -> None:
        for vote in votes:
            if vote.round == self._context.round:
                self.handle_vote(sender, vote)

    def _check_censorship(self) -> None:
        block = self._proposals[self._attempt.number].block
        if block.aggregator != self._context.node_id:
            self._attempt.censorship_reason = self.update_pool.detect_censorship(block)

    def _send_conflicting_proposal(self, prevote: Vote) -> None:
        """Send this node's proposal to a voter that prevoted another block: the aggregator signed both."""
        proposal, recipients = self._proposals.get(prevote.attempt), self._attempt.proposal_recipients
        if proposal and prevote.block not in (None, proposal.block.hash) and prevote.node not in recipients:
            recipients.add(prevote.node)
            self._context.outbox.send_message([prevote.node], proposal)

    def _try_propose(self) -> None:
        context, attempt, outbox = self._context, self._attempt, self._context.outbox
        if attempt.has_proposed or context.plan.get_aggregator(attempt.number) != context.node_id:
            return
        groups = context.conduct.get_proposal_groups(self._other_validators)
        valid_block, prevotes = self._find_valid_block()
        if valid_block:
            blocks = [valid_block] * len(groups)
        elif new_block := self._build_block():
            blocks = [self.executor.sign_block(new_block, nonce) for nonce in range(len(groups))]
            if len(blocks) > 1:
                attempt.conflicting_proposals = [
                    (block.hash, group) for block, group in zip(blocks, groups, strict=True)
                ]
        else:
            return
        attempt.has_proposed = True
        outbox.emit_trace(PhaseStarted(context.round, "propose"))
        for index, (block, group) in enumerate(zip(blocks, groups, strict=True)):
            vote = context.signer.sign_vote("proposal", context.round, attempt.number, block.hash)
            outbox.emit_trace(BlockProposed(context.round, context.node_id, attempt.number, block.hash))
            targets = [*group, context.node_id] if index == 0 else group
            outbox.send_message(targets, Proposal(context.round, block, vote, prevotes))

    def _build_block(self) -> Block | None:
        """Return a new unsigned block, or None while its updates are being collected or aggregated."""
        attempt = self._attempt
        attempt.block_records = attempt.block_records or self.update_pool.select_block_records()
        if not attempt.block_records:
            return None
        evidence = list(self._evidence_pool.pending.values())
        return self.executor.build_block(attempt.number, attempt.block_records, evidence)

    def _find_valid_block(self) -> tuple[Block | None, tuple[Vote, ...]]:
        """Return the verified block with the latest prevote quorum of an earlier attempt, and that quorum."""
        for attempt in sorted(self._prevote_quorums, reverse=True):
            block = self.executor.blocks.get(self._prevote_quorums[attempt])
            if block and attempt < self._attempt.number and self.executor.verify_block(block):
                return block, tuple(self._get_vote_set("prevote", attempt).by_block[block.hash].values())
        return None, ()

    def _try_prevote(self) -> None:
        context, attempt = self._context, self._attempt
        if "prevote" in attempt.cast_vote_kinds or not (proposal := self._proposals.get(attempt.number)):
            return
        block = proposal.block
        if (is_acceptable := self.executor.verify_block(block)) is None:
            return
        quorum_attempt = max(
            (number for number, block_hash in self._prevote_quorums.items() if block_hash == block.hash),
            default=-1,
        )
        if self._is_locked_against(block, quorum_attempt):
            is_acceptable = False
        # Rule 4 exempts a block with a prevote quorum, which necessarily lacks later updates. It also exempts
        # a block whose updates this node had to fetch: it was disconnected, so its timers prove nothing.
        is_exempt = quorum_attempt >= 0 or block.hash in self.executor.blocks_with_fetched_updates
        if (
            is_acceptable
            and attempt.censorship_reason
            and not is_exempt
            and not context.conduct.get_forced_vote(block, context.colluders)
        ):
            context.emit_refusal("proposal", block.aggregator, attempt.censorship_reason)
            is_acceptable = False
        self._cast_vote("prevote", block.hash if is_acceptable else None)

    def _is_locked_against(self, block: Block, quorum_attempt: int) -> bool:
        """Return whether the lock forbids a prevote for `block` (rule 6).

        `quorum_attempt` is the latest attempt with a prevote quorum for `block`, or -1.
        """
        lock = self._lock
        return lock is not None and lock.block_hash != block.hash and quorum_attempt < lock.attempt

    def _try_precommit(self) -> None:
        attempt = self._attempt
        prevotes = self._get_vote_set("prevote", attempt.number)
        if "precommit" in attempt.cast_vote_kinds or len(prevotes.by_voter) < self._quorum:
            return
        block = self.executor.blocks.get(self._prevote_quorums.get(attempt.number, ""))
        if block and self.executor.verify_block(block):
            self._lock = _Quorum(attempt.number, block.hash)
            self._cast_vote("precommit", block.hash)
        elif prevotes.is_quorum_unreachable(self._quorum, self._committee_size):
            self._cast_vote("precommit", None)
        else:
            self._set_vote_timer(TimerKind.PREVOTES)

    def _try_abandon_attempt(self) -> None:
        precommits = self._get_vote_set("precommit", self._attempt.number)
        if len(precommits.by_voter) < self._quorum:
            return
        if precommits.is_quorum_unreachable(self._quorum, self._committee_size):
            self._start_attempt(self._attempt.number + 1)
        else:
            self._set_vote_timer(TimerKind.PRECOMMITS)

    def _try_decide(self) -> bool:
        """Set `decision` if a known block has a precommit quorum, and return whether it is set."""
        if (quorum := self._precommit_quorum) and (block := self.executor.blocks.get(quorum.block_hash)):
            precommits = list(self._get_vote_set("precommit", quorum.attempt).by_block[block.hash].values())
            signatures = tuple(sorted(vote.commit_signature for vote in precommits[: self._quorum]))
            self.decision = LedgerEntry(block, Certificate(quorum.attempt, signatures))
        return self.decision is not None

    def _set_vote_timer(self, kind: TimerKind) -> None:
        """Start the timeout for the outstanding votes, once per attempt and `kind`."""
        if kind not in self._attempt.started_timers:
            self._attempt.started_timers.add(kind)
            timeouts = self._context.plan.timeouts
            # Failures that a short `attempt_timeout` caused are no evidence that votes are slow.
            scaled_us = self._scale_timeout(min(timeouts.vote_us, timeouts.attempt_us))
            self._context.set_timer(max(timeouts.vote_us, scaled_us), kind, self._attempt.number)

    def _cast_vote(self, kind: VoteKind, block_hash: str | None) -> None:
        context, attempt = self._context, self._attempt
        if kind in attempt.cast_vote_kinds:
            return
        if kind == "prevote":
            context.set_timer(attempt.relay_backoff.draw_delay_us(), TimerKind.RELAY, attempt.number)
        else:
            self._cast_vote("prevote", block_hash)  # other validators may need this prevote for their quorum
            if context.plan.get_aggregator(attempt.number) == context.node_id:
                context.outbox.emit_trace(PhaseStarted(context.round, "vote"))
        attempt.cast_vote_kinds.add(kind)
        if block_hash and attempt.conflicting_proposals:
            planned_votes = attempt.conflicting_proposals
        else:
            planned_votes = context.conduct.plan_votes(block_hash, self._other_validators)
        for voted_hash, targets in planned_votes:
            vote = context.signer.sign_vote(kind, context.round, attempt.number, voted_hash)
            context.outbox.send_message(
                [*targets, context.node_id] if voted_hash == block_hash else targets, vote
            )

    def _relay_votes(self) -> None:
        """Retransmit votes (rule 8). Outages lose votes, and the vote timers start only on a quorum."""
        context, attempt = self._context, self._attempt
        if not context.conduct.relays_messages:
            return
        vote_sets = [
            self._get_vote_set("precommit", attempt.number - 1),
            self._get_vote_set("prevote", attempt.number),
            self._get_vote_set("precommit", attempt.number),
        ]
        if self._prevote_quorums and max(self._prevote_quorums) < attempt.number:
            vote_sets.append(self._get_vote_set("prevote", max(self._prevote_quorums)))
        votes = tuple(vote for vote_set in vote_sets for vote in vote_set.votes)
        relay = VoteRelay(context.round, votes, self._proposals.get(attempt.number))
        context.outbox.send_message(self._other_validators, relay)
        context.set_timer(attempt.relay_backoff.draw_delay_us(), TimerKind.RELAY, attempt.number)

    def _get_vote_set(self, kind: VoteKind, attempt: int) -> VoteSet:
        return self.votes.vote_sets[kind, attempt]
