"""FLDetector: reject the senders whose updates persistently deviate from those predicted from their last.

The state has these keys:

- `models`, `rounds`: the last `window` + 1 global models, and their round numbers.
- `steps`, `changes`: the last `window` L-BFGS secant pairs: changes in the model, and in the gradient, which
  is a negated update.
- `errors/N`: sender N's last `window` relative prediction errors.
- `update/N`, `round/N`: sender N's latest update and its round, until that round's model is evicted.
- `removed`: the senders that are rejected permanently.
"""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from swarm.defenses.api import (
    AttackerCount,
    Context,
    Outcome,
    State,
    compute_min_updates_for_honest_majority,
    defense,
)

_GAP_REFERENCE_COUNT = 10
_MIN_SCORES_TO_CLUSTER = 3


@defense(
    needs=compute_min_updates_for_honest_majority,
    supports_device=True,
    first_active_round=lambda from_round, window, start, **_: max(start, from_round + window + 1),
    delay_parameters=("window", "start"),
)
def fldetector(
    updates: Tensor,
    context: Context,
    *,
    assumed_attackers: AttackerCount = 1,
    window: Annotated[int, Field(ge=1, le=1000)] = 10,
    start: Annotated[int, Field(ge=1)] = 1,
    removal: Literal["permanent", "one_round"] = "permanent",
) -> Outcome:
    """Predict each sender's update from its last one, and remove the cluster with the largest errors.

    The prediction adds the global model's change times an L-BFGS Hessian from the last `window` rounds.
    A sender's score is the mean of its last `window` errors, each relative to its round's mean error.
    If the gap statistic finds more than one cluster of scores, the higher of two is rejected in this
    and every later round, or only in this one with `removal = "one_round"`. It acts after `window` + 1
    rounds, and not before round `start` (50 in the source). Needs n > 2f.

    The source stops at its first detection and restarts training. Here training and detection continue,
    and fewer than half of the scored senders are ever removed, highest score first.

    The source has the same clients in every round. With sampled trainers, the prediction spans the entire
    change since the sender last trained, if that was within `window` + 1 rounds. A sender with no recorded
    error is accepted without a score, so a single-shot attack from a new node passes.

    Source: Zhang et al., 2022. At a constant model, if three senders repeat their updates to within
    1, 1 and 10, they score 0.25, 0.25 and 2.5, and the last is rejected.
    """
    state, senders, global_parameters = dict(context.state), context.senders.tolist(), context.lab.parent
    removed = state.get("removed", context.senders[:0])
    keep = ~torch.isin(context.senders, removed)
    member_updates = {
        sender: update for sender, update, is_member in zip(senders, updates, keep, strict=True) if is_member
    }
    secants = _compute_secant_pairs(member_updates, global_parameters.to(updates.device), state)
    _record_prediction_errors(state, secants, window)

    scores = torch.tensor([_compute_score(state, sender) for sender in senders], dtype=torch.float64)
    is_scored = keep & ~scores.isnan()
    is_ready = len(state.get("rounds", ())) > window and context.round >= start
    can_cluster = is_ready and int(is_scored.sum()) >= _MIN_SCORES_TO_CLUSTER
    if can_cluster:
        keep[is_scored] = ~_find_upper_cluster(scores[is_scored], context.random)
        if removal == "permanent":
            state["removed"] = _extend_removed_senders(removed, context.senders[is_scored & ~keep], state)
            keep = ~torch.isin(context.senders, state["removed"])

    # Each sender is compared with itself: two rounds' aggregates would also differ by who was sampled.
    if kept_secants := [secants[sender] for sender in context.senders[keep].tolist() if sender in secants]:
        mean_secant = sum(kept_secants[1:], kept_secants[0]) / len(kept_secants)
        model_change, gradient_change = mean_secant.float().nan_to_num().cpu()
        _append_history(state, "steps", model_change, window)
        _append_history(state, "changes", gradient_change, window)
    _append_history(state, "rounds", torch.tensor(context.round), window + 1)
    _append_history(state, "models", global_parameters, window + 1)
    for sender, update in member_updates.items():
        state |= {
            f"update/{sender}": update.to("cpu", copy=True),
            f"round/{sender}": torch.tensor(context.round),
        }
    for key in [key for key in state if key.startswith("round/") and state[key] < state["rounds"][0]]:
        del state[key], state[key.replace("round", "update")]
    diagnostics = {"scores": [None if math.isnan(score) else score for score in scores.tolist()]}
    return Outcome(keep=keep, acted=can_cluster or not keep.all(), state=state, diagnostics=diagnostics)


def create_hessian_product(model_changes: Tensor, gradient_changes: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that multiplies a vector by the L-BFGS Hessian of these secant pairs, oldest first.

    A pair (s, y) without positive curvature, such as that of a round with an unchanged model, would make the
    Hessian singular or indefinite, and is skipped. With no pair, the Hessian is zero.
    """
    pairs = [(s, y) for s, y in zip(model_changes, gradient_changes, strict=True) if s @ y > 0]
    scale = pairs[-1][0] @ pairs[-1][1] / pairs[-1][0].square().sum() if pairs else 0.0
    rank_one_terms: list[tuple[Tensor, Tensor]] = []

    def multiply_by_hessian(vector: Tensor) -> Tensor:
        return sum((term * (term @ vector / divisor) for term, divisor in rank_one_terms), scale * vector)

    for s, y in pairs:
        predicted_y = multiply_by_hessian(s)
        if s @ predicted_y > 0:  # false only through rounding error
            rank_one_terms += [(y, s @ y), (predicted_y, -(s @ predicted_y))]
    return multiply_by_hessian


def _compute_secant_pairs(
    updates: Mapping[int, Tensor], global_parameters: Tensor, state: State
) -> dict[int, Tensor]:
    """For each sender with a stored update, return two rows: the changes in model and gradient since it."""
    secants, device, global_parameters = {}, global_parameters.device, global_parameters.double()
    for sender, update in updates.items():
        if f"round/{sender}" in state:
            (previous_parameters,) = state["models"][state["rounds"] == state[f"round/{sender}"]]
            model_change = global_parameters - previous_parameters.to(device)
            gradient_change = state[f"update/{sender}"].to(device) - update.double()
            secants[sender] = torch.stack([model_change, gradient_change])
    return secants


def _record_prediction_errors(state: dict[str, Tensor], secants: dict[int, Tensor], window: int) -> None:
    if "steps" not in state or len(secants) < 2:  # no Hessian yet, or no other error to compare with
        return
    device = next(iter(secants.values())).device
    multiply_by_hessian = create_hessian_product(
        state["steps"].to(device).double(), state["changes"].to(device).double()
    )
    errors = torch.stack(
        [
            torch.dist(multiply_by_hessian(model_change), gradient_change)
            for model_change, gradient_change in secants.values()
        ]
    ).cpu()
    for sender, relative_error in zip(secants, (errors / errors.mean()).nan_to_num(1), strict=True):
        _append_history(state, f"errors/{sender}", relative_error, window)


def _extend_removed_senders(removed: Tensor, detected: Tensor, state: State) -> Tensor:
    """Append `detected` to `removed`, highest score first, up to a minority of the senders ever scored.

    Without that limit, false positives accumulate until only two senders remain.
    """
    scored_count = sum(key.startswith("errors/") for key in state)
    scores = torch.tensor(
        [_compute_score(state, sender) for sender in detected.tolist()], dtype=torch.float64
    )
    ranked_senders = detected[scores.argsort(descending=True, stable=True)]
    return torch.cat([removed, ranked_senders])[: (scored_count - 1) // 2]


def _append_history(state: dict[str, Tensor], key: str, value: Tensor, max_length: int) -> None:
    state[key] = torch.stack([*state.get(key, ()), value][-max_length:])


def _compute_score(state: State, sender: int) -> float:
    return state[f"errors/{sender}"].mean().item() if f"errors/{sender}" in state else math.nan


def _find_upper_cluster(scores: Tensor, generator: torch.Generator) -> Tensor:
    """Return a mask of the upper of two clusters of `scores`.

    It selects nothing if the gap statistic (Tibshirani et al., 2001) finds only one cluster.
    """
    if scores.min() == scores.max():
        return torch.zeros(len(scores), dtype=torch.bool)
    # A gap is log(mean reference inertia) - log(inertia), as in the authors' code. Tibshirani averages
    # the logs instead. The range of the scores cancels between two gaps, so they are not normalized.
    references = torch.rand(_GAP_REFERENCE_COUNT, len(scores), generator=generator, dtype=torch.float64)
    one_cluster_inertias = torch.stack([_compute_inertia(reference) for reference in references])
    two_cluster_inertias = torch.stack([_fit_two_means(reference)[0] for reference in references])
    split_inertia, boundary = _fit_two_means(scores)
    one_cluster_gap = (one_cluster_inertias.mean() / _compute_inertia(scores)).log()
    two_cluster_gap = (two_cluster_inertias.mean() / split_inertia).log()
    standard_error = two_cluster_inertias.log().std(correction=0) * math.sqrt(1 + 1 / _GAP_REFERENCE_COUNT)
    return (scores > boundary) & (one_cluster_gap < two_cluster_gap - standard_error)


def _fit_two_means(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum inertia of two clusters, and the lower cluster's maximum, by trying every split."""
    ordered = values.sort().values
    split_indices = range(1, len(ordered))
    inertias = torch.stack(
        [_compute_inertia(ordered[:index]) + _compute_inertia(ordered[index:]) for index in split_indices]
    )
    return inertias.min(), ordered[inertias.argmin()]


def _compute_inertia(values: Tensor) -> Tensor:
    """Return the sum of squared deviations from the mean."""
    return (values - values.mean()).square().sum()
