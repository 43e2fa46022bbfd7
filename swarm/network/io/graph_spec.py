"""A format-independent description of a network: node names, links, and the properties of both."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_NODES = 100_000
MAX_LINKS = 2_000_000
LINK_FIELDS_BY_KEY = {
    "latency": "latency_us",
    "bandwidth": "bandwidth_bps",
    "loss": "loss",
    "jitter": "jitter_us",
}
"""The field of `Link` that each key of [network] sets."""
_MAX_LISTED_ITEMS = 6

NodePair = tuple[int, int]
Properties = dict[str, Any]
"""A subset of the fields of a `Link`, or of the properties of a node. Absent ones take the defaults."""


def sort_pair(node_a: int, node_b: int) -> NodePair:
    """Return the key of the undirected link between two nodes."""
    return (node_a, node_b) if node_a < node_b else (node_b, node_a)


def validate_link_count(link_count: float) -> None:
    if link_count > MAX_LINKS:
        raise ValueError(f"about {link_count:,.0f} links are too many; the limit is {MAX_LINKS:,}")


def format_list(items: Sequence[str]) -> str:
    """Return the first few `items`, separated by commas, and the count of the others."""
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


@dataclass(frozen=True)
class GraphSpec:
    names: tuple[str, ...]
    links: dict[NodePair, Properties]
    """The explicit and estimated properties of each link."""
    nodes: dict[int, Properties] = field(default_factory=dict)
    """`upload_bps`, `download_bps`, `speed` and `router`, for the nodes that specify any."""
    estimated_links: dict[str, frozenset[NodePair]] = field(default_factory=dict)
    """The links whose "latency" or "bandwidth" is an estimate."""
    is_end_to_end: bool = False
    """Whether the links are measurements between sites rather than physical links."""
    notes: tuple[str, ...] = ()

    def to_json(self) -> bytes:
        """Return node-link JSON that parses to the same nodes and links."""
        nodes = [
            {"id": node, "name": name, **self.nodes.get(node, {})} for node, name in enumerate(self.names)
        ]
        edges = [
            {"source": source, "target": target, **link} for (source, target), link in self.links.items()
        ]
        return json.dumps({"directed": False, "multigraph": False, "nodes": nodes, "edges": edges}).encode()
