"""The notes and baselines that accompany a run's metrics in the summary, the terminal and the report."""

import numpy as np
import pytest
import torch
from commands import TIMING_SCENARIO, invoke_cli, write_file

import swarm
from swarm.defenses import Outcome

SMALL_CONFIG = {
    "rounds": 3,
    "network": {"nodes": 5},
    "model": {"hidden": [16]},
    "data": {"samples_per_node": 100},
}
TIMING_CONFIG = {"rounds": 2, "model": {"kind": "none", "size": "1kB"}, "network": {"nodes": 7}}
RARE_LABEL_SCENARIO = """
rounds = 2
data = { dataset = "rare.npz" }
network = { nodes = 3 }
"""


def run_small_scenario(**overrides):
    return swarm.run(SMALL_CONFIG | overrides, workers=1)


def get_notes(result, phrase):
    return [note for note in result.summary["notes"] if phrase in note]


def make_gated_step(*active_rounds):
    def gated(updates, context):
        return Outcome(keep=torch.ones(len(updates), dtype=torch.bool), acted=context.round in active_rounds)

    return {"kind": gated}


def make_sign_flip(nodes, **overrides):
    return {"kind": "sign_flip", "nodes": nodes, **overrides}


@pytest.fixture
def rare_label_directory(tmp_path):
    """A tenth of the labels are 1, and the constant inputs carry no information about them."""
    inputs, labels = np.ones((200, 2), np.float32), (np.arange(200) % 10 == 0).astype(int)
    np.savez(tmp_path / "rare.npz", x_train=inputs, y_train=labels, x_test=inputs, y_test=labels)
    return tmp_path


def test_summary_lists_active_rounds_of_each_step():
    defenses = [make_gated_step(1, 3, 4), {"kind": "median", "from_round": 4}]
    result = run_small_scenario(rounds=5, defenses=defenses, attacks=[make_sign_flip([0], rounds=[2])])
    assert result.summary["defense_steps"] == [
        {"kind": "gated", "active_rounds": [[1, 1], [3, 4]]},
        {"kind": "median", "active_rounds": [[4, 5]]},
    ]
    assert (result.summary["defense_active_rounds"], result.summary["detection_recall"]) == (4, 0)
    assert len(get_notes(result, "inactive in every round with a poisoned update")) == 2


def test_summary_detector_never_active_has_null_recall():
    result = run_small_scenario(
        defenses=[make_gated_step(), {"kind": "median"}], attacks=[make_sign_flip([0])]
    )
    assert result.summary["detection_recall"] is result.summary["detection_false_positive_rate"] is None
    assert get_notes(result, "never acted") == [
        "gated (defenses.0) never acted, so the run does not test it."
    ]


@pytest.mark.parametrize(
    ("attack", "is_exceeded"),
    [(make_sign_flip([0, 1]), True), (make_sign_flip([0, 1, 2], stagger=True), False)],
)
def test_notes_compare_attackers_per_round_with_assumed_attackers(attack, is_exceeded):
    notes = get_notes(
        run_small_scenario(defenses=[{"kind": "median"}], attacks=[attack]), "assumed_attackers = 1"
    )
    assert ["from 2 of a round's trainers" in note for note in notes] == [True] * is_exceeded


def test_check_with_excess_attackers_prints_note(tmp_path):
    text = 'defenses = [{ kind = "krum", from_round = 4 }]\nattacks = [{ kind = "noise", nodes = [1, 2, 3] }]'
    output = invoke_cli("check", write_file(tmp_path / "s.toml", text)).stdout
    assert "krum can act from round 4" in output
    assert "assumed_attackers = 1: krum (defenses.0) can receive poisoned updates from 3" in output


def test_attack_free_success_equals_unpoisoned_run():
    attack = {"kind": "model_replacement", "nodes": [0], "rounds": {"from": 2}}
    attacked = run_small_scenario(attacks=[attack])
    control = run_small_scenario(attacks=[attack | {"poison_rate": 0}], twin=False)
    assert list(attacked.rounds.attack_free_success) == list(control.rounds.attack_success)
    assert attacked.summary["attack_free_success"] == control.summary["attack_success"]
    assert attacked.summary["peak_attack_free_success"] == max(
        control.read_round_column("attack_success")[1:]
    )
    assert attacked.summary["peak_attack_free_success"] < attacked.summary["peak_attack_success"]
    assert control.summary["attack_free_success"] is control.summary["peak_attack_free_success"] is None


def test_run_majority_class_model_shows_balanced_accuracy_and_chance_note(rare_label_directory):
    scenario, run_directory = (
        write_file(rare_label_directory / "s.toml", RARE_LABEL_SCENARIO),
        rare_label_directory / "run",
    )
    output = " ".join(invoke_cli("run", scenario, "--out", run_directory, "--workers", 1).stdout.split())
    assert "accuracy 0.9 balanced_accuracy 0.5" in output
    html = (run_directory / "report.html").read_text()
    assert "90.0% accuracy (50.0% balanced over the classes)" in html
    assert "The model ended at chance" in output and "The model ended at chance" in html


def test_sweep_shows_balanced_accuracy_and_groups_notes(rare_label_directory):
    scenario = write_file(rare_label_directory / "s.toml", RARE_LABEL_SCENARIO + "sweep = { seed = [1, 2] }")
    sweep_directory = rare_label_directory / "sweep"
    output = invoke_cli("sweep", scenario, "--out", sweep_directory, "--workers", 1).stdout
    assert "balanced_accuracy" in output
    for text in (output, (sweep_directory / "report.html").read_text()):
        assert text.count("Every run: The model ended at chance") == 1


def test_sweep_note_names_points_that_end_before_their_fault(tmp_path):
    text = TIMING_SCENARIO + '[[faults]]\nkind = "crash"\nnodes = [1]\n[sweep]\n"faults.0.round" = [3, 4]'
    output = invoke_cli("sweep", write_file(tmp_path / "s.toml", text), "--out", tmp_path / "sweep").stdout
    (note,) = [line for line in output.splitlines() if line.startswith("note:")]
    assert note.startswith("note: 1 run (faults.0.round=4):") and note.endswith("left out: faults.0.")


def test_chance_note_appears_only_for_destroyed_model():
    assert run_small_scenario().summary["notes"] == []
    assert get_notes(
        run_small_scenario(attacks=[make_sign_flip([0], scale=1e4)]), "a constant prediction scores 0.1."
    )


def test_notes_unsampled_poisoner_had_no_effect():
    overrides = {"rounds": 1, "training": {"trainers_per_round": 2}}
    unsampled_node = min(set(range(5)).difference(run_small_scenario(**overrides).updates.node))
    assert get_notes(
        run_small_scenario(**overrides, attacks=[make_sign_flip([unsampled_node], forced=False)]),
        "had no effect",
    )


@pytest.mark.parametrize(
    ("kind", "node", "role", "has_effect"),
    [
        ("tamper", 1, "both", True),
        ("tamper", 1, "validator", False),
        ("tamper", 3, "both", False),
        ("equivocate", 3, "both", True),
        ("equivocate", 3, "aggregator", False),
        ("equivocate", 6, "both", False),
        ("silent", 6, "both", True),
    ],
)
def test_notes_protocol_attack_without_its_role_had_no_effect(kind, node, role, has_effect):
    """Nodes 0 to 4 are validators, and node r - 1 is the first aggregator of round r."""
    overrides = {
        "protocol": {"election": "round_robin", "validators": 4},
        "attacks": [{"kind": kind, "nodes": [node], "role": role}],
    }
    assert bool(get_notes(swarm.run(TIMING_CONFIG | overrides), "had no effect")) is not has_effect


def test_topology_note_appears_in_check_run_and_report(tmp_path):
    write_file(tmp_path / "links.csv", "source,target,latency_ms\na,b,2\nb,c,4\nc,d,\n")
    scenario = write_file(tmp_path / "s.toml", TIMING_SCENARIO + 'topology = "links.csv"')
    outputs = [
        invoke_cli("check", scenario).output,
        invoke_cli("run", scenario, "--out", tmp_path / "run").output,
        (tmp_path / "run" / "report.html").read_text(),
    ]
    assert [output.count("no latency for 1 of 3 links") for output in outputs] == [1, 1, 1]


@pytest.mark.parametrize("command", ["run", "sweep", "check"])
def test_cli_escapes_control_characters_in_user_text(tmp_path, command):
    text = TIMING_SCENARIO + (
        'names = ["a\\u001b]0;x\\u0007", "b", "c", "d"]\n'
        '[[faults]]\nkind = "crash"\nnodes = [0, 1]\n[[cases]]\nname = "c\\u001b]0;x\\u0007"'
    )
    options = [] if command == "check" else ["--out", tmp_path / "out\x1b]0;x\x07"]
    output = invoke_cli(command, write_file(tmp_path / "s.toml", text), *options).output
    assert r"\x1b]0;x\x07" in output
    assert not {"\x1b", "\x07"} & set(output)
