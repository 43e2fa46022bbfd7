import pytest

from swarm.protocols.base import (
    PublishModel,
    Restart,
    TimerExpired,
)
from swarm.protocols.committee.events import TimerKind
from swarm.protocols.committee.messages import (
    CommittedBlocks,
    EvidenceMessage,
    Proposal,
    VoteRelay,
)
from swarm.protocols.payload_store import FetchRequest, FetchResponse


def lock_on_first_block(harness):
    """Lock the node on attempt 0's block, make that attempt fail, and return the block."""
    block, other_validators = (
        harness.create_block(),
        [node for node in range(4) if node != harness.node.node_id],
    )
    harness.deliver_updates()
    harness.deliver_proposal(block)
    harness.deliver_votes(other_validators[:2], "prevote", 0, block)
    assert harness.get_cast_votes("precommit") == [(0, block.hash)]
    harness.deliver_votes(other_validators[:2], "precommit", 0, None)
    assert harness.attempt == 1
    return block


def test_block_with_three_of_four_precommits_is_committed(harness):
    block = harness.create_block()
    harness.deliver_updates()
    harness.deliver_proposal(block)
    harness.deliver_votes([0], "prevote", 0, block)
    assert (harness.get_cast_votes("prevote"), harness.get_cast_votes("precommit")) == ([(0, block.hash)], [])
    harness.deliver_votes([1], "prevote", 0, block)
    harness.deliver_votes([0, 0], "precommit", 0, block)
    assert (harness.get_cast_votes("precommit"), harness.get_actions(PublishModel)) == ([(0, block.hash)], [])
    harness.deliver_votes([2], "precommit", 0, block)
    (publication,) = harness.get_actions(PublishModel)
    assert [node for node, _ in publication.record.certificate.signatures] == [0, 2, 3]


def test_precommits_from_different_attempts_form_no_quorum(harness):
    block = lock_on_first_block(harness)
    harness.deliver_votes([1, 2], "precommit", 1, block)
    assert not harness.get_actions(PublishModel)


def test_proposal_timeout_causes_nil_prevote(harness):
    harness.fire_latest_timer(TimerKind.PROPOSAL)
    harness.deliver_updates()
    harness.deliver_proposal(harness.create_block())
    assert harness.get_cast_votes("prevote") == [(0, None)]


def test_locked_validator_prevotes_nil_for_new_block(harness):
    lock_on_first_block(harness)
    harness.deliver_proposal(harness.create_block(attempt=1))
    assert harness.get_cast_votes("prevote")[-1] == (1, None)


def test_unlocked_validator_prevotes_new_block(harness):
    harness.deliver_updates()
    harness.deliver_votes([0, 1, 2], "precommit", 0, None)
    harness.deliver_proposal(block := harness.create_block(attempt=1))
    assert harness.get_cast_votes("prevote")[-1] == (1, block.hash)


def test_locked_validator_prevotes_locked_block_again(harness):
    block = lock_on_first_block(harness)
    harness.deliver_proposal(block, attempt=1)
    assert harness.get_cast_votes("prevote")[-1] == (1, block.hash)


@pytest.mark.parametrize(("prevoters", "is_overridden"), [([0, 1, 2], True), ([0, 1], False)])
def test_lock_is_overridden_only_by_later_prevote_quorum(harness, prevoters, is_overridden):
    lock_on_first_block(harness)
    other_block = harness.create_block(attempt=1)
    harness.deliver_votes([0, 1], "prevote", 2, None)
    harness.deliver_proposal(
        other_block, attempt=2, prevotes=harness.create_prevotes(prevoters, 1, other_block)
    )
    assert harness.get_cast_votes("prevote")[-1] == (2, other_block.hash if is_overridden else None)


def test_lock_is_not_overridden_by_earlier_prevote_quorum(harness):
    earlier_block, later_block = harness.create_block(), harness.create_block(attempt=1)
    harness.deliver_updates()
    harness.deliver_votes([0, 1], "prevote", 1, later_block)
    harness.deliver_proposal(later_block)
    assert harness.get_cast_votes("precommit") == [(1, later_block.hash)]
    harness.deliver_votes([0, 1], "precommit", 1, None)
    harness.deliver_proposal(
        earlier_block, attempt=2, prevotes=harness.create_prevotes((0, 1, 2), 0, earlier_block)
    )
    assert harness.get_cast_votes("prevote")[-1] == (2, None)


def test_next_aggregator_reproposes_valid_block_with_its_prevotes(create_harness):
    harness = create_harness(node_id=1)
    block = lock_on_first_block(harness)
    ((_, proposal),) = harness.get_sent_messages(Proposal)
    assert (proposal.block.hash, proposal.vote.attempt) == (block.hash, 1)
    assert sorted(vote.node for vote in proposal.prevotes) == [0, 1, 2]


def test_restart_preserves_votes_and_lock(harness):
    block = lock_on_first_block(harness)
    harness.dispatch_event(Restart())
    harness.dispatch_event(TimerExpired(harness.get_timers(TimerKind.PROPOSAL)[0]))
    harness.deliver_proposal(harness.create_block(nonce=1))
    harness.deliver_proposal(harness.create_block(attempt=1))
    assert harness.get_cast_votes("prevote") == [(0, block.hash), (1, None)]


def test_restarted_validator_prevotes_once_per_attempt(harness):
    harness.deliver_updates()
    harness.deliver_proposal(block := harness.create_block())
    harness.dispatch_event(Restart())
    harness.deliver_proposal(harness.create_block(nonce=1))
    harness.fire_latest_timer(TimerKind.PROPOSAL)
    assert harness.get_cast_votes("prevote") == [(0, block.hash)]


def test_validator_skips_to_attempt_only_with_over_a_third_of_voters(harness):
    harness.deliver_votes([0], "prevote", 6, None)
    harness.deliver_votes([0], "precommit", 6, None)
    assert harness.attempt == 0
    harness.deliver_votes([1], "prevote", 6, None)
    assert harness.attempt == 6


def test_split_votes_end_attempt_after_both_vote_timeouts(harness):
    harness.deliver_updates()
    harness.deliver_proposal(block := harness.create_block())
    harness.deliver_votes([0], "prevote", 0, block)
    harness.deliver_votes([1], "prevote", 0, None)
    assert not harness.get_cast_votes("precommit")
    harness.fire_latest_timer(TimerKind.PREVOTES)
    harness.deliver_votes([0, 1], "precommit", 0, block)
    assert (harness.get_cast_votes("precommit"), harness.attempt) == ([(0, None)], 0)
    harness.fire_latest_timer(TimerKind.PRECOMMITS)
    assert harness.attempt == 1


def test_proposal_timeout_doubles_after_max_faulty_plus_one_failures(create_harness):
    harness = create_harness(attempt_timeout="1s")
    for attempt in range(4):
        harness.deliver_votes([0, 1, 2], "precommit", attempt, None)
    assert [timer.delay_us / 1e6 for timer in harness.get_timers(TimerKind.PROPOSAL)] == [1, 1, 2, 2, 4]


def test_vote_timeout_is_not_scaled_by_failures_from_tiny_attempt_timeout(create_harness):
    timeouts_us = []
    for attempt in (0, 20):
        harness = create_harness(attempt_timeout="0.001ms")
        harness.deliver_votes([0, 1], "precommit", attempt, harness.create_block())
        harness.deliver_votes([2], "precommit", attempt, None)
        timeouts_us += [timer.delay_us for timer in harness.get_timers(TimerKind.PRECOMMITS)]
    assert timeouts_us[0] == timeouts_us[1]


def test_relay_supplies_missed_votes_and_proposal(create_harness):
    sender, receiver = create_harness(node_id=3), create_harness(node_id=2)
    sender.deliver_updates()
    sender.deliver_proposal(block := sender.create_block())
    sender.deliver_votes([0], "prevote", 0, block)
    sender.fire_latest_timer(TimerKind.RELAY)
    ((targets, relay),) = sender.get_sent_messages(VoteRelay)
    receiver.deliver_updates()
    receiver.deliver_message(3, relay)
    assert (targets, receiver.get_cast_votes("precommit")) == ([0, 1, 2], [(0, block.hash)])


def test_validator_fetches_missing_update_before_prevoting(harness):
    harness.deliver_updates(range(4))
    harness.deliver_proposal(block := harness.create_block())
    harness.fire_latest_timer(TimerKind.MISSING_UPDATES)
    missing_update = harness.create_submission(4).payload
    assert (harness.get_sent_messages(FetchRequest), harness.get_cast_votes("prevote")) == (
        [([0], FetchRequest(1, missing_update.digest))],
        [],
    )
    harness.deliver_message(0, FetchResponse(1, missing_update))
    assert harness.get_cast_votes("prevote") == [(0, block.hash)]


def test_validator_with_verify_signatures_prevotes_only_after_fetching_model(create_harness):
    harness = create_harness(verify="signatures")
    harness.deliver_proposal(block := harness.create_block())
    assert not harness.get_cast_votes("prevote")
    harness.deliver_message(0, FetchResponse(1, harness.compute_aggregate().checkpoint))
    assert harness.get_cast_votes("prevote") == [(0, block.hash)]


def test_conflicting_votes_are_sent_to_next_aggregator_as_evidence(harness):
    harness.deliver_votes([2], "prevote", 0, harness.create_block())
    harness.deliver_votes([2], "prevote", 0, None)
    harness.deliver_message(0, CommittedBlocks(1, harness.create_chain(1)))
    ((targets, message),) = harness.get_sent_messages(EvidenceMessage)
    assert (targets, message.evidence.first.node) == ([1], 2)
    assert harness.protocol.chain_validator.validate_evidence(message.evidence) is None
