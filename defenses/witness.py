"""A backdoor defense that scores each update against clean data, and uses no score that a sender reports."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from swarm.defenses.api import Context, Outcome, PreconditionError, defense
from swarm.defenses.averaging import compute_masked_mean
from swarm.defenses.linalg import compute_clip_factors, compute_median, compute_row_norms, scale_rows
from swarm.defenses.whitening import LayerWhitener, create_anomaly_scorer, fit_whiteners

VALIDATION_SAMPLE_COUNT = 512
DEFAULT_TOLERANCE = 3.0
_REPAIR_SAMPLE_FRACTION = 0.25


@defense(aggregates=True, needs=lambda **_: 3, supports_device=True, trains_on_validation=True)
def witness(
    updates: Tensor,
    context: Context,
    *,
    tolerance: Annotated[float, Field(ge=1)] = DEFAULT_TOLERANCE,
    repair: Annotated[float, Field(ge=0, le=1)] = 0.75,
) -> Outcome:
    """Scale down updates that are anomalous on clean data, then fine-tune their mean on it. Needs n >= 3.

    In each `Linear` layer and ungrouped convolution, an update W scores tr(W S^-1 W') / |W|, where S is the
    second moment of the layer's inputs on the validation split. Its anomaly score s (the diagnostic
    `strangeness`) is the mean over layers of that score divided by its median, again divided by the median.
    It is rejected if s exceeds `tolerance`. Otherwise it is scaled by the minimum of 1, 1 / s^2, and the
    median norm divided by its own. From the weighted mean of the kept updates, the aggregator trains on
    validation samples, a quarter as many as n median trainers have, and adds `repair` times that step. Most
    updates must be honest, and the validation split clean.

    Source: Swarmscope. Where clean inputs are (2, 0) and (0, 1), updates (1, 0), (1, 0) and (0, 0.5) have
    anomaly scores 1, 1 and 2, and give (2/3, 1/24) before the repair.
    """
    lab = context.lab
    model = lab._get_hookable_model(lab.parent)
    whiteners = fit_whiteners(model, lab.layout, lab.sample(VALIDATION_SAMPLE_COUNT), context.random)
    anomaly_scores, scale_factors = score_updates(whiteners, updates)
    keep = anomaly_scores <= tolerance
    aggregate = compute_masked_mean(scale_rows(updates, scale_factors), keep, context.weights)
    if repair:
        sample_count = max(2, round(_REPAIR_SAMPLE_FRACTION * len(updates) * compute_median(context.samples)))
        parameters = (lab.parent.to(updates.device) + aggregate).cpu()
        repair_update = lab.refine(parameters, sample_count).to(updates.device)
        if not repair_update.isfinite().all():
            raise PreconditionError("witness's own training gave a non-finite update")
        aggregate = aggregate + repair * repair_update
    diagnostics = {"strangeness": anomaly_scores, "scales": scale_factors * keep}
    return Outcome(keep=keep, aggregate=aggregate, diagnostics=diagnostics)


def score_updates(whiteners: list[LayerWhitener], updates: Tensor) -> tuple[Tensor, Tensor]:
    """Return each update's anomaly score, and the factor by which it is scaled if it is kept."""
    anomaly_scores, norms = create_anomaly_scorer(whiteners, updates)(updates), compute_row_norms(updates)
    # Squared, so that above the median score a larger update has a smaller norm after scaling.
    trust_factors = anomaly_scores.clamp(min=1) ** -2
    return anomaly_scores, compute_clip_factors(norms, compute_median(norms)).minimum(trust_factors)
