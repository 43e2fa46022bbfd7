"""Built-in models. Each takes the shape of one sample and the number of classes, and returns logits."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
lazy from torchvision.models import get_model

from swarm.learning.models.sparse import SparseLinear

Shape = tuple[int, ...]
Width = Annotated[int, Field(ge=1, le=65_536)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


def mlp(shape: Shape, classes: int, *, hidden: Sequence[Width] = (64,), dropout: Dropout = 0.0) -> nn.Module:
    """Fully connected layers of the `hidden` widths, with ReLU. With none, it is logistic regression."""
    widths = [math.prod(shape), *hidden]
    layers: list[nn.Module] = [nn.Flatten()]
    for in_features, out_features in pairwise(widths):
        layers += [nn.Linear(in_features, out_features), nn.ReLU(), *_create_dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], classes))


def demac_cnn(
    shape: Shape,
    classes: int,
    *,
    filters: Annotated[Sequence[Width], Field(min_length=2, max_length=2)] = (30, 5),
) -> nn.Module:
    """The DeMAC paper's MNIST network: two 3 x 3 convolutions, each pooled, then 100 hidden units."""
    channels, height, width = _validate_image_shape(shape, min_side=10)
    pixel_count = math.prod(((side - 2) // 2 - 2) // 2 for side in (height, width))
    return nn.Sequential(
        nn.Conv2d(channels, filters[0], 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(filters[0], filters[1], 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(filters[1] * pixel_count, 100), nn.ReLU(), nn.Linear(100, classes),
    )  # fmt: skip


def mlleaks_cnn(
    shape: Shape,
    classes: int,
    *,
    dropout: Dropout = 0.0,
    mean: float = 0.47,
    std: Annotated[float, Field(gt=0)] = 0.25,
) -> nn.Module:
    """The network of Salem et al. (2019): two pooled 5 x 5 convolutions of 32, then 128 tanh units.

    It standardizes pixels by `mean` and `std`, which by default are CIFAR-10's. `dropout` follows each pool.
    """
    channels, height, width = _validate_image_shape(shape, min_side=12)
    pixel_count = math.prod((side // 2 - 4) // 2 for side in (height, width))
    layers: list[nn.Module] = [_Standardize(mean, std)]
    for convolution in (nn.Conv2d(channels, 32, 5, padding=2), nn.Conv2d(32, 32, 5)):
        layers += [convolution, nn.ReLU(), nn.MaxPool2d(2), *_create_dropout(dropout)]
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(32 * pixel_count, 128), nn.Tanh(), nn.Linear(128, classes)
    )


def news_mlp(shape: Shape, classes: int, *, hidden: Width = 128, dropout: Dropout = 0.0) -> nn.Module:
    """The text network of Salem et al. (2019): `hidden` tanh units. Sparse samples stay sparse."""
    input_layer = SparseLinear(math.prod(shape), hidden)
    return nn.Sequential(input_layer, nn.Tanh(), *_create_dropout(dropout), nn.Linear(hidden, classes))


def resnet18(shape: Shape, classes: int) -> nn.Module:
    """torchvision's ResNet-18, untrained. Its stem shrinks an image to a quarter of its side."""
    return _build_torchvision_model("resnet18", shape, classes)


def resnet50(shape: Shape, classes: int) -> nn.Module:
    """torchvision's ResNet-50, untrained. Its stem shrinks an image to a quarter of its side."""
    return _build_torchvision_model("resnet50", shape, classes)


def resnet18_slim(
    shape: Shape, classes: int, *, width: Annotated[int, Field(ge=1, le=256)] = 32
) -> nn.Module:
    """ResNet-18 with a 3 x 3 stem of `width` filters and no max-pool. Xie et al. (2020) have 32."""
    blocks = [
        block
        for in_channels, out_channels in pairwise((width, width, 2 * width, 4 * width, 8 * width))
        for block in (_ResidualBlock(in_channels, out_channels), _ResidualBlock(out_channels, out_channels))
    ]
    stem = _create_conv_batch_norm(_validate_image_shape(shape, min_side=1)[0], width, 3, stride=1)
    return nn.Sequential(
        *stem, nn.ReLU(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, classes)
    )


class _Standardize(nn.Module):
    def __init__(self, mean: float, std: float) -> None:
        super().__init__()
        self.mean, self.std = mean, std

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.std


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels  # a stage that doubles the width halves the image
        self.body = nn.Sequential(
            *_create_conv_batch_norm(in_channels, out_channels, 3, stride),
            nn.ReLU(inplace=True),
            *_create_conv_batch_norm(out_channels, out_channels, 3, 1),
        )
        self.shortcut = nn.Sequential(
            *(_create_conv_batch_norm(in_channels, out_channels, 1, stride) if stride > 1 else [])
        )

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.body(inputs) + self.shortcut(inputs)
        return outputs.relu_()


def _build_torchvision_model(name: str, shape: Shape, classes: int) -> nn.Module:
    channels = _validate_image_shape(shape, min_side=1)[0]
    model: nn.Module = get_model(name, num_classes=classes)
    if channels != 3:
        model.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    return model


def _create_conv_batch_norm(
    in_channels: int, out_channels: int, kernel_size: int, stride: int
) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
    ]


def _create_dropout(probability: float) -> list[nn.Module]:
    return [nn.Dropout(probability)] if probability else []


def _validate_image_shape(shape: Shape, min_side: int) -> Shape:
    """Return `shape`, after checking that it is (channels, height, width) with no side below `min_side`."""
    if len(shape) != 3 or min(shape[1:]) < min_side:
        raise ValueError(
            f"it needs images of at least {min_side} x {min_side} pixels, and a sample is {shape}"
        )
    return shape
