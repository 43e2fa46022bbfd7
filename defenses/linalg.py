"""Norms, angles and distances of updates, in float64, because float32 squares can overflow or cancel.

Rows may be on any device. Results with one value per row, or per pair of rows, are host tensors.
"""

import torch
from torch import Tensor

from swarm.defenses.api import Lab
from swarm.kernels import gram as gram_kernel

CANCELLATION_THRESHOLD = 1e-8
"""A squared distance below this fraction of the squared norms has lost half its significant digits."""

_CPU_CHUNK_ELEMENTS = 2**17  # fits in the CPU cache
_GPU_CHUNK_ELEMENTS = 2**25
_MIN_KERNEL_ELEMENTS = 2**20  # for smaller matrices, compilation costs more than it saves


def split_columns(rows: Tensor, row_count: int | None = None) -> tuple[Tensor, ...]:
    """Split `rows` into column chunks. With `row_count`, split a vector like a matrix of that many rows."""
    chunk_elements = _CPU_CHUNK_ELEMENTS if rows.is_cpu else _GPU_CHUNK_ELEMENTS
    return torch.split(rows, max(1, chunk_elements // (row_count or len(rows))), dim=-1)


def count_kernel_tiles(rows: Tensor, tile_width: int, max_rows: int) -> int:
    """Return how many leading tiles of `tile_width` columns to pass to a compiled float32 kernel."""
    is_supported = (
        rows.is_cpu and rows.dtype == torch.float32 and rows.is_contiguous() and 1 < len(rows) <= max_rows
    )
    should_compile = is_supported and rows.numel() >= _MIN_KERNEL_ELEMENTS and not rows.requires_grad
    return rows.shape[1] // tile_width if should_compile else 0


def compute_max_abs(values: Tensor) -> float:
    """Return the largest magnitude, or NaN. As a finiteness test, it is ten times as fast as `isfinite`."""
    return torch.stack(values.aminmax()).abs().max().item() if values.numel() else 0.0


def compute_row_norms(rows: Tensor) -> Tensor:
    return torch.stack([row.double().norm() for row in rows]).cpu()


def compute_median(values: Tensor) -> float:
    """Return the median: for an even count the mean of the middle two, where torch returns the lower."""
    return values.double().quantile(0.5).item()


def compute_clip_factors(norms: Tensor, radius: float) -> Tensor:
    """Return the factors that reduce `norms` to at most `radius`."""
    return torch.where(norms > radius, radius / norms, 1.0)


def scale_rows(rows: Tensor, factors: Tensor) -> Tensor:
    """Multiply each row by its factor in float64, because a factor may underflow the dtype of `rows`."""
    return torch.stack([(row.double() * factor).to(row) for row, factor in zip(rows, factors, strict=True)])


def clip_rows(rows: Tensor, radius: float) -> Tensor:
    return scale_rows(rows, compute_clip_factors(compute_row_norms(rows), radius))


def compute_gram_matrix(rows: Tensor, offset: Tensor | None = None) -> Tensor:
    """Return the dot product of every pair of rows, after adding `offset` to each."""
    row_count, tile_width = len(rows), gram_kernel.TILE_WIDTH
    tile_count = count_kernel_tiles(rows, tile_width, gram_kernel.MAX_ROWS) if offset is None else 0
    if tile_count:
        gram = gram_kernel.compute_upper_gram(rows, tile_count)
    else:
        gram = rows.new_zeros((row_count, row_count), dtype=torch.float64)
    offset_chunks = iter(() if offset is None else split_columns(offset.to(rows.device), row_count))
    for chunk in split_columns(rows[:, tile_count * tile_width :]):
        values = chunk.double() if offset is None else chunk.double() + next(offset_chunks)
        gram.addmm_(values, values.T)
    gram = gram.cpu()
    return gram.triu() + gram.triu(1).T


def compute_squared_distances(rows: Tensor) -> Tensor:
    """Return the squared Euclidean distance between every pair of rows."""
    gram = compute_gram_matrix(rows)
    squared_norm_sums = gram.diagonal()[:, None] + gram.diagonal()
    distances = (squared_norm_sums - 2 * gram).clamp(min=0)
    # Nearly equal rows cancel even in float64, so their distances are computed by subtraction.
    is_inexact = (distances < CANCELLATION_THRESHOLD * squared_norm_sums).fill_diagonal_(False)
    inexact_rows = is_inexact.any(dim=1).nonzero()[:, 0]
    if inexact_count := len(inexact_rows):
        exact_distances = rows.new_zeros(inexact_count * (inexact_count - 1) // 2, dtype=torch.float64)
        for chunk in split_columns(rows):
            exact_distances += torch.pdist(chunk[inexact_rows].double()).square()
        first, second = inexact_rows[torch.triu_indices(inexact_count, inexact_count, offset=1)]
        distances[first, second] = distances[second, first] = exact_distances.cpu()
    return distances


def compute_cosines_to(rows: Tensor, reference: Tensor) -> Tensor:
    """Return each row's cosine similarity with `reference`, or 0 if either is zero."""
    reference = reference.to(rows.device).double()
    dot_products = torch.stack([row.double() @ reference for row in rows])
    return _normalize_dot_products(dot_products.cpu(), compute_row_norms(rows) * reference.norm().cpu())


def compute_pairwise_cosines(rows: Tensor, offset: Tensor | None = None) -> Tensor:
    """Return the cosine similarity of every pair of rows, after adding `offset`, or 0 if either is zero."""
    gram = compute_gram_matrix(rows, offset)
    norms = gram.diagonal().sqrt()
    return _normalize_dot_products(gram, norms.outer(norms))


def select_output_layer(updates: Tensor, lab: Lab) -> Tensor:
    """Return the columns of `updates` that belong to the model's last layer."""
    return torch.cat([updates[:, lab.layout[name][0]] for name in lab.output_parameters], dim=1)


def _normalize_dot_products(dot_products: Tensor, norm_products: Tensor) -> Tensor:
    return torch.where(norm_products > 0, dot_products / norm_products, 0.0).clamp(-1, 1)
