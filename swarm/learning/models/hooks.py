"""Detects hooks, which prevent a fused kernel from replacing a layer."""

from torch import nn

_HOOK_ATTRIBUTES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def has_hooks(layer: nn.Module) -> bool:
    """Whether `layer` or one of its parameters has a hook, which a fused kernel would skip."""
    return any(getattr(layer, name) for name in _HOOK_ATTRIBUTES) or any(
        parameter._backward_hooks for parameter in layer.parameters(recurse=False)
    )
