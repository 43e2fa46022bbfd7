"""Node coordinates, and latencies computed from great-circle distances."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
lazy from scipy.sparse.linalg import spsolve

from swarm.network.io.graph_spec import NodePair

FIBER_US_PER_KM = 5
LATITUDE_NAMES = ("lat", "latitude")
LONGITUDE_NAMES = ("lon", "lng", "long", "longitude")
_EARTH_RADIUS_KM = 6371


class Position(NamedTuple):
    """In degrees."""

    latitude: float
    longitude: float

    @property
    def is_in_range(self) -> bool:
        return abs(self.latitude) <= 90 and abs(self.longitude) <= 360


def read_position(attributes: Mapping[str, Any]) -> Position | None:
    """Return the position in a node's normalized `attributes`, without checking its range."""
    degrees = []
    for names in LATITUDE_NAMES, LONGITUDE_NAMES:
        name = next((name for name in names if name in attributes), None)
        if name is None:
            return None
        try:
            degrees.append(float(str(attributes[name])))
        except ValueError:
            raise ValueError(f"{name} cannot be {attributes[name]!r:.80}: write decimal degrees") from None
    return Position(*degrees)


def compute_latency_us(start: Position, end: Position) -> int:
    """Return the propagation delay in fiber along the great circle from `start` to `end`."""
    lat1, lon1, lat2, lon2 = map(math.radians, (*start, *end))
    longitude_term = math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    haversine = min(1, max(0, math.sin((lat2 - lat1) / 2) ** 2 + longitude_term))
    return round(2 * _EARTH_RADIUS_KM * math.asin(math.sqrt(haversine)) * FIBER_US_PER_KM)


def has_drawing_distances(graph: nx.Graph[Any]) -> bool:
    """Return whether `graph` is from TopoHub and has `dist` computed from pixels as if they were degrees.

    Pixel coordinates are integers at every node, which geographic coordinates never are.
    """
    if "stats" not in graph.graph or not graph.number_of_edges():
        return False
    try:
        positions = {node: _read_topohub_position(attributes) for node, attributes in graph.nodes(data=True)}
        return all(value % 1 == 0 for position in positions.values() for value in position) and all(
            math.isclose(
                compute_latency_us(positions[source], positions[target]) / FIBER_US_PER_KM,
                attributes["dist"],
                rel_tol=0.01,
            )
            for source, target, attributes in graph.edges(data=True)
        )
    except KeyError, TypeError, ValueError:
        return False


def interpolate_positions(
    positions: Sequence[Position | None], links: Iterable[NodePair]
) -> dict[int, Position]:
    """Return positions by node, with each missing one at the mean of its neighbors'.

    Nodes with no path to a known position are omitted.
    """
    known_positions = {node: position for node, position in enumerate(positions) if position}
    if not known_positions:
        return {}
    graph: nx.Graph[int] = nx.empty_graph(len(positions))
    graph.add_edges_from(links)
    located_components = (
        component for component in nx.connected_components(graph) if component & known_positions.keys()
    )
    unknown_nodes = sorted(
        node for component in located_components for node in component if node not in known_positions
    )
    if not unknown_nodes:
        return known_positions
    latitudes, longitudes = np.radians(list(known_positions.values())).T
    radii = np.cos(latitudes)
    unit_vectors = np.column_stack(
        [radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)]
    )
    laplacian = nx.laplacian_matrix(graph).astype(float)[unknown_nodes]
    right_hand_side = -laplacian[:, list(known_positions)] @ unit_vectors
    x, y, z = spsolve(laplacian[:, unknown_nodes].tocsc(), right_hand_side).reshape(-1, 3).T
    degrees = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).T.tolist()
    return known_positions | {
        node: Position(*values) for node, values in zip(unknown_nodes, degrees, strict=True)
    }


def _read_topohub_position(attributes: Mapping[str, Any]) -> Position:
    if "pos" in attributes:  # (longitude, latitude)
        return Position(*map(float, attributes["pos"][::-1]))
    return Position(attributes["lat"], attributes["lon"])
