"""Runs a model's convolution, ReLU and max-pooling blocks with the fused kernel.

The model keeps its layers and their names.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from swarm.kernels import conv_pool
from swarm.kernels.conv_pool import ConvShape, pack_images, unpack_images
from swarm.learning.models.hooks import has_hooks

_BLOCK_LAYER_TYPES = ([nn.Conv2d, nn.ReLU, nn.MaxPool2d], [nn.Conv2d, nn.MaxPool2d, nn.ReLU])
_LAYERS_PER_BLOCK = 3
_MAX_FILTER_SIZE = 5
_MAX_CHANNEL_PAIRS = 32 * 32  # with more, torch's convolution fills its SIMD registers and is as fast


def fuse_conv_blocks(model: nn.Module) -> None:
    """Fuse every supported block of `model`, in place."""
    for module in model.modules():
        if convolutions := _find_fusible_convolutions(module):
            module.__class__ = _FusedSequential
            vars(module)["fused_convolutions"] = convolutions


def find_unfused_convolutions(model: nn.Module) -> list[nn.Conv2d]:
    """Return the convolutions that `fuse_conv_blocks` would leave to torch."""
    fusible = {layer for module in model.modules() for layer in _find_fusible_convolutions(module)}
    return [layer for layer in model.modules() if isinstance(layer, nn.Conv2d) and layer not in fusible]


def _find_fusible_convolutions(module: nn.Module) -> list[nn.Module]:
    layers = list(module) if type(module) is nn.Sequential else []
    convolutions = [
        layer
        for index, layer in enumerate(layers)
        if _is_fusible_block(layers[index : index + _LAYERS_PER_BLOCK])
    ]
    # A convolution that occurs twice may not start a block at its other position.
    return [layer for layer in convolutions if layers.count(layer) == 1]


class _FusedSequential(nn.Sequential):
    fused_convolutions: list[nn.Module]
    """The first layer of each fused block."""

    def __getitem__(self, index: Any) -> Any:
        """A slice may split a block, so it runs unfused."""
        return nn.Sequential(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)

    def forward(self, inputs: Any) -> Any:
        layers: list[Any] = list(self)
        while layers:
            if layers[0] not in self.fused_convolutions or not _is_supported_batch(inputs):
                inputs = layers.pop(0)(inputs)
                continue
            packed = pack_images(inputs)
            while layers and layers[0] in self.fused_convolutions:
                convolution, layers = layers[0], layers[_LAYERS_PER_BLOCK:]
                for hook in convolution._forward_pre_hooks.values():  # only `witness` registers any
                    hook(convolution, (unpack_images(packed, len(inputs)),))
                pad_y, pad_x = convolution.padding
                if pad_y or pad_x:
                    packed = nn.functional.pad(packed, (0, 0, pad_x, pad_x, pad_y, pad_y))
                packed = _ConvPool.apply(
                    packed, convolution.weight, convolution.bias, torch.is_grad_enabled()
                )
            inputs = unpack_images(packed, len(inputs))
        return inputs


def _is_fusible_block(layers: list[Any]) -> bool:
    if [type(layer) for layer in layers] not in _BLOCK_LAYER_TYPES:
        return False
    convolution, pool = layers[0], layers[1 if type(layers[1]) is nn.MaxPool2d else 2]
    filter_height, filter_width = convolution.kernel_size
    return (
        filter_height == filter_width <= _MAX_FILTER_SIZE
        and convolution.in_channels * convolution.out_channels <= _MAX_CHANNEL_PAIRS
        and (convolution.stride, convolution.dilation, convolution.groups) == ((1, 1), (1, 1), 1)
        and convolution.padding_mode == "zeros"
        and not isinstance(convolution.padding, str)
        and convolution.weight.dtype == torch.float32
        and pool.kernel_size in (2, (2, 2))
        and pool.stride in (2, (2, 2))
        and pool.padding in (0, (0, 0))
        and pool.dilation in (1, (1, 1))
        and not (pool.ceil_mode or pool.return_indices)
        and not any(map(has_hooks, layers))
    )


def _is_supported_batch(inputs: Tensor) -> bool:
    return inputs.ndim == 4 and len(inputs) > 0 and inputs.dtype == torch.float32 and inputs.is_cpu


class _ConvPool(torch.autograd.Function):
    """One fused block, on packed images."""

    @staticmethod
    def forward(
        context: Any, images: Tensor, weights: Tensor, biases: Tensor | None, is_grad_enabled: bool
    ) -> Tensor:
        images, weights = images.contiguous(), weights.contiguous()
        shape = context.conv_shape = ConvShape.from_tensors(images, weights)
        biases = weights.new_zeros(shape.filter_count) if biases is None else biases.contiguous()
        outputs, argmax_indices = conv_pool.compute_outputs(
            shape, images, weights, biases, record_argmax=is_grad_enabled
        )
        context.save_for_backward(images, weights, argmax_indices)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        (images, weights, argmax_indices), shape = context.saved_tensors, context.conv_shape
        output_gradient = output_gradient.contiguous()
        needs_image_gradient, needs_weight_gradient, needs_bias_gradient, _ = context.needs_input_grad
        image_gradient = weight_gradient = bias_gradient = None
        if needs_image_gradient:
            image_gradient = conv_pool.compute_image_gradient(shape, weights, output_gradient, argmax_indices)
        if needs_weight_gradient or needs_bias_gradient:
            weight_gradient, bias_gradient = conv_pool.compute_parameter_gradients(
                shape, images, output_gradient, argmax_indices
            )
        return image_gradient, weight_gradient, bias_gradient if needs_bias_gradient else None, None
