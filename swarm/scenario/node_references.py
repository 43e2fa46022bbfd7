"""Resolves the lists of nodes in a scenario, which name each node by ID or by name."""

from collections.abc import Sequence

from swarm.config.base import NodeRef
from swarm.config.errors import ScenarioError
from swarm.network import Topology


def resolve_node_ids(
    references: Sequence[NodeRef], topology: Topology, key: str, members_only: bool = False
) -> tuple[int, ...]:
    """Return the IDs of the distinct nodes listed at `key`. With `members_only`, a router is an error."""
    node_ids = tuple(topology.resolve_node(reference, key) for reference in references)
    if len(set(node_ids)) < len(node_ids):
        raise ScenarioError(key, "names a node twice; list each once")
    if members_only and (router_ids := set(node_ids).difference(topology.members)):
        raise ScenarioError(key, f"node {min(router_ids)} is a router and does not learn; choose another")
    return node_ids
