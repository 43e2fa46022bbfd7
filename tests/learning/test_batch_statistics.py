"""Shards and batches of one sample, under models with BatchNorm."""

import numpy as np
import pytest
from torch import nn

from swarm.config.errors import ScenarioError

SKEWED_PARTITION = {"data.partition": "dirichlet", "data.alpha": 1e-6, "network.nodes": 6}


def build_dense_model():
    return nn.Sequential(nn.Flatten(), nn.Linear(100, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))


def build_convolutional_model():
    return nn.Sequential(nn.Conv2d(1, 1, 3), nn.BatchNorm2d(1), nn.Flatten(), nn.Linear(64, 3))


def test_dirichlet_shards_get_a_second_sample_only_if_the_model_needs_it(
    small_scenario, create_context, run_scenario
):
    original, convolutional, dense = (
        list(create_context(small_scenario | {"model": model}, SKEWED_PARTITION).shards.values())
        for model in ({}, {"kind": build_convolutional_model}, {"kind": build_dense_model})
    )
    assert min(map(len, original)) == 1 and all(map(np.array_equal, original, convolutional, strict=True))
    assert min(map(len, dense)) == 2
    assert sorted(np.concatenate(dense)) == sorted(np.concatenate(original))
    run_scenario(small_scenario | {"model": {"kind": build_dense_model}, "rounds": 1}, SKEWED_PARTITION)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"training.batch_size": 1}, r"training\.batch_size: cannot be 1"),
        ({"data.samples_per_node": 1}, r"data\.samples_per_node: node '0' has one training sample"),
        (SKEWED_PARTITION | {"data.samples_per_node": 1}, r"data\.samples_per_node: node '0' has one"),
        ({"network.nodes": 91}, r"network\.nodes: node '89' has one training sample.*GroupNorm"),
    ],
)
def test_batch_of_one_sample_is_refused_before_the_run(small_scenario, create_context, overrides, message):
    with pytest.raises(ScenarioError, match=message):
        create_context(small_scenario | {"model": {"kind": build_dense_model}}, overrides)
    create_context(small_scenario | {"model": {"kind": build_convolutional_model}}, overrides)
