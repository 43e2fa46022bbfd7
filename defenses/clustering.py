"""Rules that cluster the updates with HDBSCAN, and clip those that they accept."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
lazy from sklearn.cluster import HDBSCAN  # takes a second to import

from swarm.defenses.api import (
    AttackerCount,
    Context,
    Lab,
    Outcome,
    compute_min_updates_for_honest_majority,
    defense,
)
from swarm.defenses.averaging import compute_masked_mean
from swarm.defenses.clipping import NoiseLevel, add_gaussian_noise
from swarm.defenses.linalg import (
    clip_rows,
    compute_median,
    compute_pairwise_cosines,
    compute_row_norms,
    compute_squared_distances,
)

_NOISE_BATCH_COUNT = 3
_MAX_PROBABILITY_RATIO = 1e100  # its square must fit in a float64


@defense(aggregates=True, needs=compute_min_updates_for_honest_majority, supports_device=True)
def flame(
    updates: Tensor, context: Context, *, assumed_attackers: AttackerCount = 1, noise: NoiseLevel = 0.001
) -> Outcome:
    """Keep the majority cluster of local models, clip, take the unweighted mean and add noise.

    Distances are cosine distances between full models, not updates. The radius is the median norm of all
    updates, and the noise has standard deviation `noise` x radius in the next model, independently of
    `global_learning_rate`. Needs n > 2f. The cluster is usually the smallest possible majority, so it
    rejects nearly half of the updates even when all are honest.

    Source: Nguyen et al., 2022. At a global model of 0, updates (1, 0), (4, 0) and (0, 2) keep the
    first two, clip them to 2, and give (1.5, 0) plus noise.
    """
    distances = 1 - compute_pairwise_cosines(updates, offset=context.lab.parent)
    keep = _assign_clusters(distances, min_cluster_size=len(updates) // 2 + 1) >= 0
    radius = compute_median(compute_row_norms(updates))
    # The aggregate is later multiplied by the global learning rate.
    noise_std = noise * radius / context.global_learning_rate
    mean = compute_masked_mean(clip_rows(updates, radius), keep)
    aggregate = add_gaussian_noise(mean, noise_std, context.random)
    return Outcome(keep=keep, aggregate=aggregate, diagnostics={"radius": radius})


@defense(aggregates=True, needs=compute_min_updates_for_honest_majority, supports_device=True)
def deepsight(
    updates: Tensor,
    context: Context,
    *,
    assumed_attackers: AttackerCount = 1,
    noise_samples: Annotated[int, Field(ge=1, le=1_000_000)] = 1000,
    suspect_rate: Annotated[float, Field(gt=0, le=1)] = 1 / 3,
) -> Outcome:
    """Reject clusters of updates that appear trained on few labels; clip and average the rest, unweighted.

    A class's energy is the squared sum of its absolute changes in the last layer. An update is suspect
    if it has at most half the median number of classes with over max(0.01, 1 / classes) of its maximum
    energy. Updates are clustered by their normalized energies, by the cosines of their last biases, and by
    their mean ratio of local to global probabilities on three batches of `noise_samples` uniform inputs
    (20,000 in the source), and then by how often those clusterings separate them. A cluster is kept if its
    fraction of suspects is below `suspect_rate`; an outlier is its own cluster. The radius is the median
    norm of all updates. Clusters have at least 2 members, whereas BackFed's reimplementation keeps
    HDBSCAN's default of 5. Needs n > 2f.

    Source: Rieger et al., 2022. With three classes, changes (1, 1, 1), (2, 2, 2) and (0, 0, 9) count
    3, 3 and 1 classes, so the last is suspect.
    """
    lab = context.lab
    output_changes = [
        updates[:, columns].cpu().double().reshape(len(updates), shape[0], -1)
        for columns, shape in (lab.layout[name] for name in lab.output_parameters)
    ]
    raw_energies = torch.cat(output_changes, dim=2).abs().sum(dim=2).square()
    energies = (raw_energies / raw_energies.sum(dim=1, keepdim=True)).nan_to_num(0)
    energy_thresholds = max(0.01, 1 / energies.shape[1]) * energies.amax(dim=1, keepdim=True)
    class_counts = (energies > energy_thresholds).sum(dim=1)
    is_suspect = class_counts <= compute_median(class_counts) / 2

    bias_changes = min(output_changes, key=Tensor.numel).flatten(1)  # the weights, if the layer has no bias
    validation_inputs, _ = lab.validation
    ratio_batches = [
        _compute_probability_ratios(updates, lab, validation_inputs, noise_samples, context.random)
        for _ in range(_NOISE_BATCH_COUNT)
    ]
    ratio_separation = torch.stack(
        [
            _compute_cluster_mismatch_matrix(compute_squared_distances(ratios).sqrt())
            for ratios in ratio_batches
        ]
    ).mean(dim=0)
    energy_separation = _compute_cluster_mismatch_matrix(compute_squared_distances(energies).sqrt())
    bias_separation = _compute_cluster_mismatch_matrix(1 - compute_pairwise_cosines(bias_changes))
    same_cluster = 1 - _compute_cluster_mismatch_matrix(
        (ratio_separation + energy_separation + bias_separation) / 3
    )
    keep = same_cluster @ is_suspect.double() / same_cluster.sum(dim=1) < suspect_rate

    radius = compute_median(compute_row_norms(updates))
    aggregate = compute_masked_mean(clip_rows(updates, radius), keep)
    diagnostics = {"classes_changed": class_counts, "suspect": is_suspect.int(), "radius": radius}
    return Outcome(keep=keep, aggregate=aggregate, diagnostics=diagnostics)


@torch.no_grad()
def _compute_probability_ratios(
    updates: Tensor, lab: Lab, validation_inputs: Tensor, sample_count: int, generator: torch.Generator
) -> Tensor:
    """Return, by update and class, the mean ratio of local to global probability on uniform noise.

    The noise has the shape and the value range of `validation_inputs`.
    """
    low, high = validation_inputs.min().item(), validation_inputs.max().item()
    uniform = torch.rand(sample_count, *validation_inputs.shape[1:], generator=generator)
    inputs = (low + (high - low) * uniform).to(validation_inputs)

    def compute_log_probabilities(parameters: Tensor) -> Tensor:
        return lab.logits(parameters.cpu(), inputs).double().log_softmax(dim=1)

    global_log_probabilities = compute_log_probabilities(lab.parent)
    global_parameters = lab.parent.to(updates.device)
    ratios = [
        (compute_log_probabilities(global_parameters + update) - global_log_probabilities).exp().mean(dim=0)
        for update in updates
    ]
    return torch.stack(ratios).nan_to_num(_MAX_PROBABILITY_RATIO).clamp(max=_MAX_PROBABILITY_RATIO)


def _compute_cluster_mismatch_matrix(distances: Tensor) -> Tensor:
    """Cluster by `distances`, and return a matrix with 0 for pairs in the same cluster and 1 for others."""
    labels = _assign_clusters(distances, min_cluster_size=2)
    return ((labels[:, None] != labels) | (labels < 0)).double().fill_diagonal_(0)


def _assign_clusters(distances: Tensor, min_cluster_size: int) -> Tensor:
    """Return each update's cluster label, or -1 for an outlier."""
    if len(distances) == 1:
        return torch.zeros(1, dtype=torch.int64)
    clusterer = HDBSCAN(
        min_cluster_size, min_samples=1, metric="precomputed", allow_single_cluster=True, copy=True
    )
    return torch.from_numpy(clusterer.fit_predict(distances.clone().fill_diagonal_(0).numpy()))
