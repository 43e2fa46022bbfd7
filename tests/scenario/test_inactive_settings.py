"""A setting without an effect is rejected, skipped or ignored with a note. It never extra_config meaning."""

import pytest

from swarm.config.errors import ScenarioError
from swarm.scenario import ScenarioFile
from swarm.scenario.sections.defenses import UnmetPreconditionError

LATE_MEDIAN = {"rounds": 10, "defenses": [{"kind": "median", "from_round": 6}]}
BACKDOOR = {"kind": "backdoor", "nodes": [1]}
STAR = {"model": {"kind": "none", "size": "1kB"}, "network": {"nodes": 4, "topology": "star", "routers": [0]}}


def read_scenario(raw_config, overrides=None):
    return ScenarioFile.from_source(raw_config).with_overrides(overrides).resolve_single_scenario()


def get_defense_counts(raw_config, overrides=None):
    """Return each point's number of defenses, or None where a sweep skips the point."""
    scenario_file, counts = ScenarioFile.from_source(raw_config).with_overrides(overrides), []
    for point in scenario_file.points:
        try:
            counts.append(len(scenario_file.resolve_scenario(point).defenses))
        except UnmetPreconditionError:
            counts.append(None)
    return counts


@pytest.mark.parametrize(
    ("extra_config", "overrides", "expected"),
    [
        ({"sweep": {"rounds": [5, 6]}}, {}, [None, 1]),
        ({"sweep": {"defenses.0.from_round": [10, 11]}}, {}, [1, None]),
        ({"sweep": {"defenses.0.from_round": [2, 6]}}, {"rounds": 5}, [1, None]),
        ({"cases": [{"name": "a"}, {"name": "b", "defenses": [{"kind": "krum"}]}]}, {"rounds": 5}, [None, 1]),
        ({}, {"defenses.0.from_round": 11}, [None]),
        ({"rounds": 4}, {"rounds": 5}, [None]),
        ({"sweep": {"seed": [1, 2]}}, {"rounds": 5}, [0, 0]),
    ],
)
def test_sweep_point_with_inactive_defense_is_skipped(extra_config, overrides, expected):
    assert get_defense_counts(LATE_MEDIAN | extra_config, overrides) == expected


def test_rounds_override_before_defense_start_ignores_defense():
    scenario = read_scenario(LATE_MEDIAN, {"rounds": 5})
    assert (scenario.defenses, scenario.ignored_keys) == ((), ("defenses.0",))


def test_scenario_with_never_active_defense_is_rejected(shared):
    with pytest.raises(ScenarioError, match=r"demac cannot act before round 16.*window = 15"):
        read_scenario(shared / "cases" / "defense-never-active" / "scenario.toml")


def test_stagger_over_round_range_schedules_every_node():
    attack = BACKDOOR | {"nodes": [4, 2, 7], "rounds": {"from": 8}, "stagger": True}
    assert read_scenario({"attacks": [attack]}).attacks[0].rounds_by_node == {4: {8}, 2: {9}, 7: {10}}


def test_privacy_overridden_by_empty_table_is_disabled():
    assert read_scenario({"privacy": {"kind": "noisy_update"}}, {"privacy": {}}).privacy is None
    assert read_scenario({"privacy": {}}, {"privacy.kind": "noisy_update"}).privacy.noise == 1


@pytest.mark.parametrize(
    ("raw_config", "expected"),
    [
        ({"attacks": [BACKDOOR]}, True),
        ({"attacks": [BACKDOOR], "twin": False}, False),
        ({"attacks": [{"kind": "sign_flip", "nodes": [1]}]}, False),
        ({"attacks": [{"kind": "sign_flip", "nodes": [1]}], "twin": True}, True),
    ],
)
def test_twin_default_follows_trigger_and_round_trips(raw_config, expected):
    scenario = read_scenario(raw_config)
    assert scenario.twin is read_scenario(scenario.to_dict()).twin is expected


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([9, 1, 1, 1], "a weight of 9 to the router '0'"),
        ({0: 0.5, 1: 1, 2: 1, 3: 1}, "a weight of 0.5 to the router '0'"),
        ([0, 1, 1, 1, 5], "node 4, and nodes count from 0 to 3"),
    ],
)
def test_election_weight_of_ineligible_node_is_rejected(weights, message):
    with pytest.raises(ScenarioError, match=message):
        read_scenario(STAR | {"protocol": {"election": lambda _: weights}})


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([0, 1, 2, 4], (1, 2, 4)), ({1: 1, 2: 2, 3: 4}, (1, 2, 4)), ([3, 3, 3, 3], (1, 1, 1))],
)
def test_election_rule_without_router_preference_is_accepted(weights, expected):
    assert (
        read_scenario(STAR | {"protocol": {"election": lambda _: weights}}).protocol.election_weights
        == expected
    )
