from dataclasses import replace

import numpy as np
import pytest

from swarm.ledger.keys import SigningKey
from swarm.ledger.records import Equivocation, Member
from swarm.ledger.validation import validate_genesis


def validate_update(factory, record):
    return factory.validator.validate_update(record, 1, factory.genesis.hash)


def validate_entry(factory, entry):
    return factory.validator.validate_entry(entry, 1, factory.genesis.hash)


def test_validation_accepts_valid_records(factory):
    assert validate_genesis(factory.genesis) is None
    assert validate_update(factory, factory.create_update(0)) is None
    assert validate_entry(factory, factory.certify_block(factory.create_block())) is None


def test_validate_entry_accepts_certificate_of_later_attempt(factory):
    assert validate_entry(factory, factory.certify_block(factory.create_block(), attempt=2)) is None


def test_validate_entry_accepts_skipped_round_without_verdicts(factory):
    block = factory.create_block(skipped="too few", accepted=(), rejected=())
    assert validate_entry(factory, factory.certify_block(block)) is None


def test_validate_update_refuses_replay(factory):
    assert (
        validate_update(factory, factory.create_update(0, round_number=2))
        == "replayed: node 0 signed this update for round 2"
    )
    assert validate_update(factory, factory.create_update(0, parent="e" * 64)).startswith("replayed: ")


def test_validate_update_refuses_non_member(factory):
    assert validate_update(factory, factory.create_update(6)) == "stranger: node 6 is not a member"


@pytest.mark.parametrize(
    "overrides",
    [
        {"node": 1},
        {"round": 2},
        {"parent": ""},
        {"update": ""},
        {"samples": 99},
        {"score": 0.0},
        {"signature": ""},
    ],
)
def test_validate_update_changed_after_signing_is_refused_as_forged(factory, overrides):
    assert validate_update(factory, replace(factory.create_update(0), **overrides)).startswith("forged: ")


def test_validate_update_refuses_non_canonical_signature(factory):
    record = factory.create_update(0)
    assert validate_update(factory, replace(record, signature=record.signature.upper())).startswith(
        "forged: "
    )


def test_validate_update_refuses_signature_for_another_genesis(factory, create_factory):
    record = create_factory(rounds=4).create_update(0, parent=factory.genesis.hash)
    assert validate_update(factory, record).startswith("forged: ")


@pytest.mark.parametrize(
    ("score", "expected_repr"),
    [(2, "2.0"), (np.float32(0.5), "0.5"), (float("nan"), "None"), (float("inf"), "None")],
)
def test_sign_update_normalizes_score_to_its_decoded_value(factory, score, expected_repr):
    record = factory.create_signer(0).sign_update(1, factory.genesis.hash, "f" * 64, 1, score)
    assert repr(record.score) == expected_repr
    assert validate_update(factory, record) is None


@pytest.mark.parametrize(
    ("overrides", "expected_reason"),
    [
        ({"attempt": -1}, "negative attempt"),
        ({"updates_root": "0" * 64}, "Merkle root"),
        ({"trainers": (0, 1, 2)}, "not distinct members"),
        ({"trainers": (0, 1, 6)}, "not distinct members"),
        ({"reserves": ()}, "node 2 gave an update without being called"),
        ({"accepted": ()}, "not one for each update"),
        ({"accepted": (0, 1)}, "not one for each update"),
        ({"accepted": (0, 3)}, "not one for each update"),
        ({"skipped": "too few"}, "skipped, yet has verdicts"),
    ],
)
def test_validate_entry_refuses_invalid_block_despite_quorum(factory, overrides, expected_reason):
    assert expected_reason in validate_entry(
        factory, factory.certify_block(factory.create_block(**overrides))
    )


@pytest.mark.parametrize(
    ("senders", "expected_reason"),
    [
        ((0,), "holds 1 updates, and 2 are required"),
        ((0, 0, 1), "distinct nodes"),
        ((1, 0, 2), "in order"),
        ((0, 1, 6), "stranger: node 6"),
    ],
)
def test_validate_entry_refuses_block_with_invalid_updates(factory, senders, expected_reason):
    block = factory.create_block(updates=tuple(map(factory.create_update, senders)))
    assert expected_reason in validate_entry(factory, factory.certify_block(block))


def test_validate_entry_refuses_proposal_of_unelected_node(factory):
    elected, unelected, *_ = factory.validator.election.get_committee(1)
    error = validate_entry(factory, factory.certify_block(factory.create_block(aggregator=unelected)))
    assert error == f"node {unelected} proposed, but node {elected} was elected for attempt 0"


def test_validate_entry_requires_exactly_a_quorum_of_committee_precommits(factory):
    block, committee = factory.create_block(attempt=1), sorted(factory.validator.election.get_committee(1))
    non_validator = min(set(range(6)) - set(committee))

    def validate_certificate(**options):
        return validate_entry(factory, factory.certify_block(block, **options))

    assert "2 signatures, and the quorum is 3" in validate_certificate(signers=committee[:2])
    assert "4 signatures, and the quorum is 3" in validate_certificate(signers=committee)
    assert "not distinct" in validate_certificate(signers=[committee[0], committee[0], committee[1]])
    assert f"node {non_validator} is not on the committee" in validate_certificate(
        signers=sorted([*committee[:2], non_validator])
    )
    assert validate_certificate(kind="prevote").startswith("forged: ")
    assert "older than the block" in validate_certificate(attempt=0)


def test_validate_evidence_requires_two_signed_conflicting_votes(factory):
    signer = factory.create_signer(factory.validator.election.get_committee(1)[0])
    first = signer.sign_vote("prevote", 1, 0, "c" * 64)

    def validate_evidence(second):
        return validate_entry(
            factory, factory.certify_block(factory.create_block(evidence=(Equivocation(first, second),)))
        )

    assert validate_evidence(signer.sign_vote("prevote", 1, 0, None)) is None
    assert "do not contradict" in validate_evidence(first)
    assert "do not contradict" in validate_evidence(signer.sign_vote("prevote", 1, 1, None))
    assert "do not contradict" in validate_evidence(signer.sign_vote("precommit", 1, 0, None))
    assert validate_evidence(replace(first, block=None)).startswith("forged: ")


FIRST_KEY, SECOND_KEY = SigningKey(0, 0).public_key, SigningKey(0, 1).public_key


@pytest.mark.parametrize(
    ("overrides", "expected_reason"),
    [
        ({"members": (Member(1, FIRST_KEY, 1), Member(0, SECOND_KEY, 1))}, "in order"),
        ({"members": (Member(0, FIRST_KEY, 1), Member(1, FIRST_KEY, 1))}, "share a key"),
        ({"members": (Member(0, FIRST_KEY, 1), Member(1, FIRST_KEY.upper(), 1))}, "lower-case"),
        ({"members": (Member(0, FIRST_KEY, 1), Member(1, SECOND_KEY, -1))}, "negative weight"),
        (
            {"members": (Member(0, FIRST_KEY, 1), Member(1, SECOND_KEY, 0)), "validators": 2},
            "too few eligible",
        ),
        ({"validators": 0}, "0 validators"),
        ({"min_updates": 0}, "no updates"),
        ({"rounds": 0}, "no rounds"),
    ],
)
def test_validate_genesis_refuses_invalid_settings(factory, overrides, expected_reason):
    assert expected_reason in validate_genesis(replace(factory.genesis, **overrides))
