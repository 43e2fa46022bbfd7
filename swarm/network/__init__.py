"""The simulated network: its topology, and the delays of messages and model transfers."""

from swarm.network.config import NetworkConfig
from swarm.network.flows import Transfer
from swarm.network.io.graph_spec import GraphSpec
from swarm.network.io.sources import TOPOLOGIES
from swarm.network.network import Network
from swarm.network.routing.bounds import DelayBounds
from swarm.network.topology.builder import build_topology
from swarm.network.topology.topology import Topology

__all__ = [
    "TOPOLOGIES",
    "DelayBounds",
    "GraphSpec",
    "Network",
    "NetworkConfig",
    "Topology",
    "Transfer",
    "build_topology",
]
