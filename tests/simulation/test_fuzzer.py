from typer.testing import CliRunner

from swarm.experiments.cli import app
from swarm.experiments.fuzzer import COVERAGE_FIELDS, fuzz_seeds
from swarm.protocols.committee.consensus.validator import Validator

SEEDS = range(300)


def find_first_result(predicate, seeds=SEEDS):
    return next(result for result in fuzz_seeds(seeds) if predicate(result))


def test_protocol_guarantees_hold_in_300_random_scenarios():
    results = list(fuzz_seeds(SEEDS))
    assert [str(result) for result in results if result.failures] == []
    assert all(sum(result.summary[field] for result in results) > 20 for field in COVERAGE_FIELDS)


def test_quorum_of_half_forks_and_printed_scenario_reproduces_it(monkeypatch, tmp_path):
    scenario_path = tmp_path / "failure.scenario.toml"
    with monkeypatch.context() as patch:
        patch.setattr(
            "swarm.ledger.election.compute_quorum", lambda validator_count: max(1, validator_count // 2)
        )
        result = find_first_result(lambda result: result.summary.get("forks"))
        exploration = CliRunner().invoke(app, f"explore --first {result.seed} --seeds 1 --workers 1")
        scenario_path.write_text(exploration.stdout)
        replay = CliRunner().invoke(app, ["run", str(scenario_path), "--out", str(tmp_path / "broken")])
    assert (exploration.exit_code, replay.exit_code) == (1, 1)
    assert result.summary["ledger_head"] in (tmp_path / "broken/summary.json").read_text()
    assert "forks" in replay.output
    unpatched_replay = CliRunner().invoke(
        app, ["run", str(scenario_path), "--out", str(tmp_path / "correct")]
    )
    assert unpatched_replay.exit_code == 0


def test_simple_majority_quorum_certifies_two_blocks(monkeypatch):
    monkeypatch.setattr(
        "swarm.ledger.election.compute_quorum", lambda validator_count: validator_count // 2 + 1
    )
    result = find_first_result(lambda result: result.summary.get("contested_rounds"), range(50, 300))
    assert any("contested_rounds" in failure for failure in result.failures)


def test_validator_ignoring_its_lock_is_detected(monkeypatch):
    monkeypatch.setattr(Validator, "_is_locked_against", lambda *_: False)
    result = find_first_result(lambda result: result.failures, range(50, 300))
    assert "violated its lock" in result.failures[0]
