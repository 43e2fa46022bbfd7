"""Parses attribute names such as `avg_latency_ms` into a quantity and a unit, and their values."""

import re
from functools import lru_cache
from typing import NamedTuple

from swarm.config.units import parse_bandwidth_bps, parse_duration_us

_QUALIFIERS = "average|avg|mean|median|measured|one_?way|propagation|packet|pkt|link|edge|node|host|in"
_LINK_QUANTITIES = {
    "rtt": "(?:latency_?)?(?:rtt|ping|round_?trip)(?:_?(?:time|latency|delay))?",
    "latency": "latency|delay|lat(?=_)",
    "distance": "distance|dist|length",
    "bandwidth": "bandwidth|bw|capacity|throughput|speed|(?:bit|data)?_?rate",
    "loss": "loss(?:_?(?:rate|ratio|fraction|probability))?",
    "jitter": "jitter",
}
_NODE_QUANTITIES = {
    "upload": "(?:bandwidth|bw)_?up(?:link|load)?|up(?:link|load)(?:_?(?:bandwidth|speed))?",
    "download": "(?:bandwidth|bw)_?down(?:link|load)?|down(?:link|load)(?:_?(?:bandwidth|speed))?",
    "bandwidth": "bandwidth|bw",
}
_DURATION_KINDS = ("latency", "rtt", "jitter")
_UNIT_FACTORS: dict[str, dict[str, float]] = {
    "distance": {"km": 1, "m": 1e-3, "mi": 1.609344, "miles": 1.609344},
    "loss": {"": 1, "%": 0.01, "percent": 0.01, "percentage": 0.01, "pct": 0.01},
}
_NUMBER_WITH_UNIT = re.compile(
    r"\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*(%|[^\W\d][\w/ ]*?|)\s*"
)
_MAX_VALUE = 1e15
_MAX_LOSS = 0.99


class Quantity(NamedTuple):
    kind: str
    factor: float | None
    """Converts a unitless number to microseconds, km, bit/s or a fraction. None if the name has no unit."""

    def parse_value(self, value: object) -> float | None:
        """Return `value` in the base unit, or None if neither it nor the name has a unit."""
        match = _NUMBER_WITH_UNIT.fullmatch(str(value))
        if not match:
            raise ValueError("write a number with a point for decimals, optionally followed by a unit")
        factor = _get_unit_factor(self.kind, match[2]) if match[2] else self.factor
        if factor is None:
            if match[2]:
                raise ValueError(f"{match[2]!r} is an unknown or ambiguous unit of {self.kind}")
            return None
        amount = float(match[1]) * factor
        if self.kind == "loss" and not 0 <= amount <= _MAX_LOSS:
            hint = 'for percentages, map it to "loss_percent" in network.attributes'
            raise ValueError(f"loss must be a fraction from 0 to {_MAX_LOSS}; {hint}")
        if self.kind in _NODE_QUANTITIES and amount < 1:
            raise ValueError("a bandwidth must be at least 1 bit/s")
        if not 0 <= amount <= _MAX_VALUE:
            raise ValueError("the value is negative" if amount < 0 else f"the value exceeds {_MAX_VALUE:g}")
        return amount


@lru_cache(4096)
def normalize_attribute_name(name: str) -> str:
    """Return a heading such as `Latency (ms)` as `latency_ms`."""
    return _separate_words(name).lower()


@lru_cache(4096)
def parse_link_quantity(name: str) -> Quantity | None:
    """Return the quantity that the link attribute `name` measures, or None if it is unknown."""
    # TopoHub and the Topology Zoo define the units of these names.
    fixed_unit_quantities = {"dist": Quantity("distance", 1), "linkspeedraw": Quantity("bandwidth", 1)}
    return fixed_unit_quantities.get(normalize_attribute_name(name)) or _parse_quantity(
        name, _LINK_QUANTITIES
    )


@lru_cache(4096)
def parse_node_quantity(name: str) -> Quantity | None:
    """Return the quantity that the node attribute `name` measures, or None if it is unknown."""
    return _parse_quantity(name, _NODE_QUANTITIES)


def find_unit_kind(value: object) -> str | None:
    """Return the kind of quantity of the unit in `value`, "" for a number without a unit, or None."""
    match = _NUMBER_WITH_UNIT.fullmatch(str(value))
    if not match:
        return None
    kinds = ("latency", "distance", "loss", "bandwidth")
    return match[2] and next((kind for kind in kinds if _get_unit_factor(kind, match[2])), None)


def _separate_words(name: str) -> str:
    """Return `name` with one underscore in place of each run of punctuation and spaces."""
    return re.sub(r"[\W_]+", "_", name.replace("%", " percent")).strip("_")


def _parse_quantity(name: str, patterns: dict[str, str]) -> Quantity | None:
    for kind, pattern in patterns.items():
        qualifiers = rf"(?:_?(?:{_QUALIFIERS})){{0,3}}"
        full_pattern = rf"{qualifiers}_?(?:{pattern}){qualifiers}_?(?P<unit>\w*?){qualifiers}"
        if match := re.fullmatch(full_pattern, _separate_words(name), re.IGNORECASE):
            unit = match["unit"].lower() if match["unit"].isupper() else match["unit"]
            factor = _get_unit_factor(kind, re.sub(r"_(?:per_)?(?=s$|sec$)", "/", unit))
            if not unit or (factor and unit.lower() != "min"):  # in latency_min, "min" is not minutes
                return Quantity(kind, factor)
    return None


@lru_cache(4096)
def _get_unit_factor(kind: str, unit: str) -> float | None:
    if kind in _UNIT_FACTORS:
        return _UNIT_FACTORS[kind].get(unit.lower())
    if not unit[:1].isalpha():
        return None
    try:
        if kind in _DURATION_KINDS:
            return 1e-3 if unit.lower() == "ns" else parse_duration_us(f"1 {unit}")
        # Shadow writes "100 Mbit" for a rate.
        return parse_bandwidth_bps(f"1 {unit}/s" if re.search(r"(?i)bits?$", unit) else f"1 {unit}")
    except ValueError:
        return None
