import pytest

from swarm.scenario import ScenarioFile
from swarm.scenario.shipped import list_shipped_scenarios

SCENARIOS_WITH_CASES = [
    name for name in list_shipped_scenarios() if ScenarioFile.from_source(name).raw_config.get("cases")
]


@pytest.mark.parametrize("name", SCENARIOS_WITH_CASES)
def test_shipped_scenario_cases_are_valid_and_distinct(name):
    scenario_file = ScenarioFile.from_source(name)
    points = {point.case: point for point in reversed(scenario_file.points)}.values()
    assert len({repr(scenario_file.resolve_scenario(point).to_dict()) for point in points}) == len(points)
