"""Reads the attributes of a graph, its nodes and its links.

Every attribute is either parsed, known to be unrelated to performance, or rejected by name.
Skipping any other attribute would silently replace the user's value with a default.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from swarm.network.io.attributes.quantities import (
    Quantity,
    find_unit_kind,
    normalize_attribute_name,
    parse_link_quantity,
    parse_node_quantity,
)
from swarm.network.io.attributes.speed_labels import BandwidthRange, parse_speed_label
from swarm.network.io.geography import FIBER_US_PER_KM, LATITUDE_NAMES, LONGITUDE_NAMES
from swarm.network.io.graph_spec import Properties

IGNORE = "ignore"
_NODE_ATTRIBUTE_NAMES = ("name", "label", "router", "hyperedge", "speed", *LATITUDE_NAMES, *LONGITUDE_NAMES)
_ZOO_SPEED_NAMES = ("linkspeed", "linkspeedunits", "linklabel", "linktype", "linknote")
_WEIGHT_NAMES = ("weight", "cost", "metric", "value")
_DESCRIPTIVE_NAME = re.compile(
    r"(.*_)?(id|suid|key|index|name|label|type|notes?|comments?|description|date|year|timestamp|port|vlan"
    r"|asn|colou?r|width|r|g|b|graphics|labelgraphics)|unnamed_0|ecmp_.*"
)
_PERFORMANCE_NAME = re.compile(
    r"laten|delay|rtt|(^|_)(ping|bw)|distance|bandw|capacity|throughput|speed|bps|loss|jitter"
    r"|(up|down)(link|load)"
)
_CARRIER_COLUMN_NAME = re.compile(r"(.*_)?(type|technology|circuit|carrier|interface)")
_CARRIER_NAME = re.compile(r"(?i)(oc|stm|ds|t|e)[- ]?\d+c?|\d* ?(ge|gbe|gige)")
_SUGGESTED_NAMES = {
    "latency": "latency_ms", "rtt": "rtt_ms", "jitter": "jitter_ms", "distance": "distance_km",
    "bandwidth": "bandwidth_bps", "upload": "upload_bps", "download": "download_bps",
}  # fmt: skip


@dataclass(frozen=True)
class LinkAttributes:
    properties: Properties
    bandwidth_range: BandwidthRange | None = None
    is_round_trip: bool = False
    """Whether the latency was computed from a round-trip time."""
    is_distance: bool = False
    """Whether the latency was computed from a distance."""


def is_known_attribute(name: str) -> bool:
    """Return whether `network.attributes` can map an attribute to `name`."""
    is_reserved = normalize_attribute_name(name) in (IGNORE, "linklabel", *_NODE_ATTRIBUTE_NAMES)
    return bool(is_reserved or parse_link_quantity(name) or parse_node_quantity(name))


class AttributeReader:
    """Collects the ambiguous attributes of a whole graph, so that one error can name them all."""

    def __init__(self, attribute_map: Mapping[str, str], explicit_keys: Collection[str]) -> None:
        """`attribute_map` is `network.attributes`, and `explicit_keys` are the keys set in [network]."""
        self._attribute_map = {normalize_attribute_name(old): new for old, new in attribute_map.items()}
        self._explicit_keys = explicit_keys
        self._ambiguous_attributes: dict[str, tuple[str, str]] = {}  # name: (example, suggested mapping)
        self.seen_names: set[str] = set()
        self.ignored_weights: set[str] = set()

    def rename_attributes(self, attributes: Mapping[Any, Any]) -> dict[str, Any]:
        """Return the non-empty `attributes` under their mapped names, with nested tables flattened."""
        renamed: dict[str, Any] = {}
        nested: dict[str, Any] = {}
        for name, value in attributes.items():
            self.seen_names.add(normalized_name := normalize_attribute_name(str(name)))
            mapped_name = self._attribute_map.get(normalized_name, str(name))
            if mapped_name.lower() == IGNORE or str(value) in ("", "None", "nan"):
                continue
            if isinstance(value, dict) and not _DESCRIPTIVE_NAME.fullmatch(normalized_name):
                nested |= self.rename_attributes(value)
            elif mapped_name in renamed:
                raise ValueError(f"two attributes are mapped to {mapped_name!r}; map one to {IGNORE!r}")
            else:
                renamed[mapped_name] = value
        return nested | renamed

    def read_link_defaults(self, graph_attributes: Mapping[Any, Any]) -> Properties:
        """Return the link properties in the attributes of the graph itself, and skip its other metadata."""
        numeric_attributes = {
            name: value
            for name, value in graph_attributes.items()
            if not isinstance(value, dict | list) and find_unit_kind(value) is not None
        }
        link_attributes = {}
        for name, value in self.rename_attributes(numeric_attributes).items():
            if quantity := parse_link_quantity(name):
                if quantity.kind != "distance":  # that of a graph is a total, not a default
                    link_attributes[name] = value
            elif parse_node_quantity(name):
                hint = f'set it on each node, or map it to "{IGNORE}" in network.attributes'
                raise ValueError(f"{name} is an attribute of nodes, not of the graph; {hint}")
        return self.read_link(link_attributes, "the graph").properties

    def read_node(self, attributes: Mapping[str, Any], location: str) -> Properties:
        """Return those of `upload_bps`, `download_bps`, `speed` and `router` that `attributes` specify."""
        amounts, other_attributes = self._read_quantities(attributes, parse_node_quantity, location)
        properties: Properties = {
            f"{kind}_bps": round(amount)
            for kind in ("upload", "download")
            if (amount := amounts.get(kind, amounts.get("bandwidth")))
        }
        for name, value in other_attributes.items():
            normalized_name = normalize_attribute_name(name)
            if normalized_name in ("router", "hyperedge"):
                if str(value).lower() in ("1", "1.0", "true", "yes"):
                    properties["router"] = True
            elif normalized_name == "speed" and find_unit_kind(value) == "" and 0 < float(value) < math.inf:
                properties["speed"] = float(value)
            elif (normalized_name not in _NODE_ATTRIBUTE_NAMES or normalized_name == "speed") and (
                _is_performance_attribute(normalized_name, value) or find_unit_kind(value) == "bandwidth"
            ):
                self._record_ambiguous(name, value, location, "bandwidth")
        return properties

    def read_link(self, attributes: Mapping[str, Any], location: str) -> LinkAttributes:
        """Parse `attributes`. A latency takes precedence over a round-trip time, and that over a distance."""
        zoo_attributes = {
            key: str(value) for name, value in attributes.items() if (key := name.lower()) in _ZOO_SPEED_NAMES
        }
        if "linkspeed" in zoo_attributes and "linkspeedunits" not in zoo_attributes:
            del zoo_attributes["linkspeed"]
        attributes = {name: value for name, value in attributes.items() if name.lower() not in zoo_attributes}
        amounts, other_attributes = self._read_quantities(attributes, parse_link_quantity, location)
        properties: Properties = {}
        latency_kind = next((kind for kind in ("latency", "rtt", "distance") if kind in amounts), None)
        if latency_kind:
            factor = {"latency": 1, "rtt": 0.5, "distance": FIBER_US_PER_KM}[latency_kind]
            properties["latency_us"] = round(amounts[latency_kind] * factor)
        bandwidth_range = None if "bandwidth" in amounts else _parse_zoo_speed(zoo_attributes)
        if bandwidth_range and bandwidth_range.low_bps == bandwidth_range.high_bps:
            amounts["bandwidth"], bandwidth_range = bandwidth_range.low_bps, None
        for kind, field in ("bandwidth", "bandwidth_bps"), ("jitter", "jitter_us"):
            if kind in amounts:
                properties[field] = round(amounts[kind])
        if "loss" in amounts:
            properties["loss"] = amounts["loss"]
        for name, value in other_attributes.items():
            self._classify_unparsed_link_attribute(name, value, location, properties)
        return LinkAttributes(properties, bandwidth_range, latency_kind == "rtt", latency_kind == "distance")

    def reject_ambiguous_attributes(self) -> None:
        """Raise ValueError if any attribute so far may describe performance but could not be parsed."""
        if self._ambiguous_attributes:
            examples = ", ".join(example for example, _ in self._ambiguous_attributes.values())
            mapping = ", ".join(
                f'"{name}" = "{suggestion}"' for name, (_, suggestion) in self._ambiguous_attributes.items()
            )
            raise ValueError(
                f"the quantity or unit is unknown for {examples}. Map each attribute to a name with its unit "
                f'(such as latency_ms, rtt_us, distance_km, bandwidth_mbps, loss_percent) or to "{IGNORE}", '
                f"for example: network.attributes = {{ {mapping} }}"
            )

    def _read_quantities(
        self, attributes: Mapping[str, Any], parse_name: Callable[[str], Quantity | None], location: str
    ) -> tuple[dict[str, float], dict[str, Any]]:
        """Return the amounts by kind, and the attributes whose names are not quantities."""
        amounts: dict[str, float] = {}
        names_by_kind: dict[str, str] = {}
        other_attributes: dict[str, Any] = {}
        for name, value in attributes.items():
            if not (quantity := parse_name(name)):
                other_attributes[name] = value
                continue
            try:
                amount = quantity.parse_value(value)
            except ValueError as error:
                if quantity.kind != "bandwidth" or not (amount := _parse_carrier_bps(value)):
                    raise ValueError(f"{name} cannot be {value!r:.80}: {error}") from None
            if amount is None:
                self._record_ambiguous(name, value, location, quantity.kind)
            elif not math.isclose(amounts.setdefault(quantity.kind, amount), amount, rel_tol=1e-3):
                message = (
                    f"{names_by_kind[quantity.kind]} and {name} give different values of {quantity.kind}"
                )
                raise ValueError(f'{message}; map one to "{IGNORE}" in network.attributes')
            names_by_kind.setdefault(quantity.kind, name)
        return amounts, other_attributes

    def _classify_unparsed_link_attribute(
        self, name: str, value: Any, location: str, properties: Properties
    ) -> None:
        """Skip the attribute, or record it as an ignored weight or as ambiguous, given `properties`."""
        normalized_name, unit_kind = normalize_attribute_name(name), find_unit_kind(value)
        if normalized_name in _WEIGHT_NAMES and unit_kind == "":
            if float(value) == 1:  # graph editors write this weight for an unweighted graph
                return
            if "latency_us" in properties or "latency" in self._explicit_keys:
                self.ignored_weights.add(name)
            else:
                self._record_ambiguous(name, value, location, "latency")
        elif _CARRIER_COLUMN_NAME.fullmatch(normalized_name) and _parse_carrier_bps(value):
            # A type of "T1" may be a rate or a tier.
            if "bandwidth_bps" not in properties and "bandwidth" not in self._explicit_keys:
                self._record_ambiguous(name, value, location, "bandwidth")
        elif _DESCRIPTIVE_NAME.fullmatch(normalized_name):
            if normalized_name == "label" and unit_kind in ("latency", "bandwidth"):
                self._record_ambiguous(name, value, location, unit_kind)
        elif unit_kind is not None or _is_performance_attribute(normalized_name, value):
            self._record_ambiguous(name, value, location, unit_kind)

    def _record_ambiguous(self, name: str, value: Any, location: str, kind: str | None) -> None:
        example = f"{name!r} ({location}: {value!r:.40})"
        self._ambiguous_attributes.setdefault(name, (example, _SUGGESTED_NAMES.get(kind or "", IGNORE)))


def _is_performance_attribute(normalized_name: str, value: object) -> bool:
    return bool(_PERFORMANCE_NAME.search(normalized_name) and re.search(r"\d", str(value)))


def _parse_carrier_bps(value: object) -> float | None:
    """Return the rate of a standard carrier such as OC-3 or 10GE, or None if `value` is not one."""
    rates = parse_speed_label(str(value)) if _CARRIER_NAME.fullmatch(str(value)) else None
    return rates.low_bps if rates and rates.low_bps == rates.high_bps else None


def _parse_zoo_speed(zoo_attributes: Mapping[str, str]) -> BandwidthRange | None:
    """Return the bandwidth in the Topology Zoo's attributes other than `LinkSpeedRaw`."""
    speed = (
        zoo_attributes.get("linkspeed", "") and zoo_attributes["linkspeed"] + zoo_attributes["linkspeedunits"]
    )
    labels = (zoo_attributes.get("linklabel", ""), speed, zoo_attributes.get("linktype", ""))
    return next(filter(None, map(parse_speed_label, filter(None, labels))), None)
