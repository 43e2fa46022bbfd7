"""Aggregating a round's updates before they arrive changes only when the computation runs."""

import pytest

from swarm.simulation.compute_scheduler import ComputeScheduler

CENSOR = {"kind": "censor", "nodes": [0, 1, 2, 3], "victims": [1], "rounds": [3]}
CENSOR_OVERRIDES = {"rounds": 5, "network.nodes": 4, "attacks": [CENSOR]}


@pytest.fixture
def recording_defense():
    """The configuration of a defense, and the round and senders of each of its calls."""
    calls = []

    def record_call(updates, context):
        calls.append((context.round, context.senders.tolist()))
        return updates

    return {"defenses": [{"kind": record_call}]}, calls


def test_healthy_round_is_aggregated_once_before_any_node_requests_it(
    small_scenario, run_scenario, recording_defense, monkeypatch
):
    (defense_config, calls), prefetched_rounds, on_upload = recording_defense, [], ComputeScheduler.on_upload

    def record_prefetched_rounds(*arguments):
        previous_call_count = len(calls)
        on_upload(*arguments)
        prefetched_rounds.extend(round_number for round_number, _ in calls[previous_call_count:])

    monkeypatch.setattr(ComputeScheduler, "on_upload", record_prefetched_rounds)
    run_scenario(small_scenario | defense_config, {"rounds": 4})
    assert [round_number for round_number, _ in calls] == [1, 2, 3, 4] and prefetched_rounds == [2, 3, 4]


@pytest.mark.parametrize("defense_raises", [False, True])
def test_mispredicted_aggregation_does_not_change_results(
    small_scenario, run_scenario, monkeypatch, defense_raises
):
    mispredicted_rounds = []

    def detect_prefetch(updates, context):
        if context.round == 3 and 1 in context.senders:
            mispredicted_rounds.append(context.round)
            if defense_raises:
                raise ValueError("no node requests this aggregation")
        return updates

    raw_config = small_scenario | {"defenses": [{"kind": detect_prefetch}]}
    actual = run_scenario(raw_config, CENSOR_OVERRIDES)
    assert mispredicted_rounds == [3]
    monkeypatch.setattr(ComputeScheduler, "on_upload", lambda *_: None)
    assert run_scenario(raw_config, CENSOR_OVERRIDES) == actual and mispredicted_rounds == [3]
