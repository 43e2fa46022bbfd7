"""Converts a networkx graph to a `GraphSpec`: indexes its nodes, merges its edges and fills in properties."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import networkx as nx

from swarm.config.errors import UnusedKeyError, format_suggestion
from swarm.config.unused_keys import report_unused_key
from swarm.network.io.attributes.quantities import normalize_attribute_name
from swarm.network.io.attributes.reader import IGNORE, AttributeReader, LinkAttributes
from swarm.network.io.estimates import estimate_bandwidths_bps, estimate_latencies_us
from swarm.network.io.geography import Position, compute_latency_us, has_drawing_distances, read_position
from swarm.network.io.graph_spec import (
    LINK_FIELDS_BY_KEY,
    MAX_NODES,
    GraphSpec,
    NodePair,
    Properties,
    format_list,
    sort_pair,
    validate_link_count,
)

LINE_ATTRIBUTE = "__line__"
"""The edge attribute that holds an edge list's line number."""
_MIN_PING_MESH_NODES = 4


@dataclass(frozen=True)
class GraphOptions:
    attribute_map: Mapping[str, str] = field(default_factory=dict)
    """The value of `network.attributes`."""
    drop_isolated: bool = False
    explicit_keys: frozenset[str] = frozenset()
    """The keys of [network] that the scenario sets. An explicit default replaces estimates."""


def read_graph(graph: nx.Graph[Any], options: GraphOptions, *, estimate_missing: bool) -> GraphSpec:
    """Return the spec of `graph`, estimating absent properties if `estimate_missing`. Raises ValueError."""
    if not 1 <= len(graph) <= MAX_NODES:
        raise ValueError(f"the graph has {len(graph):,} nodes; there must be from 1 to {MAX_NODES:,}")
    validate_link_count(graph.number_of_edges() // (2 if graph.is_directed() else 1))
    reader = _GraphReader(graph, options)
    names, nodes = reader.names, reader.read_nodes()
    edges = reader.read_links()
    link_defaults = reader.read_link_defaults()
    reader.validate_attributes()
    links = {endpoints: edge.properties for endpoints, edge in edges.items()}
    positions = reader.read_positions() if any("latency_us" not in link for link in links.values()) else []
    if any(positions):
        for (node_a, node_b), link in links.items():
            if "latency_us" not in link and (start := positions[node_a]) and (end := positions[node_b]):
                link["latency_us"] = compute_latency_us(start, end)
                reader.distance_link_count += 1
    default_notes = _apply_link_defaults(edges, link_defaults)
    estimates: dict[str, dict[NodePair, int]] = {}
    if estimate_missing and "latency" not in options.explicit_keys:
        estimates["latency"] = estimate_latencies_us(links, positions)
    if estimate_missing and "bandwidth" not in options.explicit_keys:
        ranges = {
            endpoints: edge.bandwidth_range for endpoints, edge in edges.items() if edge.bandwidth_range
        }
        node_properties = [nodes.get(node, {}) for node in range(len(names))]
        estimates["bandwidth"] = estimate_bandwidths_bps(links, ranges, node_properties)
    for key, values in estimates.items():
        for endpoints, value in values.items():
            links[endpoints][LINK_FIELDS_BY_KEY[key]] = value
    is_ping_mesh = (
        len(names) >= _MIN_PING_MESH_NODES
        and len(edges) == math.comb(len(names), 2)
        and any(edge.is_round_trip for edge in edges.values())
    )
    estimated_links = {key: frozenset(values) for key, values in estimates.items() if values}
    notes = (*reader.list_notes(len(links)), *default_notes)
    return GraphSpec(names, links, nodes, estimated_links, is_ping_mesh, notes)


class _GraphReader:
    def __init__(self, graph: nx.Graph[Any], options: GraphOptions) -> None:
        self._graph, self._options = graph, options
        self._notes: list[str] = []
        self.distance_link_count = 0
        """The number of links whose latency was computed from a distance."""
        attribute_map = dict(options.attribute_map)
        if has_drawing_distances(graph):
            attribute_map = dict.fromkeys(("dist", "lat", "lon"), IGNORE) | attribute_map
            self._notes.append("The topology's distances come from drawing coordinates, and are not used.")
        self._attribute_reader = AttributeReader(attribute_map, options.explicit_keys)
        self._node_attributes = {
            node: self._attribute_reader.rename_attributes(attributes)
            for node, attributes in graph.nodes(data=True)
        }
        has_integer_ids = all(isinstance(node, Integral) or re.fullmatch(r"\d+", str(node)) for node in graph)
        self._ordered_nodes = sorted(graph, key=int) if has_integer_ids else list(graph)
        if options.drop_isolated:
            self._drop_isolated_nodes()
        names = [self._get_node_name(node) for node in self._ordered_nodes]
        name_counts = Counter(names)
        self.names = tuple(
            name if name_counts[name] == 1 else f"{name} #{index}" for index, name in enumerate(names)
        )

    def read_nodes(self) -> dict[int, Properties]:
        nodes = {}
        for index, node in enumerate(self._ordered_nodes):
            location = f"node {self.names[index]}"
            try:
                if properties := self._attribute_reader.read_node(self._node_attributes[node], location):
                    nodes[index] = properties
            except ValueError as error:
                raise ValueError(f"{location}: {error}") from None
        return nodes

    def read_positions(self) -> list[Position | None]:
        positions = []
        for name, node in zip(self.names, self._ordered_nodes, strict=True):
            try:
                position = read_position(self._get_normalized_attributes(node))
                if position and not position.is_in_range:
                    hint = f'map drawing coordinates to "{IGNORE}" in network.attributes'
                    raise ValueError(f"(latitude, longitude) {tuple(position)} is out of range; {hint}")
            except ValueError as error:
                raise ValueError(f"node {name}: {error}") from None
            positions.append(position)
        return positions

    def read_links(self) -> dict[NodePair, LinkAttributes]:
        """Return one link for each pair: the best of parallel edges, then the mean of the two directions."""
        indices = {node: index for index, node in enumerate(self._ordered_nodes)}
        is_directed, parallel_count = self._graph.is_directed(), 0
        edges: dict[NodePair, LinkAttributes] = {}
        for source, target, attributes in self._graph.edges(data=True):
            if source == target or source not in indices:
                continue
            endpoints = indices[source], indices[target]
            endpoints = endpoints if is_directed else sort_pair(*endpoints)
            edge = self._read_edge(endpoints, attributes) if attributes else LinkAttributes({})
            if endpoints in edges:
                edge = min(edges[endpoints], edge, key=_rank_edge)
                parallel_count += 1
            edges[endpoints] = edge
        links: dict[NodePair, LinkAttributes] = {}
        asymmetric_count = 0
        for endpoints, edge in edges.items():
            if (
                reverse_edge := links.get(sort_pair(*endpoints))
            ) and reverse_edge.properties != edge.properties:
                edge = _merge_directions(reverse_edge, edge)
                asymmetric_count += 1
            links[sort_pair(*endpoints)] = edge
        if parallel_count:
            self._notes.append(
                f"Parallel links dropped: {parallel_count}. Each pair of nodes keeps the link with the "
                "lowest latency, then the highest bandwidth."
            )
        if asymmetric_count:
            self._notes.append(
                f"Links that differ by direction: {asymmetric_count} of {len(links)}. Each takes the mean "
                "latency, loss and jitter of its two directions, and the lower bandwidth."
            )
        self.distance_link_count += sum(link.is_distance for link in links.values())
        return dict(sorted(links.items()))

    def read_link_defaults(self) -> Properties:
        try:
            return self._attribute_reader.read_link_defaults(self._graph.graph)
        except ValueError as error:
            raise ValueError(f"graph attributes: {error}") from None

    def validate_attributes(self) -> None:
        """Report each mapping of an attribute that does not exist, then reject ambiguous attributes."""
        seen_names = self._attribute_reader.seen_names
        for name in self._options.attribute_map:
            if normalize_attribute_name(name) not in seen_names:
                message = f"no node or link has this attribute; {format_suggestion(name, sorted(seen_names))}"
                report_unused_key(UnusedKeyError(f"network.attributes.{name}", message))
        self._attribute_reader.reject_ambiguous_attributes()

    def list_notes(self, link_count: int) -> tuple[str, ...]:
        ignored_weights = sorted(self._attribute_reader.ignored_weights)
        notes = [f"The link attribute {name!r} is not used." for name in ignored_weights]
        if self.distance_link_count:
            notes.append(
                f"Latency is distance at 200 km/ms on {self.distance_link_count} of {link_count} links."
            )
        return (*self._notes, *notes)

    def _drop_isolated_nodes(self) -> None:
        undirected_graph: nx.Graph[Any] = nx.Graph(self._graph.to_undirected(as_view=True))
        largest_component = max(nx.connected_components(undirected_graph), key=len)
        dropped_names = [
            self._get_node_name(node) for node in self._ordered_nodes if node not in largest_component
        ]
        if dropped_names:
            self._notes.append(
                f"network.drop_isolated drops {len(dropped_names)} of {len(self._ordered_nodes)} nodes, "
                f"which are outside the largest connected component: {format_list(dropped_names)}."
            )
        self._ordered_nodes = [node for node in self._ordered_nodes if node in largest_component]

    def _get_normalized_attributes(self, node: Any) -> dict[str, Any]:
        return {normalize_attribute_name(name): value for name, value in self._node_attributes[node].items()}

    def _get_node_name(self, node: Any) -> str:
        attributes = self._get_normalized_attributes(node)
        return str(attributes.get("name", attributes.get("label", node)))

    def _read_edge(self, endpoints: Sequence[int], attributes: dict[str, Any]) -> LinkAttributes:
        attributes = dict(attributes)
        if line := attributes.pop(LINE_ATTRIBUTE, None):
            location = f"line {line}"
        else:
            location = f"the link between {self.names[endpoints[0]]} and {self.names[endpoints[1]]}"
        try:
            return self._attribute_reader.read_link(
                self._attribute_reader.rename_attributes(attributes), location
            )
        except ValueError as error:
            raise ValueError(f"{location}: {error}") from None


def _apply_link_defaults(edges: Mapping[NodePair, LinkAttributes], defaults: Properties) -> list[str]:
    """Add `defaults` to the properties of the `edges` that lack them, and return a note for each default."""
    notes = []
    for key, link_field in LINK_FIELDS_BY_KEY.items():
        if link_field not in defaults:
            continue
        applied_count = 0
        for edge in edges.values():
            if link_field not in edge.properties and not (key == "bandwidth" and edge.bandwidth_range):
                edge.properties[link_field] = defaults[link_field]
                applied_count += 1
        notes.append(f"The graph-level {key} applies to {applied_count} of {len(edges)} links.")
    return notes


def _rank_edge(edge: LinkAttributes) -> tuple[float, float, bool]:
    """Return a sort key that prefers low latency, then high bandwidth, then a bandwidth range to none."""
    link = edge.properties
    return link.get("latency_us", math.inf), -link.get("bandwidth_bps", 0), not edge.bandwidth_range


def _merge_directions(forward: LinkAttributes, reverse: LinkAttributes) -> LinkAttributes:
    properties = forward.properties | reverse.properties
    for name in forward.properties.keys() & reverse.properties.keys():
        values = forward.properties[name], reverse.properties[name]
        mean = sum(values) / 2
        properties[name] = min(values) if name == "bandwidth_bps" else mean if name == "loss" else round(mean)
    return LinkAttributes(
        properties,
        None if "bandwidth_bps" in properties else forward.bandwidth_range or reverse.bandwidth_range,
        forward.is_round_trip or reverse.is_round_trip,
        forward.is_distance or reverse.is_distance,
    )
