"""Trigger masks: the input positions that activate a backdoor."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Literal

import torch
from torch import Tensor

TriggerShape = Literal["bars", "line", "square", "cross"]
Anchor = Literal["top_left", "top_right", "bottom_left", "bottom_right", "center"]
Positions = Sequence[Sequence[int]]

_ANCHOR_OFFSETS = {
    "top_left": (0, 0),
    "top_right": (0, 2),
    "bottom_left": (2, 0),
    "bottom_right": (2, 2),
    "center": (1, 1),
}
"""The (row, column) offset of each anchor, in halves of the margin that the trigger leaves."""
_MIN_IMAGE_SIZE_FOR_BARS = 16


def create_trigger_mask(sample_shape: Sequence[int], positions: Positions | None = None) -> Tensor:
    """Return a mask of `sample_shape` that is true at `positions`: (row, column) pixels, or (feature,)."""
    extents = tuple(sample_shape[1:] if len(sample_shape) == 3 else sample_shape)
    mask = torch.zeros(extents, dtype=torch.bool)
    for position in compute_trigger_positions(sample_shape) if positions is None else positions:
        if len(position) != len(extents) or not all(
            0 <= coordinate < extent for coordinate, extent in zip(position, extents, strict=True)
        ):
            raise ValueError(f"trigger position {list(position)} is outside samples of size {list(extents)}")
        mask[tuple(position)] = True
    return mask.expand(*sample_shape)


@lru_cache(maxsize=64)
def get_device_mask(sample_shape: torch.Size, positions: Positions, device: torch.device) -> Tensor:
    """Return the trigger mask on `device`, cached because a copy to a GPU waits for its queued work."""
    return create_trigger_mask(sample_shape, positions).to(device)


def compute_trigger_positions(
    sample_shape: Sequence[int],
    trigger_shape: TriggerShape | None = None,
    size: int | None = None,
    offset: Anchor | Sequence[int] | None = None,
) -> Positions:
    """Return the positions of `trigger_shape`, moved by `offset`. The defaults fit `sample_shape`."""
    if len(sample_shape) == 3:
        extents, positions = (
            sample_shape[1:],
            _draw_shape(sample_shape[1], sample_shape[2], trigger_shape, size),
        )
    elif trigger_shape or isinstance(offset, str):
        raise ValueError(
            "trigger_shape and a named trigger_position are for images; "
            "set trigger_size, a numeric trigger_position or `trigger`"
        )
    else:
        features = range(size or max(1, min(8, sample_shape[0] // 4)))
        extents = sample_shape
        positions = [(feature, *(0,) * (len(sample_shape) - 1)) for feature in features]
    if isinstance(offset, str):
        max_coordinates = map(max, zip(*positions, strict=True))
        offset = [
            (extent - 1 - max_coordinate) * halves // 2
            for extent, max_coordinate, halves in zip(
                extents, max_coordinates, _ANCHOR_OFFSETS[offset], strict=True
            )
        ]
    if offset is None:
        return positions
    if len(offset) != len(extents):
        raise ValueError(f"trigger_position needs one number for each of the sizes {list(extents)}")
    return [
        [coordinate + shift for coordinate, shift in zip(position, offset, strict=True)]
        for position in positions
    ]


def _draw_shape(
    height: int, width: int, trigger_shape: TriggerShape | None, size: int | None
) -> list[tuple[int, ...]]:
    """Return the (row, column) pixels of `trigger_shape` in the top left corner of an image."""
    trigger_shape = trigger_shape or ("line" if min(height, width) < _MIN_IMAGE_SIZE_FOR_BARS else "bars")
    if trigger_shape == "line":
        return [(row, 0) for row in range(size or height)]
    if trigger_shape == "bars":
        # The four bars of Xie et al. (2020) for CIFAR-10 and for MNIST, in the order of their parts.
        default_length, gap, lower_row = (6, 3, 4) if width >= 32 else (4, 2, 3)
        length = size or default_length
        bars = product((0, lower_row), (0, length + gap), range(length))
        return [(row, start + step) for row, start, step in bars]
    side_length = size or 3
    pixels = product(range(side_length), repeat=2)
    return [pixel for pixel in pixels if trigger_shape == "square" or side_length // 2 in pixel]
