"""The built-in data sets. Images are scaled to [0, 1], and are neither normalized nor augmented."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from platformdirs import user_cache_path
lazy from sklearn.datasets import _twenty_newsgroups as newsgroups
lazy from sklearn.datasets import fetch_20newsgroups, load_digits
lazy from sklearn.feature_extraction.text import TfidfVectorizer
lazy from torchvision import datasets

from swarm.learning.data.dataset import DataUnavailableError
from swarm.learning.data.npz import read_npz

Arrays = dict[str, Any]


def get_data_directory() -> Path:
    return Path(os.environ.get("SWARM_DATA") or user_cache_path("swarmscope") / "data").expanduser()


def _prefer_local_npz(load_arrays: Callable[[], Arrays]) -> Callable[[], Arrays]:
    """Read NAME.npz from the data directory, if it exists, so that an offline machine needs no download."""

    @wraps(load_arrays)
    def read_or_download() -> Arrays:
        if (path := get_data_directory() / f"{load_arrays.__name__}.npz").exists():
            return read_npz(path)
        try:
            return load_arrays()
        except (OSError, RuntimeError) as error:
            raise DataUnavailableError(
                f"{load_arrays.__name__} is not in {path.parent} and could not be downloaded "
                f"({str(error).strip().splitlines()[-1]}); put {path.name} there, or set SWARM_DATA"
            ) from None

    return read_or_download


def _load_torchvision_dataset(class_name: str, npz_stem: str) -> Arrays:
    """Also save the arrays as `npz_stem`.npz, since importing torchvision takes longer than a short run."""
    arrays: Arrays = {}
    data_directory = get_data_directory()
    for split in ("train", "test"):
        dataset = getattr(datasets, class_name)(data_directory, train=split == "train", download=True)
        arrays |= {f"x_{split}": np.asarray(dataset.data), f"y_{split}": np.asarray(dataset.targets)}
    # The data directory may be read-only.
    with suppress(OSError), TemporaryDirectory(dir=data_directory) as temporary_directory:
        np.savez(temporary_path := Path(temporary_directory, f"{npz_stem}.npz"), **arrays)
        temporary_path.replace(data_directory / temporary_path.name)
    return arrays


@_prefer_local_npz
def digits() -> Arrays:
    """scikit-learn's 1,797 digits of 8 x 8 pixels, with a fixed fifth as the test set. Needs no download."""
    dataset = load_digits()
    images, labels = dataset.images / 16, dataset.target
    is_test = np.random.default_rng(0).permutation(len(labels)) % 5 == 0
    return {
        "x_train": images[~is_test],
        "y_train": labels[~is_test],
        "x_test": images[is_test],
        "y_test": labels[is_test],
    }


@_prefer_local_npz
def mnist() -> Arrays:
    """70,000 handwritten digits of 28 x 28 pixels (LeCun, Cortes and Burges)."""
    return _load_torchvision_dataset("MNIST", "mnist")


@_prefer_local_npz
def fashion_mnist() -> Arrays:
    """70,000 images of clothing of 28 x 28 pixels (Xiao, Rasul and Vollgraf)."""
    return _load_torchvision_dataset("FashionMNIST", "fashion_mnist")


@_prefer_local_npz
def cifar10() -> Arrays:
    """60,000 color images of 32 x 32 pixels in 10 classes (Krizhevsky)."""
    return _load_torchvision_dataset("CIFAR10", "cifar10")


@_prefer_local_npz
def cifar100() -> Arrays:
    """60,000 color images of 32 x 32 pixels in 100 classes (Krizhevsky)."""
    return _load_torchvision_dataset("CIFAR100", "cifar100")


@_prefer_local_npz
def news() -> Arrays:
    """20 Newsgroups (Lang; Rennie), split by date, without headers, footers or quotes, as TF-IDF."""
    train, test = (
        fetch_20newsgroups(data_home=get_data_directory(), subset=subset) for subset in ("train", "test")
    )
    vectorizer = TfidfVectorizer(dtype=np.float32)
    return {
        "x_train": vectorizer.fit_transform(map(_extract_post_body, train.data)),
        "y_train": train.target,
        "x_test": vectorizer.transform(map(_extract_post_body, test.data)),
        "y_test": test.target,
    }


def _extract_post_body(post: str) -> str:
    # Some copies store each post on one line, with tabs for line breaks. Its header would be the whole post.
    text = post if "\n" in post.strip() else post.replace("\t", "\n")
    text = newsgroups.strip_newsgroup_footer(newsgroups.strip_newsgroup_header(text))
    return str(newsgroups.strip_newsgroup_quoting(text))
