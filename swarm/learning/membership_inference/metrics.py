"""Metrics of a membership inference attack. `swarm.scenario.metric_specs` defines each one.

The classes here are the victims and, if any query is a non-member, one last class for those. Each class has
its configured weight, whatever its number of queries. Every metric takes a weight for each query, and
confidence intervals come from resampling those weights: a Bayesian bootstrap. Alone, that gives no interval
for an outcome that never failed, such as the precision of three correct predictions. So each draw also adds
pseudo-counts of about half a correct and half an incorrect prediction, which is the Jeffreys prior.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from swarm.attacks.membership.api import Guess, Scores
from swarm.learning.data.dataset import Indices

FALSE_POSITIVE_RATES = np.logspace(-4, 0, 41)
"""The points at which the ROC curve is stored."""

_FPR_BY_METRIC = {"tpr_at_1pct_fpr": 0.01, "tpr_at_0_1pct_fpr": 0.001}
_BOOTSTRAP_DRAW_COUNT = 200
_DECIMAL_DIGITS = 10  # removes the rounding error between sums of weights that are mathematically equal
_Z_95 = 1.959964

type _RocCurve = tuple[Scores, Scores]
"""The false-positive and true-positive rates at every threshold."""


@dataclass(frozen=True)
class PseudoCounts:
    """The prior of one bootstrap draw."""

    members: Sequence[float] = (0, 0)
    """Correct and incorrect predictions for members, as fractions of the number of member queries."""
    non_members: Sequence[float] = (0, 0)
    top_ranked_negatives: float = 0
    """The number of negatives that outscore every query. A slightly larger sample might contain one."""


_NO_PSEUDO_COUNTS = PseudoCounts()


@dataclass(frozen=True)
class LabeledPredictions:
    """The predictions of one trial, with the ground truth."""

    sample_ids: Indices
    """The sample of each query, so that a sample in several trials has one bootstrap weight."""
    true_classes: Indices
    guess: Guess
    class_weights: Scores
    """They sum to 1."""

    @property
    def victim_count(self) -> int:
        return int(self.guess.scores.shape[1])

    @cached_property
    def negative_count(self) -> int:
        """The minimum, over the victims, of the number of queries that are not that victim's."""
        return len(self.true_classes) - int(np.bincount(self.true_classes)[: self.victim_count].max())

    def compute_metrics(
        self, query_weights: Scores, prior: PseudoCounts = _NO_PSEUDO_COUNTS
    ) -> dict[str, float]:
        """Return the metrics by name, except true-positive rates that have too few negatives."""
        class_count, victim_count = len(self.class_weights), self.victim_count
        query_weights = self._balance_weights(query_weights)
        cell_indices = self.true_classes * (victim_count + 1) + self.guess.predictions
        cell_weights = np.bincount(cell_indices, query_weights, class_count * (victim_count + 1))
        confusion = cell_weights.reshape(class_count, -1)
        for true_class, class_weight in enumerate(self.class_weights):
            correct, incorrect = prior.members if true_class < victim_count else prior.non_members
            confusion[true_class, :class_count] += class_weight * np.where(
                np.arange(class_count) == true_class, correct, incorrect / (class_count - 1)
            )
            confusion[true_class] /= 1 + correct + incorrect
        true_positives, predicted_positives = confusion.diagonal(), confusion.sum(axis=0)[:class_count]
        recalls = true_positives / self.class_weights
        precisions = true_positives / np.where(predicted_positives, predicted_positives, np.inf)
        curves = self._compute_victim_curves(query_weights)
        metrics = {
            "accuracy": true_positives.sum(),
            "balanced_accuracy": recalls.mean(),
            "precision": precisions[:victim_count].mean(),
            "recall": recalls[:victim_count].mean(),
            "macro_precision": precisions.mean(),
            "auc": np.mean([np.trapezoid(tpr, fpr) for fpr, tpr in curves]),
        }
        measurable_fprs = {
            name: fpr for name, fpr in _FPR_BY_METRIC.items() if fpr * self.negative_count >= 1
        }
        max_fprs = np.array(list(measurable_fprs.values())) - prior.top_ranked_negatives / self.negative_count
        tprs = np.where(max_fprs < 0, 0, _compute_mean_tprs(curves, max_fprs))
        metrics |= dict(zip(measurable_fprs, tprs, strict=True))
        return {name: float(value) for name, value in metrics.items()}

    def compute_roc(self) -> Scores:
        """Return the true-positive rate at each of `FALSE_POSITIVE_RATES`, or NaN if too low to measure."""
        curves = self._compute_victim_curves(self._balance_weights(np.ones(len(self.true_classes))))
        tprs = _compute_mean_tprs(curves, FALSE_POSITIVE_RATES)
        return np.where(FALSE_POSITIVE_RATES * self.negative_count >= 1 - 1e-9, tprs, np.nan)

    def _balance_weights(self, query_weights: Scores) -> Scores:
        """Scale `query_weights` so that those of each class sum to its class weight."""
        class_factors = self.class_weights / np.bincount(self.true_classes, query_weights)
        return query_weights * class_factors[self.true_classes]

    def _compute_victim_curves(self, query_weights: Scores) -> list[_RocCurve]:
        """Return the one-versus-rest ROC curve of each victim."""
        curves = []
        for victim_index, ranks in enumerate(self._score_ranks):
            false_positives, true_positives = (
                np.bincount(ranks + 1, query_weights * mask).cumsum()
                for mask in (self.true_classes != victim_index, self.true_classes == victim_index)
            )
            curves.append((false_positives / false_positives[-1], true_positives / true_positives[-1]))
        return curves

    @cached_property
    def _score_ranks(self) -> list[Indices]:
        """For each victim, the dense rank of each query, with 0 for the highest score."""
        return [np.unique(-scores, return_inverse=True)[1] for scores in self.guess.scores.T]


def compute_mean_metrics(
    attacks: Sequence[LabeledPredictions],
    controls: Sequence[LabeledPredictions],
    sample_weights: Scores,
    priors: Sequence[PseudoCounts] = (_NO_PSEUDO_COUNTS, _NO_PSEUDO_COUNTS),
) -> dict[str, float]:
    """Return the means over trials. `sample_weights` has an entry for each sample of the data set."""
    attack_metrics, control_metrics = (
        _average_metrics([trial.compute_metrics(sample_weights[trial.sample_ids], prior) for trial in trials])
        for trials, prior in zip((attacks, controls), priors, strict=True)
    )
    return attack_metrics | {
        "control_accuracy": control_metrics["accuracy"],
        "leakage": round(attack_metrics["accuracy"] - control_metrics["accuracy"], _DECIMAL_DIGITS),
        "control_auc": control_metrics["auc"],
    }


def compute_confidence_intervals(
    attacks: Sequence[LabeledPredictions],
    controls: Sequence[LabeledPredictions],
    sample_count: int,
    rng: np.random.Generator,
) -> dict[str, tuple[float, float]]:
    """Return the 95% interval of each metric. `sample_count` is the size of the data set.

    A bootstrap has no variance where a ROC curve is at 0 or 1, so there an interval includes Wilson's.
    """
    non_member_count = max(1, _count_distinct_samples(attacks, are_members=False))
    counts = np.array([_count_distinct_samples(attacks), _count_distinct_samples(controls), non_member_count])

    def draw_metrics() -> dict[str, float]:
        *member_priors, non_member_prior = (rng.gamma(0.5, size=(3, 2)) / counts[:, None]).tolist()
        priors = [PseudoCounts(prior, non_member_prior, rng.gamma(0.5)) for prior in member_priors]
        return compute_mean_metrics(attacks, controls, rng.exponential(size=sample_count), priors)

    draws = [draw_metrics() for _ in range(_BOOTSTRAP_DRAW_COUNT)]
    intervals = {}
    for name, value in compute_mean_metrics(attacks, controls, np.ones(sample_count)).items():
        # With so few draws, Weibull plotting positions exclude 5% on average, and the default method 6%.
        bounds = [value, *np.percentile([draw[name] for draw in draws], [2.5, 97.5], method="weibull")]
        if name in _FPR_BY_METRIC or (name.endswith("auc") and min(value, 1 - value) < 1e-9):
            bounds += _compute_wilson_interval(value, int(counts[int(name == "control_auc")]))
        intervals[name] = float(min(bounds)), float(max(bounds))
    return intervals


def _count_distinct_samples(trials: Sequence[LabeledPredictions], are_members: bool = True) -> int:
    """Count the distinct queries that belong to a victim or, if not `are_members`, to none."""
    sample_ids = [
        trial.sample_ids[(trial.true_classes < trial.victim_count) == are_members] for trial in trials
    ]
    return len(np.unique(np.concatenate(sample_ids)))


def _average_metrics(trial_metrics: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the mean of each metric that every trial has."""
    return {
        name: round(sum(metrics[name] for metrics in trial_metrics) / len(trial_metrics), _DECIMAL_DIGITS)
        for name in trial_metrics[0]
        if all(name in metrics for metrics in trial_metrics)
    }


def _compute_mean_tprs(curves: Sequence[_RocCurve], max_fprs: Scores) -> Scores:
    """Return the mean over `curves` of the highest true-positive rate within each of `max_fprs`."""
    tprs = [tpr[fpr.searchsorted(max_fprs * (1 + 1e-9), side="right") - 1] for fpr, tpr in curves]
    return np.asarray(np.mean(tprs, axis=0))


def _compute_wilson_interval(proportion: float, sample_count: int) -> list[float]:
    center = proportion + _Z_95**2 / (2 * sample_count)
    variance = max(0.0, proportion * (1 - proportion)) / sample_count
    half_width = _Z_95 * np.sqrt(variance + _Z_95**2 / (4 * sample_count**2))
    bounds = (center - half_width, center + half_width)
    return [min(1.0, max(0.0, bound / (1 + _Z_95**2 / sample_count))) for bound in bounds]
