"""Selects a scenario's protocol. This is the simulation's only path to a protocol implementation."""

from swarm.protocols.committee.protocol import CommitteeProtocol
from swarm.protocols.plugin import ProtocolEnvironment


def create_protocol(environment: ProtocolEnvironment) -> CommitteeProtocol:
    """Return the protocol of `environment.scenario`. The committee protocol is the only built-in.

    The simulation uses the result as a `ProtocolPlugin`. Result writers also read its genesis and its plans.
    """
    return CommitteeProtocol(environment)
