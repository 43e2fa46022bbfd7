"""A healthy round takes 2.043 s here: 1 s of training, 1.01 s of upload, and three messages."""

import re
import tomllib
from pathlib import Path

import pytest
from pytest import approx

from swarm.config.errors import ScenarioError

CYCLE = {"mean_up": "1s", "mean_down": "500ms"}
FAULTS = {
    "crash": {"kind": "crash", "nodes": [2, 3]},
    "partition": {"kind": "partition", "groups": [[0, 1]]},
    "cut": {"kind": "link", "between": [0, 1]},
    "degrade": {"kind": "link", "between": [0, 1], "bandwidth": "1Mbit/s"},
    "flap": {"kind": "link", "between": [0, 1], **CYCLE},
    "churn": {"kind": "churn", **CYCLE},
    "slow": {"kind": "slow", "nodes": [2], "factor": 3},
}


@pytest.mark.parametrize("start", [{"at": "2.5s"}, {"round": 2}], ids=["by time", "by round"])
@pytest.mark.parametrize("kind", FAULTS)
def test_fault_starts_and_ends_on_schedule_and_only_delays_the_run(run_scenario, select_events, kind, start):
    result = run_scenario(rounds=3, faults=[FAULTS[kind] | start | {"duration": "10s"}])
    start_seconds = 2.5 if "at" in start else result.rounds.committed_at_seconds[0]
    assert [event["seconds"] for event in select_events(result, "fault", "recovery")] == approx(
        [start_seconds, start_seconds + 10]
    )
    assert result.rounds.round_seconds[0] < 2.05 < result.rounds.round_seconds[1:].max()
    summary = result.summary
    assert (summary["status"], summary["forks"], summary["nodes_in_sync"]) == ("finished", 0, 4)


@pytest.mark.parametrize("start", [{"at": "2.04s"}, {"round": 2}], ids=["by time", "by round"])
@pytest.mark.parametrize(("phase", "offset_seconds"), [("collect", 0), ("propose", 2.01), ("vote", 2.033)])
def test_aggregator_crash_occurs_in_configured_phase(
    run_scenario, select_events, phase, offset_seconds, start
):
    crash = {"kind": "crash", "nodes": "aggregator", "phase": phase} | start
    result = run_scenario(faults=[crash])
    (fault,) = select_events(result, "fault")
    assert fault["nodes"] == [1]
    assert fault["seconds"] == approx(2.043 + offset_seconds, abs=0.005)
    # Once it has sent its block, the other three are a quorum without it.
    assert list(result.rounds.aggregator) == ([0, 1] if phase == "vote" else [0, 2])
    assert (result.rounds.waited_for[1] == 1 or phase == "vote") and result.summary["nodes_in_sync"] == 3


def test_round_commits_when_only_update_receiver_crashes_after_voting(run_scenario):
    crash = {"kind": "crash", "nodes": "aggregator", "phase": "vote"}
    result = run_scenario(protocol={"verify": "signatures"}, faults=[crash])
    assert list(result.rounds.aggregator) == [0, 1]


def test_fault_with_until_round_ends_at_that_round(run_scenario):
    result = run_scenario(rounds=3, faults=[FAULTS["slow"] | {"round": 2, "until_round": 3}])
    assert list(result.rounds.training_seconds) == approx([1, 3, 1], abs=0.001)


def test_slowdown_extends_only_overlapping_training_time(run_scenario):
    result = run_scenario(rounds=1, faults=[FAULTS["slow"] | {"at": "500ms", "until": "1100ms"}])
    assert result.rounds.training_seconds[0] == approx(0.5 + 0.6 + 0.3)


def test_crash_restarts_training(run_scenario):
    result = run_scenario(
        rounds=1, faults=[{"kind": "crash", "nodes": [3], "at": "900ms", "until": "1500ms"}]
    )
    assert list(result.updates.trained_at_seconds) == [1, 1, 1, 2.5]


def test_nodes_recovering_together_receive_each_others_first_messages(run_scenario):
    # The aggregator's block is deferred by its crash, and a second crash of all nodes outlasts the first.
    faults = [
        {"kind": "crash", "nodes": "aggregator", "phase": "propose", "until": "2.5s"},
        {"kind": "crash", "nodes": [0, 1, 2, 3], "at": "2.1s", "until": "3s"},
    ]
    assert run_scenario(rounds=1, faults=faults).summary["simulated_seconds"] == approx(3.033, abs=0.002)


def test_degraded_link_slows_upload_across_it(run_scenario):
    assert run_scenario(
        rounds=1, faults=[FAULTS["degrade"]], protocol={"validators": 1, "grace": "60s"}
    ).rounds["upload_seconds"][0] == approx(8.01, abs=1e-4)


def test_cut_link_reroutes_traffic_around_ring(run_scenario):
    ring_overrides = {
        "network": {"topology": "ring"},
        "protocol": {"validators": 1, "grace": "60s"},
    }
    result = run_scenario(rounds=1, faults=[FAULTS["cut"]], **ring_overrides)
    assert result.rounds.busiest_links[0] == "3>0:3000000 2>3:2000000 1>2:1000000"


def test_partition_majority_commits_and_minority_syncs_after_recovery(run_scenario):
    partition = {"kind": "partition", "groups": [[3]], "until": "1h"}
    summary = run_scenario(rounds=3, protocol={"grace": "0s"}, faults=[partition]).summary
    assert summary["simulated_seconds"] == approx(3 * 2.042, abs=0.005)
    assert (summary["absent_updates"], summary["nodes_in_sync"]) == (3, 4)


def test_churn_downtime_matches_configured_fraction(run_scenario, select_events):
    churn = {"kind": "churn", "nodes": [3], "mean_up": "3s", "mean_down": "1s"}
    result = run_scenario(rounds=1, training={"duration": "2000s"}, protocol={"grace": "0s"}, faults=[churn])
    down_events, up_events = select_events(result, "down"), select_events(result, "up")
    assert len(down_events) == approx(2000 / 4, rel=0.15)
    assert sum(
        up["seconds"] - down["seconds"] for down, up in zip(down_events, up_events, strict=True)
    ) == approx(2000 / 4, rel=0.15)


def test_fault_scheduled_after_last_commit_is_not_applied(run_scenario):
    summary = run_scenario(faults=[FAULTS["crash"] | {"at": "4.2s"}]).summary
    assert (summary["faults_applied"], summary["nodes_in_sync"]) == (0, 4)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"kind": "crsh"}, "unknown fault 'crsh'.*crash"),
        (FAULTS["crash"] | {"at": "1s", "round": 2}, "has both at and round"),
        (FAULTS["crash"] | {"at": "2s", "until": "1s"}, "must be later than `at`"),
        (FAULTS["crash"] | {"round": 2, "until_round": 2}, "must be later than `round`"),
        (FAULTS["crash"] | {"round": 3}, "starts after the last round"),
        (FAULTS["crash"] | {"phase": "vote"}, 'unless nodes = "aggregator"'),
        ({"kind": "partition", "groups": [[0, 1, 2, 3]]}, "splits nothing"),
        ({"kind": "partition", "groups": [[0, 1], [1, 2]]}, "groups"),
        ({"kind": "link", "between": [0, 2]}, "no link joins"),
        (FAULTS["cut"] | {"mode": "degrade"}, "degrades nothing"),
        (FAULTS["cut"] | {"mean_up": "1s"}, "needs both mean_up and mean_down"),
    ],
)
def test_invalid_fault_raises_scenario_error(run_scenario, fault, message):
    with pytest.raises(ScenarioError, match=message):
        run_scenario(network={"topology": "line"}, faults=[fault])


def test_fault_guide_examples_finish_and_apply_every_fault(run_scenario):
    guide_text = (Path(__file__).parents[2] / "docs/guides/faults.md").read_text()
    base_config, *examples = map(tomllib.loads, re.findall("```toml\n(.*?)```", guide_text, re.DOTALL))
    assert len(examples) >= 5
    for faults in (example["faults"] for example in (base_config, *examples)):
        summary = run_scenario(**base_config | {"faults": faults}, nodes=10).summary
        assert (summary["status"], summary["faults_applied"]) == ("finished", len(faults))
