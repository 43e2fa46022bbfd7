"""A first layer for samples that are mostly zeros, such as TF-IDF."""

import torch
from torch import Tensor, nn


class SparseLinear(nn.Module):
    """`nn.Linear` with transposed weights, so that each input's are contiguous. Accepts sparse batches."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        bound = in_features**-0.5
        self.weight = nn.Parameter(torch.empty(in_features, out_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_features).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.is_sparse:
            with torch.autocast(inputs.device.type, enabled=False):  # its gradient has no bfloat16 form
                return torch.sparse.addmm(self.bias, inputs, self.weight)  # type: ignore[no-any-return]
        return torch.addmm(self.bias, inputs.flatten(1), self.weight)


def accepts_sparse_inputs(model: nn.Module) -> bool:
    return type(model) is nn.Sequential and isinstance(model[0], SparseLinear)
