import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import swarm
from swarm.attacks.backdoors import Backdoor
from swarm.learning.tasks.classification import Classification


def compute_metrics(labels, logits):
    logits = torch.as_tensor(logits, dtype=torch.float32)
    task = Classification(logits.shape[1])
    predictions = task.compute_predictions(logits, include_scores=True)
    return task.compute_metrics(
        np.array(labels), {name: value.numpy() for name, value in predictions.items()}
    )


@pytest.mark.parametrize("class_count", [2, 3, 10])
def test_metrics_with_ties_match_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    logits = torch.tensor(rng.normal(size=(40, class_count))).float()[rng.integers(40, size=500)]
    labels = np.where(rng.random(500) < 0.5, logits.argmax(1), rng.integers(class_count, size=500))
    probabilities, metrics = logits.double().softmax(1).numpy(), compute_metrics(labels, logits)
    expected = roc_auc_score(
        labels, probabilities[:, 1] if class_count == 2 else probabilities, multi_class="ovr"
    )
    assert metrics["auc"] == pytest.approx(expected, abs=1e-12)
    assert metrics["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, probabilities.argmax(1))
    )


def test_auc_ranks_saturated_logits():
    assert compute_metrics([0, 1], [[0, 900], [0, 901]])["auc"] == 1


def test_majority_class_predictor_has_chance_balanced_accuracy_and_auc():
    assert compute_metrics([0] * 9 + [1], [[1, 0]] * 10) == {
        "accuracy": 0.9,
        "balanced_accuracy": 0.5,
        "auc": 0.5,
    }


def test_single_class_labels_give_only_accuracy():
    assert compute_metrics([0, 0], [[1, 0], [0, 1]]) == {"accuracy": 0.5}


def test_nan_logits_are_never_correct():
    assert compute_metrics([0, 1], np.full((2, 2), np.nan)) == {"accuracy": 0, "balanced_accuracy": 0}


def test_summary_metrics_match_saved_model_and_attack_success_excludes_target_class(small_scenario):
    attack = {"kind": "backdoor", "nodes": [0], "target_label": 1, "poison_rate": 0.4}
    result, arrays = (
        swarm.run(small_scenario, {"attacks": [attack], "rounds": 5}, workers=1),
        np.load("small.npz"),
    )
    inputs, labels = torch.tensor(arrays["x_test"]).float(), arrays["y_test"]
    probabilities = result.model(inputs).detach().softmax(1)
    predicts_target = result.model(Backdoor().apply_trigger(inputs)).argmax(1).numpy() == 1
    assert result.summary["attack_success"] == predicts_target[labels != 1].mean() != predicts_target.mean()
    assert result.summary["accuracy"] == np.mean(probabilities.argmax(1).numpy() == labels)
    assert result.summary["auc"] == pytest.approx(roc_auc_score(labels, probabilities, multi_class="ovr"))
