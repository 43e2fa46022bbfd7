"""The fault-free network: its nodes, links and routes."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import networkx as nx
import numpy as np

from swarm.config.errors import ScenarioError, format_suggestion
from swarm.network.io.graph_spec import NodePair
from swarm.network.routing.routes import RoutingTable
from swarm.network.routing.shortest_paths import ExplicitPathfinder
from swarm.network.topology.links import CompleteLinkTable, ExplicitLinkTable
from swarm.network.topology.overlay import build_gossip_overlay
from swarm.seeding import create_rng

_MIN_LANDMARKS = 16
_MAX_LANDMARK_DISTANCES = 50_000


class NodeNameIndex:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self._nodes_by_name = {name: node for node, name in enumerate(names)}

    def resolve_node(self, ref: int | str, key_path: str) -> int:
        """Return the node for `ref`: an index, an exact name, or an unambiguous case-insensitive name."""
        if isinstance(ref, str):
            if ref in self._nodes_by_name:
                return self._nodes_by_name[ref]
            matches = [node for node, name in enumerate(self.names) if name.lower() == ref.strip().lower()]
            if len(matches) == 1:
                return matches[0]
            raise ScenarioError(key_path, f"no node is named {ref!r}; {format_suggestion(ref, self.names)}")
        if not 0 <= ref < len(self.names):
            message = f"there is no node {ref}; node indices range from 0 to {len(self.names) - 1}"
            raise ScenarioError(key_path, message)
        return ref


class Topology:
    """The built network. Election plug-ins receive it as their argument."""

    def __init__(
        self, name_index: NodeNameIndex, routing_table: RoutingTable, members: Sequence[int],
        speeds: Sequence[float], seed: int, notes: Sequence[str],
    ) -> None:  # fmt: skip
        self.routing_table, self.link_table = routing_table, routing_table.link_table
        self.node_count = self.link_table.node_count
        self.names: Sequence[str] = name_index.names
        self.members: Sequence[int] = tuple(members)
        """The nodes that are not routers, in ascending order."""
        self.speeds: Sequence[float] = tuple(speeds)
        """The factor on each node's training speed."""
        self.uploads_bps: Sequence[float] = routing_table.uploads_bps
        self.downloads_bps: Sequence[float] = routing_table.downloads_bps
        self.notes: tuple[str, ...] = tuple(notes)
        """Complete sentences about the properties that were derived or defaulted."""
        self._name_index, self._seed = name_index, seed

    def resolve_node(self, ref: int | str, key_path: str) -> int:
        """Return the index of the node `ref`, an index or a name. Errors name the scenario's `key_path`."""
        return self._name_index.resolve_node(ref, key_path)

    def has_link(self, node_a: int, node_b: int) -> bool:
        return self.link_table.get_link(node_a, node_b) is not None

    def iter_links(self) -> Iterator[NodePair]:
        """Yield the endpoints of each link, in ascending order."""
        return self.link_table.iter_endpoints()

    def get_peers(self, node: int) -> Sequence[int]:
        """Return the gossip peers of `node`. The relation is symmetric and connects all members."""
        return self._peers_by_node[node]

    @cached_property
    def _peers_by_node(self) -> list[tuple[int, ...]]:
        return build_gossip_overlay(self.link_table, self.members, create_rng(self._seed, "overlay"))

    def compute_connectivity_scores(self) -> Sequence[float]:
        """Return each node's inbound bandwidth over its mean latency to others, scaled to a maximum of 1."""
        if isinstance(self.link_table, CompleteLinkTable):
            inbound_bps, mean_latencies_us = _compute_complete_graph_statistics(self.link_table)
        else:
            inbound_bps = np.zeros(self.node_count)
            for endpoints, link in self.link_table.links.items():
                inbound_bps[list(endpoints)] += link.bandwidth_bps
            mean_latencies_us = self._estimate_mean_latencies_us(self.link_table)
        scores = np.minimum(inbound_bps, self.downloads_bps).clip(min=1) / mean_latencies_us.clip(min=1)
        return tuple((scores / scores.max()).tolist())

    def _estimate_mean_latencies_us(self, link_table: ExplicitLinkTable) -> np.ndarray:
        """Return each node's mean latency from a random sample of members, the landmarks."""
        pathfinder = self.routing_table.pathfinder
        assert isinstance(pathfinder, ExplicitPathfinder)
        landmark_count = max(_MIN_LANDMARKS, _MAX_LANDMARK_DISTANCES // self.node_count)
        landmarks = create_rng(self._seed, "landmarks").permutation(self.members)[:landmark_count].tolist()
        latencies_us = np.array([pathfinder.compute_distances(landmark)[0] for landmark in landmarks])
        if self.routing_table.is_direct_only:
            rows_by_landmark = dict(zip(landmarks, latencies_us, strict=True))
            for endpoints, link in link_table.links.items():
                for source, target in (endpoints, endpoints[::-1]):
                    if source in rows_by_landmark:
                        rows_by_landmark[source][target] = link.latency_us
        is_finite = np.isfinite(latencies_us)
        return np.asarray(np.where(is_finite, latencies_us, latencies_us[is_finite].max()).mean(axis=0))

    def graph(self) -> nx.Graph[int]:
        """Build a networkx graph with all attributes, in quadratic time and memory for a complete graph."""
        graph: nx.Graph[int] = nx.Graph()
        members = set(self.members)
        for node, name in enumerate(self.names):
            graph.add_node(node, name=name, router=node not in members, speed=self.speeds[node])
        for endpoints in self.iter_links():
            if link := self.link_table.get_link(*endpoints):
                graph.add_edge(*endpoints, **link._asdict())
        return graph


def _compute_complete_graph_statistics(link_table: CompleteLinkTable) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's total link bandwidth and mean link latency, with random values at their median."""
    median_link, degree = (
        link_table.defaults.create_quantile_link(0.5, 0.5),
        max(1, link_table.node_count - 1),
    )
    inbound_bps = np.full(link_table.node_count, float(median_link.bandwidth_bps * degree))
    mean_latencies_us = np.full(link_table.node_count, float(median_link.latency_us))
    for endpoints, link in link_table.overrides.items():
        inbound_bps[list(endpoints)] += link.bandwidth_bps - median_link.bandwidth_bps
        mean_latencies_us[list(endpoints)] += (link.latency_us - median_link.latency_us) / degree
    return inbound_bps, mean_latencies_us
