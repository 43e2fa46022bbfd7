import os
import signal
import subprocess
import time

import networkx as nx
import numpy as np
import pytest
from commands import BIN, TIMING_SCENARIO, invoke_cli, write_file
from scipy import stats

import swarm
from swarm.experiments.sweeps import output_directory

STUDY_SCENARIO = (
    TIMING_SCENARIO
    + """latency = { distribution = "uniform", low = "1ms", high = "90ms" }
[sweep]
"training.duration" = ["1s", "5s"]
seed = [1, 2, 3]
[[cases]]
name = "ring"
"network.topology" = "ring"
[[cases]]
name = "=slow"
network.bandwidth = "1Mbit/s"
expect = { "mean(simulated_seconds)" = "> 2 * case(ring)", simulated_seconds = "< case(ring)" }
[expect]
"attempts[..]" = 1
"""
)


def drop_wall_clock_columns(result):
    return result.results.drop(columns=["wall_seconds", "defense_wall_seconds"], errors="ignore")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = write_file(tmp_path_factory.mktemp("study") / "study.scenario.toml", STUDY_SCENARIO)
    return path, swarm.sweep(path, workers=2)


def test_sweep_point_equals_single_run_with_same_settings(study):
    path, result = study
    assert len(result.results) == 12
    row = result.results.iloc[4]
    assert (row["case"], row["training.duration"], row["seed"]) == ("ring", "5s", 2)
    single_run = swarm.run(path, {"training.duration": "5s", "seed": 2}, case="ring")
    assert (row.ledger_head, row.simulated_seconds) == (
        single_run.summary["ledger_head"],
        single_run.summary["simulated_seconds"],
    )
    assert invoke_cli("verify", result.folder).stdout.count("verified 3 of 3") == 12
    assert result.results["case"].iloc[-1] == "=slow"


def test_sweep_means_have_student_t_intervals(study):
    _, result = study
    values, mean = result.results.simulated_seconds[:3], result.means.iloc[0]
    low, high = stats.t.interval(0.95, 2, values.mean(), stats.sem(values))
    assert low < high
    assert (mean.simulated_seconds_low, mean.simulated_seconds_high) == pytest.approx((low, high))
    assert (len(result.means), mean.runs) == (4, 3)


def test_sweep_reports_only_failed_expectation_at_each_point(study):
    _, result = study
    assert len(result.failures) == 6
    ring_seconds = result.results.simulated_seconds[0]
    assert result.failures[0].startswith(
        f"=slow, training.duration=1s, seed=1: expected simulated_seconds < {ring_seconds}"
    )


def test_sweep_invalid_last_point_is_refused_before_any_run(tmp_path):
    path = write_file(tmp_path / "s.toml", TIMING_SCENARIO + '[sweep]\n"protocol.validators" = [4, 5]')
    outcome = invoke_cli("sweep", path, "--out", tmp_path / "out")
    assert outcome.exit_code == 2
    assert "(at protocol.validators=5)" in outcome.stderr
    assert list(tmp_path.iterdir()) == [path]


def test_sweep_continues_after_failed_crashed_and_skipped_points(tmp_path):
    code = "import os\ndef raise_error(updates):\n    raise KeyError(7)\n"
    code += "def exit_process(updates):\n    os._exit(3)\n"
    write_file(tmp_path / "plugin.py", code)
    kinds = ", ".join(
        f'[{{ kind = "{kind}" }}]'
        for kind in ("plugin.py:raise_error", "plugin.py:exit_process", "krum", "median")
    )
    path = write_file(tmp_path / "s.toml", f"rounds = 1\nnetwork.nodes = 3\nsweep.defenses = [{kinds}]")
    outcome = invoke_cli("sweep", path, "--out", tmp_path / "out", "--workers", 1, "--no-expect")
    table = swarm.SweepResult(tmp_path / "out").results
    assert outcome.exit_code == 1
    assert list(table.status) == ["error", "error", "skipped", "finished"]
    for reason, expected_reason in zip(
        table.reason, ("KeyError: 7", "died", "krum needs 5 updates"), strict=False
    ):
        assert expected_reason in reason


def test_sweep_accepts_python_objects_as_values():
    config = {
        "rounds": 2,
        "model": {"kind": "none", "size": "1kB"},
        "network": {"topology": nx.path_graph(4)},
    }
    config["protocol"] = {"validators": 1}
    config["sweep"] = {
        "protocol.election": [
            lambda _, node_id=node_id: [int(index == node_id) for index in range(4)] for node_id in (1, 3)
        ]
    }
    with pytest.raises(swarm.ScenarioError, match="unknown"):
        swarm.sweep(config, {"protocol.nod": 1})
    assert [set(run.rounds.aggregator) for run in swarm.sweep(config).runs] == [{1}, {3}]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_sweep_resumes_after_signal_with_equal_results(study, tmp_path, monkeypatch, signal_number):
    path, uninterrupted = study
    first_point = tmp_path / "runs" / "study" / "point-0001"
    process = subprocess.Popen(
        [BIN / "swarm", "sweep", path, "--workers", "1"], cwd=tmp_path, start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    while not first_point.exists() and process.poll() is None:
        time.sleep(0.002)
    os.killpg(process.pid, signal_number)
    assert process.wait(timeout=30) != 0
    assert not (first_point.parent / "results.csv").exists()
    mtime_ns = (first_point / "summary.json").stat().st_mtime_ns
    monkeypatch.chdir(tmp_path)
    assert "Resuming" in invoke_cli("sweep", path, "--no-expect").stderr
    assert drop_wall_clock_columns(swarm.SweepResult(first_point.parent)).equals(
        drop_wall_clock_columns(uninterrupted)
    )
    assert (first_point / "summary.json").stat().st_mtime_ns == mtime_ns
    assert not list(first_point.parent.glob("*.partial"))


def test_sweep_on_full_disk_leaves_no_partial_point_and_resumes(study, tmp_path, monkeypatch):
    path, uninterrupted = study
    move_run, calls = output_directory.move_run, []

    def move_until_disk_full(staging_directory, directory):
        calls.append(directory)
        if len(calls) == 3:
            raise OSError(28, "No space left on device")
        return move_run(staging_directory, directory)

    monkeypatch.setattr(output_directory, "move_run", move_until_disk_full)
    outcome = invoke_cli("sweep", path, "--out", tmp_path)
    assert (outcome.exit_code, len(list(tmp_path.glob("point-*")))) == (2, 2)
    assert "No space left" in outcome.stderr
    assert drop_wall_clock_columns(swarm.sweep(path, out=tmp_path)).equals(
        drop_wall_clock_columns(uninterrupted)
    )


def test_sweep_with_edited_input_file_does_not_resume(tmp_path):
    links = write_file(tmp_path / "links.csv", "source,target,latency_ms\na,b,1\n")
    text = TIMING_SCENARIO.replace("nodes = 4", 'topology = "links.csv"') + "[sweep]\nseed = [1, 2]"
    path, out = write_file(tmp_path / "s.toml", text), tmp_path / "out"
    original_seconds = swarm.sweep(path, out=out).results.simulated_seconds[0]
    (out / "sweep.json").unlink()
    write_file(links, "source,target,latency_ms\na,b,900\n")
    with pytest.raises(swarm.ScenarioError, match=r"other input files.*--force"):
        swarm.sweep(path, out=out)
    assert swarm.Result(out / "point-0001").summary["simulated_seconds"] == original_seconds
    assert swarm.sweep(path, out=out, force=True).results.simulated_seconds[0] > original_seconds + 1


def test_sweep_with_different_graph_does_not_resume(tmp_path):
    config = {"rounds": 1, "model": {"kind": "none", "size": "1kB"}}
    swarm.sweep(config, {"network.topology": nx.path_graph(6)}, out=tmp_path)
    with pytest.raises(swarm.ScenarioError, match="--force"):
        swarm.sweep(config, {"network.topology": nx.star_graph(5)}, out=tmp_path)


def test_sweep_with_replaced_builtin_dataset_does_not_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARM_DATA", str(tmp_path))
    inputs, config = np.arange(80.0).reshape(40, 2), {"rounds": 1, "data": {"dataset": "mnist"}}
    np.savez(
        tmp_path / "mnist.npz",
        x_train=inputs,
        y_train=inputs[:, 0] > 9,
        x_test=inputs,
        y_test=inputs[:, 0] > 9,
    )
    swarm.sweep(config, out=tmp_path / "out")
    np.savez(
        tmp_path / "mnist.npz",
        x_train=inputs,
        y_train=inputs[:, 0] > 9,
        x_test=inputs,
        y_test=inputs[:, 0] < 9,
    )
    with pytest.raises(swarm.ScenarioError, match="--force"):
        swarm.sweep(config, out=tmp_path / "out")


def test_sweep_with_changed_user_code_neither_reuses_nor_replaces_points(tmp_path):
    def run_sweep(node_id, **options):
        protocol = {"validators": 1, "election": lambda _: np.eye(10)[node_id]}
        config = {"rounds": 1, "model": {"kind": "none", "size": "1kB"}, "sweep": {"seed": [1, 2]}}
        result = swarm.sweep(config | {"protocol": protocol}, out=tmp_path, workers=1, **options)
        return [run.rounds.aggregator[0] for run in result.runs]

    assert run_sweep(1) == [1, 1]
    (tmp_path / "sweep.json").unlink()
    with pytest.raises(swarm.ScenarioError, match="point-0001 now gives different results"):
        run_sweep(3)
    assert swarm.Result(tmp_path / "point-0001").rounds.aggregator[0] == 1
    assert run_sweep(3, force=True) == [3, 3]
