from pathlib import Path

import numpy as np
import pytest

from swarm.learning.setup import create_training_context
from swarm.results.writer import RunWriter
from swarm.scenario import ScenarioFile
from swarm.simulation import Simulation, SimulationSetup


@pytest.fixture(autouse=True)
def _isolated_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SWARM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def small_scenario(_isolated_directories):
    """A scenario that runs in milliseconds, on noisy 10 x 10 images whose class brightens one band."""
    rng = np.random.default_rng(0)
    labels = np.arange(260) % 3
    images = rng.random((260, 1, 10, 10)) + 0.4 * (np.arange(10) // 3 == labels[:, None])[:, None, None]
    np.savez(
        "small.npz", x_train=images[:200], y_train=labels[:200], x_test=images[200:], y_test=labels[200:]
    )
    return {
        "rounds": 2,
        "data": {"dataset": str(Path("small.npz").resolve())},
        "model": {"hidden": [8]},
        "training": {"batch_size": 16},
        "network": {"nodes": 3},
    }


@pytest.fixture
def read_scenario():
    def resolve_scenario(raw_config, overrides=None):
        return ScenarioFile.from_source(raw_config).with_overrides(overrides).resolve_single_scenario()

    return resolve_scenario


@pytest.fixture
def create_context(read_scenario):
    def create_from_config(raw_config, overrides=None):
        scenario = read_scenario(raw_config, overrides)
        return create_training_context(scenario, scenario.data, scenario.model.builder)

    return create_from_config


@pytest.fixture
def run_scenario(read_scenario, tmp_path):
    """Returns a run's ledger text and final metrics, without the cost of a report."""

    def run_simulation(raw_config, overrides=None, *, cache=True, workers=1):
        setup = SimulationSetup(read_scenario(raw_config, overrides), workers, cache)
        with RunWriter(tmp_path, setup, None) as writer:
            outcome = Simulation(setup, writer).run()
        assert outcome.stall_reason is None
        return (tmp_path / "ledger.jsonl").read_text(), outcome.metrics

    return run_simulation
