"""The [network] table of a scenario: its schema, and the resolved configuration."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from swarm.config.base import CaseInsensitive, ConfigModel, NodeRef
from swarm.config.errors import ScenarioError, UnusedKeyError
from swarm.config.units import BitsPerSecond, Microseconds, format_duration
from swarm.config.unused_keys import report_unused_key
from swarm.network.distributions import Distribution, parse_distribution
from swarm.network.io.attributes.reader import IGNORE, is_known_attribute
from swarm.network.io.graph_spec import LINK_FIELDS_BY_KEY, MAX_NODES, GraphSpec, Properties
from swarm.network.io.graphs import GraphOptions
from swarm.network.io.sources import TopologySource, resolve_topology_source

MAX_EXPLICIT_COMPLETE_NODES = 500
"""Shortest paths over random latencies need every link stored, which takes memory quadratic in the nodes."""
_DEFAULT_NODE_COUNT = 10

LossRate = Annotated[float, Field(ge=0, le=0.99)]
SpeedFactor = Annotated[float, Field(gt=0)]
NodeName = Annotated[str, Field(min_length=1)]


class NodeOverride(ConfigModel):
    node: NodeRef = Field(description="The node's index or name.")
    name: NodeName | None = Field(None, description="The node's new name.")
    speed: SpeedFactor | None = Field(None, description="Overrides `speed` for this node.")
    bandwidth: BitsPerSecond | None = Field(None, description="Overrides `node_bandwidth` for this node.")
    router: bool | None = Field(None, description="If true, the node relays traffic but does not train.")
    relay: bool | None = Field(None, description="If false, the node relays no traffic of other nodes.")

    @property
    def is_empty(self) -> bool:
        return self.model_fields_set == {"node"}


class LinkOverride(ConfigModel):
    between: list[NodeRef] = Field(
        min_length=2, max_length=2, description="The two endpoints. A missing link is added."
    )
    latency: Microseconds | None = Field(None, description="Overrides `latency` for this link.")
    bandwidth: BitsPerSecond | None = Field(None, description="Overrides `bandwidth` for this link.")
    loss: LossRate | None = Field(None, description="Overrides `loss` for this link.")
    jitter: Microseconds | None = Field(None, description="Overrides `jitter` for this link.")

    @property
    def properties(self) -> Properties:
        values = {field: getattr(self, key) for key, field in LINK_FIELDS_BY_KEY.items()}
        return {field: value for field, value in values.items() if value is not None}


class NetworkSection(ConfigModel):
    nodes: Annotated[int, Field(ge=1, le=MAX_NODES)] | None = Field(
        None,
        description="The node count; indices start at 0. Default: 10, or that of the file, `names` or sites.",
    )
    topology: Any = Field("complete", description="A built-in, a file, a TopoHub name or a function.")
    attributes: dict[str, str] = Field(
        default_factory=dict,
        description='Maps an attribute to a name with a unit, such as `"latency_ms"`, or to `"ignore"`.',
    )
    drop_isolated: bool = Field(False, description="Keeps only the largest connected component of a file.")
    end_to_end: bool | None = Field(
        None, description="Sites have one uplink and do not relay. Default: true for a latency matrix."
    )
    routing: Annotated[Literal["lowest_latency", "direct"], CaseInsensitive] | None = Field(
        None,
        description="`direct` uses a working link even if a multi-hop path is faster. "
        "Default: `lowest_latency`, or `direct` with `end_to_end`.",
    )
    latency: Any = Field("10ms", description="The one-way latency of each link, or a distribution.")
    bandwidth: Any = Field(
        "100Mbit/s", description="The bandwidth of each link in each direction, or a distribution."
    )
    node_bandwidth: Any = Field(
        None, description="The limit on each node's upload and, separately, its download, or a distribution."
    )
    loss: LossRate = Field(0.0, description="The fraction of packets that each link drops.")
    jitter: Microseconds = Field(0, description="The maximum additional delay on each link.")
    speed: Any = Field(1.0, description="The factor on each node's training speed, or a distribution.")
    names: list[NodeName] | None = Field(
        None, description="One name for each node. A name can be used in place of an index."
    )
    routers: list[NodeRef] = Field(
        default_factory=list, description="Nodes that relay traffic but do not train."
    )
    node: list[Any] = Field(default_factory=list)
    link: list[Any] = Field(default_factory=list)


@dataclass(frozen=True)
class NetworkConfig:
    node_count: int
    source: TopologySource
    graph_options: GraphOptions
    is_end_to_end: bool
    prefers_direct: bool
    latency: Distribution
    bandwidth: Distribution
    node_bandwidth: Distribution | None
    loss: float
    jitter_us: int
    speed: Distribution
    names: tuple[str, ...] | None
    routers: tuple[NodeRef, ...]
    node_overrides: tuple[NodeOverride, ...]
    link_overrides: tuple[LinkOverride, ...]
    omitted_keys: tuple[str, ...]
    """The keys that `to_dict` omits, because the topology specifies or estimates their values."""

    @classmethod
    def from_dict(cls, raw_config: object, base_directory: Path) -> NetworkConfig:
        """Validate each key of `raw_config`, in which paths are relative to `base_directory`.

        `build_topology` validates what requires the graph: node references and connectivity.
        """
        section, parameters = NetworkSection.parse_with_parameters(raw_config, "network")
        options = _parse_graph_options(section)
        source = resolve_topology_source(
            section.topology, parameters, options, base_directory, NetworkSection.get_keys()
        )
        if isinstance(source.origin, GraphSpec):
            spec = source.origin
        else:
            spec = GraphSpec((), {})
            section = section.discard_unused_keys(
                "network", "unless the topology is a file or a graph", "drop_isolated", "end_to_end"
            )
            if source.origin.is_builtin:
                section = section.discard_unused_keys("network", "on a built-in topology", "attributes")
            options = _parse_graph_options(section)
        is_end_to_end = spec.is_end_to_end if section.end_to_end is None else section.end_to_end
        node_count = _resolve_node_count(section, source)
        latency = parse_distribution(section.latency, Microseconds, "network.latency")
        link_overrides = tuple(
            LinkOverride.parse_config(raw_link, f"network.link.{index}")
            for index, raw_link in enumerate(section.link)
        )
        section, unused_keys = _discard_unused_defaults(section, spec, link_overrides, node_count)
        node_bandwidth = None
        if section.node_bandwidth is not None:
            node_bandwidth = parse_distribution(
                section.node_bandwidth, BitsPerSecond, "network.node_bandwidth"
            )
        return cls(
            node_count=node_count,
            source=source,
            graph_options=options,
            is_end_to_end=is_end_to_end,
            prefers_direct=(is_end_to_end and not section.routing)
            or _resolve_direct_routing(section, source.is_complete and latency.is_random, node_count),
            latency=latency,
            bandwidth=parse_distribution(section.bandwidth, BitsPerSecond, "network.bandwidth"),
            node_bandwidth=node_bandwidth,
            loss=section.loss,
            jitter_us=section.jitter,
            speed=parse_distribution(section.speed, SpeedFactor, "network.speed"),
            names=None if section.names is None else tuple(section.names),
            routers=tuple(section.routers),
            node_overrides=tuple(
                _parse_node_override(raw_node, f"network.node.{index}")
                for index, raw_node in enumerate(section.node)
            ),
            link_overrides=link_overrides,
            omitted_keys=(*unused_keys, *spec.estimated_links),
        )

    @property
    def files(self) -> tuple[Path, ...]:
        """The input files that define the topology."""
        return self.source.files

    @property
    def attachments(self) -> dict[str, bytes]:
        """The contents, by filename, of the files that must be written beside the output of `to_dict`."""
        return self.source.attachments

    def to_dict(self) -> dict[str, Any]:
        """Return a [network] table, defaults included, from which `from_dict` gives the same network."""
        origin = self.source.origin
        # An attached graph is written with its options already applied.
        options = GraphOptions() if self.attachments else self.graph_options
        needs_end_to_end_key = self.is_end_to_end or (isinstance(origin, GraphSpec) and origin.is_end_to_end)
        raw_config = {
            "nodes": self.node_count,
            **self.source.serialized_keys,
            "attributes": dict(options.attribute_map) or None,
            "drop_isolated": options.drop_isolated or None,
            "end_to_end": self.is_end_to_end if needs_end_to_end_key else None,
            "routing": "direct" if self.prefers_direct else "lowest_latency",
            "latency": self.latency.to_toml_value(),
            "bandwidth": self.bandwidth.to_toml_value(),
            "node_bandwidth": self.node_bandwidth and self.node_bandwidth.to_toml_value(),
            "loss": self.loss,
            "jitter": format_duration(self.jitter_us),
            "speed": self.speed.to_toml_value(),
            "names": list(self.names or ()),
            "routers": list(self.routers),
            "node": [override.to_dict() for override in self.node_overrides],
            "link": [override.to_dict() for override in self.link_overrides],
        }
        return {
            key: value
            for key, value in raw_config.items()
            if value not in (None, []) and key not in self.omitted_keys
        }

    def report_unused_link_defaults(self, links: Iterable[Properties]) -> None:
        """Report each link default that the scenario changes although all of `links` override it."""
        values, defaults = self.to_dict(), NetworkConfig.from_dict({}, Path()).to_dict()
        for key in _find_unused_link_defaults(links):
            if values.get(key, defaults[key]) != defaults[key]:
                message = "has no effect because every link has its own; remove it"
                report_unused_key(UnusedKeyError(f"network.{key}", message))


def _find_unused_link_defaults(links: Iterable[Properties]) -> list[str]:
    """Return the keys of [network] for which each of `links` has an explicit value."""
    links = list(links)
    return [
        key for key, field in LINK_FIELDS_BY_KEY.items() if links and all(field in link for link in links)
    ]


def _discard_unused_defaults(
    section: NetworkSection, spec: GraphSpec, link_overrides: tuple[LinkOverride, ...], node_count: int
) -> tuple[NetworkSection, list[str]]:
    """Return `section` without the defaults that `spec` overrides everywhere, and the keys of those."""
    # A [[network.link]] may add a link that needs a default, which is known only once the graph is built.
    unused_keys = [
        key
        for key in _find_unused_link_defaults(spec.links.values())
        if all(getattr(override, key) is not None for override in link_overrides)
    ]
    section = section.discard_unused_keys(
        "network", "because the topology gives it for every link", *unused_keys
    )
    for key, fields in ("node_bandwidth", {"upload_bps", "download_bps"}), ("speed", {"speed"}):
        if sum(fields <= node.keys() for node in spec.nodes.values()) == node_count:
            section = section.discard_unused_keys(
                "network", "because the topology gives it for every node", key
            )
            unused_keys.append(key)
    return section, unused_keys


def _parse_graph_options(section: NetworkSection) -> GraphOptions:
    for name, mapped_name in section.attributes.items():
        if not is_known_attribute(mapped_name):
            examples = "latency_ms, rtt_us, distance_km, bandwidth_mbps, loss_percent or upload_mbps"
            hint = f'write "{IGNORE}", or a quantity and unit such as {examples}'
            raise ScenarioError(f"network.attributes.{name}", f"cannot be {mapped_name!r}; {hint}")
    return GraphOptions(section.attributes, section.drop_isolated, frozenset(section.model_fields_set))


def _resolve_node_count(section: NetworkSection, source: TopologySource) -> int:
    """Return the node count, after validating `nodes` and `names` against it."""
    node_count = section.nodes or len(section.names or ()) or _DEFAULT_NODE_COUNT
    if isinstance(source.origin, GraphSpec):
        node_count = len(source.origin.names)
        if section.nodes not in (None, node_count):
            message = f"is {section.nodes}, but the topology has {node_count} nodes; remove it"
            raise ScenarioError("network.nodes", message)
    if section.names is not None and len(section.names) != node_count:
        message = f"has {len(section.names)} names for {node_count} nodes; give one name per node"
        raise ScenarioError("network.names", message)
    for name, use_count in Counter(section.names).most_common(1):
        if use_count > 1:
            raise ScenarioError("network.names", f"has {name!r} more than once; make each name unique")
    return node_count


def _resolve_direct_routing(section: NetworkSection, is_random_complete: bool, node_count: int) -> bool:
    """Return whether routing is direct. `is_random_complete` is a complete graph with random latencies."""
    if section.routing == "direct" or not is_random_complete or node_count <= MAX_EXPLICIT_COMPLETE_NODES:
        return section.routing == "direct"
    message = (
        f"a complete graph of over {MAX_EXPLICIT_COMPLETE_NODES} nodes with drawn latencies "
        "is routed over direct links, even where a detour would be faster"
    )
    if section.routing:
        raise ScenarioError("network.routing", f'{message}; write "direct", or use a sparse topology')
    warnings.warn(f'{message}; write network.routing = "direct" to route every size so', stacklevel=3)
    return True


def _parse_node_override(raw_config: object, key_path: str) -> NodeOverride:
    override = NodeOverride.parse_config(raw_config, key_path)
    if override.is_empty:
        message = "sets nothing; give it a name, speed, bandwidth, router or relay"
        report_unused_key(UnusedKeyError(key_path, message))
    return override
