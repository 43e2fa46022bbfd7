"""Runs one membership inference attack and its control, for each of its attackers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from swarm.attacks.membership import Guess
from swarm.config.plugin_errors import wrap_plugin_errors
from swarm.learning.backends.base import InferenceResult, Observations
from swarm.learning.context import TrainingContext
from swarm.learning.data.dataset import Indices
from swarm.learning.determinism import deterministic_context
from swarm.learning.evaluation.evaluator import NonFiniteOutputError
from swarm.learning.membership_inference.metrics import (
    FALSE_POSITIVE_RATES,
    LabeledPredictions,
    compute_confidence_intervals,
    compute_mean_metrics,
)
from swarm.learning.membership_inference.sampling import Trial
from swarm.learning.membership_inference.view import AttackerResources, AttackerView
from swarm.scenario.sections.membership import ResolvedMembershipAttack
from swarm.seeding import create_rng, derive_seed

_CLASS_COUNT_SMOOTHING = 1e-3


def run_attack(
    inference: ResolvedMembershipAttack,
    trials: Sequence[Trial],
    observations_by_node: Mapping[int, Observations],
    context: TrainingContext,
    resources: AttackerResources,
) -> InferenceResult:
    """Return the metrics of `trials`. The result is empty if a model outputs NaN or infinity."""
    try:
        predictions = [
            _run_trial(inference, trial, observations_by_node[trial.attacker], resources) for trial in trials
        ]
    except NonFiniteOutputError:
        return InferenceResult(inference.name, {}, [], [])
    attacks, controls = zip(*predictions, strict=True)
    sample_count = len(context.dataset.labels)
    unit_weights, trial_rows = np.ones(sample_count), []
    for trial, attack, control in zip(trials, attacks, controls, strict=True):
        observations = observations_by_node[trial.attacker]
        statistics = {
            "chance": attack.class_weights.max(),
            "label_only_accuracy": _compute_label_only_accuracy(
                trial, control, context, inference.config.group_size
            ),
            "members": sum(map(len, trial.members)),
            "non_members": len(trial.non_members),
            "controls": sum(map(len, trial.controls)),
            "model_round": observations.model_round,
            "victims_seen": np.mean([victim in observations.updates for victim in trial.victims]),
        }
        row: dict[str, Any] = {name: float(value) for name, value in statistics.items()}
        row |= {"attacker": trial.attacker, "victims": " ".join(map(str, trial.victims))}
        trial_rows.append(row | compute_mean_metrics([attack], [control], unit_weights))
    metrics = compute_mean_metrics(attacks, controls, unit_weights)
    metrics |= {name: np.mean([row[name] for row in trial_rows]) for name in statistics}
    rng = create_rng(context.seed, "intervals")
    for name, (low, high) in compute_confidence_intervals(attacks, controls, sample_count, rng).items():
        metrics |= {f"{name}_low": low, f"{name}_high": high}
    metrics = {name: float(value) for name, value in metrics.items()}
    return InferenceResult(inference.name, metrics, trial_rows, _compute_roc_rows(attacks, controls))


def _run_trial(
    inference: ResolvedMembershipAttack,
    trial: Trial,
    observations: Observations,
    resources: AttackerResources,
) -> tuple[LabeledPredictions, LabeledPredictions]:
    """Return the predictions of the attack and of its control, from one call on shuffled queries."""
    group_size, victim_count = inference.config.group_size, len(trial.victims)
    query_sets = [*trial.members, trial.non_members, *trial.controls]
    groups = np.concatenate(query_sets).reshape(-1, group_size)
    set_indices = np.repeat(np.arange(len(query_sets)), [len(ids) // group_size for ids in query_sets])
    order = create_rng(resources.seed, "queries").permutation(len(groups))
    groups, set_indices = groups[order], set_indices[order]
    with (
        deterministic_context(derive_seed(resources.seed, "inference", trial.attacker)),
        threadpool_limits(1),
        wrap_plugin_errors(inference.key, inference.method, (NonFiniteOutputError,)),
    ):
        guess = inference.method(AttackerView(inference, trial, observations, resources), groups.ravel())
        _validate_guess(guess, len(groups), victim_count)
    weights = np.array(
        [1.0] * victim_count + [inference.config.non_members_per_member] * inference.includes_non_members
    )

    def select_predictions(mask: NDArray[np.bool_]) -> LabeledPredictions:
        true_classes = set_indices[mask] % (victim_count + 1)
        selected_guess = Guess(guess.scores[mask], guess.predictions[mask])
        return LabeledPredictions(groups[mask, 0], true_classes, selected_guess, weights / weights.sum())

    return select_predictions(set_indices <= victim_count), select_predictions(set_indices >= victim_count)


def _validate_guess(guess: object, query_count: int, victim_count: int) -> None:
    if not isinstance(guess, Guess):
        raise ValueError(f"it returned {type(guess).__name__}; return a Guess")
    if guess.scores.shape != (query_count, victim_count) or np.isnan(guess.scores).any():
        raise ValueError(f"its scores must be {query_count} rows of {victim_count} numbers, with no NaN")
    is_integer_vector = guess.predictions.shape == (query_count,) and guess.predictions.dtype.kind in "iu"
    if not is_integer_vector or not np.isin(guess.predictions, range(victim_count + 1)).all():
        raise ValueError(f"its predictions must be {query_count} integers from 0 to {victim_count}")


def _compute_roc_rows(
    attacks: Sequence[LabeledPredictions], controls: Sequence[LabeledPredictions]
) -> list[list[float]]:
    """Return each measurable false-positive rate, with the mean true-positive rates of attack and control."""
    curves = [np.mean([trial.compute_roc() for trial in trials], axis=0) for trials in (attacks, controls)]
    return [row for row in np.column_stack([FALSE_POSITIVE_RATES, *curves]).tolist() if np.isfinite(row[1])]


def _compute_label_only_accuracy(
    trial: Trial, control: LabeledPredictions, context: TrainingContext, group_size: int
) -> float:
    """Return the accuracy on the control's queries of a classifier that knows only label distributions."""
    labels, class_count = context.dataset.labels, context.dataset.class_count

    def compute_log_frequencies(sample_ids: Indices) -> Any:
        counts = np.bincount(labels[sample_ids], minlength=class_count) + _CLASS_COUNT_SMOOTHING
        return np.log(counts / (len(sample_ids) + _CLASS_COUNT_SMOOTHING * class_count))

    all_members = np.concatenate(list(context.shards.values()))
    populations = [*(context.shards[victim] for victim in trial.victims), all_members]
    log_frequencies = np.array(list(map(compute_log_frequencies, populations)))[: len(control.class_weights)]
    log_priors, recalls = np.log(control.class_weights)[:, None], []
    for true_class, sample_ids in enumerate([*trial.controls, trial.non_members][: len(log_frequencies)]):
        log_likelihoods = log_frequencies[:, labels[sample_ids].reshape(-1, group_size)].sum(axis=2)
        recalls.append(np.mean((log_likelihoods + log_priors).argmax(axis=0) == true_class))
    return float(control.class_weights @ recalls)
