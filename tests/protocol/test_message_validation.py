"""Each test corrupts one field of an otherwise valid message."""

from dataclasses import replace

import pytest

from swarm.ledger.keys import SigningKey
from swarm.ledger.records import Equivocation
from swarm.ledger.signing import Signer
from swarm.protocols.base import (
    MessageReceived,
)
from swarm.protocols.committee.events import EquivocationDetected
from swarm.protocols.committee.messages import (
    CommittedBlocks,
    EvidenceMessage,
    ForwardedRecords,
    Proposal,
    UpdateRequest,
)
from swarm.protocols.payload_store import FetchRequest


def assert_refusals(harness, *expected_prefixes):
    assert len(harness.refusals) == len(expected_prefixes), harness.refusals
    for refusal, prefix in zip(harness.refusals, expected_prefixes, strict=True):
        assert refusal.startswith(prefix)


def test_valid_update_is_stored(harness):
    harness.deliver_updates([1])
    assert (harness.refusals, harness.received_authors) == ([], [1])


@pytest.mark.parametrize(
    ("create_message", "reason"),
    [
        (
            lambda harness: replace(harness.create_submission(1, round_number=2), round=1),
            "replayed: node 1 signed this update for round 2",
        ),
        (
            lambda harness: harness.create_submission(1, parent_hash="f" * 64),
            "replayed: node 1 signed this update for another parent",
        ),
        (
            lambda harness: harness.create_submission(1, signer=Signer(SigningKey(99, 1), harness.genesis)),
            "forged: the signature on node 1's",
        ),
        (
            lambda harness: harness.create_submission(7, signer=Signer(SigningKey(0, 7), harness.genesis)),
            "stranger: node 7 is not a member",
        ),
        (
            lambda harness: replace(
                harness.create_submission(1), payload=harness.create_submission(2).payload
            ),
            "forged: the update is not the one",
        ),
    ],
    ids=["other round", "other parent", "forged signature", "non-member", "swapped payload"],
)
def test_invalid_update_is_refused_with_reason(harness, create_message, reason):
    harness.deliver_message(2, create_message(harness))
    assert_refusals(harness, f"update from 2: {reason}")
    assert not harness.node.validator.update_pool.records


def test_duplicate_update_is_refused_as_replay_unless_from_author(harness):
    harness.deliver_updates([1, 1])
    harness.deliver_message(2, harness.create_submission(1))
    assert_refusals(harness, "update from 2: replayed: node 1's update for this round is already here")
    assert harness.received_authors == [1]


def test_previous_round_update_is_refused_under_either_round_number(harness):
    harness.deliver_message(0, CommittedBlocks(1, harness.create_chain(1)))
    harness.deliver_message(1, harness.create_submission(1))
    harness.deliver_message(1, replace(harness.create_submission(1), round=2))
    assert_refusals(
        harness,
        "update from 1: replayed or late: round 1 is closed",
        "update from 1: replayed: node 1 signed this update for round 1",
    )


def test_forwarded_forged_record_is_refused_and_not_fetched(harness):
    harness.deliver_message(
        2, ForwardedRecords(1, (replace(harness.create_submission(1).record, samples=1000),))
    )
    assert_refusals(harness, "update from 2: forged")
    assert not harness.get_sent_messages(FetchRequest)


@pytest.mark.parametrize(
    ("create_message", "reason"),
    [
        (lambda harness: replace(harness.create_vote(1, "prevote", 0, None), node=2), "forged"),
        (
            lambda harness: harness.create_vote(4, "prevote", 0, None),
            "stranger: node 4 is not on the committee",
        ),
        (
            lambda harness: harness.create_vote(1, "prevote", -1, None),
            "node 1's prevote names a negative attempt",
        ),
    ],
    ids=["forged", "not on committee", "negative attempt"],
)
def test_invalid_vote_is_refused_and_completes_no_quorum(harness, create_message, reason):
    harness.deliver_votes([0, 3], "prevote", 0, None)
    harness.deliver_message(1, create_message(harness))
    assert_refusals(harness, f"prevote from 1: {reason}")
    assert not harness.get_cast_votes("precommit")


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"parent": "f" * 64}, "its parent hash is not"),
        ({"aggregator": 1}, "node 1 proposed, but node 0 was elected"),
        ({"authors": [0, 1]}, "it holds 2 updates, and 3 are required"),
        ({"authors": [0, 1, 1]}, "its updates are not from distinct nodes"),
        ({"updates_root": "f" * 64}, "its updates do not match their Merkle root"),
        ({"accepted": (0, 1)}, "its verdicts are not one for each update"),
        ({"authors": [0, 1, 2], "trainers": (0, 1, 2)}, "its trainers or reserves are not the scheduled"),
        ({"model": "f" * 64}, "tampered"),
        ({"state": "f" * 64}, "tampered"),
        ({"accepted": (0, 1, 2, 3), "rejected": (4,)}, "tampered"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_invalid_block_is_refused_and_not_prevoted(harness, overrides, reason):
    harness.deliver_updates()
    harness.deliver_proposal(harness.create_block(**overrides))
    assert_refusals(harness, f"proposal from 0: {reason}")
    assert not any(block_hash for _, block_hash in harness.get_cast_votes("prevote"))


def test_proposal_signed_for_another_block_is_refused(harness):
    harness.deliver_message(
        0,
        Proposal(
            1, harness.create_block(), harness.create_vote(0, "proposal", 0, harness.create_block(nonce=1))
        ),
    )
    assert_refusals(harness, "proposal from 0: forged: its signature is for something else")


def test_proposal_from_unelected_node_is_refused(harness):
    harness.deliver_message(
        1, Proposal(1, harness.create_block(), harness.create_vote(1, "proposal", 0, harness.create_block()))
    )
    assert_refusals(harness, "proposal from 1: node 1 proposed, but node 0 was elected")


def test_block_with_too_few_signatures_is_not_appended(harness):
    (entry,) = harness.create_chain(1)
    certificate = replace(entry.certificate, signatures=entry.certificate.signatures[:2])
    harness.deliver_message(0, CommittedBlocks(1, (replace(entry, certificate=certificate),)))
    assert_refusals(harness, "block from 0: its certificate has 2 signatures, and the quorum is 3")
    assert harness.node.replica.round == 1


def test_evidence_from_different_attempts_is_refused(harness):
    evidence = Equivocation(
        harness.create_vote(1, "prevote", 0, None),
        harness.create_vote(1, "prevote", 1, harness.create_block()),
    )
    harness.deliver_message(2, EvidenceMessage(1, evidence))
    assert_refusals(harness, "evidence from 2: the votes held against node 1 do not contradict")
    assert not harness.get_trace_events(EquivocationDetected)


def test_update_request_without_trainers_produces_no_action(harness):
    assert harness.node.handle_event(MessageReceived(0, UpdateRequest(1, 0, ()))) == []
