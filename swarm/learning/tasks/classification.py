"""Single-label classification: cross-entropy loss, accuracy, balanced accuracy and ROC AUC."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from swarm.learning.tasks.base import Predictions

_NO_CLASS = -1


@dataclass(frozen=True)
class Classification:
    """Implements `Task`. Its predictions are `classes` and, as scores, `log_odds`."""

    class_count: int
    uses_cross_entropy = True

    def validate_outputs(self, outputs: object) -> None:
        if not isinstance(outputs, Tensor) or outputs.ndim != 2 or outputs.shape[1] < self.class_count:
            raise ValueError(f"it must return a row of {self.class_count} logits for each sample")

    def compute_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, labels, reduction="sum")

    def compute_predictions(self, outputs: Tensor, include_scores: bool) -> dict[str, Tensor]:
        predictions = {"classes": _predict_classes(outputs)}
        if include_scores:
            predictions["log_odds"] = _compute_log_odds(outputs)
        return predictions

    def compute_metrics(self, labels: NDArray[Any], predictions: Predictions) -> dict[str, Any]:
        """Return the accuracy, and the means of recall and of one-vs-rest AUC over the classes in `labels`.

        Both means need samples of two classes. AUC also needs scores without NaN.
        """
        classes, log_odds = predictions["classes"], predictions["log_odds"]
        present_classes = np.flatnonzero(np.bincount(labels))
        metrics = {"accuracy": float(np.mean(classes == labels))} if len(labels) else {}
        if len(present_classes) > 1:
            recalls = _compute_recalls(labels, classes, log_odds.shape[1])
            metrics["balanced_accuracy"] = float(np.nanmean(recalls))
        if len(present_classes) > 1 and not np.isnan(log_odds).any():
            aucs = [_compute_auc(log_odds[:, label], labels == label) for label in present_classes]
            metrics["auc"] = float(np.mean(aucs))
        return metrics

    def compute_baseline_metrics(self, labels: NDArray[Any]) -> dict[str, Any]:
        present_class_count = len(np.unique(labels))
        return {"chance_accuracy": 1 / present_class_count} if present_class_count > 1 else {}

    def estimate_shard_metrics(
        self, labels: NDArray[Any], predictions: Predictions, shard_labels: Mapping[int, NDArray[Any]]
    ) -> dict[int, dict[str, Any]]:
        """Return each node's accuracy: the per-class recalls, weighted by its shard's class frequencies."""
        class_recalls = _compute_recalls(labels, predictions["classes"], self.class_count)
        sample_recalls = {node_id: class_recalls[classes] for node_id, classes in shard_labels.items()}
        return {
            node_id: {} if np.isnan(recalls).all() else {"accuracy": float(np.nanmean(recalls))}
            for node_id, recalls in sample_recalls.items()
        }


def _predict_classes(logits: Tensor) -> Tensor:
    """Return each row's argmax, or `_NO_CLASS` if its maximum is not finite: NaN would select class 0."""
    max_logits, classes = logits.max(dim=1)
    return classes.masked_fill(~max_logits.isfinite(), _NO_CLASS).int()


def _compute_log_odds(logits: Tensor) -> Tensor:
    """Return scores that rank samples as probabilities do, but do not round to 1 and tie."""
    log_probabilities = logits.double().log_softmax(dim=1)
    is_top = log_probabilities.argmax(dim=1, keepdim=True) == torch.arange(
        log_probabilities.shape[1], device=log_probabilities.device
    )
    top_log_complement = log_probabilities.masked_fill(is_top, -np.inf).logsumexp(dim=1, keepdim=True)
    log_complements = top_log_complement.where(is_top, (-log_probabilities.exp()).log1p())
    return (log_probabilities - log_complements).float().contiguous()


def _compute_recalls(labels: NDArray[Any], classes: NDArray[Any], class_count: int) -> NDArray[np.float64]:
    """Return the recall of each class, or NaN for a class that `labels` lacks."""
    sample_counts = np.bincount(labels, minlength=class_count)
    correct_counts = np.bincount(labels, classes == labels, class_count)
    return np.where(sample_counts, correct_counts / np.maximum(sample_counts, 1), np.nan)


def _compute_auc(scores: NDArray[Any], is_positive: NDArray[np.bool_]) -> float:
    """Return the probability that a positive sample outranks a negative one, with ties counting half.

    It runs after every round, and scikit-learn's implementation is many times slower.
    """
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    doubled_ranks = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(doubled_ranks.sum() / (2 * len(positives) * len(negatives)))
