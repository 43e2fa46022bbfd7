"""Label partitions, per-node test sets, traced samples and sparse inputs."""

import tomllib

import numpy as np
import pytest
import torch
from commands import ROOT
from scipy.stats import entropy
from torch import nn

from swarm.learning.data.dataset import Samples
from swarm.learning.data.partition import partition_samples, split_node_test_sets
from swarm.learning.models.sparse import SparseLinear
from swarm.scenario.sections.data import DataConfig

TABLE_I_SCENARIO = ROOT / "experiments/scenarios/edgeleakage/edgeleakage-figures-10-15.scenario.toml"


def partition_by_label(labels, node_count, **keys):
    return partition_samples(
        labels,
        node_count,
        DataConfig.parse_config({"partition": "labels", "validation": 0} | keys, "data"),
        1,
    )


def test_shipped_label_partition_matches_the_papers_table():
    data_config, labels = tomllib.loads(TABLE_I_SCENARIO.read_text())["data"], np.arange(60_000) % 100
    samples = Samples(np.arange(60_000)[:, None], labels)
    train, test, partition = split_node_test_sets(
        samples, partition_by_label(labels, 4, **data_config), data_config["node_test"]
    )
    node_classes = [np.unique(train.labels[shard]) for shard in partition.shards]
    assert list(map(len, partition.shards)) == pytest.approx([11360, 10365, 13269, 10005], abs=15)
    assert list(np.bincount(test.sites)) == pytest.approx([3787, 3455, 4424, 3335], abs=5)
    assert list(map(len, node_classes)) == [50, 51, 55, 50]
    assert list(np.bincount(np.bincount(np.concatenate(node_classes)))) == [0, 28, 38, 34]
    for node, classes in enumerate(data_config["classes"]):
        assert list(node_classes[node]) == list(np.unique(test.labels[test.sites == node])) == classes
    used_samples = np.concatenate([test.inputs, *(train.inputs[shard] for shard in partition.shards)])
    assert sorted(used_samples.ravel()) == list(range(60_000))


def test_label_partition_splits_a_class_equally_and_omits_an_unassigned_class():
    labels = np.arange(120) % 4
    shards = partition_by_label(labels, 3, classes=[[0, 1], [1], [1, 2]]).shards
    counts = [np.bincount(labels[shard], minlength=4).tolist() for shard in shards]
    assert counts == [[30, 10, 0, 0], [0, 10, 0, 0], [0, 10, 30, 0]]


def test_label_partition_with_a_class_count_assigns_that_many_classes_and_all_samples():
    labels = np.arange(1000) % 10
    shards = partition_by_label(labels, 7, classes=3).shards
    assert [len(set(labels[shard])) for shard in shards] == [3] * 7
    assert sorted(np.concatenate(shards)) == list(range(1000))


def test_node_test_sets_are_disjoint_from_all_other_samples(create_context, noisy_scenario):
    context = create_context(noisy_scenario, {"data.node_test": 0.25})
    train, test = context.dataset.train.inputs, context.dataset.test.inputs
    subsets = [
        train[indices]
        for indices in (*context.shards.values(), context.validation_indices, context.unassigned_indices)
    ]
    subsets += [test[indices] for indices in context.node_test_indices.values()]
    assert list(map(len, subsets)) == [225, 225, 225, 300, 1800, 75, 75, 75]
    assert len(np.unique(np.concatenate(subsets), axis=0)) == 3000


def test_traced_samples_are_trained_on_only_in_their_rounds_and_controls_never(
    create_context, noisy_scenario
):
    context = create_context(noisy_scenario, {"trace": {"node": 1, "rounds": [2, 4], "samples": 40}})
    for round_number in range(1, 7):
        trained = np.concatenate([context.get_shard(node, round_number) for node in range(3)])
        assert np.isin(context.traced.sample_indices, trained).sum() == (40 if round_number in (2, 4) else 0)
        assert np.isin(context.traced.control_indices, trained).sum() == 0
    assert (len(context.get_shard(1, 1)), len(context.get_shard(1, 2))) == (220, 260)


def test_traced_entropy_falls_below_the_control_once_the_samples_are_trained_on(
    run_scenario, create_context, noisy_scenario
):
    overrides = {"rounds": 16, "trace": {"node": 0, "rounds": list(range(4, 17)), "samples": 100}}
    result, context = run_scenario(noisy_scenario, overrides), create_context(noisy_scenario, overrides)
    # Any two sample sets differ by chance, so the baseline is the same two while neither is trained on.
    baseline = run_scenario(noisy_scenario, overrides | {"trace.rounds": [16]})
    gaps, baseline_gaps = (
        run.rounds.trace_control_entropy - run.rounds.trace_entropy for run in (result, baseline)
    )
    assert not (gaps - baseline_gaps)[:3].any()
    # The effect is delayed, since unlearning a wrong prediction first raises the entropy.
    assert (gaps - baseline_gaps)[11:15].min() > 0.03
    (model := context.build_model()).load_state_dict(result.weights)
    probabilities = (
        model(context.dataset.train.get_batch(context.traced.sample_indices)[0]).softmax(dim=1).detach()
    )
    assert result.rounds.trace_entropy.iloc[-1] == pytest.approx(
        entropy(probabilities, axis=1).mean(), rel=1e-4
    )


@pytest.mark.parametrize("is_sparse", [True, False])
def test_sparse_linear_matches_linear_in_outputs_and_gradients(is_sparse):
    layer, reference_layer = SparseLinear(30, 4), nn.Linear(30, 4)
    reference_layer.load_state_dict({"weight": layer.weight.T, "bias": layer.bias})
    inputs = torch.randn(8, 30, generator=torch.Generator().manual_seed(0)).sub(1).relu()
    outputs = layer(inputs.to_sparse() if is_sparse else inputs), reference_layer(inputs)
    sum(output.square().sum() for output in outputs).backward()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        (layer.weight.grad.T, layer.bias.grad), (reference_layer.weight.grad, reference_layer.bias.grad)
    )
