"""Bandwidths in free-text link labels, such as "OC-192", "2x10Gb/s" and "< 155 Mbps"."""

import math
import re
from typing import NamedTuple

_SONET_BASE_BPS = 51_840_000
_CARRIERS_BPS = {
    "t1": 1_544_000, "ds1": 1_544_000, "t3": 44_736_000, "ds3": 44_736_000, "e1": 2_048_000,
    "e3": 34_368_000, "fe": 10**8, "ge": 10**9, "gbe": 10**9, "gige": 10**9,
}  # fmt: skip
_SI_PREFIX_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_NUMBER = r"\d{1,9}(?:\.\d+)?"
_RATE = re.compile(
    rf"""(?<![a-z\d.,])(?:(?P<count_before>\d{{1,3}})\ ?[x*]\ ?)?
    (?: (?P<hierarchy>oc|stm)[-\ ]?(?P<level>[1-9]\d{{0,3}})c?
      | (?:(?P<low>{_NUMBER})\ ?[-/]\ ?)?(?P<number>{_NUMBER})\ ?
        (?: (?P<prefix>[kmgt])(?:bit/s|b/s|bps|bs|b)? | bit/s | bps | (?P<ethernet>ge|gbe|gige) )
      | (?P<carrier>[te][13]|ds-?[13]|fe|ge|gbe|gige) )
    (?:\ ?x\ ?(?P<count_after>\d{{1,3}}))?(?![a-z\d])""",
    re.VERBOSE,
)


class BandwidthRange(NamedTuple):
    low_bps: float
    high_bps: float


def parse_speed_label(label: str) -> BandwidthRange | None:
    """Return the range that `label` allows (equal bounds for one rate), or None if it has no rate.

    The Topology Zoo's labels write "GB/s" for gigabits, so letter case is not significant.
    """
    label = label.lower()
    rates_bps = [rate_bps for match in _RATE.finditer(label) for rate_bps in _parse_rates_bps(match)]
    if not rates_bps or not max(rates_bps):
        return None
    if "+" in label:
        rates_bps = [sum(rates_bps)]
    if re.search(r"<|below|less than|up to", label):
        return BandwidthRange(0, max(rates_bps))
    if re.search(r">|and more|above|\bn ?[x*]", label):
        return BandwidthRange(min(rates_bps), math.inf)
    # "45 Mbps DS-3" gives one rate twice, once rounded.
    if max(rates_bps) <= 1.05 * min(rates_bps):
        return BandwidthRange(rates_bps[0], rates_bps[0])
    return BandwidthRange(min(rates_bps), max(rates_bps))


def _parse_rates_bps(match: re.Match[str]) -> list[int]:
    rates_bps: list[float]
    if match["hierarchy"]:
        rates_bps = [int(match["level"]) * _SONET_BASE_BPS * (3 if match["hierarchy"] == "stm" else 1)]
    elif match["carrier"]:
        rates_bps = [_CARRIERS_BPS[match["carrier"].replace("-", "")]]
    else:
        factor = _SI_PREFIX_FACTORS["g" if match["ethernet"] else match["prefix"] or ""]
        rates_bps = [float(number) * factor for number in (match["low"], match["number"]) if number]
    circuit_count = int(match["count_before"] or match["count_after"] or 1)
    return [round(circuit_count * rate_bps) for rate_bps in rates_bps]
