from swarm.protocols.base import TrainingFinished, TrainRequest, TransferFailed
from swarm.protocols.committee.events import ReservesCalled, TimerKind
from swarm.protocols.committee.messages import ForwardedRecords, Proposal, UpdateRequest, UpdateSubmission
from swarm.protocols.payload_store import FetchRequest


def get_proposed_authors(harness):
    return [
        [record.node for record in proposal.block.updates]
        for _, proposal in harness.get_sent_messages(Proposal)
    ]


def finish_training(harness):
    (request,) = harness.get_actions(TrainRequest)
    harness.dispatch_event(TrainingFinished(request, harness.create_submission(harness.node.node_id).payload))


def test_trainer_uploads_to_every_validator_and_retries_failed_transfer(create_harness):
    harness = create_harness(node_id=4)
    finish_training(harness)
    harness.dispatch_event(TransferFailed(4, 2, harness.create_submission(4)))
    harness.fire_latest_timer(TimerKind.RESUBMIT)
    assert harness.get_transfer_targets(UpdateSubmission) == [0, 1, 2, 3, 2]


def test_trainer_with_verify_signatures_uploads_only_to_elected_aggregators(create_harness):
    harness = create_harness(node_id=4, verify="signatures")
    finish_training(harness)
    harness.deliver_message(2, UpdateRequest(1, 1, (4,)))
    harness.deliver_message(1, UpdateRequest(1, 1, (4,)))
    assert harness.get_transfer_targets(UpdateSubmission) == [0, 1]


def test_aggregator_with_all_updates_proposes_immediately(create_harness):
    harness = create_harness(node_id=0)
    harness.deliver_updates([4, 3, 2, 1])
    assert get_proposed_authors(harness) == []
    harness.deliver_updates([0])
    assert get_proposed_authors(harness) == [[0, 1, 2, 3, 4]]


def test_grace_period_starts_at_min_updates_and_ends_collection(create_harness):
    harness = create_harness(node_id=0, grace="2s")
    harness.deliver_updates([4, 1])
    assert not harness.get_timers(TimerKind.GRACE)
    harness.deliver_updates([2, 3])
    assert [timer.delay_us for timer in harness.get_timers(TimerKind.GRACE)] == [2_000_000]
    harness.fire_latest_timer(TimerKind.GRACE)
    assert get_proposed_authors(harness) == [[1, 2, 3, 4]]


def test_aggregator_calls_reserves_only_below_min_updates(create_harness):
    below_minimum, at_minimum = (create_harness(node_id=0, trainer_count=3, min_updates=2) for _ in range(2))
    for harness, update_count in ((below_minimum, 1), (at_minimum, 2)):
        harness.deliver_updates(harness.sampler.get_trainers(1)[:update_count])
        harness.fire_latest_timer(TimerKind.COLLECTION)
    assert below_minimum.get_trace_events(ReservesCalled) == [
        ReservesCalled(1, 0, below_minimum.sampler.get_reserves(1)[:1])
    ]
    assert not at_minimum.get_sent_messages(UpdateRequest)


def test_block_omitting_update_before_grace_expiry_is_refused(harness):
    harness.deliver_updates()
    harness.deliver_proposal(harness.create_block(authors=range(4)))
    assert harness.get_cast_votes("prevote") == [(0, None)]
    assert harness.refusals == [
        "proposal from 0: censored: it omits nodes [4] before the grace period can have ended"
    ]


def test_block_omitting_forwarded_update_is_refused(harness):
    harness.deliver_updates()
    harness.fire_latest_timer(TimerKind.FORWARD)
    harness.fire_latest_timer(TimerKind.FORWARDED_UPDATES_DUE)
    harness.deliver_proposal(harness.create_block(authors=range(4)))
    assert harness.get_cast_votes("prevote") == [(0, None)]
    assert "omits the updates of nodes [4], which were forwarded in time" in harness.refusals[0]


def test_block_omitting_update_received_after_forwarding_is_prevoted(harness):
    harness.deliver_updates(range(4))
    harness.fire_latest_timer(TimerKind.FORWARD)
    harness.deliver_updates([4])
    harness.fire_latest_timer(TimerKind.FORWARDED_UPDATES_DUE)
    harness.deliver_proposal(block := harness.create_block(authors=range(4)))
    assert harness.get_cast_votes("prevote") == [(0, block.hash)]


def test_block_with_prevote_quorum_may_omit_later_updates(harness):
    harness.deliver_updates()
    harness.deliver_votes([0, 1, 2], "precommit", 0, None)
    harness.fire_latest_timer(TimerKind.FORWARD)
    harness.fire_latest_timer(TimerKind.FORWARDED_UPDATES_DUE)
    block = harness.create_block(authors=range(4))
    harness.deliver_proposal(block, attempt=1, prevotes=harness.create_prevotes((0, 1, 2), 0, block))
    assert harness.get_cast_votes("prevote")[-1] == (1, block.hash)


def test_aggregator_fetches_forwarded_update_that_it_lacks(create_harness):
    harness = create_harness(node_id=0)
    harness.deliver_updates(range(4))
    submission = harness.create_submission(4)
    harness.deliver_message(2, ForwardedRecords(1, (submission.record,)))
    assert harness.get_sent_messages(FetchRequest) == [([2], FetchRequest(1, submission.payload.digest))]
