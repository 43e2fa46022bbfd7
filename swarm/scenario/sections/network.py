"""The [network] table, which `swarm.network` validates, combined with the data's sites."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from swarm.config.base import normalize_keys
from swarm.config.errors import ScenarioError, UnusedKeyError
from swarm.config.unused_keys import collect_unused_keys, report_unused_key
from swarm.network import GraphSpec, NetworkConfig, Topology, build_topology
from swarm.scenario.overrides import set_key, to_toml_value


def resolve_network(
    raw_config: object, directory: Path, sites: tuple[str, ...], seed: int
) -> tuple[NetworkConfig, Topology]:
    """Return the settings and the topology. Nodes that no key or file names are named after `sites`."""
    errors: list[UnusedKeyError] = []
    try:
        with collect_unused_keys() as errors:
            network = _parse_network(raw_config, directory, sites)
            topology = build_topology(network, seed)
    finally:
        for error in errors:
            report_unused_key(error)
    if errors:  # only the built graph shows that some keys are unused, and the saved settings must omit them
        network = _parse_network(_remove_keys(raw_config, errors), directory, sites)
    return network, topology


def _parse_network(raw_config: object, directory: Path, sites: tuple[str, ...]) -> NetworkConfig:
    network = NetworkConfig.from_dict(raw_config, directory)
    if not sites or network.names or isinstance(network.source.origin, GraphSpec):
        return network
    values = normalize_keys(raw_config, ["nodes", "names"], "network")
    if values.get("nodes") not in (None, len(sites)):
        message = f"is {network.node_count}, but the table has {len(sites)} sites"
        raise ScenarioError("network.nodes", f"{message}; remove it, or name every node in network.names")
    return NetworkConfig.from_dict(values | {"names": list(sites)}, directory)


def _remove_keys(raw_config: object, errors: Sequence[UnusedKeyError]) -> dict[str, Any]:
    """Return a copy of the [network] table without the keys and list items that `errors` name."""
    tables = {"network": to_toml_value(raw_config)}
    for error in errors:
        set_key(tables, error.key, None)
    return {
        key: [item for item in value if item is not None] if isinstance(value, list) else value
        for key, value in tables["network"].items()
    }
