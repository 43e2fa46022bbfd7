"""Runs a protocol's nodes, the network and a learning backend in simulated time. Start at `simulation`."""

from swarm.simulation.setup import SimulationSetup
from swarm.simulation.simulation import Simulation

__all__ = ["Simulation", "SimulationSetup"]
