"""Durations, sizes and bandwidths: strings with a unit in scenario files, and integers in the code."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

SECOND_US = 1_000_000
_MAX_AMOUNT = 10**17

_PREFIX_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_PREFIX_FACTORS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_MICROSECONDS_BY_UNIT = {
    name: factor
    for names, factor in {
        "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s microsecond microseconds": 1,
        "ms msec millisecond milliseconds": 1_000,
        "s sec secs second seconds": SECOND_US,
        "min mins minute minutes": 60 * SECOND_US,
        "h hr hour hours": 3_600 * SECOND_US,
        "d day days": 86_400 * SECOND_US,
    }.items()
    for name in names.split()
}


def _split_quantity(text: object, example: str) -> tuple[Decimal, str]:
    """Return the number and the unit in `text`. The error message shows `example`."""
    pattern = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*([^\W\d].*?)\s*"
    match = re.fullmatch(pattern, text) if isinstance(text, str) else None
    if not match:
        raise ValueError(f'write a number, zero or more, and its unit in quotes, such as "{example}"')
    return Decimal(match[1]), match[2].replace(" ", "")


def _round_amount(amount: Decimal, minimum: int) -> int:
    if amount > _MAX_AMOUNT:
        raise ValueError("it is too large")
    if amount and not round(amount):
        raise ValueError("it is so small that it would round to zero")
    if amount < minimum:
        raise ValueError("it must be more than zero" if not amount else "it is too small")
    return round(amount)


def parse_duration_us(text: object) -> int:
    number, unit = _split_quantity(text, "20ms")
    if unit.lower() not in _MICROSECONDS_BY_UNIT:
        raise ValueError(f"unknown unit {unit!r}; use us, ms, s, min, h or d")
    return _round_amount(number * _MICROSECONDS_BY_UNIT[unit.lower()], 0)


def parse_size_bytes(text: object) -> int:
    number, unit = _split_quantity(text, "45MB")
    match = re.fullmatch(r"([kmgt]i?|)(b|bytes?)", unit.lower())
    # "Mb" and "kb" conventionally mean bits, so parsing them as bytes could be off by a factor of 8.
    if not match or re.fullmatch(r"[kKMGT]i?b", unit):
        raise ValueError(f"unknown or ambiguous unit {unit!r}; use B, kB, MB, GB, KiB, MiB or GiB")
    return _round_amount(number * _PREFIX_FACTORS[match[1]], 1)


def parse_bandwidth_bps(text: object) -> int:
    number, unit = _split_quantity(text, "100Mbit/s")
    match = re.fullmatch(r"([kmgt]i?|)(bits?|bytes?|b)(/s|/sec|ps)", unit, re.IGNORECASE)
    # Written in a single letter case, "MBPS" and "mb/s" do not distinguish bits from bytes.
    if not match or (match[2] == "B" and match[3].isupper()) or re.match(r"[mgt]i?b/", unit):
        raise ValueError(f"unknown or ambiguous unit {unit!r}; use kbit/s, Mbit/s, Gbit/s, Mbps or MB/s")
    is_in_bytes = match[2] == "B" or match[2].lower().startswith("byte")
    return _round_amount(number * _PREFIX_FACTORS[match[1].lower()] * (8 if is_in_bytes else 1), 1)


def _format_exact_amount(amount: int, units: list[str]) -> str:
    """Return `amount` in the largest of `units` that keeps it an integer. Each unit is 1,000 of the last."""
    while len(units) > 1 and amount % 1000 == 0:
        amount, units = amount // 1000, units[1:]
    return f"{amount}{units[0]}"


def format_duration(microseconds: int) -> str:
    return _format_exact_amount(microseconds, ["us", "ms", "s"])


def format_size(size_bytes: int) -> str:
    return _format_exact_amount(size_bytes, ["B", "kB", "MB", "GB"])


def format_bandwidth(bits_per_second: int) -> str:
    return _format_exact_amount(bits_per_second, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"])


_STRING_SCHEMA = WithJsonSchema({"type": "string"})
Microseconds = Annotated[
    int, BeforeValidator(parse_duration_us), PlainSerializer(format_duration), _STRING_SCHEMA
]
Bytes = Annotated[int, BeforeValidator(parse_size_bytes), PlainSerializer(format_size), _STRING_SCHEMA]
BitsPerSecond = Annotated[
    int, BeforeValidator(parse_bandwidth_bps), PlainSerializer(format_bandwidth), _STRING_SCHEMA
]
