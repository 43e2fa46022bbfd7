from contextlib import contextmanager

import numpy as np
import pytest

from swarm.kernels import get_kernel_mode


@pytest.fixture(scope="session")
def use_kernel_mode():
    """Return a context manager that sets `SWARM_KERNELS` as if the process had started with that value."""

    @contextmanager
    def set_mode(mode):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SWARM_KERNELS", mode)
            get_kernel_mode.cache_clear()
            try:
                yield
            finally:
                get_kernel_mode.cache_clear()

    return set_mode


@pytest.fixture(params=["compiled", "reference"])
def kernel_mode(request, use_kernel_mode):
    with use_kernel_mode(request.param):
        yield request.param


@pytest.fixture
def band_scenario(tmp_path, monkeypatch):
    """A scenario of a few milliseconds, on noisy 10 x 10 images whose class brightens one band."""
    monkeypatch.chdir(tmp_path)
    labels = np.arange(260) % 3
    bands = (np.arange(10) // 3 == labels[:, None])[:, None, None]
    images = np.random.default_rng(0).random((260, 1, 10, 10)) + 0.4 * bands
    path = tmp_path / "bands.npz"
    np.savez(path, x_train=images[:200], y_train=labels[:200], x_test=images[200:], y_test=labels[200:])
    return {
        "rounds": 2,
        "data": {"dataset": str(path)},
        "model": {"hidden": [8]},
        "training": {"batch_size": 16},
        "network": {"nodes": 3},
    }
