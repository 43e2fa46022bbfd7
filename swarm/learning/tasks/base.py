"""The interface between a learning task and the code that trains and evaluates a model."""

from collections.abc import Mapping
from typing import Any, Protocol

from numpy.typing import NDArray
from torch import Tensor

type Predictions = Mapping[str, NDArray[Any]]
"""The result of `Task.compute_predictions`, on the host. Each array has one row per sample."""


class Task(Protocol):
    """An implementation is a frozen dataclass, because its `repr` is part of every cache key.

    Methods that take tensors run inside jobs, so they must not wait for the device. Metrics
    are returned by their field names in `backends.base.Metrics`; one that is undefined is omitted.
    """

    @property
    def uses_cross_entropy(self) -> bool:
        """Whether `compute_loss` is the unweighted cross-entropy, which the fused MLP kernel hard-codes."""

    def validate_outputs(self, outputs: object) -> None:
        """Raise `ValueError` unless `outputs`, a model's result for one batch, suits this task."""

    def compute_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return the sum of the samples' losses."""

    def compute_predictions(self, outputs: Tensor, include_scores: bool) -> dict[str, Tensor]:
        """Return per-sample predictions. With `include_scores`, add all that `compute_metrics` needs."""

    def compute_metrics(self, labels: NDArray[Any], predictions: Predictions) -> dict[str, Any]:
        """Return the metrics of `predictions` against `labels`."""

    def compute_baseline_metrics(self, labels: NDArray[Any]) -> dict[str, Any]:
        """Return the metrics that depend on the test set's `labels` and on no model."""

    def estimate_shard_metrics(
        self, labels: NDArray[Any], predictions: Predictions, shard_labels: Mapping[int, NDArray[Any]]
    ) -> dict[int, dict[str, Any]]:
        """Return, by node ID, the test metrics reweighted to the labels of that node's training shard."""
