"""Swarmscope: a peer-to-peer swarm-learning simulator.

Every name is imported lazily, so that code that does not need torch does not load it.
"""

lazy from swarm import attacks, defenses, ledger
lazy from swarm.config.errors import ScenarioError
lazy from swarm.experiments.runner import run
lazy from swarm.experiments.sweeps.result import SweepResult
lazy from swarm.experiments.sweeps.runner import sweep
lazy from swarm.results.result import Result

__all__ = ["Result", "ScenarioError", "SweepResult", "attacks", "defenses", "ledger", "run", "sweep"]
