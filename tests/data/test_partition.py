import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.config.errors import ScenarioError
from swarm.learning.data.partition import partition_samples
from swarm.learning.data.split import sample_test_mask
from swarm.scenario.sections.data import DataConfig

LABELS = np.arange(5000) % 10


@given(
    labels=st.lists(st.integers(0, 6), min_size=40, max_size=200),
    node_count=st.integers(1, 20),
    partition=st.sampled_from(["iid", "dirichlet"]),
    alpha=st.sampled_from([5e-324, 1e-9, 0.01, 0.5, 1e6]),
    validation=st.floats(0, 0.5),
    seed=st.integers(0, 99),
)
def test_partition_uses_every_sample_once_and_leaves_no_shard_empty(
    labels, node_count, partition, alpha, validation, seed
):
    config = DataConfig(partition=partition, alpha=alpha, validation=validation)
    result = partition_samples(np.array(labels), node_count, config, seed)
    assert sorted(np.concatenate([result.validation, *result.shards])) == list(range(len(labels)))
    assert len(result.shards) == node_count and all(map(len, result.shards))


def test_dirichlet_partition_with_tiny_alpha_fills_every_shard():
    result = partition_samples(LABELS, 5000, DataConfig(partition="dirichlet", alpha=1e-9, validation=0.0), 0)
    assert set(map(len, result.shards)) == {1}


@pytest.mark.parametrize("alpha", [0.05, 0.5, 5.0, 500.0])
def test_dirichlet_partition_skew_matches_the_distribution(alpha):
    """A class's squared fractions over n nodes sum to (alpha + 1) / (n alpha + 1), on average."""
    config, sums = DataConfig(partition="dirichlet", alpha=alpha, validation=0.0), []
    for seed in range(30):
        fractions = [
            np.bincount(LABELS[shard], minlength=10) / 500
            for shard in partition_samples(LABELS, 8, config, seed).shards
        ]
        sums.append(np.square(fractions).sum(axis=0))
    assert np.mean(sums) == pytest.approx((alpha + 1) / (8 * alpha + 1), rel=0.07)


def test_samples_per_node_limits_the_shards_and_must_be_available():
    assert [
        len(shard) for shard in partition_samples(LABELS, 3, DataConfig(samples_per_node=7), 0).shards
    ] == [7, 7, 7]
    with pytest.raises(ScenarioError, match="need 6000 samples, and there are 4500"):
        partition_samples(LABELS, 3, DataConfig(samples_per_node=2000), 0)


@pytest.mark.parametrize("seed", range(5))
def test_held_out_split_is_stratified_by_class_and_site(seed):
    labels, sites = np.repeat([0, 1, 0, 1, 2], [80, 20, 40, 10, 2]), np.repeat([0, 1], [100, 52])
    is_test = sample_test_mask(labels, 0.2, np.random.default_rng(seed), sites)
    assert np.bincount(labels[is_test & (sites == 0)]).tolist() == [16, 4]
    assert np.bincount(labels[is_test & (sites == 1)]).tolist() == [8, 2, 1]
