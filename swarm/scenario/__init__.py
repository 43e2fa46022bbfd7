"""Loads a scenario file (`loader`), validates it and resolves its defaults (`schema`, `sections`).

The imports are lazy, so that `metric_specs` can be imported without NumPy or pydantic.
"""

lazy from swarm.scenario.loader import ScenarioFile
lazy from swarm.scenario.schema import Scenario

__all__ = ["Scenario", "ScenarioFile"]
