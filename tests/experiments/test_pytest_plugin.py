import re

import pytest
from commands import TIMING_SCENARIO, run_shell, write_file

COUNTING_ELECTION = """
import pathlib

def count_calls(topology):
    with open(pathlib.Path(__file__).with_name("runs.txt"), "a") as file:
        file.write("x")
    return [1] * topology.node_count
"""
STALLING_SCENARIO = TIMING_SCENARIO + '[[faults]]\nkind = "crash"\nnodes = [0, 1]\n'


def parse_outcome_counts(process):
    return {
        outcome: int(count)
        for count, outcome in re.findall(
            r"(\d+) (passed|failed|skipped|errors?|deselected)", process.stdout.splitlines()[-1]
        )
    }


@pytest.mark.parametrize("options", ["", "-n 2"])
def test_plugin_runs_each_point_once_for_all_expectations(tmp_path, options):
    write_file(tmp_path / "plugin.py", COUNTING_ELECTION)
    expect_table = '[expect]\nforks = 0\nrounds_committed = 3\n"mean(simulated_seconds)" = "> 30"\n'
    write_file(
        tmp_path / "a.scenario.toml",
        TIMING_SCENARIO
        + '[protocol]\nelection = "plugin.py:count_calls"\n[sweep]\nseed = [1, 2]\n'
        + expect_table,
    )
    write_file(tmp_path / "b.scenario.toml", STALLING_SCENARIO + "[expect]\nforks = 0\nlate_updates = 0")
    process = run_shell(f"pytest -v {options}", tmp_path)
    assert parse_outcome_counts(process) == {"passed": 7, "failed": 1}, process.stdout
    assert process.returncode == 1
    assert "a.scenario.toml::forks[seed=2]" in process.stdout
    assert "expected status == finished, got stalled. Round 1" in process.stdout
    assert (tmp_path / "runs.txt").read_text() == "xx"


def test_plugin_failure_shows_expected_actual_and_replay_command(tmp_path):
    grid = '[sweep]\n"training.duration" = ["1 s", "9 s"]\n'
    grid += '[[cases]]\nname = "it\'s $HOME"\n[[cases]]\nname = "b"\nrounds = 1\n'
    write_file(
        tmp_path / "a b.scenario.toml", TIMING_SCENARIO + grid + '[expect]\nsimulated_seconds = "< 20"'
    )
    process = run_shell("pytest", tmp_path)
    assert parse_outcome_counts(process) == {"passed": 3, "failed": 1}
    failure, command = re.search(
        r"^(expected simulated_seconds < 20, got 2\d.*)\nreplay with: (.*)", process.stdout, re.M
    ).groups()
    replay_process = run_shell(command, tmp_path)
    assert replay_process.returncode == 1
    assert failure in replay_process.stdout


def test_plugin_handles_marks_skips_invalid_files_and_fixture(tmp_path):
    write_file(tmp_path / "pytest.ini", "[pytest]\nmarkers = slow")
    write_file(tmp_path / "t" / "marked.scenario.toml", 'marks = ["slow"]\n' + STALLING_SCENARIO)
    write_file(tmp_path / "t" / "plain.scenario.toml", TIMING_SCENARIO)
    write_file(tmp_path / "t" / "typo.scenario.toml", "rouds = 1")
    write_file(tmp_path / "t" / "absent.scenario.toml", 'data.dataset = "news"')
    offline = "import sklearn.datasets\ndef fetch(**_):\n    raise OSError('offline')\n"
    write_file(tmp_path / "conftest.py", offline + "sklearn.datasets.fetch_20newsgroups = fetch")
    test_source = "def test_it(run_scenario):\n"
    test_source += "    assert len(run_scenario('plain.scenario.toml', {'rounds': 2}).ledger) == 2"
    write_file(tmp_path / "t" / "test_it.py", test_source)
    process = run_shell("pytest -rs -m 'not slow'", tmp_path, SWARM_DATA=str(tmp_path / "empty"))
    assert parse_outcome_counts(process) == {"passed": 2, "failed": 1, "skipped": 1, "deselected": 1}, (
        process.stdout
    )
    assert "did you mean 'rounds'" in process.stdout
    assert "news is not in" in process.stdout


def test_plugin_imports_neither_torch_nor_pydantic_for_unrelated_tests(tmp_path):
    body = "assert 'swarm.experiments.pytest_plugin' in sys.modules\n"
    body += "    assert not {'torch', 'pydantic'} & set(sys.modules)"
    write_file(tmp_path / "test_other.py", f"import sys\ndef test_it():\n    {body}")
    assert parse_outcome_counts(run_shell("pytest", tmp_path)) == {"passed": 1}
