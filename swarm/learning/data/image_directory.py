"""Reads a data set of image files, with a directory for each class."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image, ImageMode, ImageOps
from pydantic import Field

from swarm.config.errors import ScenarioError
from swarm.config.tabular.categories import group_values, is_integer, normalize_value
from swarm.learning.data.dataset import MAX_BYTES, DataError, Indices, validate_text_labels
from swarm.learning.data.split import TestFraction, sample_test_mask, split_arrays
from swarm.scenario.sections.image_layout import ImageLayout, ImageListing

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # some other decoders run external programs
_DEFAULT_TEST_FRACTION = 0.2

ImageSize = Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=2, max_length=2)]


def read_images(
    path: Path,
    rng: np.random.Generator,
    *,
    size: ImageSize | None = None,
    test: TestFraction | None = None,
    layout: ImageLayout | None = None,
) -> dict[str, Any]:
    """CLASS/image or SITE/CLASS/image, optionally under train and test. `size` is [height, width]."""
    listing = ImageListing.from_directory(path, layout)
    class_names, labels = _index_classes(listing.labels)
    sites = None if listing.sites is None else np.array(group_values(listing.sites)[1])
    if listing.is_test is None:
        if (class_sizes := np.bincount(labels)).min() == 1:
            message = f"the class {class_names[class_sizes.argmin()]!r} has one image"
            raise DataError(f"{message}, so it cannot be in both the training and the test set; add more")
        is_test = sample_test_mask(labels, test or _DEFAULT_TEST_FRACTION, rng, sites)
    else:
        if test is not None:
            raise ScenarioError("data.test", "has no effect if there is a directory named test; remove it")
        is_test = np.array(listing.is_test)
        if len(test_only_labels := np.setdiff1d(labels[is_test], labels[~is_test])):
            name = class_names[test_only_labels[0]]
            raise DataError(f"test/{name} has no match in train; use the same class names in both")
    return split_arrays(_load_images(listing.files, size), labels, class_names, sites, is_test)


def _index_classes(directory_names: list[str]) -> tuple[list[str], Indices]:
    """Return the sorted class names, and each image's class index."""
    names, indices = group_values(directory_names)
    if not all(map(is_integer, names)):
        validate_text_labels(names)
        return names, np.array(indices)
    integers, class_indices = np.unique([int(normalize_value(name)) for name in names], return_inverse=True)
    return list(map(str, integers)), class_indices[indices]


def _load_images(paths: list[Path], size: list[int] | None) -> np.ndarray:
    """Return a (n, channels, height, width) array, with one channel only if every image is grayscale."""
    images: list[np.ndarray] = []
    channel_count = 1
    for path in paths:
        images.append(image := _decode_image(path, size))
        channel_count = max(channel_count, len(image))
        if (actual_size := image.shape[1:]) != (expected_size := images[0].shape[1:]):
            message = f"{path} is {list(actual_size)} pixels, and {paths[0]} is {list(expected_size)}"
            raise DataError(f"{message}; set data.size = [height, width] to resize them all")
        if len(paths) * channel_count * image[0].size > MAX_BYTES:
            message = f"{len(paths):,} images of this size are over the limit of {MAX_BYTES // 2**30} GiB"
            raise DataError(f"{message}; set a smaller data.size = [height, width]")
    return np.stack([np.broadcast_to(image, (channel_count, *image.shape[1:])) for image in images])


def _decode_image(path: Path, size: list[int] | None) -> np.ndarray:
    """Return the pixels as (channels, height, width), resized to `size` if that is set."""
    try:
        with Image.open(path, formats=_FORMATS) as image_file:
            mode = ImageMode.getmode(image_file.mode)
            if np.dtype(mode.typestr).itemsize > 1:  # conversion to 8 bits would clip it to white
                raise ValueError("it has more than 8 bits per channel")
            image = ImageOps.exif_transpose(image_file).convert("L" if mode.basemode == "L" else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read ({error}); save it as an 8-bit PNG, or remove it") from None
    resized_image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR) if size else image
    return np.atleast_3d(np.asarray(resized_image)).transpose(2, 0, 1)
