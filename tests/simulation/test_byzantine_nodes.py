import pytest

CENSOR = {"kind": "censor", "nodes": [0], "victims": [3]}


def get_summary_values(result, *fields):
    return tuple(result.summary[field] for field in fields)


def test_tampered_block_is_refused_by_every_honest_validator(run_scenario, select_events):
    result = run_scenario(attacks=[{"kind": "tamper", "nodes": [0]}])
    refusals = [
        (event["node"], event["sender"], event["reason"].split(":")[0])
        for event in select_events(result, "refusal")
    ]
    assert sorted(refusals) == [(node, 0, "tampered") for node in (1, 2, 3)]
    assert get_summary_values(result, "tampered_rounds", "failed_attempts", "nodes_in_sync") == (0, 1, 3)


@pytest.mark.parametrize(("colluder_count", "expected_rounds"), [(2, 0), (4, 0), (5, 1)])
def test_tampered_block_commits_only_with_quorum_of_colluders(run_scenario, colluder_count, expected_rounds):
    result = run_scenario(
        nodes=7, rounds=1, attacks=[{"kind": "tamper", "nodes": list(range(colluder_count))}]
    )
    assert get_summary_values(result, "status", "tampered_rounds") == ("finished", expected_rounds)


def test_attack_outside_its_rounds_or_role_has_no_effect(run_scenario):
    for restriction in ({"rounds": [2]}, {"role": "validator"}):
        result = run_scenario(
            protocol={"verify": "signatures"}, attacks=[{"kind": "tamper", "nodes": [0]} | restriction]
        )
        assert get_summary_values(result, "tampered_rounds", "failed_attempts") == (0, 0)


@pytest.mark.parametrize(("patient", "reason"), [(True, "forwarded in time"), (False, "before the grace")])
def test_censoring_aggregator_is_replaced(run_scenario, select_events, patient, reason):
    result = run_scenario(attacks=[CENSOR | {"patient": patient}])
    assert [reason in event["reason"] for event in select_events(result, "refusal")] == [True] * 3
    assert get_summary_values(result, "censored_updates", "failed_attempts") == (0, 1)


@pytest.mark.parametrize("protocol", [{"verify": "signatures"}, {"grace": "100ms"}], ids=str)
def test_censorship_succeeds_when_validators_cannot_detect_it(run_scenario, protocol):
    result = run_scenario(protocol=protocol, attacks=[CENSOR])
    assert get_summary_values(result, "censored_updates", "late_updates", "failed_attempts") == (1, 0, 0)
    assert list(result.nodes.participation) == [1, 1, 1, 0.5]


def test_censoring_validator_is_outvoted(run_scenario):
    result = run_scenario(attacks=[CENSOR | {"nodes": [2], "role": "validator"}])
    assert get_summary_values(result, "rounds_committed", "censored_updates", "failed_attempts") == (2, 0, 0)


@pytest.mark.parametrize("role", ["aggregator", "validator", "both"])
def test_equivocation_causes_no_fork_and_is_recorded_once(run_scenario, role):
    result = run_scenario(nodes=7, rounds=4, attacks=[{"kind": "equivocate", "nodes": [0], "role": role}])
    (evidence,) = [evidence for block in result.ledger for evidence in block.evidence]
    first, second = evidence.first, evidence.second
    assert (first.kind, first.round, first.attempt) == (second.kind, second.round, second.attempt)
    assert first.node == second.node == 0 and first.block != second.block
    actual = get_summary_values(result, "equivocations", "forks", "contested_rounds", "nodes_in_sync")
    assert actual == (1, 0, 0, 6)


@pytest.mark.parametrize(("role", "expected_failures"), [("aggregator", 1), ("validator", 0), ("both", 1)])
def test_silent_node_fails_only_its_own_attempt(run_scenario, role, expected_failures):
    result = run_scenario(attacks=[{"kind": "silent", "nodes": [0], "role": role}])
    actual = get_summary_values(result, "rounds_committed", "failed_attempts", "late_updates")
    assert actual == (2, expected_failures, 0)


def test_model_is_fetched_elsewhere_when_source_is_silent(run_scenario):
    result = run_scenario(
        nodes=10, rounds=3, protocol={"validators": 4}, attacks=[{"kind": "silent", "nodes": [3]}]
    )
    assert get_summary_values(result, "rounds_committed", "late_updates", "nodes_in_sync") == (3, 0, 9)
