"""Notes that tell the user which properties of a network were estimated or defaulted.

They are stored in summary.json, so a change to their text changes a run's result files.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from swarm.network.config import NetworkConfig
from swarm.network.io.graph_spec import LINK_FIELDS_BY_KEY, GraphSpec, NodePair, Properties, format_list

_DISPLAY_UNITS = {"latency": (1e3, "ms"), "bandwidth": (1e6, "Mbit/s")}


def list_notes(
    config: NetworkConfig,
    spec: GraphSpec,
    overrides: Mapping[NodePair, Properties],
    router_names: Sequence[str],
) -> list[str]:
    """Return the notes on `spec`. `overrides` holds the properties of the [[network.link]] tables."""
    notes = [*spec.notes, *_describe_missing_properties(config, spec, overrides)]
    if router_names:
        notes.append(
            f"The topology marks {len(router_names)} of {config.node_count} nodes as routers or hyperedges, "
            f"which relay but do not learn: {format_list(router_names)}."
        )
    if config.is_end_to_end:
        relay_clause = " and does not relay" if config.prefers_direct else ""
        notes.append(f"The latencies are end to end, so each site has one uplink{relay_clause}.")
        pair_count = math.comb(config.node_count, 2)
        if unlinked_count := pair_count - len(spec.links.keys() | overrides.keys()):
            notes.append(
                f"Pairs of sites with no measurement: {unlinked_count} of {pair_count}. "
                "Their traffic takes the fastest path through other sites."
            )
    return notes


def _describe_missing_properties(
    config: NetworkConfig, spec: GraphSpec, overrides: Mapping[NodePair, Properties]
) -> Iterator[str]:
    is_generated = not isinstance(config.source.origin, GraphSpec)
    for key, default in ("latency", config.latency), ("bandwidth", config.bandwidth):
        field = LINK_FIELDS_BY_KEY[key]
        if is_generated and not any(field in link for link in spec.links.values()):
            continue
        links = {
            endpoints: link
            for endpoints, link in spec.links.items()
            if field not in overrides.get(endpoints, {})
        }
        estimates = [
            links[endpoints][field] for endpoints in spec.estimated_links.get(key, ()) if endpoints in links
        ]
        missing_count = len(estimates) or sum(field not in link for link in links.values())
        prefix = f"The topology states no {key} for {missing_count} of {len(spec.links)} links"
        if estimates:
            yield (
                f"{prefix}; the estimate from its other figures is "
                f"{_format_range(key, min(estimates), max(estimates))}. Set network.{key} to replace it."
            )
        elif missing_count:
            default_range = _format_range(key, default.compute_quantile(0), default.compute_quantile(1))
            yield f"{prefix}, so network.{key} applies ({default_range})."


def _format_range(key: str, low: float, high: float) -> str:
    divisor, unit = _DISPLAY_UNITS[key]
    bounds = dict.fromkeys(f"{value / divisor:,g}" for value in (low, high))
    return f"{' to '.join(bounds)} {unit}"
