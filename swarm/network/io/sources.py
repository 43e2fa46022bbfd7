"""Resolves `network.topology` to its source: a generator, a file, TopoHub, or a graph passed from Python."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import networkx as nx

from swarm.config.base import CaseInsensitive, ConfigModel
from swarm.config.errors import ScenarioError, UnusedKeyError
from swarm.config.plugins import Plugin, PluginRegistry, is_plugin_reference
from swarm.network.io.geography import LATITUDE_NAMES
from swarm.network.io.graph_files import parse_node_link_data, read_topology_file
from swarm.network.io.graph_spec import GraphSpec
from swarm.network.io.graphs import GraphOptions, read_graph
from swarm.network.io.tables.matrices import LatencyMatrix

TOPOLOGY_KEY = "network.topology"
_ATTACHMENT_FILENAME = "topology.json"
_BUILTIN_NAMES = "complete ring line star grid tree regular erdos_renyi small_world scale_free geometric"
TOPOLOGIES = PluginRegistry(
    "topology", {name: f"swarm.network.topology.generators:{name}" for name in _BUILTIN_NAMES.split()}
)


class _MatrixConfig(ConfigModel):
    latency_matrix: Annotated[Literal["round_trip", "one_way"], CaseInsensitive] = "round_trip"


@dataclass(frozen=True)
class TopologySource:
    origin: Plugin | GraphSpec
    """A generator, or a graph that has been read."""
    serialized_keys: dict[str, Any]
    """`topology` and its parameters, as written in a scenario file."""
    files: tuple[Path, ...] = ()
    attachments: dict[str, bytes] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        """Whether this is the built-in complete graph."""
        return isinstance(self.origin, Plugin) and self.origin.is_builtin and self.origin.name == "complete"


def resolve_topology_source(
    topology: object,
    parameters: dict[str, Any],
    options: GraphOptions,
    base_directory: Path,
    section_keys: list[str],
) -> TopologySource:
    """Return the source of `topology`. `parameters` holds the keys of [network] not in `section_keys`."""
    if isinstance(topology, nx.Graph):
        ConfigModel.parse_config(parameters, "network", section_keys)
        # A constructed graph specifies only exceptions to [network]; one with coordinates is partial data.
        names = {str(name).lower() for _, attributes in topology.nodes(data=True) for name in attributes}
        has_coordinates = not names.isdisjoint(LATITUDE_NAMES)
        spec = create_graph_spec(topology, "the graph", options, estimate_missing=has_coordinates)
        attachments = {_ATTACHMENT_FILENAME: spec.to_json()}
        return TopologySource(spec, {"topology": _ATTACHMENT_FILENAME}, attachments=attachments)
    if isinstance(topology, str) and topology.lower().startswith("topohub:"):
        ConfigModel.parse_config(parameters, "network", section_keys)
        graph = _load_topohub_graph(topology.partition(":")[2])
        spec = create_graph_spec(graph, topology, options, estimate_missing=True)
        return TopologySource(spec, {"topology": topology})
    if isinstance(topology, Path) or (isinstance(topology, str) and _is_path(topology, base_directory)):
        path = (base_directory / Path(topology).expanduser()).resolve()
        return _resolve_file_source(path, parameters, options, section_keys)
    plugin = TOPOLOGIES.resolve_plugin(
        topology, parameters, "network", "topology", base_directory, section_keys
    )
    module_reference = plugin.reference.rpartition(":")[0]
    files = (Path(module_reference),) if module_reference.endswith(".py") else ()
    return TopologySource(plugin, {"topology": plugin.reference, **plugin.serialized_parameters}, files)


def create_graph_spec(
    graph: nx.Graph[Any], source_name: object, options: GraphOptions, *, estimate_missing: bool
) -> GraphSpec:
    """Return the result of `read_graph`, with its errors as ScenarioErrors that name `source_name`."""
    try:
        return read_graph(graph, options, estimate_missing=estimate_missing)
    except UnusedKeyError:
        raise
    except ValueError as error:
        raise ScenarioError(TOPOLOGY_KEY, f"{source_name}: {error}") from None


def _is_path(topology: str, base_directory: Path) -> bool:
    if topology.strip().lower() in TOPOLOGIES.builtins or is_plugin_reference(topology):
        return False
    return any(character in topology for character in "./\\") or (base_directory / topology).is_file()


def _resolve_file_source(
    path: Path, parameters: dict[str, Any], options: GraphOptions, section_keys: list[str]
) -> TopologySource:
    if not path.is_file():
        raise ScenarioError(TOPOLOGY_KEY, f"there is no file {path}; paths are relative to the scenario")
    try:
        content = read_topology_file(path, options.attribute_map)
    except (OSError, ValueError) as error:
        raise ScenarioError(TOPOLOGY_KEY, f"{path}: {error}") from None
    matrix_config = _MatrixConfig.parse_config(parameters, "network", section_keys)
    if isinstance(content, LatencyMatrix):
        graph = content.build_graph(is_round_trip=matrix_config.latency_matrix == "round_trip")
        spec = create_graph_spec(graph, path, options, estimate_missing=False)
        spec = replace(spec, is_end_to_end=True, notes=content.notes + spec.notes)
        return TopologySource(spec, {"topology": str(path), **matrix_config.to_dict()}, (path,))
    matrix_config.discard_unused_keys("network", "unless the topology is a latency matrix", "latency_matrix")
    spec = create_graph_spec(content, path, options, estimate_missing=True)
    return TopologySource(spec, {"topology": str(path)}, (path,))


def _load_topohub_graph(name: str) -> nx.Graph[Any]:
    try:
        import topohub
    except ImportError:
        raise ScenarioError(TOPOLOGY_KEY, "TopoHub is not installed; run: pip install topohub") from None
    try:
        return parse_node_link_data(topohub.get(name.strip()))
    except KeyError:
        hint = 'write its group and name, as in "topohub:topozoo/Abilene" or "topohub:sndlib/geant"'
        raise ScenarioError(TOPOLOGY_KEY, f"TopoHub has no {name!r}; {hint}") from None
