"""Rules that aggregate each coordinate independently. They reject no update as a whole."""

import numpy as np
import torch
from torch import Tensor

from swarm.defenses.api import (
    AttackerCount,
    Context,
    PreconditionError,
    compute_min_updates_for_honest_majority,
    defense,
)
from swarm.defenses.linalg import count_kernel_tiles, split_columns
from swarm.kernels.trimmed_mean import MAX_ROWS, TILE_WIDTH, build_sorting_network, write_trimmed_means

_MAX_GPU_NETWORK_ROWS = 32  # each comparator of a sorting network costs two GPU kernel launches


@defense(aggregates=True, needs=compute_min_updates_for_honest_majority, supports_device=True)
def median(updates: Tensor, context: Context, *, assumed_attackers: AttackerCount = 1) -> Tensor:
    """Each coordinate's median, unweighted; with even n, the mean of the middle two. Needs n > 2f.

    Source: Yin et al., 2018. Updates 1, 2, 4 and 90 give 3.
    """
    return compute_trimmed_mean(updates, trim_count=(len(updates) - 1) // 2)


@defense(aggregates=True, needs=compute_min_updates_for_honest_majority, supports_device=True)
def trimmed_mean(updates: Tensor, context: Context, *, assumed_attackers: AttackerCount = 1) -> Tensor:
    """Each coordinate's unweighted mean without its f largest and f smallest values. Needs n > 2f.

    Source: Yin et al., 2018. With f = 1, updates 0, 1, 2, 6 and 90 give 3.
    """
    if len(updates) <= 2 * assumed_attackers:
        raise PreconditionError(
            f"trimming {assumed_attackers} from each end of {len(updates)} leaves nothing"
        )
    return compute_trimmed_mean(updates, trim_count=assumed_attackers)


def compute_trimmed_mean(updates: Tensor, trim_count: int) -> Tensor:
    """Return each column's mean without its `trim_count` largest and smallest values, summed in float64."""
    row_count, means = len(updates), updates.new_empty(updates.shape[1])
    kernel_width = count_kernel_tiles(updates, TILE_WIDTH, MAX_ROWS) * TILE_WIDTH
    if kernel_width:
        write_trimmed_means(updates, trim_count, means[:kernel_width])
    chunks = split_columns(updates[:, kernel_width:])
    for chunk, chunk_means in zip(chunks, split_columns(means[kernel_width:], row_count), strict=True):
        sums = _select_middle_rows(chunk, trim_count).sum(dim=0, dtype=torch.float64)
        chunk_means.copy_(sums / (row_count - 2 * trim_count))
    return means


def compute_mean_near_median(updates: Tensor, value_count: int) -> Tensor:
    """Return the mean of each column's `value_count` values nearest its median. Ties take the earlier row."""
    means = []
    for chunk in split_columns(updates):
        values = chunk.double()
        deviations = (values - compute_trimmed_mean(values, trim_count=(len(values) - 1) // 2)).abs()
        means.append(values.gather(0, deviations.argsort(dim=0, stable=True)[:value_count]).mean(dim=0))
    return torch.cat(means).to(updates)


def _select_middle_rows(chunk: Tensor, trim_count: int) -> Tensor:
    """Sort each column, and return all but the first and last `trim_count` rows."""
    middle_rows = slice(trim_count, len(chunk) - trim_count)
    if chunk.is_cpu:  # NumPy's sort is several times as fast as torch's
        values = chunk.detach().to(torch.promote_types(chunk.dtype, torch.float32))
        return torch.from_numpy(np.sort(values.numpy(), axis=0))[middle_rows]
    if not 1 < len(chunk) <= _MAX_GPU_NETWORK_ROWS:
        return chunk.sort(dim=0).values[middle_rows]
    # Elementwise kernels read rows contiguously, whereas `sort` strides down columns and also writes indices.
    rows = list(chunk)
    for low, high in build_sorting_network(len(rows)).tolist():
        rows[low], rows[high] = rows[low].minimum(rows[high]), rows[low].maximum(rows[high])
    return torch.stack(rows[middle_rows])
