import swarm


def test_partition_scenario_commits_no_block_until_recovery(shared):
    result = swarm.run(shared / "scenarios/partition.scenario.toml", workers=1)
    assert result.failures == []
    assert not result.rounds.committed_at_seconds.between(3.5, 60).any()


def test_tampering_aggregator_is_rejected_with_verify_recompute(shared):
    result = swarm.run(shared / "scenarios/crooked-aggregator.scenario.toml", workers=1)
    assert (result.failures, result.summary["tampered_rounds"]) == ([], 0)
    assert not result.rounds.aggregator.isin([1, 2]).any()
    assert result.summary["failed_attempts"] == 3 * (2 + 1)  # per ten rounds: nodes 1 and 2, then node 2


def test_tampering_aggregator_succeeds_with_verify_signatures(shared):
    overrides = {"protocol.verify": "signatures"}
    result = swarm.run(shared / "scenarios/crooked-aggregator.scenario.toml", overrides, workers=1)
    assert result.summary["tampered_rounds"] == 6
    assert list(result.rounds["round"][result.rounds.tampered]) == [2, 3, 12, 13, 22, 23]
