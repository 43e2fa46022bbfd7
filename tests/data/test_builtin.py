import pickle
import shutil
import socket
import struct
import zlib

import numpy as np
import pytest
from sklearn.utils import Bunch

from swarm.config.errors import ScenarioError
from swarm.learning.data import builtin
from swarm.learning.data.dataset import Dataset
from swarm.scenario.sections.data import MissingDataError

# From each set's own description: its downloaded file, split sizes, sample shape and class count.
PUBLISHED_SIZES = {
    "mnist": ("MNIST/raw", 60_000, 10_000, (1, 28, 28), 10),
    "fashion_mnist": ("FashionMNIST/raw", 60_000, 10_000, (1, 28, 28), 10),
    "cifar10": ("cifar-10-batches-py", 50_000, 10_000, (3, 32, 32), 10),
    "cifar100": ("cifar-100-python", 50_000, 10_000, (3, 32, 32), 100),
    # A copy with tabs for line breaks keeps a few more words.
    "news": ("20news-bydate_py3.pkz", 11_314, 7_532, (pytest.approx(101_631, rel=0.02),), 20),
}


@pytest.fixture(autouse=True)
def _disable_network(monkeypatch):
    def raise_offline_error(*_, **__):
        raise OSError("tests download nothing")

    monkeypatch.setattr(socket, "getaddrinfo", raise_offline_error)


@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_builtin_data_set_has_its_published_size(name):
    download_path, *expected = PUBLISHED_SIZES[name]
    if not any((builtin.get_data_directory() / file).exists() for file in (download_path, f"{name}.npz")):
        pytest.skip(f"{name} is not in SWARM_DATA")
    dataset = Dataset.from_arrays(getattr(builtin, name)())
    assert [len(dataset.train), len(dataset.test), dataset.sample_shape, dataset.class_count] == expected
    inputs, _ = dataset.test.get_batch(np.arange(50))
    assert inputs.min() == 0 and 0.5 < inputs.max() <= 1


def write_news_cache(directory, train, test):
    """Write the posts in the format of scikit-learn's cache."""
    splits = {
        name: Bunch(data=posts, target=np.arange(len(posts)) % 2, filenames=np.array(posts))
        for name, posts in (("train", train), ("test", test))
    }
    (directory / "20news-bydate_py3.pkz").write_bytes(zlib.compress(pickle.dumps(splits)))


@pytest.mark.parametrize("line_break", ["\n", "\t"])
def test_news_keeps_only_bodies_and_fits_its_vocabulary_on_the_training_posts(
    tmp_path, monkeypatch, line_break
):
    monkeypatch.setenv("SWARM_DATA", str(tmp_path))
    post = "Subject: giveaway\n\n> quoted\n{}\n--\nsignature".replace("\n", line_break) + "\n"
    write_news_cache(
        tmp_path, [post.format("cats"), post.format("dogs")] * 20, [post.format("dogs unseen")] * 2
    )
    dataset = Dataset.from_arrays(builtin.news())
    inputs, labels = dataset.train.get_batch(np.arange(40))
    assert inputs.tolist() == np.eye(2)[labels].tolist()
    assert dataset.test.get_batch(np.arange(1))[0].tolist() == [[0, 1]]


def test_digits_needs_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARM_DATA", str(tmp_path))
    dataset = Dataset.from_arrays(builtin.digits())
    assert (len(dataset.train), len(dataset.test), dataset.sample_shape, dataset.class_count) == (
        1437,
        360,
        (1, 8, 8),
        10,
    )


def test_local_npz_takes_precedence_over_the_download(tmp_path, monkeypatch, create_context):
    monkeypatch.setenv("SWARM_DATA", str(tmp_path))
    images, labels = np.zeros((260, 1, 10, 10)), np.arange(260) % 3
    np.savez(
        "mnist.npz", x_train=images[:200], y_train=labels[:200], x_test=images[200:], y_test=labels[200:]
    )
    assert len(create_context({"data": {"dataset": "mnist"}}).dataset.train) == 200


def test_unavailable_data_set_raises_an_error_that_names_its_file(tmp_path, monkeypatch, create_context):
    monkeypatch.setenv("SWARM_DATA", str(tmp_path))
    with pytest.raises(MissingDataError, match=r"put mnist\.npz there"):
        create_context({"data": {"dataset": "mnist"}})


class CreatesFileOnUnpickle:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_npz_reader_loads_no_pickle(tmp_path, create_context):
    np.savez("custom.npz", x_train=np.array([CreatesFileOnUnpickle()]))
    with pytest.raises(ScenarioError, match="save plain arrays"):
        create_context({"data": {"dataset": "custom.npz"}})
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("invalid_arrays", "message"),
    [
        ({"x_train": np.full((20, 2), np.nan)}, "NaN or infinite"),
        ({"y_train": np.arange(19)}, "one label for each"),
        ({"y_train": np.arange(20) / 3}, "must be integers"),
        ({"x_test": np.ones((20, 3))}, "differ in the shape"),
    ],
)
def test_invalid_arrays_are_rejected(create_context, invalid_arrays, message):
    x, y = np.ones((20, 2)), np.arange(20) % 2
    np.savez("custom.npz", **{"x_train": x, "y_train": y, "x_test": x, "y_test": y} | invalid_arrays)
    with pytest.raises(ScenarioError, match=message):
        create_context({"data": {"dataset": "custom.npz"}})


def test_downloaded_data_set_loads_identically_from_its_npz_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARM_DATA", str(tmp_path))
    (raw_directory := tmp_path / "MNIST/raw").mkdir(parents=True)
    pixels = np.arange(4 * 28 * 28).astype(np.uint8)
    for split in ("train", "t10k"):
        (raw_directory / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 4, 28, 28) + pixels.tobytes()
        )
        (raw_directory / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, 4) + bytes([0, 1, 2, 1])
        )
    downloaded = Dataset.from_arrays(builtin.mnist())
    shutil.rmtree(raw_directory.parent)
    reloaded = Dataset.from_arrays(builtin.mnist())
    assert (
        reloaded.compute_digest() == downloaded.compute_digest()
        and reloaded.test.inputs.tobytes() == pixels.tobytes()
    )
