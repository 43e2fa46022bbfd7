"""No command deletes or overwrites a user's file, an input, or finished results without --force."""

import gc
import shutil
import subprocess
import time
from pathlib import Path

import networkx as nx
import pytest
from commands import BIN, ROOT, TIMING_SCENARIO, invoke_cli, write_file
from filelock import FileLock

import swarm

STORED_DIRECTORY = ROOT / "tests" / "stored"
SWEEP_COMMAND = ("sweep", "sweep.toml", "--workers", 1, "--out", "out")
RUN_COMMAND = ("run", "run.toml", "--workers", 1, "--out", "out")
PLUGIN_SWEEP = (
    TIMING_SCENARIO
    + '[[attacks]]\nkind = "plugin.py:Filter"\nnodes = [0, 1, 2, 3]\n[sweep]\n"attacks.0.by" = [1, 0]'
)
PLUGIN_TEMPLATE = """
from swarm.attacks import Conduct

class Filter(Conduct):
    def __init__(self, by: int = 1):
        self.by = by

    def includes_update(self, sender):
        return sender / {} >= 0
"""


@pytest.fixture(autouse=True)
def _use_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(Path("run.toml"), TIMING_SCENARIO)
    write_file(Path("sweep.toml"), TIMING_SCENARIO + "[sweep]\nseed = [1, 2]")


def read_tree(directory="out"):
    files = (path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def assert_refused(command, expected_message):
    original_files = read_tree()
    outcome = invoke_cli(*command)
    assert outcome.exit_code == 2 and expected_message in outcome.stderr, outcome.output
    assert read_tree() == original_files


def test_force_removes_every_file_of_the_earlier_run_and_no_other():
    shutil.copytree(STORED_DIRECTORY / "format-1-learning", "out")
    user_files = [
        write_file(Path("out", name), "mine") for name in ("topology.json", "report.html", "plots/a.txt")
    ]
    outcome = invoke_cli(*RUN_COMMAND, "--force")
    assert outcome.exit_code == 0 and "report.html was not written" in outcome.stderr
    assert not {"membership.csv", "roc.csv", "model.safetensors"} & read_tree().keys()
    assert [file.read_text() for file in user_files] == ["mine"] * 3
    assert invoke_cli("verify", "out").exit_code == 0


def test_force_removes_the_attached_topology_of_the_earlier_run():
    swarm.run("run.toml", {"network.topology": nx.path_graph(4)}, out="out")
    assert "topology.json" in read_tree()
    swarm.run("run.toml", out="out", force=True)
    assert "topology.json" not in read_tree()


def test_force_does_not_overwrite_a_users_file_that_has_a_result_name():
    shutil.copytree(STORED_DIRECTORY / "format-1", "out")
    write_file(Path("out/model.safetensors"), "mine")
    write_file(Path("run.toml"), "rounds = 1")
    assert_refused([*RUN_COMMAND, "--force"], "model.safetensors would be overwritten")


def test_forced_timing_run_beside_users_model_file_is_refused():
    invoke_cli(*RUN_COMMAND)
    write_file(Path("out/model.safetensors"), "mine")
    assert_refused([*RUN_COMMAND, "--force"], "model.safetensors was not written by the stored run")


def test_repeated_timing_run_beside_users_model_file_fails_verification_without_traceback():
    invoke_cli(*RUN_COMMAND)
    write_file(Path("out/model.safetensors"), "mine")
    outcome = invoke_cli(*RUN_COMMAND)
    assert outcome.exit_code == 1 and "NOT verified: model.safetensors is not this run's" in outcome.stderr


@pytest.mark.parametrize(
    "text",
    [
        'model = { hidden = [8], initial = "out/model.safetensors" }',
        'model = { hidden = [8], initial = "link/model.safetensors" }',
        'defenses = [{ kind = "plugin.py:read", path = "out/updates.csv" }]',
    ],
)
def test_force_does_not_replace_an_input(text):
    shutil.copytree(STORED_DIRECTORY / "format-1-learning", "out")
    Path("link").symlink_to("out")
    write_file(Path("plugin.py"), "def read(updates, *, path: str):\n    return updates")
    write_file(Path("run.toml"), text)
    assert_refused([*RUN_COMMAND, "--force"], "is an input of this scenario")


def test_force_replaces_its_own_scenario_file_only_with_the_same_text():
    invoke_cli(*RUN_COMMAND)
    command = ("run", "out/scenario.toml", "--out", "out", "--force")
    assert invoke_cli(*command).exit_code == 0
    assert_refused([*command, "--set", "seed=3"], "scenario.toml is an input")


def test_repeated_run_leaves_the_stored_files_unchanged():
    invoke_cli(*RUN_COMMAND)
    original_files = read_tree()
    outcome = invoke_cli(*RUN_COMMAND)
    assert outcome.exit_code == 0 and "already holds these results" in outcome.stderr
    assert read_tree() == original_files


def test_repeated_run_keeps_stored_results_that_differ_only_outside_the_ledger():
    invoke_cli(*RUN_COMMAND)
    write_file(Path("out/nodes.csv"), Path("out/nodes.csv").read_text() + "my annotation\n")
    assert_refused(RUN_COMMAND, "out-2")
    assert invoke_cli("verify", "out-2").exit_code == 0


@pytest.mark.parametrize("command", [RUN_COMMAND, SWEEP_COMMAND], ids=["run", "sweep"])
def test_failed_report_is_a_warning_and_the_next_command_writes_it(monkeypatch, command):
    with monkeypatch.context() as patch:
        patch.setattr("swarm.experiments.runner.write_report", lambda _: 1 / 0)
        outcome = invoke_cli(*command)
    assert outcome.exit_code == 0 and "ZeroDivisionError" in outcome.stderr
    assert "report.html" not in outcome.stdout
    assert invoke_cli("verify", "out").exit_code == invoke_cli(*command).exit_code == 0
    assert len(list(Path("out").rglob("report.html"))) == (1 if command is RUN_COMMAND else 3)


def test_next_run_removes_the_staging_directory_of_a_killed_run():
    deadline = time.monotonic() + 120
    with subprocess.Popen([BIN / "swarm", "run", "run.toml", "--set", "rounds=1000000"]) as process:
        try:
            while not list(Path().glob("runs/*/*/ledger.jsonl")):
                assert time.monotonic() < deadline and process.poll() is None
                time.sleep(0.02)
        finally:
            process.kill()
    assert invoke_cli("run", "run.toml").exit_code == 0
    assert [path.name for path in Path("runs").iterdir()] == ["run"]


def test_temporary_results_share_one_directory_that_is_deleted_with_the_last(monkeypatch, tmp_path):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    results = [swarm.run("run.toml"), swarm.run("run.toml")]
    assert len(list(temporary_directory.iterdir())) == 1
    released_directory = results.pop().folder
    gc.collect()  # a caught exception's traceback can keep a result in a reference cycle
    assert not released_directory.exists() and len(results[0].rounds) == 3
    results.clear()
    gc.collect()
    assert not list(temporary_directory.iterdir())


def test_sweep_with_a_corrected_plugin_keeps_finished_points_and_user_files():
    write_file(Path("sweep.toml"), PLUGIN_SWEEP)
    write_file(Path("plugin.py"), PLUGIN_TEMPLATE.format("self.by"))
    assert invoke_cli(*SWEEP_COMMAND).exit_code == 1
    write_file(Path("out/point-0001/notes.txt"), "mine")
    finished_point = read_tree("out/point-0001")
    shutil.copytree("out", "runs/sweep")
    write_file(Path("plugin.py"), PLUGIN_TEMPLATE.format("(self.by or 2)"))
    assert invoke_cli(*SWEEP_COMMAND).exit_code == invoke_cli(*SWEEP_COMMAND[:-2]).exit_code == 0
    assert read_tree("out/point-0001") == read_tree("runs/sweep/point-0001") == finished_point
    assert invoke_cli("verify", "out").exit_code == 0
    assert list(swarm.SweepResult("runs/sweep-2").results.status) == ["finished"] * 2


def test_forced_sweep_deletes_only_the_files_of_the_stored_sweep():
    shutil.copytree(STORED_DIRECTORY / "format-1-sweep", "out")
    shutil.copytree("out/point-0001", "out/point-2024")
    for name in (
        "point-0001/notes.txt",
        "point-0003/notes.txt",
        ".draft.partial/a",
        ".sweep-notes",
        "point-0009",
    ):
        write_file(Path("out", name), "mine")
    user_files = {
        name: content for name, content in read_tree().items() if content == b"mine" or "2024" in name
    }
    assert invoke_cli(*SWEEP_COMMAND, "--force").exit_code == 0
    assert read_tree().items() >= user_files.items()
    assert read_tree("out/point-0003") == {"notes.txt": b"mine"} and not Path("out/point-0004").exists()
    outcome = invoke_cli("verify", "out")
    assert (
        outcome.exit_code == 0 and "does not list them: point-0003, point-0009, point-2024" in outcome.stdout
    )


def test_forced_sweep_does_not_replace_an_input_or_a_users_run():
    shutil.copytree(STORED_DIRECTORY / "format-1-sweep", "out")
    assert_refused(["sweep", "out/point-0002/scenario.toml", *SWEEP_COMMAND[2:], "--force"], "is an input")
    shutil.copytree(STORED_DIRECTORY / "format-1", "out/point-0005")
    assert_refused([*SWEEP_COMMAND, "--set", "sweep.seed=[1, 2, 3, 4, 5]", "--force"], "point-0005")


def test_repeated_sweep_with_deleted_result_file_is_refused_until_point_is_moved():
    invoke_cli(*SWEEP_COMMAND)
    intact_point = read_tree("out/point-0001")
    Path("out/point-0002/rounds.csv").unlink()
    assert_refused(SWEEP_COMMAND, "point-0002/rounds.csv is missing")
    Path("out/point-0002").rename("incomplete-point")
    assert invoke_cli(*SWEEP_COMMAND).exit_code == invoke_cli("verify", "out").exit_code == 0
    assert read_tree("out/point-0001") == intact_point


def test_repeated_sweep_keeps_its_points_and_refuses_to_overwrite_an_edited_table():
    invoke_cli(*SWEEP_COMMAND)
    original_files = read_tree()
    assert invoke_cli(*SWEEP_COMMAND).exit_code == 0 and read_tree() == original_files
    write_file(Path("out/results.csv"), "my own table")
    assert_refused(SWEEP_COMMAND, "results.csv would be overwritten")
    with FileLock("out/.lock"):
        assert_refused([*SWEEP_COMMAND, "--force"], "running or suspended")
    assert invoke_cli(*SWEEP_COMMAND, "--force").exit_code == 0
    assert list(swarm.SweepResult("out").results.seed) == [1, 2]
