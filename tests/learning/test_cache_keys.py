"""After any change, a run with a warm cache must equal a run without a cache."""

import sys
from dataclasses import replace
from pathlib import Path

import attack_keys
import defense_keys
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

from swarm.attacks import Conduct
from swarm.config.plugins import create_parameter_model
from swarm.learning.backends import jobs, node_view
from swarm.learning.backends.cache_keys import CacheKeys
from swarm.scenario.sections.attacks import ATTACKS, AttackConfig
from swarm.scenario.sections.data import DATASETS, READERS, DataConfig
from swarm.scenario.sections.defenses import DefenseConfig, create_defense_registry
from swarm.scenario.sections.model import MODELS, ModelConfig
from swarm.scenario.sections.privacy import PrivacyConfig
from swarm.scenario.sections.trace import TraceConfig
from swarm.scenario.sections.training import TrainingConfig

TABLE = {"data": {"dataset": "table.csv", "label": "y"}}
IMAGES = {"data": {"dataset": "images"}}
BACKDOOR = {"kind": "backdoor", "nodes": [0]}
TRACE = {"node": 0, "rounds": [1], "samples": 5}
MLLEAKS = {"data.dataset": "larger.npz", "model": {"kind": "mlleaks_cnn"}}
FIVE_NODES = {"network.nodes": 5}
ONE_TRAINER_OF_FIVE = FIVE_NODES | {"training.trainers_per_round": 1}


def create_cases(owner, table, base_overrides=None, **values):
    return {
        f"{owner}.{key}": (base_overrides or {}, f"{table}.{key}", value) for key, value in values.items()
    }


# For each key: the overrides under which it matters, its key path, and another value.
CASES = {
    **create_cases(
        "data", "data", dataset="other.npz", partition="dirichlet", validation=0.3, samples_per_node=20
    ),
    **create_cases("data", "data", {"data.partition": "dirichlet"}, alpha=5.0),
    **create_cases("data", "data", node_test=0.3, test_samples=7),
    **create_cases("data", "data", {"data.partition": "labels"}, classes=1, shares=[3.0, 2.0, 2.0]),
    **create_cases("privacy", "privacy", {"privacy.kind": "dp_sgd"}, kind="noisy_update", clip=0.1),
    **create_cases("privacy", "privacy", {"privacy.kind": "noisy_update"}, noise=0.01, delta=0.1),
    **create_cases("trace", "trace", {"trace": TRACE}, node=1, rounds=[2], samples=9),
    **create_cases("mlleaks_cnn", "model", MLLEAKS, dropout=0.5, mean=0.1, std=2.0),
    **create_cases("news_mlp", "model", {"model": {"kind": "news_mlp"}}, hidden=9, dropout=0.5),
    **create_cases(
        "resnet18_slim", "model", {"model": {"kind": "resnet18_slim", "width": 1}, "rounds": 1}, width=2
    ),
    **create_cases("defenses", "defenses.0", {"defenses": [{"kind": "median"}]}, from_round=2),
    **create_cases("table", "data", TABLE, label="z", site="s", ignore=["a"], categories=["a"]),
    **create_cases("table", "data", TABLE, test=0.4, decimal=",", keep=["a"]),
    **create_cases("table", "data", TABLE, missing_values=[4]),
    **create_cases(
        "table", "data", {"data": {"dataset": "table.xlsx", "label": "y", "sheet": "all"}}, sheet="half"
    ),
    **create_cases("images", "data", {"data": {"dataset": "nested", "layout": "class"}}, layout="site/class"),
    **create_cases("images", "data", IMAGES, size=[5, 5], test=0.5),
    **create_cases("model", "model", {"model": {}}, kind="demac_cnn"),
    **create_cases("model", "model", size="1MB", initial="start.safetensors"),
    **create_cases("mlp", "model", hidden=[9], dropout=0.5),
    **create_cases("demac_cnn", "model", {"model": {"kind": "demac_cnn"}}, filters=[4, 4]),
    **create_cases(
        "training", "training", trainers_per_round=2, local_epochs=2, batch_size=8, optimizer="adam"
    ),
    **create_cases("training", "training", learning_rate=0.01, momentum=0.5, weight_decay=0.1),
    **create_cases("training", "training", precision="bfloat16", device="auto"),
    **create_cases("training", "training", samples_per_second=5.0, duration="3s"),
    # Model replacement scales by these two, so they affect local training.
    **create_cases(
        "training",
        "training",
        {"attacks": [{"kind": "model_replacement", "nodes": [0]}]},
        global_learning_rate=0.5,
        weights=[1.0, 2.0, 3.0],
    ),
    **create_cases(
        "attacks",
        "attacks.0",
        {"attacks": [{"kind": "model_replacement", "nodes": [0, 1]}]},
        kind="backdoor",
        nodes=[0],
        rounds=[2],
        stagger=True,
    ),
    **create_cases("attacks", "attacks.0", {"attacks": [BACKDOOR], **ONE_TRAINER_OF_FIVE}, forced=False),
    **create_cases("attacks", "attacks.0", {"attacks": [BACKDOOR]}, forge_score=True),
    **create_cases(
        "attacks", "attacks.0", {"attacks": [{"kind": "ipm", "nodes": [0]}]}, knows="honest_updates"
    ),
    **attack_keys.CASES,
    **create_cases(
        "defenses",
        "defenses.0",
        {"defenses": [{"kind": "median"}], **FIVE_NODES},
        kind="krum",
        unchecked=True,
    ),
    **defense_keys.CASES,
    "seed": ({}, "seed", 1),
}
# These set only simulated times, where the work runs, what is refused up front, or how numbers are parsed.
MODEL_INVARIANT_KEYS = {
    "model.size", "training.samples_per_second", "training.duration", "table.decimal", "defenses.unchecked",
    "table.keep",
    "privacy.delta", "training.device", *attack_keys.MODEL_INVARIANT_KEYS,
    *defense_keys.MODEL_INVARIANT_KEYS,
}  # fmt: skip


def test_cases_cover_every_scenario_key():
    config_models = {
        "data": DataConfig, "model": ModelConfig, "training": TrainingConfig, "attacks": AttackConfig,
        "defenses": DefenseConfig, "privacy": PrivacyConfig, "trace": TraceConfig,
    }  # fmt: skip
    for registry in (DATASETS, READERS, MODELS, ATTACKS, create_defense_registry()):
        for name in registry.builtins:
            target = registry.load_builtin(name)
            if not (isinstance(target, type) and issubclass(target, Conduct)):
                config_models[name] = create_parameter_model(target)
    keys_by_owner = {owner: config_model.get_keys() for owner, config_model in config_models.items()}
    assert {f"{owner}.{key}" for owner in keys_by_owner for key in keys_by_owner[owner]} | {"seed"} == set(
        CASES
    )


@pytest.fixture
def data_files(small_scenario):
    arrays = dict(np.load("small.npz"))
    np.savez("other.npz", **arrays | {"x_train": arrays["x_train"] / 2})
    np.savez(
        "larger.npz", **{name: x.repeat(2, 2).repeat(2, 3) if x.ndim > 1 else x for name, x in arrays.items()}
    )
    rows = [f"{row * row % 7},{row % 2},{row % 5 % 2},{'pqr'[row % 3]}" for row in range(40)]
    Path("table.csv").write_text("\n".join(["a,y,z,s", *rows]))
    with pd.ExcelWriter("table.xlsx") as workbook:
        for name, row_count in (("all", 40), ("half", 20)):
            pd.read_csv("table.csv", nrows=row_count).to_excel(workbook, sheet_name=name, index=False)
    for index, image in enumerate(arrays["x_train"][:20]):
        for directory in (f"images/{index % 2}", f"nested/{index % 3}/{index % 2}"):
            Path(directory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(100 * image[0])).save(f"{directory}/{index}.png")
    shapes = {"1.weight": (8, 100), "1.bias": (8,), "3.weight": (3, 8), "3.bias": (3,)}
    weights = {name: torch.full(shape, 0.01) for name, shape in shapes.items()}
    safetensors.torch.save_file(weights, "start.safetensors")


@pytest.mark.parametrize("case", CASES)
def test_changed_key_never_gives_a_stale_hit(small_scenario, data_files, run_scenario, case):
    base_overrides, key, value = CASES[case]
    original, warm = (
        run_scenario(small_scenario, base_overrides),
        run_scenario(small_scenario, base_overrides | {key: value}),
    )
    assert warm == run_scenario(small_scenario, base_overrides | {key: value}, cache=False)
    assert warm != original or case in MODEL_INVARIANT_KEYS


@pytest.fixture
def training_calls(monkeypatch):
    calls, train_model = [], node_view.train_model
    monkeypatch.setattr(
        node_view, "train_model", lambda *arguments: calls.append(1) or train_model(*arguments)
    )
    return calls


def test_network_only_change_repeats_no_training(small_scenario, run_scenario, training_calls):
    run_scenario(small_scenario)
    assert len(training_calls) == 6
    run_scenario(
        small_scenario,
        {"network.latency": "300ms", "network.topology": "line", "protocol.verify": "signatures"},
    )
    assert len(training_calls) == 6


def test_training_key_covers_the_shards_that_an_attack_reads(small_scenario, create_context):
    context = create_context(small_scenario, FIVE_NODES)
    job = jobs.TrainJob(
        context.parameter_layout.read_vector().numpy(),
        0,
        1,
        node_view.AttackSpec("a", colluders=(0, 1), known_nodes=(2, 3)),
    )
    context = replace(context, attacks={"a": ATTACKS.resolve_plugin("ipm", {}, "a", "kind", Path())})
    contexts = [
        replace(context, shards=context.shards | {node: context.shards[node][1:]}) for node in range(5)
    ]
    is_same_key = [
        CacheKeys(other).compute_training_key(job, "parent")
        == CacheKeys(context).compute_training_key(job, "parent")
        for other in contexts
    ]
    assert is_same_key == [False, False, False, False, True]


def test_changed_honest_trainers_never_give_a_stale_hit(small_scenario, run_scenario):
    omniscient_attack = {"kind": "ipm", "nodes": [0], "knows": "honest_updates"}
    run_scenario(small_scenario, FIVE_NODES | {"attacks": [omniscient_attack]})
    changed = FIVE_NODES | {"attacks": [omniscient_attack, {"kind": "label_flip", "nodes": [1]}]}
    assert run_scenario(small_scenario, changed) == run_scenario(small_scenario, changed, cache=False)


def test_prediction_key_covers_the_learned_trigger(small_scenario, create_context):
    context = create_context(small_scenario, {"attacks": [{"kind": "learned_trigger", "nodes": [0]}]})
    patterns = [None, np.zeros((1, 10, 10), np.float32), np.ones((1, 10, 10), np.float32)]
    prediction_jobs = [
        jobs.PredictJob(context.parameter_layout.read_vector().numpy(), "test", 0, 60, "attacks.0", pattern)
        for pattern in patterns
    ]
    assert len({CacheKeys(context).compute_prediction_key(job, "model") for job in prediction_jobs}) == 3


def test_rounds_before_an_attack_are_cache_hits(small_scenario, run_scenario, training_calls):
    run_scenario(small_scenario)
    run_scenario(small_scenario, {"attacks": [BACKDOOR | {"rounds": [2]}]})
    assert len(training_calls) == 6 + 1


@pytest.mark.parametrize("array", ["x_train", "y_train", "x_test", "y_test"])
def test_edited_data_file_never_gives_a_stale_hit(small_scenario, run_scenario, array):
    original, arrays = run_scenario(small_scenario), dict(np.load("small.npz"))
    np.savez("small.npz", **arrays | {array: arrays[array][::-1]})
    assert original != run_scenario(small_scenario) == run_scenario(small_scenario, cache=False)


PLUGIN_SOURCE = """
import numpy, torch
from user_constants import IMPORTED
FACTOR = IMPORTED * 1.0

class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(100, 3)
    def forward(self, x):
        return super().forward(x.flatten(1) * FACTOR)

def scale_update(node):
    return node.train() * FACTOR

def scale_updates(updates):
    return updates * FACTOR

def load_data():
    return {name: x * FACTOR if name[0] == "x" else x for name, x in numpy.load("small.npz").items()}
"""
PLUGIN_CONFIGS = {
    "model": {"kind": "plugins.py:Model"},
    "attacks": [{"kind": "plugins.py:scale_update", "nodes": [0]}],
    "defenses": [{"kind": "plugins.py:scale_updates"}],
    "data": {"dataset": "plugins.py:load_data"},
}


@pytest.mark.parametrize("edited_file", ["plugins.py", "user_constants.py"])
@pytest.mark.parametrize("table", PLUGIN_CONFIGS)
def test_edited_plugin_code_never_gives_a_stale_hit(
    small_scenario, run_scenario, monkeypatch, tmp_path, table, edited_file
):
    Path("plugins.py").write_text(PLUGIN_SOURCE)
    Path("user_constants.py").write_text("IMPORTED = 1.0")
    monkeypatch.syspath_prepend(tmp_path)
    original = run_scenario(small_scenario, {table: PLUGIN_CONFIGS[table]})
    Path(edited_file).write_text(Path(edited_file).read_text().replace("1.0", "0.25"))
    sys.modules.pop("user_constants", None)  # as in a new process
    warm, cold = (
        run_scenario(small_scenario, {table: PLUGIN_CONFIGS[table]}, cache=cache) for cache in (True, False)
    )
    sys.modules.pop("user_constants", None)
    assert original != warm == cold


def test_attack_variants_share_predictions_of_earlier_rounds(small_scenario, run_scenario, monkeypatch):
    calls, compute_outputs = [], jobs.compute_outputs
    monkeypatch.setattr(
        jobs, "compute_outputs", lambda *arguments: calls.append(1) or compute_outputs(*arguments)
    )
    run_scenario(small_scenario, {"attacks": [BACKDOOR | {"rounds": [2]}], "twin": False})
    assert len(calls) == 2 * 2  # in each round, without the trigger and with it
    run_scenario(small_scenario, {"attacks": [BACKDOOR | {"rounds": [2], "poison_rate": 0.2}], "twin": False})
    assert len(calls) == 2 * 2 + 2
