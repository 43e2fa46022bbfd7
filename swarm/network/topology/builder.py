"""Builds a `Topology` from a `NetworkConfig` and a seed."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import networkx as nx
import numpy as np

from swarm.config.errors import ScenarioError, UnusedKeyError
from swarm.config.unused_keys import report_unused_key
from swarm.network.config import NetworkConfig
from swarm.network.distributions import Distribution
from swarm.network.io.graph_spec import GraphSpec, NodePair, Properties, format_list, sort_pair
from swarm.network.io.sources import TOPOLOGY_KEY, create_graph_spec
from swarm.network.routing.routes import RoutingTable
from swarm.network.topology.links import CompleteLinkTable, ExplicitLinkTable, LinkDefaults, LinkTable
from swarm.network.topology.notes import list_notes
from swarm.network.topology.topology import NodeNameIndex, Topology
from swarm.seeding import create_rng, derive_seed


def build_topology(config: NetworkConfig, seed: int) -> Topology:
    """Return the topology of `config`. Raises ScenarioError for an invalid node or a disconnected graph."""
    spec = _resolve_graph_spec(config, seed)
    name_index, override_indices = _resolve_node_names(config, config.names or spec.names)
    speeds = _sample_values(config.speed, config.node_count, seed, "speeds")
    link_overrides = _resolve_link_overrides(config, spec, name_index)
    link_table = _build_link_table(config, spec, link_overrides, seed)
    uploads_bps = _sample_node_bandwidths(config, link_table, seed)
    downloads_bps = uploads_bps.copy()
    for node, properties in spec.nodes.items():
        speeds[node] = properties.get("speed", speeds[node])
        uploads_bps[node] = properties.get("upload_bps", uploads_bps[node])
        downloads_bps[node] = properties.get("download_bps", downloads_bps[node])
    non_routers = {
        node for node, index in override_indices.items() if config.node_overrides[index].router is False
    }
    spec_routers = {node for node, properties in spec.nodes.items() if properties.get("router")} - non_routers
    routers = spec_routers | {
        name_index.resolve_node(ref, f"network.routers.{index}") for index, ref in enumerate(config.routers)
    }
    is_relay = [True] * config.node_count
    for node, index in override_indices.items():
        override, key_path = config.node_overrides[index], f"network.node.{index}"
        if override.router is False and node in routers:
            raise ScenarioError(f"{key_path}.router", "contradicts network.routers; remove one")
        if override.router:
            routers.add(node)
        for key in ("speed", "bandwidth"):
            if node in routers and getattr(override, key):
                report_unused_key(UnusedKeyError(f"{key_path}.{key}", "has no effect on a router; remove it"))
        if node not in routers:
            speeds[node] = override.speed or speeds[node]
            uploads_bps[node] = override.bandwidth or uploads_bps[node]
            downloads_bps[node] = override.bandwidth or downloads_bps[node]
        is_relay[node] = override.relay is not False
    members = [node for node in range(config.node_count) if node not in routers]
    if not members:
        raise ScenarioError("network.routers", "every node is a router; at least one node must train")
    if not config.source.is_complete:
        _validate_connectivity(link_table, name_index.names, members, is_relay)
    routing_table = RoutingTable(
        link_table,
        uploads_bps,
        downloads_bps,
        np.array(is_relay),
        config.prefers_direct,
        config.is_end_to_end,
    )
    router_names = [name_index.names[node] for node in sorted(spec_routers)]
    notes = list_notes(config, spec, link_overrides, router_names)
    return Topology(name_index, routing_table, members, speeds, seed, notes)


def _resolve_graph_spec(config: NetworkConfig, seed: int) -> GraphSpec:
    """Return the spec of the file or graph, or call the generator. A complete graph's lists no links."""
    origin = config.source.origin
    if isinstance(origin, GraphSpec):
        return origin
    if config.source.is_complete:
        return GraphSpec(tuple(map(str, range(config.node_count))), {})
    try:
        graph = origin(config.node_count, create_rng(seed, "topology"))
    except (ValueError, nx.NetworkXException) as error:
        raise ScenarioError(TOPOLOGY_KEY, f"{origin.name}: {error}") from error
    if not isinstance(graph, nx.Graph):
        message = f"{origin.name} must return a networkx graph, not {type(graph).__name__}"
        raise ScenarioError(TOPOLOGY_KEY, message)
    if len(graph) != config.node_count:
        message = f"is {config.node_count}, but {origin.name} returned {len(graph)} nodes; they must be equal"
        raise ScenarioError("network.nodes", message)
    return create_graph_spec(graph, origin.name, config.graph_options, estimate_missing=False)


def _resolve_node_names(
    config: NetworkConfig, original_names: Sequence[str]
) -> tuple[NodeNameIndex, dict[int, int]]:
    """Return the names after renaming, and the index in `config.node_overrides` of each overridden node."""
    original_index, names = NodeNameIndex(original_names), list(original_names)
    override_indices: dict[int, int] = {}
    for index, override in enumerate(config.node_overrides):
        if override.is_empty:  # already reported as unused
            continue
        key_path = f"network.node.{index}.node"
        node = original_index.resolve_node(override.node, key_path)
        if node in override_indices:
            raise ScenarioError(key_path, f"{override.node!r} has two tables; merge them")
        override_indices[node] = index
        names[node] = override.name or names[node]
    name_counts = Counter(names)
    for index, override in enumerate(config.node_overrides):
        if override.name and name_counts[override.name] > 1:
            message = f"{override.name!r} is the name of another node; make each name unique"
            raise ScenarioError(f"network.node.{index}.name", message)
    return NodeNameIndex(names), override_indices


def _sample_values(
    distribution: Distribution | None, sample_count: int, seed: int, purpose: str
) -> list[float]:
    """Return `sample_count` samples of `distribution`, or infinities if it is None."""
    if distribution is None:
        return [math.inf] * sample_count
    return list(map(distribution.compute_quantile, create_rng(seed, purpose).random(sample_count).tolist()))


def _sample_node_bandwidths(config: NetworkConfig, link_table: LinkTable, seed: int) -> list[float]:
    """Return each node's limit. That of an end-to-end site defaults to the maximum over its links."""
    if config.node_bandwidth or not config.is_end_to_end:
        return _sample_values(config.node_bandwidth, config.node_count, seed, "node bandwidths")
    assert isinstance(link_table, ExplicitLinkTable)
    max_bandwidths_bps = [0] * link_table.node_count
    for endpoints, link in link_table.links.items():
        for node in endpoints:
            max_bandwidths_bps[node] = max(max_bandwidths_bps[node], link.bandwidth_bps)
    return [bandwidth_bps or math.inf for bandwidth_bps in max_bandwidths_bps]


def _resolve_link_overrides(
    config: NetworkConfig, spec: GraphSpec, name_index: NodeNameIndex
) -> dict[NodePair, Properties]:
    overrides: dict[NodePair, Properties] = {}
    for index, override in enumerate(config.link_overrides):
        key_path = f"network.link.{index}.between"
        endpoints = sort_pair(*(name_index.resolve_node(ref, key_path) for ref in override.between))
        if endpoints[0] == endpoints[1]:
            raise ScenarioError(key_path, "names one node twice; a link needs two distinct endpoints")
        if endpoints in overrides:
            raise ScenarioError(key_path, "this link has two tables; merge them")
        if not override.properties and (endpoints in spec.links or config.source.is_complete):
            message = "sets nothing on a link that exists; remove it"
            report_unused_key(UnusedKeyError(f"network.link.{index}", message))
        else:
            overrides[endpoints] = override.properties
    return overrides


def _build_link_table(
    config: NetworkConfig, spec: GraphSpec, overrides: dict[NodePair, Properties], seed: int
) -> LinkTable:
    links = spec.links | {
        endpoints: spec.links.get(endpoints, {}) | properties for endpoints, properties in overrides.items()
    }
    node_count = config.node_count
    defaults = LinkDefaults(
        config.latency, config.bandwidth, config.loss, config.jitter_us, derive_seed(seed, "links")
    )
    if not config.source.is_complete:
        config.report_unused_link_defaults(links.values())
        return ExplicitLinkTable(node_count, defaults, links)
    if config.latency.is_random and not config.prefers_direct:
        all_links = {endpoints: links.get(endpoints, {}) for endpoints in combinations(range(node_count), 2)}
        return ExplicitLinkTable(node_count, defaults, all_links)
    return CompleteLinkTable(node_count, defaults, links)


def _validate_connectivity(
    link_table: LinkTable, names: Sequence[str], members: list[int], is_relay: list[bool]
) -> None:
    """Raise ScenarioError unless each pair of `members` has a path whose intermediate nodes are relays."""
    graph: nx.Graph[int] = nx.empty_graph(link_table.node_count)
    graph.add_edges_from(link_table.iter_endpoints())
    member_set = set(members)
    components = [component for component in nx.connected_components(graph) if component & member_set]
    if len(components) > 1:
        hint = (
            "connect them with a [[network.link]], or keep a file's largest with network.drop_isolated = true"
        )
        raise ScenarioError(TOPOLOGY_KEY, f"has {_format_components(components, names)}; {hint}")
    if all(is_relay):
        return
    # A connected component of relays connects its nodes and their neighbors, and no others.
    relay_components = nx.connected_components(graph.subgraph(node for node in graph if is_relay[node]))
    components = [relays | nx.node_boundary(graph, relays) for relays in relay_components]
    if any(component.issuperset(members) for component in components):
        return
    for member in members:
        reachable = {member, *graph[member]}.union(*(nodes for nodes in components if member in nodes))
        if unreachable := member_set - reachable:
            message = f"relay = false leaves {_format_components([reachable, unreachable], names)}"
            example = f"{names[member]} cannot reach {names[min(unreachable)]}"
            raise ScenarioError("network.node", f"{message}; {example}")


def _format_components(components: list[set[int]], names: Sequence[str]) -> str:
    smallest_first = sorted(map(sorted, components), key=len)
    node_lists = [f"({format_list([names[node] for node in component])})" for component in smallest_first]
    return f"{len(components)} connected components: {format_list(node_lists)}"
