"""Results of earlier releases must remain readable. Never regenerate them; add one for each new format."""

import shutil

import pytest
from commands import ROOT, invoke_cli

import swarm

STORED_DIRECTORY = ROOT / "tests" / "stored"


@pytest.fixture
def copy_stored(tmp_path):
    return lambda name: shutil.copytree(STORED_DIRECTORY / name, tmp_path / name)


@pytest.mark.parametrize("name", sorted(path.name for path in STORED_DIRECTORY.iterdir()))
def test_stored_results_verify_before_and_after_a_new_report(copy_stored, name):
    directory = copy_stored(name)
    assert [invoke_cli(command, directory).exit_code for command in ("verify", "report", "verify")] == [0] * 3
    assert "<html" in (directory / "report.html").read_text()


@pytest.mark.parametrize("name", ["format-1", "format-1-learning", "format-1-sweep/point-0003"])
def test_stored_run_opens_and_its_scenario_runs_again(copy_stored, name):
    result = swarm.Result(copy_stored(name))
    assert list(result.rounds.aggregator) == [block.aggregator for block in result.ledger]
    assert not swarm.run(result.folder / "scenario.toml", workers=1).failures


def test_stored_learning_run_has_its_model_and_membership_results():
    result = swarm.Result(STORED_DIRECTORY / "format-1-learning")
    assert sorted(tuple(tensor.shape) for tensor in result.weights.values()) == [
        (8,),
        (8, 64),
        (10,),
        (10, 8),
    ]
    assert result.summary["membership"]["confidence"]["accuracy"] == 0.375
    assert result.membership[["name", "victims", "auc"]].to_numpy().tolist() == [["confidence", "0", 0.4325]]
    assert result.updates.verdict.value_counts().to_dict() == {"rejected": 12, "accepted": 3}


def test_stored_sweep_has_its_points_and_means():
    sweep = swarm.SweepResult(STORED_DIRECTORY / "format-1-sweep")
    assert [run.ledger.genesis.seed for run in sweep.runs] == list(sweep.results.seed) == [1, 2, 1, 2]
    assert list(sweep.means.simulated_seconds_mean) == pytest.approx([20.2405, 20.8005], abs=1e-4)
    assert not sweep.failures
