"""The anomaly score of `witness`: an update's extent in directions where clean layer inputs vary little.

A layer's gradient is a sum of its inputs, each multiplied by an error. Honest training therefore moves the
weights along the inputs that clean data produces, whereas a trigger must be learned along other directions.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from swarm.defenses.api import Layout, PreconditionError

_MAX_COLUMNS = 256  # a wider layer's columns are sampled, which bounds the cost
_MICRO_BATCH_SIZE, _MAX_PATCHES_PER_MICRO_BATCH = 64, 256
_RIDGE = 1e-4  # relative to the mean eigenvalue
_MIN_DIVISOR = 1e-300


@dataclass(frozen=True)
class LayerWhitener:
    """The whitening matrix of one layer's clean inputs, restricted to some columns of its weight matrix."""

    parameter_slice: slice
    """The position of the layer's weight in an update."""
    output_count: int
    column_indices: Tensor
    matrix: Tensor

    def compute_scores(self, updates: Tensor) -> Tensor:
        """Return each update's squared whitened norm divided by its norm, which is linear in its scale."""
        weights = updates[:, self.parameter_slice].unflatten(1, (self.output_count, -1))
        weights = weights[:, :, self.column_indices].double()
        norms = torch.linalg.vector_norm(weights, dim=(1, 2)).clamp(min=_MIN_DIVISOR)
        scores: Tensor = (weights @ self.matrix.to(weights.device)).square().sum(dim=(1, 2)) / norms
        return scores


@torch.no_grad()
def fit_whiteners(
    model: nn.Module,
    layout: Layout,
    inputs: Tensor,
    generator: torch.Generator,
    max_columns: int = _MAX_COLUMNS,
) -> list[LayerWhitener]:
    """Return a whitener for each trainable linear layer and ungrouped convolution that `inputs` reach."""
    parameter_names = {parameter: name for name, parameter in model.named_parameters() if name in layout}
    # Matching by shape also finds the underlying parameter of a normalized weight.
    weight_slices: dict[Any, slice] = {
        layer: layout[parameter_names[parameter]][0]
        for layer in filter(_is_supported_layer, model.modules())
        for parameter in layer.parameters()
        if parameter in parameter_names and parameter.shape == cast(Tensor, layer.weight).shape
    }
    column_indices = {
        layer: torch.randperm(layer.weight[0].numel(), generator=generator)[:max_columns]
        for layer in weight_slices
    }
    patches_by_layer: dict[Any, list[Tensor]] = {}

    def record_patches(layer: Any, arguments: tuple[Any, ...]) -> None:
        if arguments:  # the hook does not receive keyword arguments
            patches = _sample_patches(layer, arguments[0], column_indices[layer], generator)
            patches_by_layer.setdefault(layer, []).append(patches)

    with ExitStack() as hooks:
        for layer in weight_slices:
            hooks.enter_context(layer.register_forward_pre_hook(record_patches))
        for micro_batch in inputs.split(_MICRO_BATCH_SIZE):
            model(micro_batch.to(next(model.parameters()).device, copy=True))
    return [
        LayerWhitener(
            parameter_slice=weight_slices[layer],
            output_count=len(layer.weight),
            column_indices=column_indices[layer],
            matrix=_compute_whitening_matrix(torch.cat(patches).double()),
        )
        for layer, patches in patches_by_layer.items()
    ]


def create_anomaly_scorer(
    whiteners: list[LayerWhitener], baseline_updates: Tensor
) -> Callable[[Tensor], Tensor]:
    """Return a function that computes each update's anomaly score.

    Scores are divided by the median over `baseline_updates`: in each layer, and again after averaging layers.
    """
    if not whiteners:
        raise PreconditionError("witness needs a model that trains a linear or convolutional layer")

    def compute_layer_scores(updates: Tensor) -> Tensor:
        return torch.stack([whitener.compute_scores(updates) for whitener in whiteners]).cpu()

    baseline_scores = compute_layer_scores(baseline_updates)
    baseline_means = _divide_by_median(baseline_scores, baseline_scores).mean(dim=0)

    def compute_anomaly_scores(updates: Tensor) -> Tensor:
        layer_scores = baseline_scores if updates is baseline_updates else compute_layer_scores(updates)
        return _divide_by_median(_divide_by_median(layer_scores, baseline_scores).mean(dim=0), baseline_means)

    return compute_anomaly_scores


def _divide_by_median(values: Tensor, baseline: Tensor) -> Tensor:
    """Return 1 where the median is 0: a layer that most updates do not change is uninformative."""
    median = baseline.quantile(0.5, dim=-1, keepdim=True)
    return torch.where(median > 0, values / median.clamp(min=_MIN_DIVISOR), 1.0)


def _is_supported_layer(layer: nn.Module) -> bool:
    is_ungrouped_convolution = isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d) and layer.groups == 1
    return is_ungrouped_convolution or isinstance(layer, nn.Linear)


def _sample_patches(layer: Any, inputs: Tensor, column_indices: Tensor, generator: torch.Generator) -> Tensor:
    """Return a sample of the input patches that `layer` multiplies by its filters, one in each row.

    A linear layer is treated as a convolution without spatial dimensions.
    """
    channels, *taps = np.unravel_index(column_indices.numpy(), layer.weight.shape[1:])
    if isinstance(layer, nn.Linear):
        inputs, extents, dilations = inputs.reshape(-1, inputs.shape[-1]), [], []
    else:
        dilations = layer.dilation
        extents = [dilation * (size - 1) for dilation, size in zip(dilations, layer.kernel_size, strict=True)]
        if any(padding := _get_padding(layer, extents)):
            inputs = nn.functional.pad(inputs, padding)
    grid_shape = len(inputs), *(size - extent for size, extent in zip(inputs.shape[2:], extents, strict=True))
    patch_count = math.prod(grid_shape)
    if patch_count > _MAX_PATCHES_PER_MICRO_BATCH:
        patch_indices = torch.randint(patch_count, [_MAX_PATCHES_PER_MICRO_BATCH], generator=generator)
    else:
        patch_indices = torch.arange(patch_count)
    sample_indices, *positions = np.unravel_index(patch_indices.numpy(), grid_shape)
    origins = np.ravel_multi_index((sample_indices, 0, *positions), inputs.shape)
    dilated_taps = map(np.multiply, taps, dilations, strict=True)
    offsets = np.ravel_multi_index((0, channels, *dilated_taps), inputs.shape)
    return inputs.take(torch.from_numpy(origins[:, None] + offsets).to(inputs.device)).cpu()


def _get_padding(convolution: Any, extents: list[int]) -> list[int]:
    """Return the padding as `nn.functional.pad` takes it. An extent is a dilated filter size minus 1."""
    if convolution.padding == "valid":
        return []
    totals = extents if convolution.padding == "same" else [2 * size for size in convolution.padding]
    return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


def _compute_whitening_matrix(patches: Tensor) -> Tensor:
    """Return the identity if `patches` are all zero or overflow, because they then define no direction."""
    second_moment = patches.T @ patches
    scale, identity = second_moment.diagonal().mean(), torch.eye(len(second_moment), dtype=torch.float64)
    if not 0 < scale < math.inf:
        return identity
    cholesky_factor = torch.linalg.cholesky(second_moment / scale + _RIDGE * identity, upper=True)
    matrix: Tensor = torch.linalg.solve_triangular(cholesky_factor, identity, upper=True)
    return matrix
