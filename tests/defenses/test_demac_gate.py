from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from swarm.defenses import BUILTINS, Context
from swarm.defenses.pipeline import Step, run_pipeline


def run_demac_rounds(accuracies, scores=(2, 9, 3), **parameters):
    """Return DeMAC's report for each round, given the validation accuracy of each round's parent."""
    step, states, reports = Step.from_builtin("demac", BUILTINS["demac"], parameters, False), [{}], []
    for accuracy in accuracies:
        lab = SimpleNamespace(parent=torch.tensor(accuracy, dtype=torch.float64), accuracy=float)
        context = replace(Context.create_standalone(len(scores), scores=scores), model_access=lab)
        result, repeated_result = (
            run_pipeline([step], torch.eye(len(scores)), context, states) for _ in range(2)
        )
        assert result.reports == repeated_result.reports, "a validator must be able to re-execute the round"
        states = result.states
        reports += result.reports
    return reports


def format_gate_states(accuracies, **parameters):
    """Return one character per round: "o" if the gate is open, and "-" if it is closed."""
    return "".join("o" if report["acted"] else "-" for report in run_demac_rounds(accuracies, **parameters))


def test_gate_opens_after_window_plus_one_accuracies():
    assert format_gate_states([0.9] * 5, window=3) == "---oo"
    assert format_gate_states([0.9] * 16) == "-" * 15 + "o"


@pytest.mark.parametrize("new_accuracy", [0.8, 0.95])
def test_gate_accuracy_jump_closes_it_for_one_window(new_accuracy):
    assert format_gate_states([0.9] * 3 + [new_accuracy] * 4, window=2) == "--o--oo"


@pytest.mark.parametrize("accuracy", [0.1, 0.565, 0.9, 0.935])
def test_gate_change_equal_to_threshold_percentage_points_stays_closed(accuracy):
    assert format_gate_states([accuracy, accuracy + 0.0049], window=1, threshold=0.5) == "-o"
    assert format_gate_states([accuracy, accuracy + 0.005], window=1, threshold=0.5) == "--"


def test_gate_small_steady_increases_open_it():
    assert format_gate_states([0.9, 0.904, 0.908, 0.912], window=3) == "---o"


def test_demac_rejects_only_while_gate_is_open():
    closed_report, open_report = run_demac_rounds([0.9, 0.902], window=1)
    assert (closed_report["rejected"], open_report["rejected"]) == ([], [1])
    assert open_report["diagnostics"] == {"gate_open": True, "largest_change": 0.2, "scores": [2, 9, 3]}


def test_demac_without_gate_rejects_immediately_and_ties_reject_lower_node_id():
    (report,) = run_demac_rounds([0.1], scores=(1, 5, 5, 9, 5), gate=False, assumed_attackers=2)
    assert report["rejected"] == [1, 3]
