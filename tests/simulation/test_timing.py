"""Expected times are computed analytically. At 8 Mbit/s a block takes under 3 ms, and a vote 0.28 ms."""

import subprocess
import sys

import pytest
from pytest import approx

PHASE_COLUMNS = [
    f"{phase}_seconds" for phase in ("distribution", "training", "upload", "waiting", "agreement")
]
# Training lasts long enough that no upload overlaps a download.
ONE_UPLINK = {
    "training": {"duration": "1min"},
    "network": {"node_bandwidth": "8Mbit/s"},
    "protocol": {"validators": 1},
}


def get_phase_seconds(result, round_number=1):
    return list(result.rounds[PHASE_COLUMNS].iloc[round_number - 1])


def test_round_duration_is_training_plus_upload_plus_three_messages(run_scenario):
    result = run_scenario(rounds=1)
    agreement_seconds = 3 * 0.01 + (result.ledger[0].size_bytes + 3 * 280) / 1e6
    assert get_phase_seconds(result) == approx([0, 1, 1.01, 0, agreement_seconds], abs=3e-6)
    assert result.summary["simulated_seconds"] == approx(2.01 + agreement_seconds, abs=3e-6)


def test_uploads_and_model_downloads_share_aggregator_bandwidth(run_scenario):
    result = run_scenario(rounds=1, network={"node_bandwidth": "8Mbit/s"}, protocol={"verify": "signatures"})
    # Proposal, request, three copies of the model, prevote, precommit.
    assert get_phase_seconds(result) == approx([0, 1, 3.01, 0, 0.02 + 3.01 + 0.02], abs=0.005)


def test_model_distribution_costs_time_and_bytes(run_scenario):
    result = run_scenario(nodes=5, **ONE_UPLINK)
    # Node 0 announces the block, receives the requests, and sends four copies on one uplink.
    assert (get_phase_seconds(result, 1)[0], get_phase_seconds(result, 2)[0]) == approx(
        (0, 0.02 + 4.01), abs=0.005
    )
    assert result.summary["bytes_sent"] == approx((4 + 4 + 4) * 1e6, rel=0.01)


def test_model_distribution_uses_broadcast_tree(run_scenario):
    result = run_scenario(nodes=21, **ONE_UPLINK)
    start_delays = (
        result.updates.query("round == 2").started_at_seconds - result.rounds.committed_at_seconds[0]
    )
    assert [(start_delays < limit).sum() for limit in (1, 4.1)] == [1, 1 + 4]
    assert start_delays.max() < 10  # node 0 alone would need 20 s
    assert result.nodes.sent_bytes[0] == approx((4 + 1) * 1e6, rel=0.02)


def test_waited_for_is_slowest_trainer(run_scenario):
    result = run_scenario(network={"node": [{"node": 2, "speed": 0.25}]})
    assert list(result.rounds.training_seconds) == [4, 4]
    assert (list(result.rounds.waited_for), list(result.nodes.waited_for)) == ([2, 2], [0, 0, 2, 0])


def test_waited_for_is_missing_trainer_only_if_aggregator_waited(run_scenario):
    speeds = [{"node": 1, "speed": 0.5}, {"node": 2, "speed": 0.01}]
    results = [
        run_scenario(rounds=1, network={"node": speeds}, protocol={"grace": grace}) for grace in ("0s", "1s")
    ]
    assert [result.rounds.waited_for[0] for result in results] == [1, 2]


def test_busiest_links_are_nearest_the_aggregator(run_scenario):
    result = run_scenario(rounds=1, network={"topology": "line"}, protocol={"validators": 1})
    assert result.rounds.busiest_links[0] == "1>0:3000000 2>1:2000000 3>2:1000000"


@pytest.mark.parametrize("verify", ["recompute", "signatures"])
def test_phase_durations_under_churn_sum_to_round_duration(run_scenario, verify):
    rounds = run_scenario(
        nodes=9,
        rounds=8,
        training={"trainers_per_round": 3},
        network={"topology": "ring", "loss": 0.001, "jitter": "5ms"},
        protocol={"validators": 4, "verify": verify},
        faults=[{"kind": "churn", "mean_up": "60s", "mean_down": "20s"}],
    ).rounds
    assert len(rounds) == 8 and (rounds[PHASE_COLUMNS] >= 0).all(axis=None)
    assert list(rounds[PHASE_COLUMNS].sum(axis=1)) == approx(list(rounds.round_seconds))
    assert list(rounds.round_seconds.cumsum()) == approx(list(rounds.committed_at_seconds))


def test_aggregator_change_counts_as_waiting_not_upload(run_scenario):
    protocol = {"verify": "signatures", "attempt_timeout": "20s", "grace": "1s"}
    result = run_scenario(rounds=1, protocol=protocol, faults=[{"kind": "crash", "nodes": [0]}])
    # The rest of the timeout, two nil votes, the update request, and the grace period for node 0.
    assert get_phase_seconds(result)[:4] == approx([0, 1, 1.01, 19 + 0.03 + 1], abs=0.005)


def test_reserve_replaces_crashed_trainer_and_its_delay_counts_as_waiting(run_scenario, select_events):
    base_keys = {"seed": 1, "nodes": 8, "rounds": 1, "training": {"trainers_per_round": 2}}
    protocol = {"validators": 1, "min_updates": 2, "grace": "0s", "attempt_timeout": "4.1s"}
    crashed_trainer = max(run_scenario(**base_keys, protocol=protocol).ledger[0].trainers)
    result = run_scenario(
        **base_keys, protocol=protocol, faults=[{"kind": "crash", "nodes": [crashed_trainer]}]
    )
    (call,), block = select_events(result, "reserves_called"), result.ledger[0]
    assert list(block.reserves) == call["reserves"] and block.reserves[0] in block.accepted
    assert get_phase_seconds(result) == approx([0.01, 1, 1.01, call["seconds"], 0], abs=0.005)
    assert (result.rounds.waited_for[0], result.summary["absent_updates"]) == (crashed_trainer, 1)


def test_short_grace_shortens_rounds_and_makes_updates_late(run_scenario):
    slow_network = {"node": [{"node": 3, "speed": 0.1}]}
    default_grace, short_grace = (
        run_scenario(network=slow_network),
        run_scenario(network=slow_network, protocol={"grace": "500ms"}),
    )
    assert [result.summary["late_updates"] for result in (default_grace, short_grace)] == [0, 2]
    assert [result.summary["round_seconds"]["p50"] for result in (default_grace, short_grace)] == approx(
        [11.04, 2.54], abs=0.01
    )
    assert list(short_grace.nodes.participation) == [1, 1, 1, 0]


def test_min_updates_takes_precedence_over_grace(run_scenario):
    result = run_scenario(
        network={"node": [{"node": 3, "speed": 0.1}]}, protocol={"grace": "0s", "min_updates": 4}
    )
    assert (result.summary["late_updates"], result.rounds.training_seconds[0]) == (0, 10)


def test_crashed_trainer_is_absent_not_late(run_scenario):
    result = run_scenario(protocol={"grace": "1s"}, faults=[{"kind": "crash", "nodes": [3], "round": 2}])
    assert (result.summary["late_updates"], result.summary["absent_updates"]) == (0, 1)
    assert list(result.nodes.participation) == [1, 1, 1, 0.5]


def test_round_seconds_percentiles_match_round_durations(run_scenario):
    slowdown = {"kind": "slow", "nodes": [0, 1, 2, 3], "factor": 3, "round": 3}
    percentiles = run_scenario(rounds=3, faults=[slowdown]).summary["round_seconds"]
    expected = {"mean": 2.04 + 2 / 3, "p50": 2.04, "p90": 2.04 + 1.6, "p99": 2.04 + 1.96, "max": 4.04}
    assert percentiles == approx(expected, abs=0.01)


@pytest.mark.parametrize("verify", ["recompute", "signatures"])
def test_slow_healthy_network_has_no_late_update_or_failed_attempt(run_scenario, verify):
    network = {"topology": "line", "latency": "5s", "bandwidth": "10kbit/s", "loss": 0.02, "jitter": "2s"}
    summary = run_scenario(
        nodes=8, rounds=4, network=network, protocol={"validators": 4, "verify": verify}
    ).summary
    assert (summary["rounds_committed"], summary["failed_attempts"], summary["late_updates"]) == (4, 0, 0)


def test_router_forwards_traffic_and_has_no_role(run_scenario):
    result = run_scenario(nodes=5, network={"topology": "star", "routers": [0]})
    hub = result.nodes.iloc[0]
    assert (hub.role, hub.called, hub.validated, hub.sent_bytes) == ("router", 0, 0, 0)
    assert get_phase_seconds(result)[2] == approx(3 + 0.02, abs=1e-4)
    assert result.summary["nodes_in_sync"] == 4


def test_routes_avoid_node_with_relay_disabled(run_scenario):
    network = {"topology": "ring", "node": [{"node": 1, "relay": False}]}
    result = run_scenario(nodes=5, rounds=1, network=network, protocol={"validators": 1})
    assert result.rounds.busiest_links[0] == "4>0:3000000 3>4:2000000 1>0:1000000"


def test_well_connected_election_favors_hub(run_scenario):
    def count_hub_aggregations(election):
        protocol = {"election": election, "validators": 1}
        return run_scenario(
            nodes=9, rounds=40, network={"topology": "star"}, protocol=protocol
        ).nodes.aggregated[0]

    assert count_hub_aggregations("random") < 10 < 20 < count_hub_aggregations("well_connected")


def test_timing_only_run_imports_no_torch(create_raw_config):
    script = f"import swarm, sys; swarm.run({create_raw_config()!r}); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
