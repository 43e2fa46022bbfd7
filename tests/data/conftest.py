import pytest

from swarm.learning.setup import create_training_context
from swarm.scenario.loader import ScenarioFile


@pytest.fixture(autouse=True)
def _isolate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SWARM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def read_scenario():
    def read_scenario(raw_config, overrides=None):
        return ScenarioFile.from_source(raw_config).with_overrides(overrides).resolve_single_scenario()

    return read_scenario


@pytest.fixture
def create_context(read_scenario):
    def create_context(raw_config, overrides=None):
        scenario = read_scenario(raw_config, overrides)
        return create_training_context(scenario, scenario.data, scenario.model.builder)

    return create_context
