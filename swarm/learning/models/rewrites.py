"""Rewrites that speed up any model without changing the function that it computes.

Each is kept only if the model's outputs on a probe batch stay the same, since a user's `forward` may depend
on the memory format or on the order of its layers.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from swarm.learning.backends.device import CPU
from swarm.learning.determinism import deterministic_context
from swarm.learning.model_state import StateLayout, copy_model
from swarm.learning.models.dense import MlpAdapter, create_mlp_adapter
from swarm.learning.models.fusion import find_unfused_convolutions, fuse_conv_blocks
from swarm.learning.models.sparse import accepts_sparse_inputs

_CPU_ACTIVATION_BYTES = 2_750_000  # a micro-batch's largest activation stays in the CPU's cache
_GPU_ACTIVATION_BYTES = 2**28
_MIN_MICRO_BATCH_SIZE, _MIN_SPARSE_MICRO_BATCH_SIZE, _MAX_GPU_MICRO_BATCH_SIZE = 16, 256, 8192
_RELATIVE_TOLERANCE = 1e-4
_STATELESS_LAYOUT = StateLayout()
_PER_SAMPLE_LAYER_TYPES = (
    nn.Sequential, nn.Linear, nn.Conv1d, nn.Conv2d, nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool2d,
    nn.AdaptiveAvgPool2d, nn.Flatten, nn.Dropout, nn.Dropout2d, nn.GroupNorm, nn.LayerNorm, nn.Identity,
    nn.ReLU, nn.LeakyReLU, nn.GELU, nn.ELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.LogSoftmax,
)  # fmt: skip


@dataclass(frozen=True)
class OptimizedModel:
    """A rewritten module, and the properties that determine how to run it fastest."""

    module: nn.Module
    is_channels_last: bool
    micro_batch_size: int
    """The number of samples in one forward pass."""
    supports_micro_batches: bool
    """Whether a batch's gradient is the sum of its micro-batches' gradients. With BatchNorm, it is not."""
    uses_batch_statistics: bool
    last_layer: nn.Module
    accepts_sparse_inputs: bool
    mlp_adapter: MlpAdapter | None
    state_layout: StateLayout
    device: torch.device = CPU
    precision: str = "float32"

    def __call__(self, inputs: Tensor) -> Tensor:
        """Return the module's outputs, on the device of `inputs`."""
        device_inputs = inputs.to(self.device)
        device_inputs = _to_channels_last(device_inputs) if self.is_channels_last else device_inputs
        is_bfloat16 = self.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16) if is_bfloat16 else nullcontext():
            outputs: Tensor = self.module(device_inputs)
        return outputs.to(inputs.device, torch.float32 if is_bfloat16 else None)

    def create_copy(self) -> OptimizedModel:
        module = copy_model(self.module)
        name = next(name for name, layer in self.module.named_modules() if layer is self.last_layer)
        return replace(self, module=module, last_layer=module.get_submodule(name), mlp_adapter=None)


def optimize_model(
    module: nn.Module, probe_inputs: Tensor, state_layout: StateLayout = _STATELESS_LAYOUT,
    device: torch.device = CPU, precision: str = "float32",
) -> OptimizedModel:  # fmt: skip
    """Return `module` or a rewritten copy of it, on `device`. Both arguments start on the host."""
    model = _apply_rewrites(module, probe_inputs, state_layout, targets_cpu=device == CPU)
    model = replace(model, precision=precision)
    if device != CPU:
        module = model.module.to(device)
        model = replace(model, module=module, device=device, accepts_sparse_inputs=False, mlp_adapter=None)
    return replace(model, mlp_adapter=None) if precision == "bfloat16" else model


@torch.no_grad()
def _apply_rewrites(
    module: nn.Module, probe_inputs: Tensor, state_layout: StateLayout, targets_cpu: bool
) -> OptimizedModel:
    expected = _compute_probe_outputs(module.eval(), probe_inputs)
    has_gradient_hooks = any(parameter._backward_hooks for parameter in module.parameters())

    def try_rewrite(rewrite: Callable[[nn.Module], object], inputs: Tensor) -> nn.Module | None:
        """Return a rewritten copy of `module`, or None if its outputs differ."""
        if has_gradient_hooks:  # a copy would lose them
            return None
        candidate = copy_model(module)
        rewrite(candidate)
        try:
            error = (_compute_probe_outputs(candidate, inputs) - expected).norm()
        except RuntimeError:  # such as `view` on a channels-last tensor
            return None
        return candidate if error <= _RELATIVE_TOLERANCE * expected.norm() else None

    if (reordered := try_rewrite(_move_pooling_before_relu, probe_inputs)) is not None:
        module = reordered
    converted = None
    if (
        probe_inputs.ndim == 4
        and (convolutions := find_unfused_convolutions(module))
        and not any(map(_overflows_onednn_buffer, convolutions))
    ):
        converted = try_rewrite(_convert_to_channels_last, _to_channels_last(probe_inputs))
    module = module if converted is None else converted
    last_layer_name, max_activation_bytes = _trace_forward_pass(module, probe_inputs)
    micro_batch_size = max(
        _MIN_MICRO_BATCH_SIZE, _CPU_ACTIVATION_BYTES * len(probe_inputs) // max_activation_bytes
    )
    supports_micro_batches = not has_gradient_hooks and all(
        type(layer) in _PER_SAMPLE_LAYER_TYPES for layer in module.modules()
    )
    convolution_count = sum(isinstance(layer, nn.Conv2d) for layer in module.modules())
    if (unfused_count := len(find_unfused_convolutions(module))) < convolution_count and targets_cpu:
        fused = try_rewrite(
            fuse_conv_blocks, probe_inputs if converted is None else _to_channels_last(probe_inputs)
        )
        if fused is not None:
            module = fused
            if not unfused_count:  # fused blocks store only the pooled activations
                micro_batch_size = micro_batch_size // 2 * _MIN_MICRO_BATCH_SIZE
    if not targets_cpu:
        max_sample_count = _GPU_ACTIVATION_BYTES * len(probe_inputs) // max_activation_bytes
        micro_batch_size = min(_MAX_GPU_MICRO_BATCH_SIZE, max(_MIN_MICRO_BATCH_SIZE, max_sample_count))
    if is_sparse := accepts_sparse_inputs(module):
        micro_batch_size = max(micro_batch_size, _MIN_SPARSE_MICRO_BATCH_SIZE)
    unfrozen_layers = set(module.modules()) - set(map(module.get_submodule, state_layout.frozen_modules))
    return OptimizedModel(
        module=module,
        is_channels_last=converted is not None,
        micro_batch_size=micro_batch_size,
        accepts_sparse_inputs=is_sparse,
        mlp_adapter=create_mlp_adapter(module, probe_inputs),
        supports_micro_batches=supports_micro_batches,
        uses_batch_statistics=any(isinstance(layer, _BatchNorm) for layer in unfrozen_layers),
        last_layer=module.get_submodule(last_layer_name),
        state_layout=state_layout,
    )


def _compute_probe_outputs(module: nn.Module, probe_inputs: Tensor) -> Tensor:
    """Return the outputs in both modes, since `forward` may take another branch in training."""
    module_copy = copy_model(module)  # training mode would change the statistics of `module`
    with deterministic_context(0), torch.no_grad():
        evaluation_outputs = module_copy.eval()(probe_inputs.clone())
        for layer in module_copy.train().modules():
            if isinstance(layer, nn.Dropout):  # its mask depends on the memory format
                layer.eval()
        return torch.cat([evaluation_outputs, module_copy(probe_inputs.clone())])


def _to_channels_last(images: Tensor) -> Tensor:
    return images.to(memory_format=torch.channels_last)


def _overflows_onednn_buffer(layer: nn.Conv2d) -> bool:
    """In channels-last, oneDNN writes out of bounds for a strided 1 x 1 filter narrower than a register."""
    lane_count = 8 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 16
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.weight.shape[1] < lane_count


def _convert_to_channels_last(module: nn.Module) -> None:
    for layer in find_unfused_convolutions(module):
        layer.weight.data = _to_channels_last(layer.weight.data)


def _move_pooling_before_relu(module: nn.Module) -> None:
    """The two commute, and pooling first leaves ReLU a quarter of the values."""
    for layers in [submodule for submodule in module.modules() if type(submodule) is nn.Sequential]:
        for first, second in pairwise(range(len(layers))):
            if type(layers[first]) is nn.ReLU and type(layers[second]) is nn.MaxPool2d:
                layers[first], layers[second] = layers[second], nn.ReLU()


def _trace_forward_pass(module: nn.Module, probe_inputs: Tensor) -> tuple[str, int]:
    """Return the name of the last trainable layer to run, and the size in bytes of the largest activation."""
    trainable_layers, activation_sizes = [module], [probe_inputs.nbytes]

    def record_layer(layer: nn.Module, _: object, output: object) -> None:
        if any(parameter.requires_grad for parameter in layer.parameters(recurse=False)):
            trainable_layers.append(layer)
        activation_sizes.append(output.nbytes if isinstance(output, Tensor) else 0)

    handles = [layer.register_forward_hook(record_layer) for layer in module.modules() if layer is not module]
    module(probe_inputs)
    for handle in handles:
        handle.remove()
    last_layer_name = next(name for name, layer in module.named_modules() if layer is trainable_layers[-1])
    return last_layer_name, max(activation_sizes)
