"""Connects multilayer perceptrons to the MLP kernel, for the models and batches that it supports."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from swarm.kernels.mlp import ACTIVATIONS, MAX_BATCH_SIZE, MlpShape, write_gradients
from swarm.learning.models.hooks import has_hooks

# With more weights in a layer, torch's cache-blocked matrix products outweigh its call overhead.
_MAX_LAYER_WEIGHTS = 2**18


class MlpAdapter:
    """Computes a model's cross-entropy gradients with the MLP kernel instead of autograd."""

    def __init__(self, layers: Sequence[Any]) -> None:
        widths = [layers[0].in_features]
        self._parameters: list[Tensor] = []
        for layer in layers:
            if type(layer) is nn.Linear:
                self._parameters += [layer.weight, layer.bias]
            widths.append(layer.out_features if type(layer) is nn.Linear else widths[-1])
        self._shape = MlpShape(tuple(map(type, layers)), tuple(widths))
        self._gradients = [torch.empty_like(parameter) for parameter in self._parameters]
        self._scratch = torch.empty(self._shape.scratch_size, dtype=torch.float32)

    def supports_batch(self, inputs: Tensor, labels: Tensor) -> bool:
        """Return whether `set_gradient` accepts this batch. An attack may construct any batch."""
        batch_size, widths = labels.numel(), self._shape.widths
        return (
            0 < batch_size <= MAX_BATCH_SIZE
            and (inputs.dtype, inputs.layout, labels.dtype) == (torch.float32, torch.strided, torch.int64)
            and (inputs.shape[:1], inputs.numel()) == (labels.shape, batch_size * widths[0])
            and 0 <= min(label_values := labels.tolist()) <= max(label_values) < widths[-1]
        )

    def set_gradient(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Set each parameter's `grad` to that of the batch's mean loss, and return the summed loss."""
        rows = (inputs if inputs.ndim == 2 else inputs.reshape(labels.numel(), -1)).contiguous()
        loss = write_gradients(
            self._shape, rows, labels.contiguous(), self._parameters, self._gradients, self._scratch
        )
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
        return loss


def create_mlp_adapter(model: nn.Module, probe_inputs: Tensor) -> MlpAdapter | None:
    """Return None unless the kernel supports `model` on inputs shaped like `probe_inputs`."""
    layers: list[Any] = list(model) if type(model) is nn.Sequential else []
    if layers and type(layers[0]) is nn.Flatten and (layers[0].start_dim, layers[0].end_dim) == (1, -1):
        layers = layers[1:]
    elif probe_inputs.ndim != 2:
        return None
    linear_layers = [layer for layer in layers if type(layer) is nn.Linear]
    is_supported = (
        linear_layers
        and linear_layers[0] is layers[0]
        and all(type(layer) in (nn.Linear, *ACTIVATIONS) for layer in layers)
        and not any(has_hooks(module) or "forward" in vars(module) for module in model.modules())
        # No parameter is tied or frozen.
        and sum(parameter.requires_grad for parameter in model.parameters()) == 2 * len(linear_layers)
        and all(map(_is_supported_linear, linear_layers))
    )
    return MlpAdapter(layers) if is_supported else None


def _is_supported_linear(layer: nn.Linear) -> bool:
    expected_shapes = (layer.out_features, layer.in_features), (layer.out_features,)
    return 0 < layer.weight.numel() <= _MAX_LAYER_WEIGHTS and all(
        type(parameter) is nn.Parameter
        and (parameter.shape, parameter.dtype) == (shape, torch.float32)
        and parameter.is_contiguous()
        for parameter, shape in zip((layer.weight, layer.bias), expected_shapes, strict=True)
    )
