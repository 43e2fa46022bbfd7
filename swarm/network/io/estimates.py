"""Estimates the latencies and bandwidths that a file omits from those that it specifies."""

from collections.abc import Mapping, Sequence
from statistics import median_low

from swarm.network.io.attributes.speed_labels import BandwidthRange
from swarm.network.io.geography import Position, compute_latency_us, interpolate_positions
from swarm.network.io.graph_spec import NodePair, Properties


def estimate_latencies_us(
    links: Mapping[NodePair, Properties], positions: Sequence[Position | None]
) -> dict[NodePair, int]:
    """Return a latency for each link without one, or no estimates if the file has no data for them.

    An estimate is the maximum of the median explicit latency and the latency between interpolated positions.
    The median alone would let a node without coordinates connect two continents faster than light.
    """
    missing_links = [endpoints for endpoints, link in links.items() if "latency_us" not in link]
    if not missing_links:
        return {}
    positions_by_node = interpolate_positions(positions, links)
    lower_bounds_us = {
        (node_a, node_b): compute_latency_us(positions_by_node[node_a], positions_by_node[node_b])
        for node_a, node_b in missing_links
        if node_a in positions_by_node
    }
    explicit_us = [link["latency_us"] for link in links.values() if "latency_us" in link]
    # Nodes in one city share coordinates, and the zero latency between them is not a measurement.
    samples_us = (
        list(filter(None, explicit_us)) or list(filter(None, lower_bounds_us.values())) or explicit_us
    )
    if not samples_us:
        return {}
    median_us = median_low(samples_us)
    return {endpoints: max(median_us, lower_bounds_us.get(endpoints, 0)) for endpoints in missing_links}


def estimate_bandwidths_bps(
    links: Mapping[NodePair, Properties],
    ranges: Mapping[NodePair, BandwidthRange],
    nodes: Sequence[Properties],
) -> dict[NodePair, int]:
    """Return a bandwidth for each link without one, or no estimates if the file has no data for them.

    An estimate is the median explicit bandwidth, clamped to the link's entry in `ranges`. If all `nodes`
    have limits and no link does, as in Shadow's graphs, it is the largest limit, so no link is a bottleneck.
    """
    # A label such as "< 10 Gbps" is a class in a map's legend, whose links are near the upper bound.
    ranges = {endpoints: BandwidthRange(low or high, high) for endpoints, (low, high) in ranges.items()}
    samples_bps = [link["bandwidth_bps"] for link in links.values() if "bandwidth_bps" in link]
    samples_bps = samples_bps or [round(low_bps) for low_bps, _ in ranges.values()]
    if not samples_bps and all("upload_bps" in node for node in nodes):
        samples_bps = [max(max(node["upload_bps"], node.get("download_bps", 0)) for node in nodes)]
    if not samples_bps:
        return {}
    median_bps = median_low(samples_bps)
    missing_links = [endpoints for endpoints, link in links.items() if "bandwidth_bps" not in link]
    return dict.fromkeys(missing_links, median_bps) | {
        endpoints: round(min(max(median_bps, low_bps), high_bps))
        for endpoints, (low_bps, high_bps) in ranges.items()
    }
