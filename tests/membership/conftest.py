import time

import numpy as np
import pytest

from swarm import Result
from swarm.experiments.runner import simulate_and_write_results
from swarm.learning.setup import create_training_context
from swarm.scenario.loader import ScenarioFile
from swarm.simulation import SimulationSetup


@pytest.fixture(scope="session")
def read_scenario():
    def read_scenario(raw_config, overrides=None):
        return ScenarioFile.from_source(raw_config).with_overrides(overrides).resolve_single_scenario()

    return read_scenario


@pytest.fixture(scope="session")
def create_context(read_scenario):
    def create_context(raw_config, overrides=None):
        scenario = read_scenario(raw_config, overrides)
        return create_training_context(scenario, scenario.data, scenario.model.builder)

    return create_context


@pytest.fixture(scope="session")
def run_scenario(read_scenario, tmp_path_factory):
    """Returns a `Result`, without the cost of rendering a report."""

    def run_scenario(raw_config, overrides=None, *, cache=False):
        output_directory = tmp_path_factory.mktemp("run")
        setup = SimulationSetup(read_scenario(raw_config, overrides), 1, cache)
        simulate_and_write_results(output_directory, setup, time.perf_counter())
        return Result(output_directory)

    return run_scenario


@pytest.fixture(scope="session")
def noisy_scenario(tmp_path_factory):
    """Three nodes, and eight classes with so weak a signal that a model mostly memorizes its samples."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("data") / "noisy.npz"
    labels = rng.integers(8, size=3000)
    inputs = rng.normal(size=(3000, 96)) + 0.15 * rng.normal(size=(8, 96))[labels]
    np.savez(path, x_train=inputs[:2400], y_train=labels[:2400], x_test=inputs[2400:], y_test=labels[2400:])
    return {
        "rounds": 6,
        "data": {"dataset": str(path), "samples_per_node": 300},
        "model": {"hidden": [128]},
        "training": {"local_epochs": 3, "batch_size": 50},
        "network": {"nodes": 3},
    }


@pytest.fixture(scope="session")
def create_attack():
    """Returns an [[attacks]] table in which node 2 attacks node 0, unless `keys` override that."""
    return lambda method="loss", **keys: (
        {"kind": "membership", "method": method, "nodes": [2], "victims": [0]} | keys
    )
