from dataclasses import replace

from swarm.protocols.base import (
    CancelTraining,
    PublishModel,
    TimerExpired,
    TrainRequest,
)
from swarm.protocols.committee.events import TimerKind
from swarm.protocols.committee.messages import (
    CommittedBlocks,
    SyncRequest,
)
from swarm.protocols.payload_store import FetchAck, FetchRequest, FetchResponse, StoreTimerKind


def test_lagging_node_syncs_blocks_and_fetches_latest_model_before_training(harness):
    entries = harness.create_chain(3)
    harness.deliver_message(0, harness.create_vote(0, "prevote", 0, None, round_number=4))
    assert harness.get_sent_messages(SyncRequest) == [([0], SyncRequest(1))]
    harness.deliver_message(0, CommittedBlocks(1, entries))
    assert [action.version for action in harness.get_actions(PublishModel)] == [1, 2, 3]
    model = harness.compute_aggregate(round_number=3).checkpoint
    (([source], fetch_request),) = harness.get_sent_messages(FetchRequest)
    assert (fetch_request.digest, [request.round for request in harness.get_actions(TrainRequest)]) == (
        model.digest,
        [1],
    )
    harness.deliver_message(source, FetchResponse(4, model))
    assert [request.round for request in harness.get_actions(TrainRequest)] == [1, 4]


def test_sync_with_invalid_block_stops_before_it(harness):
    first, second, third = harness.create_chain(3)
    harness.deliver_message(
        0, CommittedBlocks(1, (first, replace(second, certificate=third.certificate), third))
    )
    assert harness.node.replica.head is first.block
    assert "forged" in harness.refusals[0]


def test_sync_request_returns_only_missing_blocks(harness):
    entries = harness.create_chain(3)
    harness.deliver_message(0, CommittedBlocks(1, entries))
    harness.deliver_message(4, SyncRequest(2))
    assert harness.get_sent_messages(CommittedBlocks)[-1] == ([4], CommittedBlocks(2, entries[1:]))


def test_update_of_future_round_is_buffered_until_parent_block_arrives(harness):
    entries = harness.create_chain(1)
    harness.deliver_message(
        1, harness.create_submission(1, round_number=2, parent_hash=entries[0].block.hash)
    )
    assert not harness.received_authors
    harness.deliver_message(0, CommittedBlocks(1, entries))
    assert (harness.received_authors, harness.refusals) == ([1], [])


def test_fetch_source_that_acknowledges_but_sends_wrong_model_is_replaced(harness):
    harness.deliver_message(0, CommittedBlocks(1, harness.create_chain(1)))
    (([first_source], fetch_request),) = harness.get_sent_messages(FetchRequest)
    ack_timer = harness.get_timers(StoreTimerKind.FETCH)[-1]
    harness.deliver_message(first_source, FetchAck(2, fetch_request.digest))
    harness.dispatch_event(TimerExpired(ack_timer))
    harness.deliver_message(
        first_source, FetchResponse(2, harness.compute_aggregate(authors=range(3)).checkpoint)
    )
    assert (len(harness.get_sent_messages(FetchRequest)), len(harness.get_actions(TrainRequest))) == (1, 1)
    harness.fire_latest_timer(StoreTimerKind.FETCH)
    assert harness.get_sent_messages(FetchRequest)[1][0] != [first_source]


def test_heartbeats_without_blocks_poll_every_member(harness):
    for _ in range(5):
        harness.fire_latest_timer(TimerKind.HEARTBEAT)
    assert {target for targets, _ in harness.get_sent_messages(SyncRequest) for target in targets} == {
        0,
        1,
        2,
        4,
    }


def test_commit_during_training_cancels_training_before_publishing(harness):
    harness.deliver_message(0, CommittedBlocks(1, harness.create_chain(2)))
    actions = harness.get_actions(TrainRequest | CancelTraining | PublishModel)
    assert list(map(type, actions)) == [TrainRequest, CancelTraining, PublishModel, PublishModel]
