import time

import pytest

import swarm

ALL_NODES = [0, 1, 2, 3]


def create_crash(nodes, **schedule):
    return {"kind": "crash", "nodes": list(nodes), **schedule}


STALLED_CASES = {
    "a third crashed": (
        {"faults": [create_crash([0, 1], at="2.5s")]},
        "Round 2 did not commit: it needs 3 of its 4 validators, and has 2 left. Validators 0, 1 were down. "
        "Validators 2, 3 were waiting for updates from 0, 1 and votes from 0, 1.",
    ),
    "a permanent partition": (
        {"faults": [{"kind": "partition", "groups": [[0, 1]]}]},
        "Round 1 did not commit: it needs 3 of its 4 validators, and at most 2 can reach each other. "
        "Validators 0, 1 were waiting for updates from 2, 3 and votes from 2, 3. "
        "Validators 2, 3 were waiting for updates from 0, 1 and votes from 0, 1.",
    ),
    "too few trainers": (
        {"nodes": 6, "protocol": {"validators": 1, "min_updates": 5}, "faults": [create_crash([4, 5])]},
        "Round 1 did not commit: it needs 5 updates, and can get only 4. "
        "Validator 0 was waiting for updates from 4, 5.",
    ),
    "a silent third": (
        {"attacks": [{"kind": "silent", "nodes": [0, 1]}]},
        "Round 1 did not commit: it needs 3 of its 4 validators, and has 2 honest and up. "
        "Validators 0, 1 were hostile. Validators 2, 3 were waiting for votes from 0, 1.",
    ),
    "all nodes down": (
        {"network": {"names": list("abcd")}, "faults": [create_crash(ALL_NODES)]},
        "Round 1 did not commit: it needs 3 of its 4 validators, and has 0 left. "
        "Validators a, b, c, d were down.",
    ),
    "recovery and commit depend on each other": (
        {"faults": [create_crash([0, 1], until_round=2)]},
        "Round 1 did not commit: it needs 3 of its 4 validators, and at most 2 can reach each other.",
    ),
    "unbounded churn": (
        {"faults": [{"kind": "churn", "mean_up": "50ms", "mean_down": "10s"}]},
        "Round 1 did not commit: it needs 3 updates, and can get only 0, as the other nodes' training takes "
        "over 16 times their churn's mean_up.",
    ),
    "a link that flaps faster than any transfer": (
        {"nodes": 2, "faults": [{"kind": "link", "between": [0, 1], "mean_up": "10ms", "mean_down": "1s"}]},
        "Round 1 did not commit: nodes or links never stayed up long enough in ",
    ),
}


@pytest.mark.parametrize("case", STALLED_CASES)
def test_stall_reason_names_cause_and_blocked_validators(run_scenario, case):
    overrides, expected_prefix = STALLED_CASES[case]
    result = run_scenario(**overrides)
    assert result.summary["stall_reason"].startswith(expected_prefix)
    assert result.events[-1]["reason"] == result.summary["stall_reason"]
    assert result.summary["status"] == "stalled" and result.failures


@pytest.mark.parametrize(
    "overrides",
    [
        {"faults": [create_crash(range(11))]},
        {"faults": [create_crash(range(31))]},
        {"faults": [{"kind": "partition", "groups": [list(range(15))]}]},
        {"faults": [create_crash(range(31, 40))], "protocol": {"min_updates": 35}, "nodes": 40},
        {"faults": [{"kind": "churn", "mean_up": "50ms", "mean_down": "10s"}]},
        {"attacks": [{"kind": "silent", "nodes": list(range(11))}]},
    ],
    ids=["a third crashed", "all down", "partition", "too few trainers", "unbounded churn", "a silent third"],
)
def test_stall_with_31_validators_is_detected_quickly_with_short_reason(run_scenario, overrides):
    start_seconds = time.process_time()
    summary = run_scenario(**{"nodes": 31, "size": "1kB"} | overrides).summary
    assert summary["status"] == "stalled" and len(summary["stall_reason"]) < 600
    assert time.process_time() - start_seconds < 10


def create_slowdown(factor):
    return {"kind": "slow", "nodes": ALL_NODES, "factor": factor}


def create_degraded_line(**link_parameters):
    return {
        "size": "1kB",
        "training": {"duration": "10ms"},
        "network": {"topology": "line", "latency": "1ms"},
        "faults": [{"kind": "link", "between": [1, 2], **link_parameters}],
    }


SLOW_CASES = {
    "slow training": {"faults": [create_slowdown(1000)]},
    **{
        f"{factor} times slower, with a crashed validator": {
            "size": "1kB",
            "faults": [create_slowdown(factor), create_crash([0])],
        }
        for factor in (1000, 1250, 1500, 1750, 1e6)
    },
    "slow training beside an unbounded flap": {
        "faults": [
            create_slowdown(20_000),
            {"kind": "link", "between": [0, 1], "mean_up": "5s", "mean_down": "1s"},
        ]
    },
    "a tiny timeout": {"protocol": {"attempt_timeout": "1ms"}},
    "a tiny timeout and a crashed validator": {
        "protocol": {"attempt_timeout": "1ms"},
        "faults": [create_crash([1])],
    },
    "a tiny timeout with verify = signatures": {
        "protocol": {"attempt_timeout": "1ms", "verify": "signatures"}
    },
    "a high-latency link": create_degraded_line(latency="100s"),
    "a low-bandwidth link": create_degraded_line(bandwidth="100bit/s"),
    "a lossy link": create_degraded_line(loss=0.95),
    "a day without a quorum": {"faults": [create_crash([0, 1], at="1.5s", until="24h")]},
    "a day with all nodes down": {"faults": [create_crash(ALL_NODES, at="2.03s", until="24h")]},
    "a day's partition": {"faults": [{"kind": "partition", "groups": [[0, 1]], "until": "24h"}]},
    "slow churn": {"faults": [{"kind": "churn", "mean_up": "5s", "mean_down": "10s"}]},
}


@pytest.mark.parametrize("case", SLOW_CASES)
def test_slow_run_is_not_reported_as_stalled(run_scenario, case):
    summary = run_scenario(**SLOW_CASES[case]).summary
    assert (summary["stall_reason"], summary["nodes_in_sync"] >= 3) == (None, True)


@pytest.mark.parametrize(("seed", "mean_up"), [(1, "180ms"), (2, "170ms"), (3, "160ms")])
def test_unbounded_churn_gives_same_result_as_churn_outlasting_the_run(run_scenario, seed, mean_up):
    """One restart of the 1 s training in 260 to 520 completes, so a round takes hundreds of cycles."""
    churn = {"kind": "churn", "mean_up": mean_up, "mean_down": "100ms"}
    unbounded, bounded = (
        run_scenario(seed=seed, size="1kB", faults=[churn | end_keys]).summary
        for end_keys in ({}, {"until": "100000s"})
    )
    assert unbounded["status"] == "finished"
    assert unbounded["simulated_seconds"] == bounded["simulated_seconds"] < 100_000


def test_shared_churn_case_finishes(shared):
    summary = swarm.run(shared / "cases" / "churn-false-stall" / "scenario.toml").summary
    assert (summary["status"], round(summary["simulated_seconds"], -2)) == ("finished", 1000)


def test_backoff_adds_about_a_sixteenth_of_outage_per_retry(run_scenario):
    summary = run_scenario(
        rounds=1, faults=[{"kind": "partition", "groups": [[0, 1]], "until": "1600s"}]
    ).summary
    assert 1600 < summary["simulated_seconds"] < 1600 + 2 * 100
