import csv
import json
import shutil
import tomllib

import jsonschema
import pytest
from commands import ROOT, TIMING_SCENARIO, invoke_cli, run_shell, write_file

import swarm
from swarm.experiments.reference import render_reference
from swarm.scenario.metric_specs import SUMMARY_METRICS
from swarm.scenario.overrides import flatten_keys
from swarm.scenario.shipped import list_shipped_scenarios

COUNTING_LOADER = """
import numpy as np

def load():
    with open("calls.txt", "a") as file:
        file.write("x")
    inputs, labels = np.arange(120.0).reshape(60, 2), np.arange(60) % 2
    return {"x_train": inputs[:48], "y_train": labels[:48], "x_test": inputs[48:], "y_test": labels[48:]}
"""


@pytest.fixture(autouse=True)
def _use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    return invoke_cli("run", "demo", "--out", directory), directory


def test_run_demo_rejects_backdoor_that_succeeds_without_defense(demo_run):
    outcome, _ = demo_run
    assert outcome.exit_code == 0
    assert "node 3 sent a poisoned update, which was rejected" in outcome.stdout
    assert "Ledger verified: 30 blocks" in outcome.stdout
    assert swarm.run("demo", {"defenses": []}).summary["peak_attack_success"] > 0.8


def test_summary_has_documented_fields_and_matches_ledger(demo_run):
    result = swarm.Result(demo_run[1])
    assert (
        dict(flatten_keys(result.summary)).keys() - {"format", "membership", "defense_steps", "notes"}
        == SUMMARY_METRICS.keys()
    )
    rejected = [(block.round, node) for block in result.ledger for node in block.rejected]
    assert (25, 3) in rejected
    assert result.summary["detection_precision"] == 1 / len(rejected)
    assert result.summary["peak_attack_success"] == result.rounds.attack_success[24:].max()
    assert list(result.rounds.rejected) == [" ".join(map(str, block.rejected)) for block in result.ledger]


def test_run_of_stored_scenario_reproduces_ledger_head(demo_run):
    rerun = swarm.run(demo_run[1] / "scenario.toml", cache=False)
    assert rerun.summary["ledger_head"] == swarm.Result(demo_run[1]).summary["ledger_head"]


def _truncate_ledger(directory):
    lines = (directory / "ledger.jsonl").read_text().splitlines(keepends=True)
    (directory / "ledger.jsonl").write_text("".join(lines[:-2]))


def _create_edit(name, old, new):
    def edit_file(directory):
        content = (directory / name).read_bytes()
        assert old in content
        (directory / name).write_bytes(content.replace(old, new, 1))

    return edit_file


@pytest.mark.parametrize(
    ("corrupt_run", "expected_message"),
    [
        (_truncate_ledger, "block 29: it is missing"),
        (
            _create_edit("ledger.jsonl", b'"rejected":[3]', b'"rejected":[4]'),
            "contents do not match its hash",
        ),
        (
            lambda directory: (directory / "model.safetensors").write_bytes(b"other"),
            "not the model that block 30 names",
        ),
        (lambda directory: (directory / "model.safetensors").unlink(), "model.safetensors is missing"),
        (_create_edit("summary.json", b'"ledger_head": "', b'"ledger_head": "0'), "ledger_head"),
        (
            _create_edit("summary.json", b'"rounds_committed": 30', b'"rounds_committed": 29'),
            "rounds_committed",
        ),
    ],
)
def test_verify_corrupted_run_names_the_change(demo_run, tmp_path, corrupt_run, expected_message):
    directory = shutil.copytree(demo_run[1], tmp_path / "copy")
    assert invoke_cli("verify", directory).exit_code == 0
    corrupt_run(directory)
    outcome = invoke_cli("verify", directory)
    assert outcome.exit_code == 1
    assert expected_message in outcome.stderr


@pytest.mark.parametrize(
    "arguments", ["--help", "verify {demo}", "report {demo}", "run t.toml", "check t.toml"]
)
def test_cli_command_without_learning_does_not_import_torch(demo_run, tmp_path, arguments):
    write_file(tmp_path / "t.toml", TIMING_SCENARIO)
    outcome = run_shell(f"swarm {arguments.format(demo=demo_run[1])}", tmp_path, PYTHONPROFILEIMPORTTIME="1")
    imported_modules = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert outcome.returncode == 0
    assert "typer" in imported_modules
    assert "torch" not in imported_modules


@pytest.mark.parametrize("command", ["run", "sweep", "check"])
@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('[network]\nlatncy = "1s"', "network.latncy: unknown key; did you mean 'latency'?"),
        ('[model]\nkind = "demac_cnn"', "model.kind: demac_cnn failed: it needs images of at least 10 x 10"),
        (
            '[[attacks]]\nkind = "backdoor"\nnodes = [1]\ntarget_label = 10',
            "attacks.0.target_label: 10 is no label",
        ),
    ],
)
def test_cli_invalid_scenario_exits_2_with_one_line_and_writes_nothing(
    tmp_path, command, text, expected_message
):
    write_file(tmp_path / "bad.toml", text)
    outcome = invoke_cli(command, "bad.toml")
    assert (outcome.exit_code, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert outcome.stderr.startswith(f"error: bad.toml: {expected_message}")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.toml"]


def test_run_raising_plugin_reports_line_and_leaves_no_directory(tmp_path):
    write_file(tmp_path / "plugin.py", "def broken(updates):\n    return updates.nonsense\n")
    write_file(tmp_path / "s.toml", '[[defenses]]\nkind = "plugin.py:broken"')
    outcome = invoke_cli("run", "s.toml", "--out", "out")
    assert outcome.exit_code == 2
    assert "defenses.0: broken failed at line 2" in outcome.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plugin.py", "s.toml"]


def test_run_failed_expectation_exits_1_unless_no_expect(tmp_path):
    write_file(tmp_path / "s.toml", TIMING_SCENARIO + "[expect]\nrounds_committed = 4")
    outcome = invoke_cli("run", "s.toml")
    assert outcome.exit_code == 1
    assert "expected rounds_committed == 4, got 3" in outcome.stdout
    assert invoke_cli("run", "s.toml", "--no-expect").exit_code == 0
    assert invoke_cli("run", "s.toml", "--set", "rounds=4").exit_code == 0
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["s", "s-2", "s-3"]


def test_run_replaces_other_results_only_with_force(tmp_path):
    write_file(tmp_path / "s.toml", TIMING_SCENARIO)
    command = ("run", "s.toml", "--out", "out")
    assert invoke_cli(*command).exit_code == invoke_cli(*command).exit_code == 0
    write_file(tmp_path / "out" / "notes.txt", "user content")
    assert invoke_cli(*command, "--set", "rounds=2").exit_code == 2
    assert len(swarm.Result("out").ledger) == 3
    assert invoke_cli(*command, "--set", "rounds=2", "--force").exit_code == 0
    assert len(swarm.Result("out").ledger) == 2
    assert (tmp_path / "out" / "notes.txt").read_text() == "user content"
    assert invoke_cli("run", "s.toml", "--out", ".", "--force").exit_code == 2


def test_node_names_are_escaped_in_csv_and_unescaped_in_result(tmp_path):
    node_names = ["=1+1", "-5", "'-5", "b,c", "NA", "007"]
    result = swarm.run(
        write_file(tmp_path / "s.toml", TIMING_SCENARIO), {"network.nodes": 6, "network.names": node_names}
    )
    assert list(result.nodes.name) == node_names
    with (result.folder / "nodes.csv").open(newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=1+1", "'-5", "''-5", "b,c", "NA", "007"]


def test_check_prints_classes_and_input_shape(tmp_path):
    rows = "".join(f"{row % 7},{row % 5},{['benign', 'malignant'][row % 2]}\n" for row in range(60))
    write_file(tmp_path / "t.csv", "a,b,label\n" + rows)
    output = invoke_cli(
        "check",
        write_file(tmp_path / "s.toml", 'network.nodes = 3\ndata = { dataset = "t.csv", label = "label" }'),
    ).stdout
    assert "benign" in output and "malignant" in output and "shape" in output.lower()


def test_check_loads_data_of_each_point_once(tmp_path):
    write_file(tmp_path / "plugin.py", COUNTING_LOADER)
    write_file(tmp_path / "s.toml", 'network.nodes = 3\ndata.dataset = "plugin.py:load"\nsweep.seed = [1, 2]')
    outcome = invoke_cli("check", "s.toml")
    assert outcome.exit_code == 0 and outcome.stdout.count("Input shape") == 2
    assert (tmp_path / "calls.txt").read_text() == "xx"


@pytest.mark.parametrize("options", [[], ["--case", "valid"]])
def test_check_names_point_with_invalid_data_key(tmp_path, options):
    cases = '[[cases]]\nname = "valid"\n[[cases]]\nname = "invalid"\n"data.test_samples" = 100000'
    outcome = invoke_cli("check", write_file(tmp_path / "s.toml", cases), *options)
    assert outcome.exit_code == 2
    assert "data.test_samples" in outcome.stderr and "(at invalid)" in outcome.stderr


def test_cli_output_contains_no_raw_escape_character(tmp_path):
    name = "a\x1b[2Jb"
    cases = (
        '[[cases]]\nname = "c\\u001b[31m"\ndefenses = [{ kind = "krum" }]\n[[cases]]\nname = "d\\u001b[31m"'
    )
    write_file(tmp_path / f"{name}.toml", f"rounds = 1\nnetwork.nodes = 3\n{cases}")
    write_file(tmp_path / "s.toml", TIMING_SCENARIO)
    commands = [("check", f"{name}.toml"), ("run", name), ("run", "s.toml", "--out", name)]
    for command in [*commands, commands[-1], ("verify", name), ("report", name), ("verify", name * 2)]:
        output = invoke_cli(*command).output
        assert "\x1b" not in output and "\\x1b" in output


def test_check_prints_derived_settings(tmp_path):
    write_file(tmp_path / "s.toml", TIMING_SCENARIO + '[[attacks]]\nkind = "silent"\nnodes = [0, 1]')
    output = invoke_cli("check", "s.toml").stdout
    assert "4, with a quorum of 3" in output
    assert "attempt_timeout" in output
    assert "hostile nodes" in output


def test_list_prints_scenarios_and_parameters():
    output = invoke_cli("list").stdout
    assert "demo" in output
    assert "krum (assumed_attackers = 1)" in output


def test_cache_command_shows_and_clears_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARM_CACHE", str(tmp_path))
    swarm.run({"rounds": 1, "network": {"nodes": 3}})
    assert ": 0 entries" not in invoke_cli("cache").stdout
    assert ": 0 entries" in invoke_cli("cache", "--clear").stdout


def test_json_schema_accepts_valid_files_and_rejects_unknown_keys(shared, demo_run):
    schema = json.loads(invoke_cli("schema").stdout)
    names = ("demac-mnist", "partition", "latency-study", "crooked-aggregator")
    files = [
        *list_shipped_scenarios().values(),
        demo_run[1] / "scenario.toml",
        *(shared / f"scenarios/{name}.scenario.toml" for name in names),
    ]
    for path in files:
        jsonschema.validate(tomllib.loads(path.read_text()), schema)
    for typo in ({"rouds": 1}, {"network": {"latncy": "1s"}}, {"defenses": [{"kind": "krum", "window": 1}]}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(typo, schema)


def test_reference_is_up_to_date():
    assert (ROOT / "docs" / "reference" / "keys.md").read_text() == render_reference(), "run `make reference`"


def test_run_with_different_stored_results_exits_2_and_keeps_both(tmp_path):
    write_file(tmp_path / "s.toml", TIMING_SCENARIO + '[protocol]\nelection = "plugin.py:rule"')
    for weight, expected_exit_code in ((2, 0), (3, 2)):
        write_file(tmp_path / "plugin.py", f"def rule(topology):\n    return [{weight}, 1, 1, 1]")
        assert invoke_cli("run", "s.toml", "--out", "out").exit_code == expected_exit_code
    assert swarm.Result("out").ledger.head.hash != swarm.Result("out-2").ledger.head.hash
