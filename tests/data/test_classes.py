"""Labels that are not 0 to n - 1, and the keys that name a class."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from PIL import Image
from torch import nn

from swarm.attacks.backdoors import Backdoor
from swarm.config.errors import ScenarioError
from swarm.learning.data.classes import ClassIndex
from swarm.learning.setup import describe_data
from swarm.results.writer import RunWriter
from swarm.simulation import Simulation, SimulationSetup

CLASS_INDICES = np.arange(90) % 3
INPUTS = np.random.default_rng(0).random((90, 8)).round(3) + np.eye(8)[CLASS_INDICES]
LABEL_CODES = [7, 250, 42800]


def build_arrays(names):
    labels = np.array(names)[CLASS_INDICES]
    return {"x_train": INPUTS[:60], "y_train": labels[:60], "x_test": INPUTS[60:], "y_test": labels[60:]}


def build_scenario(names, **raw_config):
    np.savez("custom.npz", **build_arrays(names))
    return {"rounds": 2, "data": {"dataset": "custom.npz"}, "network": {"nodes": 3}} | raw_config


def save_table(names):
    Path("custom.csv").write_text("\n".join(["x,y", *(f"{n % 7},{names[n % 3]}" for n in range(90))]))
    return {"dataset": "custom.csv", "label": "y"}


def save_images(names):
    for index in range(18):
        (directory := Path("custom", str(names[index % 3]))).mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(directory / f"{index}.png")
    return {"dataset": "custom"}


SOURCES = {
    "table": save_table,
    "images": save_images,
    "npz": lambda names: build_scenario(names)["data"],
    "npz of text": lambda names: build_scenario(list(map(str, names)))["data"],
    "loader": lambda names: {"dataset": lambda: build_arrays(names)},
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("names", [[1, 2, 3], LABEL_CODES, [-2, -1, 1]], ids=str)
def test_model_has_one_output_for_each_distinct_label(create_context, source, names):
    context = create_context({"data": SOURCES[source](names), "network": {"nodes": 2}})
    assert context.dataset.class_names == tuple(map(str, names))
    assert set(context.dataset.labels) == {0, 1, 2}
    assert context.build_model()(context.probe_inputs).shape[1] == 3


@pytest.mark.parametrize("missing", [None, float("nan"), "N/A", ""])
def test_missing_label_from_a_loader_is_rejected(create_context, missing):
    arrays = build_arrays(np.array(["ill", "well", missing], dtype=object))
    with pytest.raises(ScenarioError, match=r"drop th.* samples"):
        create_context({"data": {"dataset": lambda: arrays}})


@pytest.mark.parametrize("source", ["images", "npz"])
@pytest.mark.parametrize(
    ("names", "message"),
    [(["non-tumor", "non_tumor", "tumor"], "two spellings"), (["0", "1", "-"], "'-' marks a missing value")],
)
def test_invalid_text_label_is_rejected(create_context, source, names, message):
    with pytest.raises(ScenarioError, match=message):
        create_context({"data": SOURCES[source](names)})


def test_single_letters_in_arrays_are_case_sensitive_classes(create_context):
    assert create_context(build_scenario(["A", "a", "b"])).dataset.class_names == ("A", "a", "b")


@pytest.fixture
def compute_final_metrics(read_scenario, tmp_path):
    def compute_final_metrics(raw_config, *, cache=True):
        setup = SimulationSetup(read_scenario(raw_config), 1, cache)
        with RunWriter(tmp_path, setup, None) as writer:
            outcome = Simulation(setup, writer).run()
        assert outcome.stall_reason is None
        return outcome.metrics

    return compute_final_metrics


@dataclass(frozen=True, kw_only=True)
class DefaultTarget(Backdoor):
    target_label: int = 250


class FixedTarget(Backdoor):
    def __init__(self, rate: float = 0.5):
        super().__init__(target_label=250, poison_rate=rate)


TRIGGER_ATTACKS = {
    "built-in": {"kind": "backdoor", "target_label": 250},
    "subclass default": {"kind": DefaultTarget},
    "subclass constant": {"kind": FixedTarget, "rate": 0.5},
    "object": {"kind": Backdoor(target_label=250)},
}


@pytest.mark.parametrize("attack", TRIGGER_ATTACKS)
def test_target_label_is_the_label_as_written(compute_final_metrics, attack):
    expected = compute_final_metrics(
        build_scenario([0, 1, 2], attacks=[{"kind": "backdoor", "nodes": [0], "target_label": 1}])
    )
    actual = compute_final_metrics(
        build_scenario(LABEL_CODES, attacks=[TRIGGER_ATTACKS[attack] | {"nodes": [0]}]), cache=False
    )
    assert actual == expected and actual.attack_success is not None


def test_label_flip_does_not_depend_on_the_label_codes(compute_final_metrics):
    attacks = [{"kind": "label_flip", "nodes": [0, 1, 2]}]
    expected = compute_final_metrics(build_scenario([0, 1, 2], attacks=attacks))
    assert compute_final_metrics(build_scenario([1, 2, 3], attacks=attacks), cache=False) == expected


@pytest.mark.parametrize(
    ("names", "label", "expected_index"),
    [([1, 2, 3], 1, 0), (["a", "b", "c"], 1, 1), (["a", "b", "c"], "C", 2), ([-1, 0, 1], -1, 0)],
)
def test_target_label_resolves_to_a_class_index(create_context, names, label, expected_index):
    context = create_context(
        build_scenario(names, attacks=[{"kind": "backdoor", "nodes": [0], "target_label": label}])
    )
    assert context.attacks["attacks.0"].instance.target_label == expected_index


def test_target_label_that_no_sample_has_is_rejected(create_context):
    with pytest.raises(ScenarioError, match=r"target_label: 2 is no label: the labels are 7, 250, 42800"):
        create_context(build_scenario(LABEL_CODES, attacks=[{"kind": "backdoor", "nodes": [0]}]))


def test_label_keys_of_a_users_attack_arrive_as_class_indices(create_context):
    def relabel(node, *, source_label: int, target_label: int, epochs: int):
        return node.train(poison=lambda x, y: (x, y.where(y != source_label, target_label)), epochs=epochs)

    attack = {"kind": relabel, "nodes": [0], "source_label": 42800, "target_label": 7, "epochs": 7}
    parameters = create_context(build_scenario(LABEL_CODES, attacks=[attack])).attacks["attacks.0"].parameters
    assert parameters == {"source_label": 2, "target_label": 0, "epochs": 7}


@pytest.mark.parametrize("names", [[1, 2, 3], ["a", "b", "c"]], ids=str)
def test_partition_lists_name_labels_as_written(create_context, names):
    overrides = {"data.partition": "labels", "data.classes": [[names[2]], [names[0]], names[:2]]}
    context = create_context(build_scenario(names), overrides)
    assert [set(context.dataset.labels[shard]) for shard in context.shards.values()] == [{2}, {0}, {0, 1}]


def test_description_gives_classes_shape_and_shard_sizes(create_context):
    assert describe_data(create_context(build_scenario(["a\x1b", "b", "c"]))) == [
        r"3 classes (samples), by class index: 'a\x1b' (30), 'b' (30), 'c' (30)",
        "Input shape: 8",
        "Samples: 54 training, 6 validation, 30 test",
        "Shard sizes of 3 nodes: 18, 18, 18",
    ]


def test_model_with_more_outputs_trains_unless_pretrained_outputs_may_be_indexed_by_label(create_context):
    model = {"kind": lambda: nn.Linear(8, 10)}
    context = create_context(build_scenario([3, 5, 8], model=model))
    assert describe_data(context)[-1] == "The model has 10 outputs, of which the first 3 are the classes"
    safetensors.torch.save_file(nn.Linear(8, 10).state_dict(), "start.safetensors")
    model["initial"] = "start.safetensors"
    assert create_context(build_scenario([0, 1, 2], model=model)).dataset.class_count == 3
    with pytest.raises(ScenarioError, match="label 3 is output 0, not output 3"):
        create_context(build_scenario([3, 5, 8], model=model))


def test_label_that_matches_several_spellings_has_no_index():
    class_index = ClassIndex(["AA", "Aa", "aa", "Bb"])
    assert list(map(class_index.find_index, ["AA", "Aa", "aa", "aA", "BB"])) == [0, 1, 2, None, 3]
