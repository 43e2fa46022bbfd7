"""Defenses on matrices that are large enough for the compiled kernels. NumPy gives the expected values."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from swarm.defenses import aggregate, linalg
from swarm.defenses.linalg import compute_gram_matrix

given_matrix_sizes = given(st.integers(2, 70), st.integers(1024, 3000), st.sampled_from([1e-30, 1.0, 1e30]))


@pytest.fixture(autouse=True, scope="module")
def _use_kernels_at_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linalg, "_MIN_KERNEL_ELEMENTS", 0)
        yield


def create_matrix(row_count, column_count, scale):
    """Return a float32 matrix with many equal values."""
    return np.float32(
        scale * np.random.default_rng(row_count).normal(size=(row_count, column_count)).round(1)
    )


@settings(max_examples=40)
@given_matrix_sizes
@example(512, 1024, 1.0)
@example(3, 70_001, 1.0)
def test_trimmed_mean_and_median_large_matrix_match_numpy(row_count, column_count, scale):
    values, trim_count = create_matrix(row_count, column_count, scale), (row_count - 1) // 3
    updates = torch.tensor(values)
    expected = np.sort(values, axis=0)[trim_count : row_count - trim_count].mean(axis=0, dtype=np.float64)
    actual = aggregate("trimmed_mean", updates, assumed_attackers=trim_count)
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-12 * scale)
    np.testing.assert_array_equal(aggregate("median", updates, unchecked=True), np.median(values, axis=0))
    assert np.array_equal(updates, values)


@settings(max_examples=40)
@given_matrix_sizes
@example(128, 2048, 1.0)
def test_gram_matrix_large_matrix_matches_float64_product(row_count, column_count, scale):
    values = create_matrix(row_count, column_count, scale)
    float64_values = values.astype(np.float64)
    np.testing.assert_allclose(
        compute_gram_matrix(torch.tensor(values)),
        float64_values @ float64_values.T,
        rtol=1e-12,
        atol=1e-10 * scale**2,
    )


def test_aggregate_strided_matrix_matches_contiguous_copy():
    updates = torch.tensor(create_matrix(4096, 9, 1.0)).T
    for kind in ("median", "krum"):
        assert torch.equal(aggregate(kind, updates), aggregate(kind, updates.contiguous()))


@pytest.mark.parametrize(("common_offset", "outlier_scale"), [(0, 1), (0, 1e20), (1e6, 1)])
def test_rfa_from_gram_matrix_matches_weiszfeld_iteration(common_offset, outlier_scale):
    values = create_matrix(7, 2100, 1.0) + np.float32(common_offset)
    values[0] *= outlier_scale
    values[2:5] = values[1]  # the median converges to these rows, where the Gram terms cancel
    points = values.astype(np.float64)
    median = points.mean(axis=0)
    for _ in range(60):
        median = np.average(points, axis=0, weights=1 / np.linalg.norm(points - median, axis=1).clip(1e-5))
    actual = aggregate("rfa", torch.tensor(values), iterations=60, tolerance=0)
    np.testing.assert_allclose(actual, median, rtol=1e-7, atol=1e-6)


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() != "AVX512", reason="the other tests already use these registers"
)
def test_kernels_with_avx2_registers_match_numpy():
    script = (
        "import numpy, torch; from swarm.defenses import aggregate, linalg; from swarm.kernels import simd\n"
        "rows = torch.randn(11, 100_000)\n"
        "assert simd.LANES == 8 and numpy.array_equal(aggregate('median', rows), numpy.median(rows, 0))\n"
        "torch.testing.assert_close(linalg.compute_gram_matrix(rows), rows.double() @ rows.double().T)"
    )
    process = subprocess.run([sys.executable, "-c", script], env=os.environ | {"ATEN_CPU_CAPABILITY": "avx2"})
    assert process.returncode == 0
