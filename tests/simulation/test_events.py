"""To accept a changed transcript, delete its file in logs/, run these tests twice, and review the diff."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from swarm.experiments.report.run.events import read_events
from swarm.ledger.signing import Signer

TRANSCRIPT_SCENARIOS = {
    "crashed-aggregator": {
        "protocol": {"attempt_timeout": "5s", "grace": "1s"},
        "faults": [{"kind": "crash", "nodes": "aggregator", "phase": "propose", "duration": "10s"}],
    },
    "tampering-then-equivocation": {
        "rounds": 3,
        "attacks": [
            {"kind": "tamper", "nodes": [0], "rounds": [1]},
            {"kind": "equivocate", "nodes": [1], "rounds": [2], "role": "aggregator"},
        ],
    },
}


def format_event(event):
    omitted_keys = ("seconds", "event", "block", "links", "receipts")
    details = " ".join(f"{key}={value}" for key, value in event.items() if key not in omitted_keys)
    return f"{event['seconds']:7.3f} {event['event']:<12} {details}\n"


@pytest.mark.parametrize("name", TRANSCRIPT_SCENARIOS)
def test_event_log_matches_transcript(run_scenario, name):
    transcript = "".join(map(format_event, run_scenario(**TRANSCRIPT_SCENARIOS[name]).events))
    path = Path(__file__).parent / f"logs/{name}.txt"
    if not path.exists():
        path.write_text(transcript)
        pytest.fail(f"wrote the missing transcript {path}; review it")
    assert transcript == path.read_text()


def test_forged_update_refusal_is_logged(run_scenario, select_events, monkeypatch):
    sign_update = Signer.sign_update

    def sign_and_forge(self, *arguments):
        record = sign_update(self, *arguments)
        return replace(record, samples=1000) if record.node == 4 else record

    monkeypatch.setattr(Signer, "sign_update", sign_and_forge)
    result = run_scenario(nodes=5, rounds=1, protocol={"validators": 4})
    reason = "forged: the signature on node 4's update is not valid"
    assert [
        (event["node"], event["sender"], event["reason"]) for event in select_events(result, "refusal")
    ] == [(node, 4, reason) for node in range(4)]
    assert result.rounds.accepted[0] == "0 1 2 3"


def count_receipts(events):
    return Counter(
        (event["round"], int(receiver), author)
        for event in events
        for receiver, authors in event.get("receipts", {}).items()
        for author in authors
        if author != int(receiver)
    )


def test_update_arriving_after_commit_counts_as_received(run_scenario, select_events):
    # Node 3 has 1 s of latency. All nodes upload at 1.5 s, and the other three commit immediately.
    slow_links = [{"between": [node, 3], "latency": "1s"} for node in range(3)]
    result = run_scenario(
        rounds=1,
        size="1kB",
        training={"duration": "1.5s"},
        network={"link": slow_links},
        protocol={"grace": "0s"},
    )
    late_receipts = count_receipts(select_events(result, "receipts"))
    assert result.summary["simulated_seconds"] < 1.6
    assert [late_receipts[1, 3, author] for author in range(3)] == [1, 1, 1]
    assert list(result.nodes.updates_received) == [3, 3, 3, 3]
    assert read_events(result.folder / "events.jsonl", 1, 1)["receipts"][3] == {0: 1, 1: 1, 2: 1}


def test_updates_of_uncommitted_round_count_as_received(run_scenario):
    result = run_scenario(faults=[{"kind": "partition", "groups": [[0, 1]]}])
    assert sorted(count_receipts(result.events)) == [(1, 0, 1), (1, 1, 0), (1, 2, 3), (1, 3, 2)]
    assert list(result.nodes.updates_received) == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("verify", "expected_counts"), [("recompute", [6] * 4), ("signatures", [3, 3, 0, 0])]
)
def test_validators_receive_updates_only_when_recomputing(run_scenario, verify, expected_counts):
    result = run_scenario(protocol={"verify": verify})
    assert list(result.nodes.updates_received) == expected_counts
    assert count_receipts(result.events).total() == sum(expected_counts)
