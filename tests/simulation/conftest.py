import pytest

import swarm


def _create_raw_config(nodes=4, rounds=2, size="1MB", **overrides):
    """Training takes 1 s. A 1 MB transfer takes 1 s plus 10 ms. Node r - 1 is round r's first aggregator."""
    default_sections = {
        "model": {"kind": "none", "size": size},
        "training": {"duration": "1s"},
        "network": {"nodes": nodes, "latency": "10ms", "bandwidth": "8Mbit/s"},
        "protocol": {"election": "round_robin"},
    }
    sections = {name: defaults | overrides.get(name, {}) for name, defaults in default_sections.items()}
    return {"rounds": rounds} | overrides | sections


@pytest.fixture(scope="session")
def create_raw_config():
    return _create_raw_config


@pytest.fixture(scope="session")
def run_scenario():
    return lambda **overrides: swarm.run(_create_raw_config(**overrides))


@pytest.fixture(scope="session")
def select_events():
    return lambda result, *names: [event for event in result.events if event["event"] in names]
